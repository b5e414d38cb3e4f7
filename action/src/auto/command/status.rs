//! `/pulumi status`, from what earlier jobs have left on GitHub. It runs none of the pull request's code.

use anyhow::Result;
use stackturn_core::{
    config::PreviewMode,
    gates::{self, Intent, PullState},
    render::{Comment, Row, Status},
    rules::{
        check::{self, PastRun},
        preview::{self, ASKED_FOR, Decision, Situation},
    },
    run::{Op, Outcome},
};
use stackturn_github::ApiError;

use super::{Answer, Asked};
use crate::{
    StepResult,
    auto::{previews::MergedPull, report::readable_facts, status::Log},
    comment::Memory,
};

const REPLY_LIMIT: usize = 20_000;

impl Asked<'_> {
    pub(super) async fn status(&self) -> Result<Answer> {
        let comment =
            if self.pull.state == PullState::Open { self.while_open().await? } else { self.after_close().await? };
        // The title counts changes, of which only the earlier comments have the numbers.
        let summary = comment.summary(REPLY_LIMIT);
        let (_, below_title) = summary.split_once('\n').unwrap_or_default();
        Ok(Answer::Reply(format!("### Pulumi: status\n{below_title}"), StepResult::SUCCEEDED))
    }

    async fn while_open(&self) -> Result<Comment> {
        let Asked { context, pull, .. } = *self;
        let merged = MergedPull::load(context, pull).await?;
        let checklist = merged.checklist();
        let log = match Log::read(context, &pull.head).await {
            Err(error) if ApiError::is_forbidden(&error) => Log::default(),
            other => other?,
        };
        let mut comment = Comment {
            commit: Some(pull.head.clone()),
            base_branch: Some(pull.base_branch.clone()),
            notes: merged.work().notes,
            ..Comment::default()
        };
        let mut deployable = Vec::new();
        for stack in &merged.survey.stacks {
            let shown = merged.memory.preview(&pull.head, &stack.stack).map(|(_, shown)| shown);
            let mut runs = checklist.runs(&log, &stack.stack);
            // A job that could not set the commit status has left only its comment.
            if runs.is_empty()
                && let Some(shown) = shown
            {
                let outcome = if shown.is_some() { Outcome::Succeeded } else { Outcome::Failed };
                runs.push(PastRun { op: Op::Preview, outcome: Some(outcome), has_targets: false });
            }
            let (status, mut words) = match (check::current(&runs), stack.settings.preview) {
                (Some(run), _) => run.status(),
                _ if merged.reason(stack).is_none() => continue,
                (None, mode) => match preview::decide(mode, false, &Situation::default()) {
                    Decision::Exempt(words) | Decision::Wait(words) if mode != PreviewMode::Auto => {
                        (Status::Idle, words)
                    }
                    _ => (Status::Idle, "has no preview yet".into()),
                },
            };
            let is_previewed = status == Status::Done && check::current(&runs).is_some_and(|run| run.op == Op::Preview);
            if is_previewed && shown.flatten().is_some_and(|shown| shown.any && !shown.is_uncreated) {
                words += ", with changes to deploy";
                deployable.push(stack);
            }
            let reason = merged.reason(stack).unwrap_or(ASKED_FOR);
            comment.rows.push(Row::new(stack.stack.id.as_str(), status, words, reason));
        }
        let settings: Vec<_> = deployable.iter().map(|stack| &stack.settings).collect();
        let facts = readable_facts(context, pull, &settings).await;
        for stack in deployable {
            let id = &stack.stack.id;
            let closed = gates::closed(&stack.settings, Intent::Deploy, pull, &facts);
            comment.next.push(if closed.is_empty() {
                format!("Comment `/pulumi up {id}` to deploy it.")
            } else {
                format!("`/pulumi up` would not deploy `{id}`. {}", closed.join(" "))
            });
        }
        Ok(comment)
    }

    async fn after_close(&self) -> Result<Comment> {
        let Asked { context, pull, .. } = *self;
        let (_, survey) = context.survey_branch(&pull.base_branch).await?;
        let memory = Memory::read(context.forge, &context.repo, pull.number).await?;
        let mut comment = Comment::default();
        for stack in &survey.stacks {
            if let Some(outcome) = memory.merge_deploy(&stack.stack) {
                let (status, words) = Status::of(Op::Up, outcome);
                comment.rows.push(Row::new(stack.stack.id.as_str(), status, words, "it was merged"));
            }
        }
        if comment.rows.is_empty() {
            comment.notes.push("This pull request is not open, and has been told of no merge deploy.".into());
        }
        Ok(comment)
    }
}
