//! A pull request's review stacks, with one run at a time.

use crate::services::in_force;
use crate::services::stacks;
use anyhow::Result;
use stackturn_core::audit::Action;
use stackturn_core::rules::review_stacks::Obeyed;
use stackturn_core::{
    Fault, StackId,
    command::{Command, ReviewAction},
    gates::{PullRequest, PullState},
    report::Report,
    review_stacks::Step,
    rules::{
        review_stacks as rule,
        review_stacks::{Ended, Plan, Stage},
    },
    run::{Actor, Cause, Op, Outcome, Run, Source},
    text::prose,
};
use stackturn_github::webhook::CommandComment;
use stackturn_project::lifecycle::review_stack;

use super::audit;
use super::{
    PullRound,
    asked::Answer,
    previews,
    previews::{MergedPull, take_offer},
};
use crate::{
    db::review_index::{ListedPull, fingerprint},
    services::{runs, runs::draft::Trigger},
};

pub async fn obey(
    round: &mut PullRound<'_>,
    comment: &CommandComment,
    command: &Command,
    pull: &PullRequest,
) -> Result<Answer> {
    let needs_offer = command.review == ReviewAction::Up && pull.state == PullState::Open;
    let offer = if needs_offer { MergedPull::load(round, pull).await?.review_offer() } else { None };
    let by = Actor::Commenter(comment.author.clone());
    let Obeyed { reply, stacks } =
        rule::obey(&mut round.record.reviews.all, command, pull, offer.as_ref(), &by, round.engine.clock.now())?;
    if matches!(command.review, ReviewAction::Down | ReviewAction::Forget) {
        for stack in stacks {
            audit::record(round, comment, Action::Teardown, &stack.parse()?, &reply).await?;
        }
    }
    if needs_offer {
        take_offer(round, offer.as_ref());
    }
    Ok(Answer::Now(prose(&reply)))
}

pub async fn obey_dashboard(round: &mut PullRound<'_>, key: &str, by: &Actor, line: &str) -> Result<()> {
    if !round.record.first_time(key) {
        return Ok(());
    }
    let pull = previews::sync(round).await?;
    let command = Command::parse(&[line.to_owned()])?;
    let reply = rule::obey(&mut round.record.reviews.all, &command, &pull, None, by, round.engine.clock.now());
    let reply = reply.map_or_else(|problem| problem.sentence(), |obeyed| obeyed.reply);
    round.record.announce(&format!("`{by}` has asked in the dashboard for `{line}`. {reply}"));
    Ok(())
}

pub async fn advance(round: &mut PullRound<'_>) -> Result<()> {
    if round.record.reviews.is_empty() {
        return Ok(());
    }
    let has_ended = collect(round).await?;
    if has_ended {
        previews::sync(round).await?;
    }
    let Some(pull) = round.record.pull.clone() else { return Ok(()) };
    // The run may have shown that its stack reads another template's.
    if has_ended {
        read_templates(round, &pull).await?;
    }
    if round.record.reviews.running.is_none() {
        start_next(round, &pull, has_ended).await?;
    }
    round.act().await?;
    update_index(round, &pull).await
}

/// True if a run has ended since the last round.
async fn collect(round: &mut PullRound<'_>) -> Result<bool> {
    let Some((id, step)) = round.record.reviews.running.clone() else { return Ok(false) };
    let records = &round.engine.records;
    let run = records.run(&id).await?;
    if run.as_ref().is_some_and(|run| run.ending().is_none()) {
        return Ok(false);
    }
    let mut report = Report::default();
    if let Some(run) = &run {
        report = records.report(run).await?.unwrap_or_default();
    }
    let mut ended = Ended { outcome: Outcome::Interrupted, message: "Its run is no longer stored.", report: &report };
    if let Some(ending) = run.as_ref().and_then(Run::ending) {
        ended.outcome = ending.outcome;
        ended.message = &ending.message;
    }
    if run.as_ref().is_none_or(Run::reached_applying) {
        rule::note_applying(&mut round.record.reviews.all, &step, round.engine.clock.now());
    }
    round.record.reviews.running = None;
    note_end(round, &step, &ended);
    Ok(true)
}

fn note_end(round: &mut PullRound<'_>, step: &Step, ended: &Ended) {
    let notice = rule::note_end(&mut round.record.reviews.all, step, ended, round.number, round.engine.clock.now());
    if let Some(notice) = notice {
        round.record.announce(&notice);
    }
}

/// The default branch has changed, and may have lost a template.
pub async fn reread_templates(round: &mut PullRound<'_>) -> Result<()> {
    let pull = previews::sync(round).await?;
    read_templates(round, &pull).await
}

async fn read_templates(round: &mut PullRound<'_>, pull: &PullRequest) -> Result<()> {
    if pull.state != PullState::Open {
        return Ok(());
    }
    let offer = match MergedPull::load(round, pull).await.map_err(Fault::from) {
        Ok(merged) => merged.review_offer(),
        Err(Fault::User(_)) => None,
        Err(Fault::Transient(error)) => return Err(error),
    };
    take_offer(round, offer.as_ref());
    if offer.is_none() {
        let access = round.engine.access(round.repo).await?;
        match round.engine.sources.repos.config(&access.remote, &access.trusted).await.map_err(Fault::from) {
            Ok(config) => rule::drop_removed_templates(&mut round.record.reviews.all, &config),
            // Settings that cannot be read remove nothing.
            Err(Fault::User(_)) => {}
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    Ok(())
}

/// `is_fresh` says that the templates have just been read.
async fn start_next(round: &mut PullRound<'_>, pull: &PullRequest, mut is_fresh: bool) -> Result<()> {
    let engine = round.engine;
    let index = engine.records.review_index(round.repo).await?;
    let reviews = &mut round.record.reviews;
    let crowded =
        reviews.all.stacks.iter().filter(|stack| !index.has_room(pull.number, &stack.template, stack.rule.max));
    reviews.full = crowded.map(|stack| stack.template.clone()).collect();
    loop {
        let now = engine.clock.now();
        for notice in rule::update(&mut round.record.reviews.all, pull, now) {
            round.record.announce(&notice);
        }
        let reviews = &round.record.reviews;
        let Some(step) = Plan::new(&reviews.all, pull, now, &reviews.full).next else { return Ok(()) };
        // A deploy gets the base and the settings as they are now.
        if step.op == Op::Up && !is_fresh {
            read_templates(round, pull).await?;
            is_fresh = true;
            continue;
        }
        if !has_place(round, pull, &step.template).await? {
            round.record.reviews.full.push(step.template);
            continue;
        }
        match store_run(round, pull, &step).await.map_err(Fault::from) {
            Ok(()) => return Ok(()),
            Err(Fault::User(problem)) => {
                let report = &Report::default();
                note_end(round, &step, &Ended { outcome: Outcome::Failed, message: &problem.sentence(), report });
            }
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
}

async fn has_place(round: &mut PullRound<'_>, pull: &PullRequest, template: &StackId) -> Result<bool> {
    let Some(stack) = round.record.reviews.all.find(template).filter(|stack| stack.live.is_none()) else {
        return Ok(true);
    };
    let max = stack.rule.max;
    if let Some(job) = round.engine.job() {
        return job.has_room(pull.number, template, max).await;
    }
    // Saved first, so that a crash leaves no entry that the record does not know of.
    round.record.reviews.is_listed = true;
    round.save().await?;
    crate::services::review_stacks::take_place(round.engine, round.repo, pull, template, max).await
}

async fn store_run(round: &mut PullRound<'_>, pull: &PullRequest, step: &Step) -> Result<()> {
    let engine = round.engine;
    let access = engine.access(round.repo).await?;
    let (mut stack, _, query) = review_stack(&*engine.sources.repos, &access.remote, step, pull.number).await?;
    let source =
        Source { repo: access.remote.repo.clone(), head: query.head, base: query.base, trusted: query.trusted };
    if step.op == Op::Up {
        // Only such a survey has the name under which a template that has moved keeps its record.
        let survey = stacks::survey_for(engine, &access, &source, &step.template).await?;
        for template in
            survey.stacks.iter().filter(|found| found.stack.id == step.template && found.stack.dir == stack.stack.dir)
        {
            let in_force = Box::pin(in_force::rules(engine, &access, &template.identity(), &template.settings)).await?;
            stack.settings.policy = in_force.settings.policy;
        }
    }
    let all = &round.record.reviews.all;
    let kind = all.run_kind(step, &stack.stack.id);
    // A decision that a crash undid may have stored another run under the same number.
    let flags = all.flags(step);
    let key = format!("review {} {:?} {kind:?}{}", all.runs, step.code, flags.as_typed());
    let cause = Cause::Review { number: pull.number };
    let mut trigger = Trigger::new(key, kind, source, cause, all.actor(step, &pull.author));
    trigger.options.flags = flags;
    let run = runs::draft(engine, &trigger, &stack, rule::REASON).await?.run;
    engine.records.store.create(run.id.as_str(), &run).await?;
    round.record.reviews.running = Some((run.id.clone(), step.clone()));
    round.record.to_start.push(run.id);
    round.record.shown.edits = 0;
    Ok(())
}

async fn update_index(round: &mut PullRound<'_>, pull: &PullRequest) -> Result<()> {
    let reviews = &round.record.reviews;
    let plan = Plan::new(&reviews.all, pull, round.engine.clock.now(), &reviews.full);
    let running = reviews.running.as_ref().map(|(_, step)| &step.template);
    let mut entry = ListedPull { seen: fingerprint(pull), ..ListedPull::default() };
    if running.is_none() {
        entry.due = reviews.all.due();
    }
    for (stack, stage) in reviews.all.stacks.iter().zip(&plan.stages) {
        if stack.live.is_some() || running == Some(&stack.template) {
            entry.templates.push(stack.template.clone());
        }
        if *stage == Stage::NoRoom {
            entry.waits_for.push((stack.template.clone(), stack.rule.max));
        }
        entry.troubles += usize::from(stack.failure.is_some() || !stack.retained.is_empty());
    }
    let is_needed = !entry.templates.is_empty() || !entry.waits_for.is_empty() || entry.troubles > 0;
    if !is_needed && !reviews.is_listed {
        return Ok(());
    }
    round.record.reviews.is_listed = true;
    round.save().await?;
    round.engine.records.list_reviews(round.repo, round.number, is_needed.then_some(&entry)).await?;
    round.record.reviews.is_listed = is_needed;
    round.save().await
}
