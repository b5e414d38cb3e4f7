//! `/pulumi up`: pinning the previews of an open pull request, and finishing the deploy of a merged one.

use anyhow::{Result, bail};
use stackturn_core::{
    gates::{Intent, PullState},
    rules::{
        command::{self as rule, MergeDeploy, Preview, Shown, Verdict},
        lifecycle::ABANDONED,
        preview::ASKED_FOR,
    },
    run::{Op, Outcome},
};
use stackturn_project::{Query, survey::Stack};

use super::{Answer, Asked, Selected};
use crate::{
    auto::{
        Item, Work,
        history::History,
        order::Elsewhere,
        policy,
        previews::MergedPull,
        work::{Deploy, GateStart},
    },
    comment::{Memory, Reviewed, Stop},
};

impl Asked<'_> {
    /// Adds the stacks whose gates are open and whose changes a comment showed before the command was written.
    pub(super) async fn pin(&self, work: &mut Work, merged: &MergedPull, selected: &Selected<'_>) -> Result<()> {
        let stacks = &selected.here;
        let known_notes = work.notes.len();
        for (stack, closed) in stacks.iter().zip(self.closed_gates(Intent::Deploy, stacks).await?) {
            if let Some(why) = closed {
                work.leave_out(stack, &why);
                continue;
            }
            let found = merged.memory.preview(&self.pull.head, &stack.stack);
            let preview = match found {
                _ if stack.is_removed() => Preview::OfRemoved,
                None => Preview::Missing,
                Some((_, Some(reviewed))) if reviewed.is_uncreated => Preview::OfUncreated,
                Some((_, None)) => Preview::Unsuccessful(Outcome::Failed),
                Some((_, Some(reviewed))) if !reviewed.has_flags(&self.command.flags) => Preview::WithOtherFlags,
                Some((_, Some(reviewed))) if self.breaks_policy(stack, reviewed).await? => Preview::BreaksPolicy,
                Some((at, Some(reviewed))) => {
                    let shown =
                        Shown { in_time: at <= self.said.at, loses_data: reviewed.loses_data(&self.command.targets) };
                    Preview::succeeded(shown, reviewed.any, self.is_deployed(work, &merged.memory, stack).await?)
                }
            };
            match rule::up(self.command, &stack.stack.id, &stack.settings, &self.pull.head, preview)? {
                Verdict::LeaveOut(why) => work.leave_out(stack, &why),
                Verdict::NothingToDo => {}
                Verdict::Deploy => {
                    let mut item = self.item(merged, stack);
                    item.reviewed = found.and_then(|(_, reviewed)| reviewed.cloned());
                    if self.command.confirm {
                        item.confirmed = item.reviewed.clone();
                    }
                    work.items.push(item);
                }
            }
        }
        if work.items.is_empty() && work.notes.len() == known_notes {
            bail!(rule::nothing_to_deploy());
        }
        for stack in &selected.elsewhere {
            let preview = merged.memory.preview(&self.pull.head, &stack.stack);
            if preview.is_some_and(|(_, shown)| shown.is_some_and(|shown| shown.any)) {
                work.elsewhere.push(Elsewhere { item: self.item(merged, stack), commit: self.pull.head.clone() });
            }
        }
        Ok(())
    }

    async fn breaks_policy(&self, stack: &Stack, reviewed: &Reviewed) -> Result<bool> {
        if reviewed.findings.is_empty() {
            return Ok(false);
        }
        Ok(policy::accepted(self.context, stack).await?.count_open(&reviewed.findings) > 0)
    }

    /// Whether the stack's last deploy ran this very code, in full.
    async fn is_deployed(&self, work: &Work, memory: &Memory, stack: &Stack) -> Result<bool> {
        if memory.deployed_code(&stack.stack.id) != work.code_digest(stack).as_ref() {
            return Ok(false);
        }
        let history = History::read(self.context, stack).await?;
        Ok(history.0.first().is_some_and(|last| last.commit == self.pull.head && last.payload.succeeded))
    }

    /// Releases a held merge deploy, or repeats one that did not succeed. What has been merged since is not released
    /// with it, and must pass the gates by itself.
    pub(super) async fn after_merge(&self) -> Result<Answer> {
        let context = self.context;
        let trusted = context.trusted().await?;
        let branch = self.pull.base_branch.clone();
        let tip = context.tip(&branch).await?;
        let query = Query::at(&tip, &trusted.tip);
        let survey = context.survey(&query).await?;
        let stacks = self.select(&survey.stacks, |_| true)?.here;
        if stacks.is_empty() {
            return Ok(self.not_ours());
        }
        let memory = Memory::read(context.forge, &context.repo, self.pull.number).await?;
        let mut work = Work {
            pull: Some(self.pull.clone()),
            deploy: Some(Deploy { op: Op::Up, actor: self.said.author.clone(), branch, tip }),
            ..Work::on(&survey, query)
        };
        let known_notes = work.notes.len();
        for (stack, closed) in stacks.iter().zip(self.closed_gates(Intent::Release, &stacks).await?) {
            let (last, item) = self.last_merge_deploy(&memory, stack).await?;
            match (rule::up_after_merge(self.command, &stack.settings, self.pull, &trusted.branch, &last), closed) {
                (Verdict::NothingToDo, _) => {}
                (_, Some(why)) | (Verdict::LeaveOut(why), None) => work.leave_out(stack, &why),
                (Verdict::Deploy, None) => work.items.push(item),
            }
        }
        if work.items.is_empty() && work.notes.len() == known_notes {
            bail!(rule::nothing_to_release(self.pull));
        }
        work.has_errors |= work.items.is_empty();
        Ok(Answer::Work(Box::new(work)))
    }

    /// How it stands, and the item that would release or repeat it.
    async fn last_merge_deploy(&self, memory: &Memory, stack: &Stack) -> Result<(MergeDeploy, Item)> {
        let context = self.context;
        let history = History::read(context, stack).await?;
        let newest = history.newest_merge();
        let mut item = Item::new(stack, ASKED_FOR);
        item.gates.start = history.gate_start(None);
        item.reads = memory.reads(&stack.stack).to_vec();
        item.options.asked_by = Some(self.said.author.clone());
        if self.pull.state == PullState::Closed && history.changed_by() == Some(self.pull.number) {
            item.options.is_undo = true;
            return Ok((MergeDeploy::Failed, Item { reason: ABANDONED.into(), ..item }));
        }
        if newest.is_some_and(|newest| newest.payload.succeeded) {
            return Ok((MergeDeploy::NotStopped, item));
        }
        let last = match (memory.stop(&stack.stack, newest.map(|newest| &newest.commit)), newest) {
            (Some(Stop::Held { at, commit, shown }), _) => {
                item.gates.start = GateStart::After(commit);
                item.gates.released_by = Some(self.said.author.clone());
                let loses_data = shown.as_ref().is_some_and(|shown| shown.guarded);
                item.confirmed = shown.map(|shown| *shown);
                MergeDeploy::Held(Shown { in_time: at <= self.said.at, loses_data })
            }
            (Some(Stop::Failed), _) => MergeDeploy::Failed,
            (None, None) => MergeDeploy::NotStopped,
            (None, Some(newest)) if self.pull.merge_commit.as_ref() == Some(&newest.commit) => MergeDeploy::Failed,
            (None, Some(newest)) => {
                let numbers = context.forge.merged_pulls(&context.repo, &newest.commit, &self.pull.base_branch).await?;
                if numbers.contains(&self.pull.number) {
                    MergeDeploy::Failed
                } else {
                    MergeDeploy::OfAnother(newest.commit.clone())
                }
            }
        };
        Ok((last, item))
    }
}
