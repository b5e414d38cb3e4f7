//! `/pulumi refresh`, `destroy` and `recover`.

use anyhow::{Result, bail};
use stackturn_core::{
    command::from_a_fork,
    gates::Intent,
    rules::{
        access::{self, Code},
        lifecycle::REMOVED_HERE,
        preview::ASKED_FOR,
    },
    run::{Op, Options, Removal},
};
use stackturn_project::{lifecycle::removed_by_merge, survey::Stack};

use super::{Answer, Asked, Selected, not_open};
use crate::{
    auto::{Item, Work, order::Elsewhere, previews::MergedPull, work::Deploy},
    comment::Memory,
};

/// A job has one checkout.
const OTHER_CODE: &str = "It needs other code than that of the stacks before it. Name it in a command of its own.";

impl Asked<'_> {
    fn options(&self, stack: &Stack, selected: &Selected) -> Options {
        let is_alone = selected.here.len() + selected.elsewhere.len() == 1;
        Options {
            targets: self.command.targets.clone(),
            confirm: self.command.confirm,
            adopt: self.command.adopted_by(&stack.stack.id, is_alone),
            life: stack.life,
            ..Options::default()
        }
    }

    /// Adds to `work` the stacks whose gates are open.
    pub(super) async fn other_change(
        &self,
        mut work: Work,
        merged: &MergedPull,
        selected: &Selected<'_>,
    ) -> Result<Work> {
        let op = work.op();
        let needs_branch = |stack: &Stack| {
            op == Op::Recover && access::code_for_recover(&stack.settings, self.pull) == Code::DeployBranch
        };
        if needs_branch(selected.here[0]) {
            return self.recover_from_branch(selected, needs_branch).await;
        }
        // Only someone who has named a fork's commit can have got a comment with its preview.
        if self.pull.fork
            && !self.command.vouches()
            && !merged.survey.stacks.iter().any(|stack| merged.is_previewed(stack))
        {
            bail!(from_a_fork(&self.pull.head));
        }
        let is_removed = selected.here[0].is_removed();
        if is_removed {
            work.code = work.base_code();
        }
        let intent = if op == Op::Recover { Intent::Maintain } else { Intent::Deploy };
        for (stack, closed) in selected.here.iter().zip(self.closed_gates(intent, &selected.here).await?) {
            if let Some(why) = closed {
                work.leave_out(stack, &why);
            } else if needs_branch(stack) || stack.is_removed() != is_removed {
                work.leave_out(stack, OTHER_CODE);
            } else {
                let mut item = Item { options: self.options(stack, selected), ..self.item(merged, stack) };
                if op == Op::Destroy {
                    item.confirmed = merged.memory.held_destroy(&self.pull.head, &stack.stack, self.said.at).cloned();
                }
                work.items.push(item);
            }
        }
        for stack in &selected.elsewhere {
            work.elsewhere.push(Elsewhere { item: self.item(merged, stack), commit: self.pull.head.clone() });
        }
        Ok(work)
    }

    /// Destroys and removes stacks whose files the merge has deleted, with the code from before it.
    pub(super) async fn destroy_after_merge(&self) -> Result<Answer> {
        let Asked { context, pull, .. } = *self;
        let trusted = context.trusted().await?;
        let found = removed_by_merge(context.repos, &context.remote, pull, &trusted.branch, &trusted.tip).await?;
        let Some((removed, query)) = found else { bail!(not_open(Op::Destroy)) };
        let selected = self.select(&removed, |_| true)?;
        if selected.here.is_empty() {
            return Ok(self.not_ours());
        }
        let memory = Memory::read(context.forge, &context.repo, pull.number).await?;
        let tip = query.head.clone();
        let actor = self.said.author.clone();
        let mut work = Work {
            deploy: Some(Deploy { op: Op::Destroy, actor, branch: pull.base_branch.clone(), tip: tip.clone() }),
            pull: Some(pull.clone()),
            ..Work::on(&context.survey(&query).await?, query)
        };
        for (stack, closed) in selected.here.iter().zip(self.closed_gates(Intent::Maintain, &selected.here).await?) {
            if let Some(why) = closed {
                work.leave_out(stack, &why);
                continue;
            }
            let mut item = Item { options: self.options(stack, &selected), ..Item::new(stack, REMOVED_HERE) };
            item.options.removal = item.options.targets.is_empty().then_some(Removal::AfterDestroy);
            item.confirmed = memory.held_destroy(&tip, &stack.stack, self.said.at).cloned();
            work.items.push(item);
        }
        work.has_errors |= work.items.is_empty();
        Ok(Answer::Work(Box::new(work)))
    }

    /// With no stack named, it covers those that the pull request or its merge has deployed.
    pub(super) async fn recover_after_close(&self) -> Result<Answer> {
        let (_, survey) = self.context.survey_branch(&self.pull.base_branch).await?;
        let memory = Memory::read(self.context.forge, &self.context.repo, self.pull.number).await?;
        let deployed = memory.deployed();
        let is_involved =
            |stack: &Stack| deployed.contains(&stack.stack.id) || memory.merge_deploy(&stack.stack).is_some();
        let selected = self.select(&survey.stacks, is_involved)?;
        if selected.here.is_empty() {
            return Ok(self.not_ours());
        }
        let mut work = self.recover_from_branch(&selected, |_| true).await?;
        work.has_errors |= work.items.is_empty();
        Ok(Answer::Work(Box::new(work)))
    }

    /// Runs the code of the first stack's deploy branch, for those stacks that share it.
    async fn recover_from_branch(
        &self,
        selected: &Selected<'_>,
        needs_branch: impl Fn(&Stack) -> bool,
    ) -> Result<Work> {
        let default_branch = self.context.trusted().await?.branch;
        let branch = selected.here[0].settings.deploy_branch(&default_branch);
        let (query, survey) = self.context.survey_branch(branch).await?;
        let actor = self.said.author.clone();
        let mut work = Work {
            deploy: Some(Deploy { op: Op::Recover, actor, branch: branch.to_owned(), tip: query.head.clone() }),
            pull: Some(self.pull.clone()),
            ..Work::on(&survey, query)
        };
        for (stack, closed) in selected.here.iter().zip(self.closed_gates(Intent::Maintain, &selected.here).await?) {
            if let Some(why) = closed {
                work.leave_out(stack, &why);
            } else if !needs_branch(stack) || stack.settings.deploy_branch(&default_branch) != branch {
                work.leave_out(stack, OTHER_CODE);
            } else if let Some(found) = survey.stacks.iter().find(|found| found.identity() == stack.identity()) {
                work.items.push(Item { options: self.options(stack, selected), ..Item::new(found, ASKED_FOR) });
            } else {
                work.leave_out(stack, &access::not_on_deploy_branch(branch));
            }
        }
        Ok(work)
    }
}
