//! One stack's drift: what its checks, its repairs and the commands on its issue lead to.
//!
//! As on a pull request's board, each decision is saved before its runs start or GitHub hears of it.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, RunId, StackRef,
    audit::{Action, Entry, Via},
    command::Command,
    drift::{Checked, Ended},
    gates,
    lane::Lane,
    notice,
    render::{drift as render, text::prose},
    report::Report,
    rules::{
        repair,
        repair::{Asker, IssueCommand},
        schedule,
    },
    run::{Actor, Cause, Op, Outcome, Repo, Run},
};
use stackturn_github::webhook::{CommandComment, Event};
use stackturn_tasks::Next;

use super::{issue, round::OpenDrift};
use crate::{
    Engine, Message, Subject,
    context::host::Trouble,
    db::drift::{DriftBoard, Turn},
    services::{
        drift_checks,
        drift_checks::{Occasion, Repair},
        freezes, notifications,
    },
};

pub(crate) async fn reconcile(engine: &Engine, repo: &Repo, stack: &StackRef, inbox: &[Message]) -> Result<Next> {
    let id = Lane::id(repo, stack);
    let board: DriftBoard = engine.records.store.get(&id).await?.unwrap_or_default();
    let mut open = OpenDrift { engine, repo, stack, id, saved: board.clone(), board };
    open.act().await?;
    for message in inbox {
        open.read(message).await?;
        open.act().await?;
    }
    issue::publish(&mut open).await
}

impl OpenDrift<'_> {
    async fn read(&mut self, message: &Message) -> Result<()> {
        match message {
            Message::Ended(id) => self.ended(id).await,
            Message::CheckDue => self.check_or_note("turn", Occasion::Turn).await,
            Message::NotChecked(why) => self.not_checked(why).await,
            Message::CheckFailed(why) => {
                self.board.state.note_failure(why, self.engine.clock.now());
                Ok(())
            }
            Message::Unscheduled => {
                self.board.state = Default::default();
                self.board.checked = None;
                Ok(())
            }
            Message::Event(Event::IssueCommand { said, .. }, _) => self.answer(said).await,
            _ => Ok(()),
        }
    }

    async fn not_checked(&mut self, why: &str) -> Result<()> {
        let Some(schedule) = self.engine.records.schedule(&self.id).await? else { return Ok(()) };
        let now = self.engine.clock.now();
        if schedule::is_overdue(schedule.every, schedule.since.max(self.board.checked.unwrap_or_default()), now) {
            self.board.state.note_failure(&format!("The check is overdue. {why}"), now);
        }
        Ok(())
    }

    async fn check_again_soon(&self) -> Result<()> {
        let records = &self.engine.records;
        let Some(schedule) = records.schedule(&self.id).await? else { return Ok(()) };
        let due = schedule::extra_turn(&self.id, schedule.every, self.engine.clock.now());
        records.add_turn(&Turn { due, lane: self.id.clone() }).await?;
        self.engine.tasks.post(&Subject::DriftScheduler, None).await
    }

    async fn ended(&mut self, id: &RunId) -> Result<()> {
        let records = &self.engine.records;
        let Some(run) = records.run(id).await? else { return Ok(()) };
        let Some(ending) = run.ending() else { return Ok(()) };
        // A worker that was taken for lost can correct an ending.
        if !self.board.first_time(format!("{id} {}", ending.outcome)) {
            return Ok(());
        }
        let lane = records.lane(self.repo, self.stack).await?;
        let report = records.report(&run).await?.unwrap_or_default();
        let deploy = lane.last_deploy.as_ref().map(|deploy| deploy.run.as_str());
        let mut ended = Ended { outcome: ending.outcome, message: &ending.message, report: &report, deploy };
        let overtaken = repair::deployed_meanwhile();
        if run.op() == Op::Drift && drift_checks::is_outdated(&run, &lane) {
            ended.outcome = Outcome::Superseded;
            ended.message = &overtaken;
        }
        let before = self.board.state.clone();
        if run.op() == Op::Drift {
            self.checked(&run, &ended).await?;
            if let Some(event) = notice::Event::of_check(&before, &self.board.state) {
                notifications::tell(self.engine, &run, event).await?;
            }
        } else if run.kind.repair().is_some() && !drift_checks::is_outdated(&run, &lane) {
            self.board.state.note_repair(&ended, &run.options, run.reached_applying());
        }
        if self.board.state != before {
            self.board.run = Some(run.id.clone());
        }
        self.reply_for(&run, ended.outcome, ended.message, &report);
        if run.reached_applying() || run.op() == Op::Recover {
            // Only a check can tell whether the change has put the drift right.
            self.check_or_note(&format!("after {}", run.id), Occasion::Change).await?;
        }
        Ok(())
    }

    fn reply_for(&mut self, run: &Run, outcome: Outcome, message: &str, report: &Report) {
        for (comment, _) in self.board.requests.extract_if(.., |(_, id)| *id == run.id) {
            let link = self.engine.settings.run_link(&run.id);
            let markdown = match run.op() {
                Op::Drift => render::check_reply(outcome, message, report),
                _ => render::repair_reply(outcome, message, report, link.as_deref()),
            };
            self.board.replies.push((comment, markdown));
        }
    }

    async fn checked(&mut self, run: &Run, ended: &Ended<'_>) -> Result<()> {
        let now = self.engine.clock.now();
        match self.board.state.note_check(ended, &run.settings, now) {
            Checked::Known => self.board.checked = Some(now),
            Checked::Failed => return Ok(()),
            Checked::ThrownAway => {
                self.not_checked(ended.message).await?;
                return if ended.outcome == Outcome::Superseded { self.check_again_soon().await } else { Ok(()) };
            }
        }
        let is_scheduled = matches!(run.cause, Cause::Drift { is_scheduled: true, .. });
        if !is_scheduled || self.board.state.drift.is_none() || !repair::is_automatic_for(&run.settings) {
            return Ok(());
        }
        match self.repair(&format!("repair {}", run.id), None).await.map_err(Fault::from) {
            Ok(_) => {}
            Err(Fault::User(problem)) => self.board.state.note_refusal(&problem.hint),
            Err(Fault::Transient(error)) => return Err(error),
        }
        Ok(())
    }

    async fn check_or_note(&mut self, cause: &str, occasion: Occasion) -> Result<()> {
        match self.check(cause, occasion).await.map_err(Fault::from) {
            Ok(_) => {}
            Err(Fault::User(problem)) => self.board.state.note_failure(&problem.sentence(), self.engine.clock.now()),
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
        if let (Some((said, confirms)), Some(key)) = (asked, &self.repo.github) {
            let (forge, name) = engine.github(key).await?;
            let actor = stackturn_github::actor(forge, &name, &said.author, &[&repair.settings]).await?;
            if let Some(why) = gates::actor_refusal(&repair.settings, &actor) {
                bail!(repair::refused(why));
            }
            let shown = &self.board.issue;
            let in_time =
                shown.awaiting_confirm == self.board.state.awaiting_confirm() && shown.awaiting_since <= said.at;
            asker = Asker::Person { confirms, in_time };
        }
        let actor = match asked {
            Some((said, _)) => Actor::Commenter(said.author.clone()),
            None => Actor::Event(repair::SCHEDULE.into()),
        };
        let Some(run) = repair.draft(engine, &self.board.state, asker, cause, actor).await? else { return Ok(None) };
        if let Some(freeze) = freezes::binding(engine, &run, &run.settings).await? {
            bail!(repair::refused(freeze.refusal()));
        }
        self.add_run(run).await.map(Some)
    }

    async fn answer(&mut self, said: &CommandComment) -> Result<()> {
        if !self.board.first_time(format!("comment {}", said.comment)) {
            return Ok(());
        }
        match self.obey(said).await.map_err(Fault::from) {
            Ok(Some(run)) => self.board.requests.push((said.comment, run)),
            Ok(None) => self.board.replies.push((said.comment, repair::ISSUE_HELP.into())),
            Err(Fault::User(problem)) => {
                if let Some(job) = self.engine.job() {
                    job.report(Trouble::Failure, &problem.sentence());
                }
                self.board.replies.push((said.comment, format!("🚫 {}", prose(problem.sentence().trim_end()))));
            }
            Err(Fault::Transient(error)) => return Err(error),
        }
        Ok(())
    }

    /// Returns the run whose end answers the command. `help` has none.
    async fn obey(&mut self, said: &CommandComment) -> Result<Option<RunId>> {
        let command = Command::parse(&said.lines)?;
        let meant = repair::issue_command(&command, &self.stack.id)?;
        let Some(key) = self.repo.github.as_ref().filter(|_| meant != IssueCommand::Help) else { return Ok(None) };
        let (forge, name) = self.engine.github(key).await?;
        let cause = format!("issue comment {}", said.comment);
        let result = match meant {
            _ if !forge.can_write(&name, &said.author).await? => Err(command.needs_write_access(&said.author).into()),
            IssueCommand::Repair => self.repair(&cause, Some((said, command.confirm))).await,
            _ => self.check(&cause, Occasion::AskedBy(Actor::Commenter(said.author.clone()))).await.map(Some),
        };
        if meant != IssueCommand::Repair {
            return result;
        }
        let refusal = Entry {
            repo: Some(self.repo.key()),
            stack: Some(self.stack.id.to_string()),
            op: Some(Op::Up),
            ..Entry::new(Action::Refusal, &cause, said.at, &said.author, Via::Comment)
        };
        self.engine.audit_refusal(result, refusal).await
    }
}
