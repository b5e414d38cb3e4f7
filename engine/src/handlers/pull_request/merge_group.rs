//! A merge queue's group: previews and the check, with no pull request to comment on.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, RepoName,
    rules::{
        preview,
        preview::{Decision, Situation},
    },
    run::{Actor, Cause, Ending, Options, Outcome, RunKind},
};
use stackturn_github::webhook::Event;
use stackturn_project::{Query, survey::Survey};
use stackturn_tasks::Next;

use super::{PullRecord, PullRound, publish::write_check, snapshot::Snapshot, view};
use crate::{
    Engine, Message,
    services::{runs, runs::draft::Trigger, stacks},
};

pub(crate) async fn reconcile_merge_group(
    engine: &Engine,
    repo: &RepoName,
    head: &CommitSha,
    inbox: &[Message],
) -> Result<Next> {
    let mut round = PullRound::load(engine, repo, PullRecord::id(repo, head), 0).await?;
    for message in inbox {
        match message {
            Message::Event(Event::MergeGroup { base, wanted: true, .. }, _) if round.record.generation == 0 => {
                preview_group(&mut round, head, base).await?;
            }
            Message::Event(Event::MergeGroup { wanted: false, .. }, _) => {
                for id in round.record.previews() {
                    round.record.to_stop.push((id, Ending::new(Outcome::Cancelled, "It left the merge queue.")));
                }
            }
            Message::Event(Event::Rerun { .. }, delivery) => {
                if let Some(base) = round.record.group_base.clone()
                    && round.record.first_time(delivery)
                {
                    preview_group(&mut round, head, &base).await?;
                }
            }
            _ => {}
        }
    }
    round.act().await?;
    if round.record.generation == 0 || engine.job().is_some() {
        return Ok(Next::Done);
    }
    let view = view::of(&round, &Snapshot::load(&round).await?);
    let next = if view.conclusion.is_some() { Next::Done } else { Next::After(Duration::from_secs(30)) };
    write_check(&mut round, head, "merge-group".into(), view).await?;
    round.save().await?;
    Ok(next)
}

async fn preview_group(round: &mut PullRound<'_>, head: &CommitSha, base: &CommitSha) -> Result<()> {
    let engine = round.engine;
    let access = engine.access(round.repo).await?;
    let source = stacks::source_at(&access, head);
    let query = Query { since: vec![base.clone()], ..stacks::query(&source) };
    let survey = match stacks::survey(engine, &access, &query).await.map_err(Fault::from) {
        Ok(survey) => survey,
        Err(Fault::User(problem)) => Survey { errors: vec![problem.sentence()], ..Survey::default() },
        Err(Fault::Transient(error)) => return Err(error),
    };
    let record = &mut round.record;
    record.generation += 1;
    record.group_base = Some(base.clone());
    record.shown.check_digest.clear();
    record.errors = survey.errors;
    record.notes = survey.notes;
    let trigger = Trigger {
        key: format!("group {head} {}", record.generation),
        kind: RunKind::Preview,
        is_repeat: false,
        accepts_harm_to: Vec::new(),
        source,
        cause: Cause::MergeQueue,
        actor: Actor::Event("the merge queue".into()),
        options: Options::default(),
    };
    let mut drafts = Vec::new();
    for stack in &survey.stacks {
        let Some(reason) = stack.reason() else { continue };
        // No one can comment on a group, so every preview counts as asked for.
        if preview::decide(stack.settings.preview, true, &Situation::default()) == Decision::Preview {
            let draft = runs::draft(engine, &trigger, stack, reason).await?;
            record.entry(&stack.stack, reason).preview = Some(draft.run.id.clone());
            drafts.push(draft);
        }
    }
    record.to_start.extend(runs::store_together(&engine.records, drafts).await?);
    Ok(())
}
