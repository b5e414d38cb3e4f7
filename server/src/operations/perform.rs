//! Doing an operation, and recording whether that worked.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem, RunId,
    audit::{Action, Entry, Via},
    drift::DriftState,
    lane::Lane,
    rules::repair::{self, Asker},
    run::Run,
};
use stackturn_lock::{Tables, random_id};

use super::{Answers, Kind, Operation, Operator, Target, What};
use crate::{
    Coordinator, Message,
    drift::checks::{self, Occasion, Repair},
    estate,
    freezes::{self, NewFreeze},
    release::{self, Stopped},
    review_index::ReviewStackView,
    runs,
    subjects::tell_pull,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Performed {
    /// With the run that it has started or stopped, if there is one.
    Done(Option<RunId>),
    /// The operator may not, for this reason.
    Refused(String),
}

pub(super) fn asked_for(mut run: Run, by: &Operator) -> Run {
    run.options.is_from_dashboard = true;
    run.options.asked_by = by.login().map(str::to_owned);
    run
}

fn entry(server: &Coordinator, action: Action, lane: &Lane, by: &Operator) -> Entry {
    let entry = server.new_entry(action, by.name(), Via::Dashboard);
    Entry { repo: Some(lane.repo.key()), stack: Some(lane.stack.id.to_string()), ..entry }
}

impl Coordinator {
    /// What does not work is recorded here. What does is recorded where it happens, as for any other front door.
    pub async fn perform(
        &self,
        tables: &Tables,
        by: &Operator,
        kind: Kind,
        target: Target,
        answers: &Answers,
    ) -> Result<Performed> {
        let refusal = entry(self, Action::Refusal, &target.lane, by);
        let result = Box::pin(attempt(self, tables, by, kind, target, answers)).await;
        estate::outdate(self).await;
        let why = match &result {
            Ok(Performed::Done(_)) => return result,
            Ok(Performed::Refused(why)) => why.clone(),
            Err(error) => error.downcast_ref().map_or(format!("It failed: {error}."), Problem::sentence),
        };
        self.records.audit(&Entry { detail: format!("`{}`: {why}", kind.name()), ..refusal }).await?;
        result
    }
}

async fn attempt(
    server: &Coordinator,
    tables: &Tables,
    by: &Operator,
    kind: Kind,
    target: Target,
    answers: &Answers,
) -> Result<Performed> {
    let operation = Operation::load(server, tables, kind, target).await?;
    if let Some(why) = operation.refusal(server, by, &operation.settings(server).await?).await? {
        return Ok(Performed::Refused(why));
    }
    if operation.fingerprint() != answers.seen {
        let cause = "Nothing was done, because the stack has changed since that page was opened";
        bail!(Problem::new(cause, "Open it again, and read what it says now."));
    }
    let lane = &operation.lane;
    let run = match operation.what {
        What::Cancel(run) => {
            runs::cancel(server, &run, by.name(), Via::Dashboard).await?;
            Some(*run)
        }
        What::Release(stopped) => Some(release(server, *stopped, by, answers).await?),
        What::Recover(recovery) => Some(recovery.start(server, lane, by, answers).await?),
        What::Repair(state) => Some(start_repair(server, lane, &state, by, answers).await?),
        What::Check => {
            let access = server.access_to(&lane.repo).await?;
            let check = checks::draft(server, &access, &lane.stack, &random_id(), Occasion::AskedBy(by.name())).await?;
            Some(runs::launch(server, asked_for(check, by)).await?)
        }
        What::Unlock(holds) => {
            holds.release(server, tables, lane, by).await?;
            None
        }
        What::Freeze => {
            freeze(server, lane, by, answers).await?;
            None
        }
        What::Unfreeze(set) => {
            freezes::lift(server, &[set], by.name(), Via::Dashboard).await?;
            None
        }
        What::Review(view) => {
            review(server, lane, kind, &view, by, answers).await?;
            None
        }
    };
    Ok(Performed::Done(run.map(|run| run.id)))
}

fn needs_confirm(cause: &str) -> Problem {
    Problem::usage(cause, "If that is meant, go back and tick the box.")
}

async fn release(server: &Coordinator, stopped: Stopped, by: &Operator, answers: &Answers) -> Result<Run> {
    if stopped.loses_data() && !answers.confirm {
        bail!(needs_confirm("It would delete or replace a resource which holds data"));
    }
    let access = server.access_to(&stopped.run.source.repo).await?;
    let draft = stopped.repeat(server, &access, by.name()).await?;
    release::launch(server, asked_for(draft.run, by)).await
}

async fn start_repair(
    server: &Coordinator,
    lane: &Lane,
    state: &DriftState,
    by: &Operator,
    answers: &Answers,
) -> Result<Run> {
    if !answers.confirm && state.findings().iter().all(|finding| finding.needs_confirm) {
        bail!(needs_confirm("What has drifted held data, and a new one would be empty"));
    }
    let asker = Asker::Person { confirms: answers.confirm, in_time: true };
    let repair = Repair::load(server, &lane.repo, &lane.stack).await?;
    let Some(run) = repair.draft(server, state, asker, &random_id(), by.name()).await? else {
        bail!(repair::refused("There is nothing to repair.".into()));
    };
    runs::launch(server, asked_for(run, by)).await
}

async fn freeze(server: &Coordinator, lane: &Lane, by: &Operator, answers: &Answers) -> Result<()> {
    let wanted = NewFreeze {
        stacks: vec![lane.stack.id.to_string()],
        repo: Some(lane.repo.key()),
        reason: answers.reason.clone(),
        until: answers.until.clone(),
        except: Vec::new(),
        by: Some(by.name().to_owned()),
    };
    freezes::freeze(server, &wanted, Via::Dashboard).await
}

/// Only the pull request's board may change its review stacks, so it is given the command that a comment would hold.
async fn review(
    server: &Coordinator,
    lane: &Lane,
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
    let mut entry = entry(server, Action::Teardown, lane, by);
    entry.stack = Some(view.stack.clone());
    entry.pulls = vec![view.pull];
    entry.detail = format!("`{line}`");
    server.records.audit(&entry).await?;
    let message = Message::Review { key: entry.id, by: by.name().to_owned(), line };
    tell_pull(server, &view.repo.parse()?, view.pull, message).await
}
