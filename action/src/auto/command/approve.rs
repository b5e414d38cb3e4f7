//! `/pulumi approve`.

use anyhow::{Result, bail};
use stackturn_core::{
    gates::PullState,
    render::text::prose,
    rules::{
        check,
        policy::{self as rule, Shown},
        preview::ASKED_FOR,
    },
    run::{Op, Outcome},
};
use stackturn_project::survey::Stack;

use super::{Answer, Asked};
use crate::{
    StepResult,
    auto::{
        Item, policy,
        previews::MergedPull,
        status::{self, Log},
    },
    comment::{Memory, Reviewed, Stop},
};

/// A stack whose mandatory findings a comment has shown.
struct Found {
    stack: Stack,
    shown: Shown,
    /// The comment's record has only the first of them.
    is_cut: bool,
}

impl Asked<'_> {
    pub(super) async fn approve(&self) -> Result<Answer> {
        let Asked { context, command, pull, .. } = *self;
        let merged = if pull.state == PullState::Open { Some(MergedPull::load(context, pull).await?) } else { None };
        let all = self.shown_findings(merged.as_ref()).await?;
        let mut lines = Vec::new();
        let mut result = StepResult::SUCCEEDED;
        for found in command.select(&all, |found| &found.stack.stack.id)? {
            let Found { stack, shown, is_cut } = found;
            if shown.keys.is_empty() || !context.filter.covers(&stack.stack.id) {
                continue;
            }
            let refusal = self.approver_refusal(stack).await?;
            let name = format!("accepted findings of {} {}", context.repo.lower_case(), stack.stack.id);
            let decide = async |_| {
                let mut accepted = policy::accepted(context, stack).await?;
                let decided = match refusal {
                    Some(why) => Err(why),
                    None => rule::approve(&mut accepted, shown, command, &self.said.author),
                };
                if decided.is_ok() {
                    policy::keep(context, stack, &pull.head, &accepted).await?;
                }
                anyhow::Ok((decided, accepted.count_open(&shown.keys)))
            };
            let (decided, open) = context.lock_record(&name).await?.hold(decide).await?;
            let mut line = rule::reply(&stack.stack.id, command, &decided, open);
            if decided.is_err() {
                result = StepResult::REFUSED;
            } else if *is_cut {
                line += " It has more than a comment can record. Comment `/pulumi preview` to get to the others.";
            } else if let Some(merged) = &merged {
                self.correct_status(merged, stack, open).await;
            }
            lines.push(format!("- {}", prose(&line)));
        }
        if lines.is_empty() {
            bail!(rule::nothing_to_approve());
        }
        lines.truncate(200);
        Ok(Answer::Reply(lines.join("\n"), result))
    }

    /// Every stack, with the findings of its preview, or of its held merge deploy.
    async fn shown_findings(&self, merged: Option<&MergedPull>) -> Result<Vec<Found>> {
        let Asked { context, pull, said, .. } = *self;
        let found = |stack: &Stack, at, reviewed: Option<&Reviewed>| Found {
            stack: stack.clone(),
            shown: Shown { keys: reviewed.map_or(Vec::new(), |one| one.findings.clone()), in_time: at <= said.at },
            is_cut: reviewed.is_some_and(|one| one.has_more_findings),
        };
        let mut all = Vec::new();
        if let Some(merged) = merged {
            for stack in &merged.survey.stacks {
                let (at, reviewed) = merged.memory.preview(&pull.head, &stack.stack).unwrap_or_default();
                all.push(found(stack, at, reviewed));
            }
            return Ok(all);
        }
        let memory = Memory::read(context.forge, &context.repo, pull.number).await?;
        for stack in &context.survey_branch(&pull.base_branch).await?.1.stacks {
            all.push(match memory.stop(&stack.stack, None) {
                Some(Stop::Held { at, shown, .. }) => found(stack, at, shown.as_deref()),
                _ => found(stack, said.at, None),
            });
        }
        Ok(all)
    }

    /// Whoever has run the job again must be an approver too.
    async fn approver_refusal(&self, stack: &Stack) -> Result<Option<String>> {
        let context = self.context;
        for login in std::iter::once(&self.said.author).chain(&context.rerun_by) {
            let approvers = stack.settings.policy.approvers.iter().collect();
            let actor = stackturn_github::actor_among(context.forge, &context.repo, login, approvers).await?;
            if let Some(why) = rule::approver_refusal(&stack.settings, &actor, self.pull, self.command) {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }

    /// Where the stack's preview is what the commit status goes by, it counts anew.
    async fn correct_status(&self, merged: &MergedPull, stack: &Stack, open: usize) {
        let log = Log::read(self.context, &self.pull.head).await.unwrap_or_default();
        let runs = merged.checklist().runs(&log, &stack.stack);
        let has_passed = |outcome| matches!(outcome, Some(Outcome::Succeeded | Outcome::Held));
        if check::current(&runs).is_some_and(|run| run.op == Op::Preview && has_passed(run.outcome) && !run.has_targets)
        {
            let mut work = merged.work();
            work.items.push(Item::new(stack, ASKED_FOR));
            status::publish(self.context, &work, &[Some(if open == 0 { Outcome::Succeeded } else { Outcome::Held })])
                .await;
        }
    }
}
