//! One stack's drift: what its checks, its repairs and the commands on its issue lead to.
//!
//! As on a pull request's record, each decision is saved before its runs start or GitHub hears of it.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, RunId, StackRef,
    audit::{Action, Entry, Via},
    command::Command,
    consent::{Proposal, Yes},
    drift::{Checked, Ended},
    gates,
    render::drift as render,
    report::Report,
    rules::{
        repair,
        repair::{Asker, IssueCommand},
        schedule,
    },
    run::{Actor, Cause, Op, Outcome, Repo, Run},
    stack_record::StackRecord,
    text::prose,
};
use stackturn_github::webhook::{CommandComment, Event};
use stackturn_tasks::Next;

use super::{issue, round::DriftRound};
use crate::{
    Engine, Message, Subject,
    context::host::Trouble,
    db::drift::{DriftRecord, Turn},
    services::{
        drift_checks,
        drift_checks::{Occasion, Repair},
        freezes, notifications,
    },
};

pub(crate) async fn reconcile(engine: &Engine, repo: &Repo, stack: &StackRef, inbox: &[Message]) -> Result<Next> {
    let id = StackRecord::id(repo, stack);
    let record: DriftRecord = engine.records.store.get(&id).await?.unwrap_or_default();
    let mut round = DriftRound { engine, repo, stack, id, saved: record.clone(), record };
    round.act().await?;
    for message in inbox {
        round.read(message).await?;
        round.act().await?;
    }
    let next = issue::publish(&mut round).await;
    // The receivers do not wait for GitHub. What it has not taken stays to be done.
    if next.is_err() {
        round.record = round.saved.clone();
    }
    for (check, event) in std::mem::take(&mut round.record.to_tell) {
        if let Some(run) = engine.records.run(&check).await? {
            notifications::tell_of_drift(engine, &run, event, &round.record).await?;
        }
    }
    round.save().await?;
    next
}

impl DriftRound<'_> {
    async fn read(&mut self, message: &Message) -> Result<()> {
        match message {
            Message::Ended(id) => self.ended(id).await,
            Message::CheckDue => self.check_or_note("turn", Occasion::Turn).await,
            Message::NotChecked(why) => self.not_checked(why).await,
            Message::CheckFailed(why) => {
                self.record.state.note_failure(why, self.engine.clock.now());
                Ok(())
            }
            Message::Unscheduled => {
                self.record.state = Default::default();
                self.record.checked = None;
                Ok(())
            }
            Message::Event(Event::IssueCommand { comment: command_comment, .. }, _) => {
                self.answer(command_comment).await
            }
            _ => Ok(()),
        }
    }

    async fn not_checked(&mut self, why: &str) -> Result<()> {
        let Some(schedule) = self.engine.records.schedule(&self.id).await? else { return Ok(()) };
        let now = self.engine.clock.now();
        if schedule::is_overdue(schedule.every, schedule.since.max(self.record.checked.unwrap_or_default()), now) {
            self.record.state.note_failure(&format!("The check is overdue. {why}"), now);
        }
        Ok(())
    }

    async fn check_again_soon(&self) -> Result<()> {
        let records = &self.engine.records;
        let Some(schedule) = records.schedule(&self.id).await? else { return Ok(()) };
        let due = schedule::extra_turn(&self.id, schedule.every, self.engine.clock.now());
        records.add_turn(&Turn { due, stack_key: self.id.clone() }).await?;
        self.engine.tasks.post(&Subject::DriftScheduler, None).await
    }

    async fn ended(&mut self, id: &RunId) -> Result<()> {
        let records = &self.engine.records;
        let Some(run) = records.run(id).await? else { return Ok(()) };
        let Some(ending) = run.ending() else { return Ok(()) };
        // A worker that was taken for lost can correct an ending.
        if !self.record.first_time(format!("{id} {}", ending.outcome)) {
            return Ok(());
        }
        let stack_record = records.stack_record(self.repo, self.stack).await?;
        let report = records.report(&run).await?.unwrap_or_default();
        let deploy = stack_record.last_deploy.as_ref().map(|deploy| deploy.run.as_str());
        let mut ended = Ended { outcome: ending.outcome, message: &ending.message, report: &report, deploy };
        let overtaken = repair::deployed_meanwhile();
        if run.op() == Op::Drift && drift_checks::is_outdated(&run, &stack_record) {
            ended.outcome = Outcome::Superseded;
            ended.message = &overtaken;
        }
        let before = self.record.state.clone();
        if run.op() == Op::Drift {
            self.checked(&run, &ended).await?;
            if let Some(event) = stackturn_core::config::receiver::Event::of_check(&before, &self.record.state) {
                self.record.to_tell.push((run.id.clone(), event));
            }
        } else if run.kind.repair().is_some() && !drift_checks::is_outdated(&run, &stack_record) {
            self.record.state.note_repair(&ended, &run.options, run.reached_applying());
        }
        if self.record.state != before {
            self.record.run = Some(run.id.clone());
        }
        self.reply_for(&run, ended.outcome, ended.message, &report);
        if run.reached_applying() || run.op() == Op::Recover || ended.outcome == Outcome::Changed {
            // Only a check can tell whether the change has put the drift right.
            self.check_or_note(&format!("after {}", run.id), Occasion::Change).await?;
        }
        Ok(())
    }

    fn reply_for(&mut self, run: &Run, outcome: Outcome, message: &str, report: &Report) {
        for (comment, _) in self.record.requests.extract_if(.., |(_, id)| *id == run.id) {
            let link = self.engine.settings.run_link(&run.id);
            let markdown = match run.op() {
                Op::Drift => render::check_reply(outcome, message, report),
                _ => render::repair_reply(outcome, message, report, link.as_deref()),
            };
            self.record.replies.push((comment, markdown));
        }
    }

    async fn checked(&mut self, run: &Run, ended: &Ended<'_>) -> Result<()> {
        let now = self.engine.clock.now();
        match self.record.state.note_check(ended, &run.settings, now) {
            Checked::Known => self.record.checked = Some(now),
            Checked::Failed => return Ok(()),
            Checked::ThrownAway => {
                self.not_checked(ended.message).await?;
                return if ended.outcome == Outcome::Superseded { self.check_again_soon().await } else { Ok(()) };
            }
        }
        let is_scheduled = matches!(run.cause, Cause::Drift { is_scheduled: true, .. });
        if !is_scheduled || self.record.state.drift.is_none() || !repair::is_automatic_for(&run.settings) {
            return Ok(());
        }
        match self.repair(&format!("repair {}", run.id), None).await.map_err(Fault::from) {
            Ok(_) => {}
            Err(Fault::User(problem)) => self.record.state.note_refusal(&problem.hint),
            Err(Fault::Transient(error)) => return Err(error),
        }
        Ok(())
    }

    async fn check_or_note(&mut self, cause: &str, occasion: Occasion) -> Result<()> {
        match self.check(cause, occasion).await.map_err(Fault::from) {
            Ok(_) => {}
            Err(Fault::User(problem)) => self.record.state.note_failure(&problem.sentence(), self.engine.clock.now()),
            Err(Fault::Transient(error)) => return Err(error),
        }
        Ok(())
    }

    async fn check(&mut self, cause: &str, occasion: Occasion) -> Result<RunId> {
        let access = self.engine.access_to(self.repo).await?;
        self.add_run(drift_checks::draft(self.engine, &access, self.stack, cause, occasion).await?).await
    }

    /// `asked` is the comment, and whether it has `--confirm`. A refusal is a problem whose hint says why.
    async fn repair(&mut self, cause: &str, asked: Option<(&CommandComment, bool)>) -> Result<Option<RunId>> {
        let engine = self.engine;
        let repair = Repair::load(engine, self.repo, self.stack).await?;
        let mut asker = Asker::Schedule;
        if let (Some((command_comment, confirms)), Some(key)) = (asked, &self.repo.github) {
            let (forge, name) = engine.github(key).await?;
            let actor = stackturn_github::actor(forge, &name, &command_comment.author, &[&repair.settings]).await?;
            if let Some(why) = gates::actor_refusal(&repair.settings, &actor) {
                bail!(repair::refused(why));
            }
            let shown = &self.record.issue;
            let shown_since = (shown.awaiting_confirm == self.record.state.proposal()).then_some(shown.awaiting_since);
            let in_time = Yes::At(command_comment.at).covers(Proposal::shown_since(shown_since));
            asker = Asker::Person { confirms, in_time };
        }
        let actor = match asked {
            Some((command_comment, _)) => Actor::Commenter(command_comment.author.clone()),
            None => Actor::Event(repair::SCHEDULE.into()),
        };
        let Some(run) = repair.draft(engine, &self.record.state, asker, cause, actor).await? else { return Ok(None) };
        if let Some(freeze) = freezes::binding(engine, &run, &run.settings).await? {
            bail!(repair::refused(freeze.refusal()));
        }
        self.add_run(run).await.map(Some)
    }

    async fn answer(&mut self, command_comment: &CommandComment) -> Result<()> {
        if !self.record.first_time(format!("comment {}", command_comment.comment)) {
            return Ok(());
        }
        match self.obey(command_comment).await.map_err(Fault::from) {
            Ok(Some(run)) => self.record.requests.push((command_comment.comment, run)),
            Ok(None) => self.record.replies.push((command_comment.comment, repair::ISSUE_HELP.into())),
            Err(Fault::User(problem)) => {
                if let Some(job) = self.engine.job() {
                    job.report(Trouble::Failure, &problem.sentence());
                }
                self.record
                    .replies
                    .push((command_comment.comment, format!("🚫 {}", prose(problem.sentence().trim_end()))));
            }
            Err(Fault::Transient(error)) => return Err(error),
        }
        Ok(())
    }

    /// Returns the run whose end answers the command. `help` has none.
    async fn obey(&mut self, command_comment: &CommandComment) -> Result<Option<RunId>> {
        let command = Command::parse(&command_comment.lines)?;
        let meant = repair::issue_command(&command, &self.stack.id)?;
        let Some(key) = self.repo.github.as_ref().filter(|_| meant != IssueCommand::Help) else { return Ok(None) };
        let (forge, name) = self.engine.github(key).await?;
        let cause = format!("issue comment {}", command_comment.comment);
        let result = match meant {
            _ if !forge.can_write(&name, &command_comment.author).await? => {
                Err(command.needs_write_access(&command_comment.author).into())
            }
            IssueCommand::Repair => self.repair(&cause, Some((command_comment, command.confirm))).await,
            _ => {
                self.check(&cause, Occasion::AskedBy(Actor::Commenter(command_comment.author.clone()))).await.map(Some)
            }
        };
        if meant != IssueCommand::Repair {
            return result;
        }
        let refusal = Entry {
            repo: Some(self.repo.key()),
            stack: Some(self.stack.id.to_string()),
            op: Some(Op::Up),
            ..Entry::new(Action::Refusal, &cause, command_comment.at, &command_comment.author, Via::Comment)
        };
        self.engine.audit_refusal(result, refusal).await
    }
}
