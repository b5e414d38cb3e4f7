//! A pull request's review stacks, with one run at a time.

use anyhow::Result;
use stackturn_core::{
    Fault, StackId,
    command::{Command, ReviewAction},
    gates::{PullRequest, PullState},
    render::text::prose,
    report::Report,
    review_stacks::Step,
    rules::{
        review_stacks as rule,
        review_stacks::{Ended, Plan, Stage},
    },
    run::{Actor, Cause, Op, Outcome, Run, Source},
};
use stackturn_project::lifecycle::review_stack;

use super::{
    OpenBoard,
    asked::Answer,
    previews,
    previews::{MergedPull, take_offer},
};
use crate::{
    db::review_index::{ListedPull, fingerprint},
    services::{runs, runs::draft::Trigger},
};

pub async fn obey(open: &mut OpenBoard<'_>, command: &Command, pull: &PullRequest) -> Result<Answer> {
    let needs_offer = command.review == ReviewAction::Up && pull.state == PullState::Open;
    let offer = if needs_offer { MergedPull::load(open, pull).await?.review_offer() } else { None };
    let reply = rule::obey(&mut open.board.reviews.all, command, pull, offer.as_ref(), open.engine.clock.now())?;
    if needs_offer {
        take_offer(open, offer.as_ref());
    }
    Ok(Answer::Now(prose(&reply)))
}

pub async fn obey_dashboard(open: &mut OpenBoard<'_>, key: &str, by: &str, line: &str) -> Result<()> {
    if !open.board.first_time(key) {
        return Ok(());
    }
    let pull = previews::sync(open).await?;
    let command = Command::parse(&[line.to_owned()])?;
    let reply = rule::obey(&mut open.board.reviews.all, &command, &pull, None, open.engine.clock.now());
    let reply = reply.unwrap_or_else(|problem| problem.sentence());
    open.board.announce(&format!("`{by}` has asked in the dashboard for `{line}`. {reply}"));
    Ok(())
}

pub async fn advance(open: &mut OpenBoard<'_>) -> Result<()> {
    if open.board.reviews.is_empty() {
        return Ok(());
    }
    let has_ended = collect(open).await?;
    if has_ended {
        previews::sync(open).await?;
    }
    let Some(pull) = open.board.pull.clone() else { return Ok(()) };
    // The run may have shown that its stack reads another template's.
    if has_ended {
        read_templates(open, &pull).await?;
    }
    if open.board.reviews.running.is_none() {
        start_next(open, &pull, has_ended).await?;
    }
    open.act().await?;
    update_index(open, &pull).await
}

/// True if a run has ended since the last round.
async fn collect(open: &mut OpenBoard<'_>) -> Result<bool> {
    let Some((id, step)) = open.board.reviews.running.clone() else { return Ok(false) };
    let records = &open.engine.records;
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
        rule::note_applying(&mut open.board.reviews.all, &step, open.engine.clock.now());
    }
    open.board.reviews.running = None;
    note_end(open, &step, &ended);
    Ok(true)
}

fn note_end(open: &mut OpenBoard<'_>, step: &Step, ended: &Ended) {
    let notice = rule::note_end(&mut open.board.reviews.all, step, ended, open.number, open.engine.clock.now());
    if let Some(notice) = notice {
        open.board.announce(&notice);
    }
}

/// The default branch has changed, and may have lost a template.
pub async fn reread_templates(open: &mut OpenBoard<'_>) -> Result<()> {
    let pull = previews::sync(open).await?;
    read_templates(open, &pull).await
}

async fn read_templates(open: &mut OpenBoard<'_>, pull: &PullRequest) -> Result<()> {
    if pull.state != PullState::Open {
        return Ok(());
    }
    let offer = match MergedPull::load(open, pull).await.map_err(Fault::from) {
        Ok(merged) => merged.review_offer(),
        Err(Fault::User(_)) => None,
        Err(Fault::Transient(error)) => return Err(error),
    };
    take_offer(open, offer.as_ref());
    if offer.is_none() {
        let access = open.engine.access(open.repo).await?;
        match open.engine.sources.repos.config(&access.remote, &access.trusted).await.map_err(Fault::from) {
            Ok(config) => rule::drop_removed_templates(&mut open.board.reviews.all, &config),
            // Settings that cannot be read remove nothing.
            Err(Fault::User(_)) => {}
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    Ok(())
}

/// `is_fresh` says that the templates have just been read.
async fn start_next(open: &mut OpenBoard<'_>, pull: &PullRequest, mut is_fresh: bool) -> Result<()> {
    let engine = open.engine;
    let index = engine.records.review_index(open.repo).await?;
    let reviews = &mut open.board.reviews;
    let crowded =
        reviews.all.stacks.iter().filter(|stack| !index.has_room(pull.number, &stack.template, stack.rule.max));
    reviews.full = crowded.map(|stack| stack.template.clone()).collect();
    loop {
        let now = engine.clock.now();
        for notice in rule::update(&mut open.board.reviews.all, pull, now) {
            open.board.announce(&notice);
        }
        let reviews = &open.board.reviews;
        let Some(step) = Plan::new(&reviews.all, pull, now, &reviews.full).next else { return Ok(()) };
        // A deploy gets the base and the settings as they are now.
        if step.op == Op::Up && !is_fresh {
            read_templates(open, pull).await?;
            is_fresh = true;
            continue;
        }
        if !has_place(open, pull, &step.template).await? {
            open.board.reviews.full.push(step.template);
            continue;
        }
        match store_run(open, pull, &step).await.map_err(Fault::from) {
            Ok(()) => return Ok(()),
            Err(Fault::User(problem)) => {
                let report = &Report::default();
                note_end(open, &step, &Ended { outcome: Outcome::Failed, message: &problem.sentence(), report });
            }
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
}

async fn has_place(open: &mut OpenBoard<'_>, pull: &PullRequest, template: &StackId) -> Result<bool> {
    let Some(stack) = open.board.reviews.all.find(template).filter(|stack| stack.live.is_none()) else {
        return Ok(true);
    };
    let max = stack.rule.max;
    if let Some(job) = open.engine.job() {
        return job.has_room(pull.number, template, max).await;
    }
    // Saved first, so that a crash leaves no entry that the board does not know of.
    open.board.reviews.is_listed = true;
    open.save().await?;
    crate::services::review_stacks::take_place(open.engine, open.repo, pull, template, max).await
}

async fn store_run(open: &mut OpenBoard<'_>, pull: &PullRequest, step: &Step) -> Result<()> {
    let engine = open.engine;
    let access = engine.access(open.repo).await?;
    let (stack, _, query) = review_stack(&*engine.sources.repos, &access.remote, step, pull.number).await?;
    let all = &open.board.reviews.all;
    let kind = all.run_kind(step);
    // A decision that a crash undid may have stored another run under the same number.
    let key = format!("review {} {:?} {kind:?}", all.runs, step.code);
    let source = Source { repo: access.remote.repo, head: query.head, base: query.base, trusted: query.trusted };
    let cause = Cause::Review { number: pull.number };
    let trigger = Trigger::new(key, kind, source, cause, Actor::Event(pull.author.clone()));
    let run = runs::draft(engine, &trigger, &stack, rule::REASON).await?.run;
    engine.records.store.create(run.id.as_str(), &run).await?;
    open.board.reviews.running = Some((run.id.clone(), step.clone()));
    open.board.to_start.push(run.id);
    open.board.shown.edits = 0;
    Ok(())
}

async fn update_index(open: &mut OpenBoard<'_>, pull: &PullRequest) -> Result<()> {
    let reviews = &open.board.reviews;
    let plan = Plan::new(&reviews.all, pull, open.engine.clock.now(), &reviews.full);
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
    open.board.reviews.is_listed = true;
    open.save().await?;
    open.engine.records.list_reviews(open.repo, open.number, is_needed.then_some(&entry)).await?;
    open.board.reviews.is_listed = is_needed;
    open.save().await
}
