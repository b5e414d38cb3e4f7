//! What a job says of its runs: comments, the commit status, and the step's result.

use anyhow::Result;
use stackturn_core::{
    command::{Command, Verb},
    digest,
    gates::PullState,
    render::Row,
    run::{Cause, Op, Outcome, Run, RunKind},
    stack_record::StackRecord,
    status::Status,
    text::code,
};
use stackturn_engine::{Job, Summary, db::pull_request::PullRecord, services::replies::send_once};
use stackturn_github::ApiError;

use super::{session::Session, status::CommitStatus};
use crate::{
    context::Trigger,
    finish::{Finish, StepResult},
    post,
    post::Post,
    records::comments,
};

const DEPENDABOT: &str = "dependabot[bot]";
const DEPENDABOT_NOTE: &str = "A run that Dependabot starts gets none of the repository's Actions secrets. For a preview \
                               with them, comment `/pulumi preview`.";

pub struct Teller<'a> {
    session: &'a Session,
    status: CommitStatus<'a>,
    /// The job's own pull request has been told something.
    has_answered: bool,
    has_refused: bool,
    /// How many commands the pull request had when a comment was written that is yet to get more.
    commands_before: Option<usize>,
}

/// A summary, with the runs of its first rows.
struct Told {
    summary: Summary,
    runs: Vec<Run>,
}

impl<'a> Teller<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            status: CommitStatus::new(session),
            has_answered: false,
            has_refused: false,
            commands_before: None,
        }
    }

    fn verb(&self) -> Option<Verb> {
        let Trigger::Command { comment: command_comment, .. } = &self.session.memory.trigger else { return None };
        Command::parse(&command_comment.lines).ok().map(|command| command.verb)
    }

    /// Those of `all` that get a row.
    fn shown(&self, all: &[Run]) -> Vec<Run> {
        let mut shown = Vec::new();
        for run in all {
            let is_helper = run.op() == Op::Hook
                || matches!(run.cause, Cause::Base | Cause::Reading { .. })
                || run.kind == RunKind::FindReads;
            let follows_deploy =
                run.op() == Op::Drift && run.is_repeat && !self.session.memory.trigger.is_about_drift();
            let is_replaced = run.outcome() == Some(Outcome::Superseded)
                && all.iter().any(|other| {
                    other.stack == run.stack && other.op() == run.op() && other.outcome() != run.outcome()
                });
            if !(run.is_left || is_helper || follows_deploy || is_replaced) {
                shown.push(run.clone());
            }
        }
        shown
    }

    /// Says which runs are in progress.
    pub async fn begin(&mut self) -> Result<()> {
        let runs = self.shown(&self.session.own_runs().await?);
        self.status.begin(&runs).await;
        Ok(())
    }

    /// For a command that the job could not even begin with.
    pub async fn apologise(&self) {
        let context = &self.session.context;
        if let Trigger::Command { number, .. } | Trigger::IssueCommand { number, .. } = self.session.memory.trigger {
            let text =
                format!("❌ Nothing was run, because the job could not read the repository. [Log]({})", context.link);
            let _ = context.forge.add_comment(&context.repo, number, &text).await;
        }
    }

    async fn summary(&self, name: impl std::fmt::Display, number: u64, runs: Vec<Run>, is_own: bool) -> Result<Told> {
        let context = &self.session.context;
        let with_idle = is_own && self.session.memory.trigger.previews();
        let id = PullRecord::id(&context.repo, name);
        let mut summary = self.session.engine.summary(&context.repo, id, number, &runs, with_idle).await?;
        summary.comment.link = Some(context.link.clone());
        for (row, run) in summary.comment.rows.iter_mut().zip(&runs) {
            let has_result = || async {
                anyhow::Ok(
                    self.session
                        .engine
                        .records
                        .drift_state(&StackRecord::id(&run.source.repo, &run.stack))
                        .await?
                        .failure
                        .is_none(),
                )
            };
            if run.op() == Op::Drift
                && run.outcome() == Some(Outcome::Failed)
                && run.settings.create
                && has_result().await?
            {
                *row = Row::new(&row.name, Status::Done, "not created yet", "");
            }
        }
        Ok(Told { summary, runs })
    }

    /// For when only the previews of the base are left, which add to the comment and so must not delay it.
    pub async fn tell_early(&mut self) -> Result<()> {
        if self.commands_before.is_none() {
            let count = self.count_commands().await;
            self.tell().await?;
            self.commands_before = Some(count);
        }
        Ok(())
    }

    async fn count_commands(&self) -> usize {
        let context = &self.session.context;
        let Some(number) = self.session.memory.trigger.pull() else { return 0 };
        context.forge.count_commands(&context.repo, number).await.unwrap_or(0)
    }
    pub async fn tell(&mut self) -> Result<Finish> {
        let session = self.session;
        let trigger = &session.memory.trigger;
        let all = session.own_runs().await?;
        let shown = self.shown(&all);
        let mut left: Vec<_> =
            all.iter().filter(|run| run.is_left && run.kind != RunKind::FindReads).cloned().collect();
        let has_planned = session.context.is_plan && !left.is_empty();
        left.retain(|run| session.memory.covers(&run.stack.id));
        for run in &mut left {
            run.stack = run.located();
        }

        let mut own = match (trigger, trigger.pull()) {
            (Trigger::MergeGroup { head, .. }, _) => self.summary(head, 0, shown.clone(), true).await?,
            (_, Some(number)) => self.summary(number, number, shown.clone(), true).await?,
            (_, None) => self.summary("job", 0, shown.clone(), true).await?,
        };
        let mut finish = Finish::default();
        if has_planned {
            // A plan that fails stops the whole matrix, so a stack that waits gets a job whose check says so.
            finish.waiting = std::mem::take(&mut own.summary.waiting);
            own.summary
                .comment
                .rows
                .retain(|row| finish.waiting.iter().all(|stack| !row.name.starts_with(stack.id.as_str())));
        }
        let is_listing = self.verb() == Some(Verb::Status);
        finish.result = result(&own, is_listing);
        let has_status =
            self.status.end(&own.summary.comment.rows, &own.runs, self.verb() == Some(Verb::Approve)).await;
        self.add_job_notes(&mut own, finish.result, has_status).await;

        for number in session.memory.recalled_pulls() {
            let is_own = trigger.pull() == Some(number);
            let told = if is_own {
                self.tell_pull(number, &own, is_listing).await
            } else {
                self.tell_other(number, &shown).await
            };
            match told {
                Err(error) if shown.iter().any(Run::reached_applying) => {
                    session.context.warn(&post::not_written(&error))
                }
                other => other?,
            }
        }
        if session.memory.has_failed() {
            finish.result = StepResult::FAILED;
            if !self.has_answered && self.verb().is_some() {
                self.apologise().await;
            }
        } else if self.has_refused {
            finish.result = StepResult::REFUSED;
        } else if let Trigger::Command { number, .. } = trigger
            && shown.is_empty()
            && !self.has_answered
            && !has_planned
        {
            let context = &session.context;
            let text = format!(
                "This workflow ran nothing, because it handles only {}.",
                code(&context.filter_text.replace('\n', ", "))
            );
            context.forge.add_comment(&context.repo, *number, &text).await?;
            finish.result = StepResult::Skipped;
        } else if shown.is_empty()
            && trigger.previews()
            && own.summary.pull.as_ref().is_some_and(|pull| pull.state != PullState::Open)
        {
            finish.result = StepResult::Skipped;
        }

        for hook in all.iter().filter(|run| run.op() == Op::Hook && run.outcome() != Some(Outcome::Succeeded)) {
            session.context.warn(&format!(
                "The `on_failure` hook of {} has failed: {}",
                hook.stack.id,
                hook.detail().unwrap_or_default()
            ));
        }
        for (row, run) in own.summary.comment.rows.iter().zip(&own.runs).filter(|(_, run)| run.op() != Op::Drift) {
            let outputs = row.report.as_ref().map(|report| report.outputs.clone()).unwrap_or_default();
            finish.outputs.entry(run.stack.id.to_string()).or_insert(serde_json::to_value(outputs)?);
        }
        if left.iter().any(|run| run.op() == Op::Up) && !session.context.verbs.runs(Op::Up) {
            finish.skipped_command = Some(Verb::Run(Op::Up));
        }
        Ok(Finish { comment: own.summary.comment, left, ..finish })
    }

    async fn add_job_notes(&self, own: &mut Told, result: StepResult, has_status: bool) {
        let context = &self.session.context;
        let Summary { pull: Some(pull), comment, .. } = &mut own.summary else { return };
        if pull.state != PullState::Open {
            return;
        }
        // The new head's own job may have ended before this deploy could be known to it.
        if own.runs.iter().any(Run::reached_applying)
            && context.forge.pull(&context.repo, pull.number).await.is_ok_and(|now| now.head != pull.head)
        {
            comment.next.push("The pull request has moved on meanwhile. Comment `/pulumi preview` to see how it differs from what is live.".into());
        }
        if !self.session.memory.trigger.previews() {
            return;
        }
        if pull.fork {
            comment.notes.push(format!("A fork's run has no secrets. For a preview with them, someone with write access comments `/pulumi preview --sha {}`.", pull.head));
        }
        if pull.author == DEPENDABOT && !result.is_green() {
            comment.notes.push(DEPENDABOT_NOTE.into());
        }
        if result == StepResult::Waiting && !has_status {
            comment.next.push("Once no stack waits, run this job again to turn its check green.".into());
        }
    }

    /// For a pull request that a push has merged, or whose change a schedule has undone.
    async fn tell_other(&mut self, number: u64, shown: &[Run]) -> Result<()> {
        let runs = shown.iter().filter(|run| run.pulls.contains(&number)).cloned().collect();
        let told = self.summary(number, number, runs, false).await?;
        self.tell_pull(number, &told, false).await
    }

    async fn tell_pull(&mut self, number: u64, told: &Told, is_listing: bool) -> Result<()> {
        let context = &self.session.context;
        let replies = self.session.send_replies(number).await?;
        self.has_refused |= replies.iter().any(|reply| reply.is_refusal);
        self.has_answered |= !replies.is_empty();

        let Summary { pull, comment, .. } = &told.summary;
        let open = pull.as_ref().filter(|pull| pull.state == PullState::Open);
        let head = open.filter(|_| self.session.memory.trigger.previews()).map(|pull| &pull.head);
        if is_listing || (head.is_none() && comment.rows.is_empty() && comment.notes.is_empty()) {
            return Ok(());
        }
        let mut name = context.id.clone();
        if head.is_some() {
            name = format!("preview {}{}", context.filter_text, if context.is_plan { " plan" } else { "" });
        }
        let (mut body, pages) = comments::bodies(&name, comment, &told.runs);
        if !pages.is_empty() {
            let pages: Vec<_> =
                pages.into_iter().map(|page| (format!("{}-{}", digest([&page]), context.id), page)).collect();
            match post::patiently(|| send_once(&*context.forge, &context.repo, number, pages.clone())).await {
                // The comment itself is refused next, and says so.
                Err(error) if ApiError::is_forbidden(&error) => {}
                other => other?,
            }
        }
        // An edit would make a command that has come meanwhile too early for what the comment shows.
        if let Some(before) = self.commands_before
            && self.count_commands().await > before
        {
            name = format!("{} again", context.id);
            body = post::plain_body(&name, comment);
        }
        let post = Post { number, name: &name, body: &body, head, may_add: head.is_none() || comment.is_notable() };
        if !post::post(&*context.forge, &context.repo, &post).await? {
            context.machine.annotate("notice", post::CANNOT_COMMENT);
        }
        self.has_answered = true;
        Ok(())
    }
}

fn result(told: &Told, is_listing: bool) -> StepResult {
    let Told { summary, runs } = told;
    if summary.ran_nothing || (summary.has_errors && !is_listing) {
        return StepResult::FAILED;
    }
    // After a state change, the step's result is that change's, whatever its readers' previews say.
    let has_change = runs.iter().any(|run| run.op().changes_state());
    let mut result = if summary.waiting.is_empty() { StepResult::SUCCEEDED } else { StepResult::Waiting };
    for (row, run) in summary.comment.rows.iter().zip(runs) {
        let outcome = run.outcome().unwrap_or(Outcome::Cancelled);
        match (run.op(), row.status) {
            (_, Status::Done) => {}
            (Op::Preview, _) if has_change => {}
            (Op::Preview, Status::Attention | Status::Idle) if outcome != Outcome::Cancelled => {
                if result.is_green() {
                    result = StepResult::Waiting;
                }
            }
            (Op::Drift, _) if outcome == Outcome::Succeeded => {}
            // Its issue says why it has stopped, and nothing is wrong with the job.
            (_, Status::Attention) if run.kind.is_automatic_repair() => {}
            // The run that it comes after has the cause.
            _ if matches!(outcome, Outcome::Skipped | Outcome::Superseded) || run.op() == Op::Drift => {
                result = StepResult::FAILED
            }
            _ => return StepResult::Ended(outcome),
        }
    }
    result
}
