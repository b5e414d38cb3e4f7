//! Puts the job's runs into the commit status of their head.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, RunId,
    gates::PullState,
    render::Row,
    report::Report,
    rules::{check, check::PastRun, preview::ASKED_FOR},
    run::{Cause, Ending, Op, Outcome, Run, Source, State},
    status::Status,
};
use stackturn_engine::{Job, db::pull_request::PullRecord};
use stackturn_github::ApiError;
use stackturn_project::{Query, survey::Survey};

use super::{
    session::Session,
    status_log,
    status_log::{Checklist, Entry, Log},
};
use crate::{
    context::Trigger,
    records::{comments::recalled_kind, pulls::add_run},
};

pub struct CommitStatus<'a> {
    session: &'a Session,
    head: Option<Head>,
    /// What the log has been told of each run.
    written: BTreeMap<RunId, Option<Outcome>>,
    is_set: bool,
}

/// A commit that gets the status.
struct Head {
    commit: CommitSha,
    survey: Survey,
    checklist: Checklist,
}

impl Head {
    /// `None` unless the job is for an open pull request or a merge group.
    async fn read(session: &Session) -> Result<Option<Self>> {
        let context = &session.context;
        let default = session.memory.branch().await?;
        let mut record = PullRecord::default();
        let mut base_branch = String::new();
        let query = match (&session.memory.trigger, session.memory.trigger.pull()) {
            (Trigger::MergeGroup { head, base }, _) => {
                Query { since: vec![base.clone()], ..Query::at(head, &default.tip) }
            }
            (_, Some(number)) => {
                record = session.engine.records.pull_record(&context.repo, number).await?;
                let pull = match record.pull.clone() {
                    Some(pull) => pull,
                    None => context.forge.pull(&context.repo, number).await?,
                };
                if pull.state != PullState::Open {
                    return Ok(None);
                }
                let base = context.repos.tip(&default.remote, &pull.base_branch).await?;
                base_branch = pull.base_branch;
                Query { base: Some(base.clone()), since: vec![base], ..Query::at(&pull.head, &default.tip) }
            }
            (_, None) => return Ok(None),
        };
        let survey = match context.repos.survey(&default.remote, &query).await.map_err(Fault::from) {
            Ok(survey) if query.base.is_some() => survey.with_removed(),
            Ok(survey) => survey,
            Err(Fault::User(problem)) => Survey { errors: vec![problem.sentence()], ..Survey::default() },
            Err(Fault::Transient(error)) => return Err(error),
        };
        let mut checklist = Checklist::new(&survey, &base_branch, |stack| {
            stack.reason().is_some() || record.changed.contains(&stack.identity())
        });
        if let Some(number) = session.memory.trigger.pull() {
            checklist = checklist.with_reviews(&survey, number);
        }
        Ok(Some(Self { commit: query.head, survey, checklist }))
    }
}

/// What the log is to say of a run that has ended. `row` is the run's in the comment.
fn logged_outcome(run: &Run, outcome: Outcome, row: Option<&Row>) -> Outcome {
    match (run.op(), outcome, row.map(|row| row.status)) {
        // A preview that waits for another stack's outputs has neither failed nor passed.
        (Op::Preview, Outcome::Failed, Some(Status::Idle)) => Outcome::Skipped,
        // It has passed with the planned ones.
        (Op::Preview, Outcome::Failed, Some(Status::Done)) => Outcome::Succeeded,
        (Op::Preview, Outcome::Succeeded, Some(Status::Attention)) => {
            row.and_then(|row| row.report.as_deref()).map_or(Outcome::Held, outcome_of_preview)
        }
        (_, Outcome::Refused, _) if run.kind.review().is_some() => Outcome::Failed,
        _ => outcome,
    }
}

/// For one that has succeeded.
fn outcome_of_preview(report: &Report) -> Outcome {
    // One whose comment had no room for all its findings may have more.
    if report.breaks_policy() || report.has_more_findings {
        Outcome::Held
    } else if !report.harmed_readers().is_empty() {
        Outcome::Changed
    } else {
        Outcome::Succeeded
    }
}

impl<'a> CommitStatus<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, head: None, written: BTreeMap::new(), is_set: false }
    }

    /// Says that those of the runs which have not ended are in progress.
    pub async fn begin(&mut self, runs: &[Run]) {
        let updates: Vec<_> =
            runs.iter().filter(|run| run.ending().is_none() && !run.is_delivery()).map(|run| (run, None)).collect();
        self.publish(updates, false).await;
    }

    /// Says how the runs have ended. False if the status could not be set.
    pub async fn end(&mut self, rows: &[Row], runs: &[Run], has_approved: bool) -> bool {
        let mut updates = Vec::new();
        for (place, run) in runs.iter().enumerate() {
            if let Some(outcome) = run.outcome().filter(|_| !run.is_delivery()) {
                updates.push((run, Some(logged_outcome(run, outcome, rows.get(place)))));
            }
        }
        self.publish(updates, has_approved).await;
        self.is_set
    }

    async fn publish(&mut self, mut updates: Vec<(&Run, Option<Outcome>)>, has_approved: bool) {
        let memory = &self.session.memory;
        updates.retain(|(run, outcome)| {
            // A teardown only takes its deploy back, once it has succeeded.
            let is_teardown = run.op() == Op::Destroy && run.kind.review().is_some();
            let counts = run.op() != Op::Drift && (!is_teardown || *outcome == Some(Outcome::Succeeded));
            counts && self.written.insert(run.id.clone(), *outcome) != Some(*outcome)
        });
        // A head with nothing to preview gets its status too.
        let is_due =
            memory.trigger.previews() && !memory.keeps_review_stacks() && self.written.is_empty() && !self.is_set;
        if updates.is_empty() && !has_approved && !is_due {
            return;
        }
        let context = &self.session.context;
        match self.write(&updates, has_approved).await {
            Ok(()) => self.is_set = true,
            Err(error) if ApiError::is_forbidden(&error) => {
                context
                    .machine
                    .print("No commit status is set: that takes `statuses: write`, which a fork's run never has.");
            }
            Err(error) => context.warn(&format!("The commit status was not set. Run the job again. {error:#}")),
        }
    }

    async fn write(&mut self, updates: &[(&Run, Option<Outcome>)], has_approved: bool) -> Result<()> {
        if self.head.is_none() {
            self.head = Head::read(self.session).await?;
        }
        let Some(head) = &self.head else { return Ok(()) };
        let mut entries = Vec::new();
        for (run, outcome) in updates {
            // A fork's review stack can be of an older commit, the one that was named.
            if run.kind.review().is_none() || run.op() != Op::Up || run.source.head == head.commit {
                let past = PastRun { op: run.op(), outcome: *outcome, is_partial: run.options.is_partial() };
                entries.push(Entry { stack: head.checklist.name_in_log(&run.located()), run: past });
            }
        }
        if has_approved {
            entries.extend(judged_again(self.session, head).await?);
        }
        status_log::write(&self.session.context, &head.checklist, &head.commit, &entries).await
    }
}

/// Where a preview with policy findings is what the status goes by, it counts anew.
async fn judged_again(session: &Session, head: &Head) -> Result<Vec<Entry>> {
    let records = &session.engine.records;
    let Some(number) = session.memory.trigger.pull() else { return Ok(Vec::new()) };
    let log = Log::read(&session.context, &head.commit).await?;
    let mut entries = Vec::new();
    for id in records.pull_record(&session.context.repo, number).await?.previews() {
        let Some(preview) = records.run(&id).await? else { continue };
        let Some(mut report) = records.report(&preview).await?.filter(|report| !report.findings.is_empty()) else {
            continue;
        };
        let logged = head.checklist.runs(&log, &preview.located());
        let Some(current) = check::current(&logged).filter(|run| run.op == Op::Preview) else { continue };
        if session.memory.covers(&preview.stack.id)
            && matches!(current.outcome, Some(Outcome::Succeeded | Outcome::Held))
        {
            records.accepted(&preview.source.repo, &preview.stack).await?.mark(&mut report.findings);
            let outcome = Some(outcome_of_preview(&report));
            entries.push(Entry {
                stack: head.checklist.name_in_log(&preview.located()),
                run: PastRun { outcome, ..*current },
            });
        }
    }
    Ok(entries)
}

/// For `/pulumi status`: adds the runs that only the log has, since they go on or have had nothing to comment.
pub async fn recall_runs(session: &Session, number: u64) -> Result<()> {
    let context = &session.context;
    let Some(head) = Head::read(session).await? else { return Ok(()) };
    let log = match Log::read(context, &head.commit).await {
        Err(error) if ApiError::is_forbidden(&error) => Log::default(),
        other => other?,
    };
    let default = session.memory.branch().await?;
    let mut record = session.engine.records.pull_record(&context.repo, number).await?;
    for stack in &head.survey.stacks {
        let logged = head.checklist.runs(&log, &stack.stack);
        let Some(current) = check::current(&logged) else { continue };
        if current.outcome.is_some() && record.find(&stack.stack).is_some() {
            continue;
        }
        let id = RunId::derive(&[&context.id, "logged", &stack.stack.key()]);
        let source = Source {
            repo: default.remote.repo.clone(),
            head: head.commit.clone(),
            base: None,
            trusted: default.tip.clone(),
        };
        let mut run = Run::new(
            id,
            recalled_kind(current.op),
            stack.stack.clone(),
            source,
            Cause::Pull { number },
            context.clock.now(),
        );
        run.reason = stack.reason().unwrap_or(ASKED_FOR).into();
        run.state = match current.outcome {
            Some(outcome) => State::Ended(Ending::new(outcome, "")),
            None => State::InQueue { behind: Some("another job has it".into()) },
        };
        add_run(&mut record, &run);
        session.memory.put_run(run, None).await?;
    }
    session.memory.store.update(&PullRecord::id(&context.repo, number), |stored| *stored = Some(record.clone())).await
}
