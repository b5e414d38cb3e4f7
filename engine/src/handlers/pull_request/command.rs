//! Comment commands. Each gets a reply: at once, or when its runs have ended.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, Problem,
    audit::Action,
    command::{Command, HELP, Verb, from_a_fork},
    config::PreviewMode,
    gates,
    gates::{Intent, PullRequest, PullState, quoted},
    render::text::{plural, prose},
    run::{Ending, Op, Outcome, RunKind},
};
use stackturn_github::webhook::{CommandComment, Event};

use super::{
    OpenBoard, approve,
    asked::{Answer, RunCommand, key},
    audit, deploy, merged, previews,
    previews::MergedPull,
    reviews,
    snapshot::Snapshot,
    view,
};
use crate::{
    Message,
    db::pull_request::Board,
    services::{claims, drift_checks, drift_checks::Occasion, stacks},
};

pub async fn answer(open: &mut OpenBoard<'_>, said: &CommandComment) -> Result<()> {
    if open.board.first_time(&key(said)) {
        let answer = decide(open, said).await;
        if let Some(problem) = answer.as_ref().err().and_then(|error| error.downcast_ref::<Problem>()) {
            audit::refusal(open, said, &problem.sentence()).await?;
        }
        note_answer(&mut open.board, said, answer)?;
    }
    Ok(())
}

fn note_answer(board: &mut Board, said: &CommandComment, answer: Result<Answer>) -> Result<()> {
    match answer.map_err(Fault::from) {
        Ok(Answer::Now(markdown)) => board.reply(&key(said), markdown),
        Ok(Answer::Later(request)) => board.requests.push(request),
        Ok(Answer::Refusal(markdown)) => board.refuse(&key(said), markdown),
        Err(Fault::User(problem)) => board.refuse(&key(said), format!("🚫 {}", prose(problem.sentence().trim_end()))),
        Err(Fault::Transient(error)) => return Err(error),
    }
    Ok(())
}

async fn check_write_access(open: &OpenBoard<'_>, said: &CommandComment, command: &Command) -> Result<()> {
    if !open.forge()?.can_write(&open.name, &said.author).await? {
        bail!(command.needs_write_access(&said.author));
    }
    Ok(())
}

async fn decide(open: &mut OpenBoard<'_>, said: &CommandComment) -> Result<Answer> {
    let command = &Command::parse(&said.lines)?;
    if command.verb == Verb::Help {
        return Ok(Answer::Now(HELP.into()));
    }
    if command.verb != Verb::Status {
        check_write_access(open, said, command).await?;
    }
    let pull = &previews::sync(open).await?;
    command.check_sha(&pull.head)?;
    let op = match command.verb {
        Verb::Status => {
            // A job's record has only the stacks that have had a run.
            if open.engine.job().is_some() && pull.state == PullState::Open {
                let merged = MergedPull::load(open, pull).await?;
                previews::list_stacks(open, &merged, &[]);
            }
            return status(open, None).await;
        }
        Verb::Cancel => return cancel(open, said, command, 0).await,
        Verb::Approve => return approve::obey(open, said, command, pull).await,
        Verb::Review => return reviews::obey(open, command, pull).await,
        Verb::Help | Verb::Unlock => return unlock(open, said, command, pull).await,
        Verb::Run(op) => op,
    };
    if command.vouches() {
        open.board.vouched = Some(pull.head.clone());
    }
    if open.board.is_unvouched(pull) && op != Op::Drift {
        bail!(from_a_fork(&pull.head));
    }
    let asked = RunCommand { said, command, merged: &MergedPull::load(open, pull).await? };
    match op {
        Op::Preview => preview(open, &asked).await,
        Op::Drift => check_drift(open, &asked).await,
        Op::Up if pull.state != PullState::Open => merged::up(open, &asked).await,
        Op::Destroy if pull.state == PullState::Merged => merged::destroy(open, &asked).await,
        _ => deploy::change(open, &asked, op).await,
    }
}

/// The inbox cannot be worked off in order, most often because git fails. What needs no git is answered all the same.
pub async fn answer_while_stalled(open: &mut OpenBoard<'_>, inbox: &[Message]) -> Result<()> {
    let mut stuck: Vec<&CommandComment> = Vec::new();
    for message in inbox {
        let Message::Event(Event::Command { said, .. }, _) = message else { continue };
        if open.board.has_handled(&key(said)) {
            continue;
        }
        let answer = match Command::parse(&said.lines) {
            Err(problem) => Err(problem.into()),
            Ok(command) => match command.verb {
                Verb::Help => Ok(Answer::Now(HELP.into())),
                Verb::Status => status(open, Some(stuck.len())).await,
                Verb::Cancel => cancel_stuck(open, said, &command, &mut stuck).await,
                Verb::Run(_) | Verb::Review | Verb::Approve | Verb::Unlock => {
                    stuck.push(said);
                    continue;
                }
            },
        };
        open.board.first_time(&key(said));
        note_answer(&mut open.board, said, answer)?;
        open.save().await?;
    }
    open.act().await
}

/// Which stacks a stuck command covers is not known yet, so `cancel` drops them all.
async fn cancel_stuck(
    open: &mut OpenBoard<'_>,
    said: &CommandComment,
    command: &Command,
    stuck: &mut Vec<&CommandComment>,
) -> Result<Answer> {
    check_write_access(open, said, command).await?;
    let count = stuck.len();
    for earlier in stuck.drain(..) {
        open.board.first_time(&key(earlier));
        let text = format!("`{}` cancelled the command from `{}` before it started.", said.author, earlier.author);
        open.board.reply(&key(earlier), format!("🚫 {}", prose(&text)));
    }
    cancel(open, said, command, count).await
}

/// `stuck` counts the commands that wait, if the inbox is stalled.
async fn status(open: &OpenBoard<'_>, stuck: Option<usize>) -> Result<Answer> {
    let snapshot = Snapshot::load(open).await?.with_gates(open).await?;
    let mut comment = view::of(open, &snapshot).comment;
    let held = snapshot.claims.held_by(open.number);
    if !held.is_empty() && open.engine.job().is_none() {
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

async fn preview(open: &mut OpenBoard<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let merged = asked.merged;
    if merged.pull.state != PullState::Open {
        bail!(Problem::new("The pull request is not open", "Reopen it to preview it."));
    }
    previews::list_stacks(open, merged, &[]);
    let mut stacks = Vec::new();
    let mut left_out = Vec::new();
    for stack in asked.stacks(&open.board)? {
        if stack.settings.preview == PreviewMode::Never {
            left_out.push(format!("`{}`: It has `preview: never`.", stack.stack.id));
        } else {
            stacks.push(stack);
        }
    }
    let mut trigger = asked.trigger(RunKind::Preview);
    trigger.options.flags = asked.command.flags.clone();
    let runs = previews::start(open, merged, &trigger, &stacks).await?;
    Ok(asked.answer_after(runs, left_out))
}

/// The pull request only says which stacks. None of its code runs, unless that is what was last deployed.
async fn check_drift(open: &mut OpenBoard<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let mut runs = Vec::new();
    let mut left_out = Vec::new();
    for stack in asked.stacks(&open.board)? {
        let occasion = Occasion::AskedBy(asked.actor());
        let check =
            drift_checks::draft(open.engine, &asked.merged.access, &stack.identity(), &asked.key(), occasion).await;
        match check.map_err(Fault::from) {
            Ok(mut run) => {
                run.pulls.push(open.number);
                open.engine.records.store.create(run.id.as_str(), &run).await?;
                runs.push(run.id);
            }
            Err(Fault::User(problem)) => left_out.push(problem.sentence()),
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    open.board.to_start.extend(runs.iter().cloned());
    Ok(asked.answer_after(runs, left_out))
}

/// `dropped` counts the commands that it has already cancelled.
async fn cancel(open: &mut OpenBoard<'_>, said: &CommandComment, command: &Command, dropped: usize) -> Result<Answer> {
    let mut active = open.engine.records.runs(open.board.runs()).await?;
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
    let actor = stackturn_github::actor(open.forge()?, &open.name, &said.author, &changing).await?;
    if let Some(why) = changing.iter().find_map(|settings| gates::actor_refusal(settings, &actor)) {
        bail!(Problem::new("Nothing was cancelled", why));
    }
    let ending = Ending::new(Outcome::Cancelled, format!("`{}` cancelled it.", said.author));
    for run in &picked {
        if run.op().changes_state() {
            let entry = audit::entry(open, said, Action::Cancel, Some(&run.stack.id), "");
            open.engine.records.audit(&entry.about(run)).await?;
        }
        open.board.to_stop.push((run.id.clone(), ending.clone()));
    }
    let names: Vec<_> = picked.iter().map(|run| &run.stack.id).collect();
    Ok(Answer::Now(prose(&format!("Cancelling {}: {}.", plural(picked.len(), "run"), quoted(&names)))))
}

/// It reads only the default branch, so it works on a pull request that has conflicts or has dropped the stack.
async fn unlock(
    open: &mut OpenBoard<'_>,
    said: &CommandComment,
    command: &Command,
    pull: &PullRequest,
) -> Result<Answer> {
    let engine = open.engine;
    let held = engine.records.claims(open.repo).await?.held_by(open.number);
    if held.is_empty() {
        return Ok(Answer::Now("This pull request has claimed no stack.".into()));
    }
    let picked: Vec<_> = command.select(&held, |stack| &stack.id)?.into_iter().cloned().collect();
    let access = engine.access(open.repo).await?;
    let mut settings = Vec::new();
    for stack in &picked {
        settings.push(stacks::present_settings(engine, &access, stack).await?);
    }
    let settings: Vec<_> = settings.iter().collect();
    let closed =
        stackturn_github::closed_gates(open.forge()?, &open.name, &said.author, pull, Intent::Maintain, &settings);
    for (stack, why) in picked.iter().zip(closed.await?) {
        if let Some(why) = why {
            let hint = format!("{why} Closing the pull request also releases it.");
            bail!(Problem::new(format!("`{}` stays claimed", stack.id), hint));
        }
    }
    for stack in &picked {
        audit::record(open, said, Action::Unlock, &stack.id, "").await?;
    }
    claims::release(engine, open.repo, open.number, Some(&picked)).await?;
    let names: Vec<_> = picked.iter().map(|stack| &stack.id).collect();
    let text = format!("🔓 Released {}.", quoted(&names));
    Ok(Answer::Now(prose(&text)))
}
