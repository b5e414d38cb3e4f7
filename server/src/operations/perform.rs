//! Doing an operation, and recording whether that worked.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem, RunId,
    audit::{Action, Entry, Via},
    consent::{Proposal, Yes},
    drift::DriftState,
    rules::{repair, repair::Asker},
    run::{Outcome, Run, RunKind, Wish},
    stack_record::StackRecord,
};
use stackturn_engine::{
    context::Engine,
    messages::Message,
    services::{
        drift_checks,
        drift_checks::{Occasion, Repair},
        post::tell_pull,
        release,
        release::Stopped,
        runs,
    },
};
use stackturn_lock::{Tables, random_id};

use super::{Answers, Kind, Operation, Operator, Preview, Target, What, delivery};
use crate::{freezes, freezes::NewFreeze, review_stacks::ReviewStackView};

#[derive(Debug, PartialEq, Eq)]
pub enum Performed {
    /// With the run that it has started or stopped, if there is one.
    Done(Option<RunId>),
    /// Nothing is done yet. This run shows what it would deploy.
    Previewing(RunId),
    /// The operator may not, for this reason.
    Refused(String),
}

fn entry(engine: &Engine, action: Action, stack_record: &StackRecord, by: &Operator) -> Entry {
    let entry = engine.new_entry(action, by.name(), Via::Dashboard);
    Entry { repo: Some(stack_record.repo.key()), stack: Some(stack_record.stack.id.to_string()), ..entry }
}

/// What does not work is recorded here. What does is recorded where it happens, as for any other front door.
pub async fn perform(
    engine: &Engine,
    tables: &Tables,
    by: &Operator,
    kind: Kind,
    target: Target,
    answers: &Answers,
) -> Result<Performed> {
    let refusal = entry(engine, Action::Refusal, &target.stack_record, by);
    let result = Box::pin(attempt(engine, tables, by, kind, target, answers)).await;
    let why = match &result {
        Ok(Performed::Done(_) | Performed::Previewing(_)) => return result,
        Ok(Performed::Refused(why)) => why.clone(),
        Err(error) => error.downcast_ref().map_or(format!("It failed: {error}."), Problem::sentence),
    };
    engine.records.audit(&Entry { detail: format!("`{}`: {why}", kind.name()), ..refusal }).await?;
    result
}

async fn attempt(
    engine: &Engine,
    tables: &Tables,
    by: &Operator,
    kind: Kind,
    target: Target,
    answers: &Answers,
) -> Result<Performed> {
    let operation = Operation::load(engine, tables, kind, target).await?;
    if let Some(why) = operation.refusal(engine, by, &operation.settings(engine).await?).await? {
        return Ok(Performed::Refused(why));
    }
    if !Yes::To(&answers.seen).covers(Proposal::named(&operation.fingerprint())) {
        let cause = "Nothing was done, because the stack has changed since that page was opened";
        bail!(Problem::new(cause, "Open it again, and read what it says now."));
    }
    let preview = match Box::pin(operation.preview(engine, answers.preview.as_ref())).await? {
        Preview::Needed(source) => {
            return Ok(Performed::Previewing(Box::pin(operation.start_preview(engine, source, by)).await?));
        }
        Preview::Running(run) => return Ok(Performed::Previewing(run.id)),
        preview => preview,
    };
    let stack_record = &operation.stack_record;
    let run = match operation.what {
        What::Cancel(run) => {
            runs::cancel(engine, &run, &by.actor()).await?;
            Some(*run)
        }
        What::Release(stopped) => Some(release(engine, *stopped, preview, by, answers).await?),
        What::Recover(recovery) => Some(recovery.start(engine, stack_record, by, answers).await?),
        What::Repair(state) => Some(start_repair(engine, stack_record, &state, by, answers).await?),
        What::Check => {
            let access = engine.access_to(&stack_record.repo).await?;
            let check =
                drift_checks::draft(engine, &access, &stack_record.stack, &random_id(), Occasion::AskedBy(by.actor()))
                    .await?;
            Some(runs::launch(engine, check).await?)
        }
        What::Promote => delivery::begin(engine, stack_record, Some(Wish::Promote), by, answers).await?,
        What::Rollback(_) => {
            let wish = Wish::Rollback { reason: answers.reason.clone() };
            delivery::begin(engine, stack_record, Some(wish), by, answers).await?
        }
        What::Resume(_) => delivery::begin(engine, stack_record, Some(Wish::Resume), by, answers).await?,
        What::Redeploy => delivery::begin(engine, stack_record, Some(Wish::Redeploy), by, answers).await?,
        What::Encrypt => {
            let Some((value, sealer)) = &answers.secret else {
                bail!(Problem::usage("The form has no value", "Fill it in."))
            };
            Some(crate::state::encrypt(engine, stack_record, value, sealer, by.actor()).await?)
        }
        What::Verify => delivery::begin(engine, stack_record, None, by, answers).await?,
        What::Accept(offered) => delivery::accept(engine, offered.0, by, answers).await?,
        What::Unlock(holds) => {
            holds.release(engine, tables, stack_record, by).await?;
            None
        }
        What::Freeze => {
            freeze(engine, stack_record, by, answers).await?;
            None
        }
        What::Unfreeze(set) => {
            freezes::lift(engine, &[set], &by.actor()).await?;
            None
        }
        What::Review(view) => {
            review(engine, stack_record, kind, &view, by, answers).await?;
            None
        }
    };
    Ok(Performed::Done(run.map(|run| run.id)))
}

fn needs_confirm(cause: &str) -> Problem {
    Problem::usage(cause, "To go ahead anyway, go back and tick the box.")
}

async fn release(engine: &Engine, stopped: Stopped, preview: Preview, by: &Operator, answers: &Answers) -> Result<Run> {
    let shown = match preview {
        Preview::Ended(run, report) if run.outcome() == Some(Outcome::Succeeded) => Some((run.id, report)),
        _ => None,
    };
    let loses_data =
        stopped.loses_data() || shown.as_ref().is_some_and(|(_, report)| report.guarded().next().is_some());
    if loses_data && !answers.confirm {
        bail!(needs_confirm("It would delete or replace a resource which holds data"));
    }
    let access = engine.access_to(&stopped.run.source.repo).await?;
    let mut draft = stopped.repeat(engine, &access, by.actor()).await?;
    // An undo stays bound to what its pull request has created.
    if let (RunKind::Deploy(consent), Some((preview, _))) = (&mut draft.run.kind, shown) {
        consent.confirmed = loses_data.then(|| preview.clone());
        consent.reviewed = Some(preview);
    }
    // The page's box speaks only of the data.
    release::launch(engine, draft, false).await
}

async fn start_repair(
    engine: &Engine,
    stack_record: &StackRecord,
    state: &DriftState,
    by: &Operator,
    answers: &Answers,
) -> Result<Run> {
    if !answers.confirm && state.findings().iter().all(|finding| finding.needs_confirm) {
        bail!(needs_confirm("What has drifted held data, and a new one would be empty"));
    }
    let asker = Asker::Person { confirms: answers.confirm, in_time: true };
    let repair = Repair::load(engine, &stack_record.repo, &stack_record.stack).await?;
    let Some(run) = repair.draft(engine, state, asker, &random_id(), by.actor()).await? else {
        bail!(repair::refused("There is nothing to repair.".into()));
    };
    runs::launch(engine, run).await
}

async fn freeze(engine: &Engine, stack_record: &StackRecord, by: &Operator, answers: &Answers) -> Result<()> {
    let wanted = NewFreeze {
        stacks: vec![stack_record.stack.id.to_string()],
        repo: Some(stack_record.repo.key()),
        reason: answers.reason.clone(),
        until: answers.until.clone(),
        except: Vec::new(),
        by: None,
    };
    freezes::freeze(engine, &wanted, &by.actor()).await
}

/// Only the pull request's record may change its review stacks, so it is given the command that a comment would hold.
async fn review(
    engine: &Engine,
    stack_record: &StackRecord,
    kind: Kind,
    view: &ReviewStackView,
    by: &Operator,
    answers: &Answers,
) -> Result<()> {
    if kind == Kind::Forget && view.error.is_some() && !answers.confirm {
        bail!(needs_confirm("The stack is still on the backend, and may have live resources"));
    }
    let verb = if kind == Kind::Teardown { "down" } else { "forget" };
    let line = format!("/pulumi review {verb} {}{}", view.template, if answers.confirm { " --confirm" } else { "" });
    let mut entry = entry(engine, Action::Teardown, stack_record, by);
    entry.stack = Some(view.stack.clone());
    entry.pulls = vec![view.pull];
    entry.detail = format!("`{line}`");
    engine.records.audit(&entry).await?;
    let message = Message::Review { key: entry.id, by: by.actor(), line };
    tell_pull(engine, &view.repo.parse()?, view.pull, message).await
}
