//! Whether a command's author may change each of its stacks. The same is asked again under the lock.

use anyhow::Result;
use stackturn_core::{
    command::Verb,
    config::Settings,
    gates,
    gates::{Intent, PullState},
    rules::approval::Subject,
    run::{Op, Outcome},
};
use stackturn_project::survey::Stack;

use super::{
    asked::RunCommand,
    deploy::{last_change, last_preview},
    round::PullRound,
};
use crate::services::{approvals::Approvals, in_force};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Open,
    /// A destroy may show what it would delete, so that someone can approve that.
    OpenToShow,
    Closed(String),
}

pub(super) async fn closed_gates(
    round: &PullRound<'_>,
    asked: &RunCommand<'_>,
    intent: Intent,
    stacks: &[&Stack],
) -> Result<Vec<Gate>> {
    let engine = round.engine;
    let merged = asked.merged;
    let mut rules = Vec::new();
    for stack in stacks {
        let mut in_force =
            Box::pin(in_force::rules(engine, &merged.access, &stack.identity(), &stack.settings)).await?;
        // A release is what lets a looser `deploy` count.
        if intent == Intent::Release {
            in_force.settings.deploy = stack.settings.deploy;
        }
        rules.push(in_force);
    }
    let settings: Vec<&Settings> = rules.iter().map(|in_force| &in_force.settings).collect();
    let forge = round.forge()?;
    let author = &asked.comment.author;
    let (person, approvals) = tokio::try_join!(
        stackturn_github::actor(forge, &round.name, author, &settings),
        Approvals::load(engine, round.repo, &merged.pull, &settings)
    )?;

    let mut closed = Vec::new();
    let mut only_shows = Vec::new();
    for (stack, settings) in stacks.iter().zip(&settings) {
        let refusal = |subject| {
            gates::refusal(settings, intent, &merged.pull, &person, &approvals.for_stack(&stack.identity(), subject))
        };
        let why = refusal(subject(round, asked, intent, stack).await?);
        let is_destroy = asked.command.verb == Verb::Run(Op::Destroy);
        let shows = is_destroy && why.is_some() && refusal(Subject::Change).is_none();
        let mut why = why.filter(|_| !shows);
        if why.is_none() && asked.command.verb == Verb::Run(Op::Up) {
            let pause = engine.records.stack_record(&merged.source.repo, &stack.identity()).await?.pause;
            why = pause.map(|pause| pause.refusal(&stack.stack.id));
        }
        closed.push(why);
        only_shows.push(shows);
    }
    if asked.command.verb != Verb::Run(Op::Recover) {
        let all = engine.records.freezes().await?;
        let mut freezes = Vec::new();
        for (stack, settings) in stacks.iter().zip(&settings) {
            freezes.push(all.of(&merged.source.repo, &stack.stack.id, settings));
        }
        stackturn_github::close_frozen(forge, &round.name, author, &freezes, engine.clock.now(), &mut closed).await?;
    }

    let mut all = Vec::new();
    for ((why, shows), in_force) in closed.into_iter().zip(only_shows).zip(&rules) {
        all.push(match why {
            Some(why) => Gate::Closed(in_force.explain(why)),
            None if shows => Gate::OpenToShow,
            None => Gate::Open,
        });
    }
    Ok(all)
}

/// What an approval must have been about.
async fn subject(round: &PullRound<'_>, asked: &RunCommand<'_>, intent: Intent, stack: &Stack) -> Result<Subject> {
    if intent != Intent::Deploy || stack.is_changed() || asked.merged.pull.state != PullState::Open {
        return Ok(Subject::Change);
    }
    let shown = match asked.command.verb {
        Verb::Run(Op::Destroy) => last_change(round, stack)
            .await?
            .filter(|run| run.op() == Op::Destroy && run.outcome() == Some(Outcome::Held)),
        _ => last_preview(round, asked, stack).await?,
    };
    Ok(Subject::Run { shown_since: shown.and_then(|run| round.record.shown_since(&run.id)) })
}
