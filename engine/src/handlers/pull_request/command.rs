//! Comment commands. Each gets a reply: at once, or when its runs have ended.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, Problem,
    audit::Action,
    command::{Command, HELP, Verb, from_a_fork},
    config::PreviewMode,
    gates,
    gates::{Intent, PullRequest, PullState},
    rules::approval::Subject,
    run::{Actor, Ending, Op, Outcome, RunKind},
    text::{plural, prose, quoted},
};
use stackturn_github::webhook::{CommandComment, Event};

use super::{
    PullRound, approve,
    asked::{Answer, RunCommand, key},
    audit, deploy, merged, offers, previews,
    previews::MergedPull,
    reviews,
    snapshot::Snapshot,
    state, view,
};
use crate::{
    Message,
    db::pull_request::PullRecord,
    services::{approvals::Approvals, claims, drift_checks, drift_checks::Occasion, in_force},
};

pub async fn answer(round: &mut PullRound<'_>, command_comment: &CommandComment) -> Result<()> {
    if round.record.first_time(&key(command_comment)) {
        let answer = decide(round, command_comment).await;
        if let Some(problem) = answer.as_ref().err().and_then(|error| error.downcast_ref::<Problem>()) {
            audit::refusal(round, command_comment, &problem.sentence()).await?;
        }
        note_answer(&mut round.record, command_comment, answer)?;
    }
    Ok(())
}

fn note_answer(record: &mut PullRecord, command_comment: &CommandComment, answer: Result<Answer>) -> Result<()> {
    match answer.map_err(Fault::from) {
        Ok(Answer::Now(markdown)) => record.reply(&key(command_comment), markdown),
        Ok(Answer::Later(request)) => record.requests.push(request),
        Ok(Answer::Refusal(markdown)) => record.refuse(&key(command_comment), markdown),
        Err(Fault::User(problem)) => {
            record.refuse(&key(command_comment), format!("🚫 {}", prose(problem.sentence().trim_end())))
        }
        Err(Fault::Transient(error)) => return Err(error),
    }
    Ok(())
}

async fn check_write_access(round: &PullRound<'_>, command_comment: &CommandComment, command: &Command) -> Result<()> {
    if !round.forge()?.can_write(&round.name, &command_comment.author).await? {
        bail!(command.needs_write_access(&command_comment.author));
    }
    Ok(())
}

async fn decide(round: &mut PullRound<'_>, command_comment: &CommandComment) -> Result<Answer> {
    let command = &Command::parse(&command_comment.lines)?;
    if command.verb == Verb::Help {
        return Ok(Answer::Now(HELP.into()));
    }
    if command.verb != Verb::Status {
        check_write_access(round, command_comment, command).await?;
    }
    let pull = &previews::sync(round).await?;
    if let Some(edit) = &command.edit {
        let merged = &MergedPull::without_code(round, pull).await?;
        return Box::pin(state::obey(round, &RunCommand { comment: command_comment, command, merged }, edit)).await;
    }
    if command.verb.is_delivery() {
        let merged = &MergedPull::without_code(round, pull).await?;
        return Box::pin(offers::obey(round, &RunCommand { comment: command_comment, command, merged })).await;
    }
    // On a pull request that is not open, `up --sha` names the commit that it releases.
    if pull.state == PullState::Open || command.verb != Verb::Run(Op::Up) {
        command.check_sha(&pull.head)?;
    }
    let op = match command.verb {
        Verb::Status => {
            // A job's record has only the stacks that have had a run.
            if round.engine.job().is_some() && pull.state == PullState::Open {
                let merged = MergedPull::load(round, pull).await?;
                previews::list_stacks(round, &merged, &[]);
            }
            return status(round, None).await;
        }
        Verb::Cancel => return cancel(round, command_comment, command, 0).await,
        Verb::Approve => return approve::obey(round, command_comment, command, pull).await,
        Verb::Review => return reviews::obey(round, command_comment, command, pull).await,
        Verb::Help | Verb::Unlock => return unlock(round, command_comment, command, pull).await,
        Verb::Promote | Verb::Rollback | Verb::Resume | Verb::Redeploy => Op::Up,
        Verb::Run(op) => op,
    };
    if command.vouches() {
        round.record.vouched = Some(pull.head.clone());
    }
    if round.record.is_unvouched(pull) && op != Op::Drift {
        bail!(from_a_fork(&pull.head));
    }
    let asked = RunCommand { comment: command_comment, command, merged: &MergedPull::load(round, pull).await? };
    match op {
        Op::Preview => preview(round, &asked).await,
        Op::Drift => check_drift(round, &asked).await,
        Op::Up if pull.state != PullState::Open => merged::up(round, &asked).await,
        Op::Destroy if pull.state == PullState::Merged => merged::destroy(round, &asked).await,
        _ => deploy::change(round, &asked, op).await,
    }
}

/// The inbox cannot be worked off in order, most often because git fails. What needs no git is answered anyway.
pub async fn answer_while_stalled(round: &mut PullRound<'_>, inbox: &[Message]) -> Result<()> {
    let mut stuck: Vec<&CommandComment> = Vec::new();
    for message in inbox {
        let Message::Event(Event::Command { comment: command_comment, .. }, _) = message else { continue };
        if round.record.has_handled(&key(command_comment)) {
            continue;
        }
        let answer = match Command::parse(&command_comment.lines) {
            Err(problem) => Err(problem.into()),
            Ok(command) => match command.verb {
                Verb::Help => Ok(Answer::Now(HELP.into())),
                Verb::Status => status(round, Some(stuck.len())).await,
                Verb::Cancel => cancel_stuck(round, command_comment, &command, &mut stuck).await,
                Verb::Run(_)
                | Verb::Promote
                | Verb::Rollback
                | Verb::Resume
                | Verb::Redeploy
                | Verb::Review
                | Verb::Approve
                | Verb::Unlock => {
                    stuck.push(command_comment);
                    continue;
                }
            },
        };
        round.record.first_time(&key(command_comment));
        note_answer(&mut round.record, command_comment, answer)?;
        round.save().await?;
    }
    round.act().await
}

/// Which stacks a stuck command covers is not known yet, so `cancel` drops them all.
async fn cancel_stuck(
    round: &mut PullRound<'_>,
    command_comment: &CommandComment,
    command: &Command,
    stuck: &mut Vec<&CommandComment>,
) -> Result<Answer> {
    check_write_access(round, command_comment, command).await?;
    let count = stuck.len();
    for earlier in stuck.drain(..) {
        round.record.first_time(&key(earlier));
        let text =
            format!("`{}` cancelled the command from `{}` before it started.", command_comment.author, earlier.author);
        round.record.reply(&key(earlier), format!("🚫 {}", prose(&text)));
    }
    cancel(round, command_comment, command, count).await
}

/// `stuck` counts the commands that wait, if the inbox is stalled.
async fn status(round: &PullRound<'_>, stuck: Option<usize>) -> Result<Answer> {
    let snapshot = Snapshot::load(round).await?.with_gates(round).await?;
    let mut comment = view::of(round, &snapshot).comment;
    let held = snapshot.claims.held_by(round.number);
    if !held.is_empty() && round.engine.job().is_none() {
        let names: Vec<_> = held.iter().map(|stack| &stack.id).collect();
        comment.notes.push(format!("This pull request has claimed {}.", quoted(&names)));
    }
    if let Some(count) = stuck {
        comment.notes.insert(0, format!(
            "This may be out of date: Stackturn cannot read the repository at the moment, and keeps trying. It has {} waiting.",
            plural(count, "command")
        ));
    }
    Ok(Answer::Now(comment.summary(20_000)))
}

async fn preview(round: &mut PullRound<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let merged = asked.merged;
    if merged.pull.state != PullState::Open {
        bail!(Problem::new("The pull request is not open", "Reopen it to preview it."));
    }
    previews::list_stacks(round, merged, &[]);
    let mut stacks = Vec::new();
    let mut left_out = Vec::new();
    for stack in asked.stacks(&round.record)? {
        if stack.settings.preview == PreviewMode::Never {
            left_out.push(format!("`{}`: It has `preview: never`.", stack.stack.id));
        } else {
            stacks.push(stack);
        }
    }
    let mut trigger = asked.trigger(RunKind::Preview);
    if asked.command.confirm {
        for stack in &stacks {
            trigger.accepts_harm_to.extend(deploy::shown_harm(round, asked, stack).await?);
        }
    }
    let runs = previews::start(round, merged, &trigger, &stacks).await?;
    Ok(asked.answer_after(runs, left_out))
}

/// The pull request only says which stacks. None of its code runs, unless that is what was last deployed.
async fn check_drift(round: &mut PullRound<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let mut runs = Vec::new();
    let mut left_out = Vec::new();
    for stack in asked.stacks(&round.record)? {
        let occasion = Occasion::AskedBy(asked.actor());
        let check =
            drift_checks::draft(round.engine, &asked.merged.access, &stack.identity(), &asked.key(), occasion).await;
        match check.map_err(Fault::from) {
            Ok(mut run) => {
                run.pulls.push(round.number);
                round.engine.records.store.create(run.id.as_str(), &run).await?;
                runs.push(run.id);
            }
            Err(Fault::User(problem)) => left_out.push(problem.sentence()),
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    round.record.to_start.extend(runs.iter().cloned());
    Ok(asked.answer_after(runs, left_out))
}

/// `dropped` counts the commands that it has already cancelled.
async fn cancel(
    round: &mut PullRound<'_>,
    command_comment: &CommandComment,
    command: &Command,
    dropped: usize,
) -> Result<Answer> {
    let mut active = round.engine.records.runs(round.record.runs()).await?;
    active.retain(|run| run.ending().is_none());
    if active.is_empty() && dropped > 0 {
        return Ok(Answer::Now(format!("Cancelled {} that had not started.", plural(dropped, "command"))));
    }
    if active.is_empty() {
        return Ok(Answer::Now("Nothing is queued or running for this pull request.".into()));
    }
    let picked = command.select(&active, |run| &run.stack.id)?;
    // Stopping a deploy leaves it half done, which is a state change too.
    let changing: Vec<_> = picked.iter().filter(|run| run.op().changes_state()).map(|run| &run.settings).collect();
    let actor = stackturn_github::actor(round.forge()?, &round.name, &command_comment.author, &changing).await?;
    if let Some(why) = changing.iter().find_map(|settings| gates::actor_refusal(settings, &actor)) {
        bail!(Problem::new("Nothing was cancelled", why));
    }
    let ending = Ending::new(Outcome::Cancelled, format!("`{}` cancelled it.", command_comment.author));
    for run in &picked {
        if run.op().changes_state() {
            let entry = audit::entry(round, command_comment, Action::Cancel, Some(&run.stack.id), "");
            round.engine.records.audit(&entry.about(run)).await?;
        }
        round.record.to_stop.push((run.id.clone(), ending.clone()));
    }
    let names: Vec<_> = picked.iter().map(|run| &run.stack.id).collect();
    Ok(Answer::Now(prose(&format!("Cancelling {}: {}.", plural(picked.len(), "run"), quoted(&names)))))
}

/// It reads only the default branch, so it works on a pull request that has conflicts or has dropped the stack.
async fn unlock(
    round: &mut PullRound<'_>,
    command_comment: &CommandComment,
    command: &Command,
    pull: &PullRequest,
) -> Result<Answer> {
    let engine = round.engine;
    let held = engine.records.claims(round.repo).await?.held_by(round.number);
    if held.is_empty() {
        return Ok(Answer::Now("This pull request has claimed no stack.".into()));
    }
    let picked: Vec<_> = command.select(&held, |stack| &stack.id)?.into_iter().cloned().collect();
    let access = engine.access(round.repo).await?;
    let mut settings = Vec::new();
    for stack in &picked {
        settings.push(in_force::settings(engine, &access, stack).await?);
    }
    let all: Vec<_> = settings.iter().collect();
    let person = stackturn_github::actor(round.forge()?, &round.name, &command_comment.author, &all).await?;
    let approvals = Approvals::load(engine, round.repo, pull, &all).await?;
    for (stack, settings) in picked.iter().zip(&settings) {
        let facts = approvals.for_stack(stack, Subject::Change);
        if let Some(why) = gates::refusal(settings, Intent::Maintain, pull, &person, &facts) {
            let hint = format!("{why} Closing the pull request also ends the claim.");
            bail!(Problem::new(format!("`{}` stays claimed", stack.id), hint));
        }
    }
    for stack in &picked {
        audit::record(round, command_comment, Action::Unlock, &stack.id, "").await?;
        round.record.unlocked_by.insert(stack.key(), Actor::Commenter(command_comment.author.clone()));
    }
    claims::release(engine, round.repo, round.number, Some(&picked)).await?;
    let names: Vec<_> = picked.iter().map(|stack| &stack.id).collect();
    let text = format!("🔓 Released {}.", quoted(&names));
    Ok(Answer::Now(prose(&text)))
}
