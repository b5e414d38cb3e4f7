//! Recalls a stack from its Deployments.

use anyhow::Result;
use stackturn_core::{
    RunId, StackRef,
    command::Verb,
    gates::{PullRequest, PullState},
    rules::lifecycle::ABANDONED,
    run::{Cause, Consent, Ending, Op, Outcome, Run, RunKind, Source, State},
    stack_record::{Merge, StackRecord},
};
use stackturn_engine::db::drift::{Schedule, Stage};
use stackturn_engine::services::in_force;

use super::{history::Whose, memory::Memory};
use crate::context::Trigger;

impl Memory {
    async fn replay(&self, stack: &StackRef) -> Result<(StackRecord, Vec<Run>)> {
        let default = self.branch().await?;
        let settings = self.settings(stack).await?;
        let history = self.history(&stack.id, &settings).await?.unwrap_or_default();
        if history.cleared().is_some() {
            self.note_gate_start(&stack.id);
        }
        // A push may have removed the stack together with its rule.
        let trusted = match &self.trigger {
            Trigger::Push { branch, before: Some(before), .. } if *branch == default.name => before,
            _ => &default.tip,
        };
        Ok(history.replay(&Whose {
            repo: &default.remote.repo,
            stack,
            branch: settings.deploy_branch(&default.name),
            trusted,
        }))
    }

    pub(super) async fn load_stack(&self, stack: &StackRef) -> Result<()> {
        let context = &self.context;
        // Another job's stack costs no request, and a review stack has a record of its own.
        if self.known().stacks.contains(stack) || !context.filter.covers(&stack.id) || context.verbs.takes(Verb::Review)
        {
            return Ok(());
        }
        let default = self.branch().await?;
        let settings = self.settings(stack).await?;
        let (mut stack_record, runs) = self.replay(stack).await?;
        let may_deploy = !self.trigger.previews() || context.verbs.runs(Op::Up);
        if stack_record.cleared.is_none()
            && settings.is_gated()
            && settings.deploy.on_merge()
            && may_deploy
            && let Some(commit) = in_force::gated_since(&*context.repos, &default.remote, &default.tip, stack).await?
        {
            stack_record.start_gates_after(&commit);
        }
        for run in runs {
            self.put_run(run, None).await?;
        }
        if let Trigger::Command { number, .. } = self.trigger {
            let pull = context.forge.pull(&context.repo, number).await?;
            if pull.state == PullState::Open {
                stack_record.watchers.insert(number);
            } else {
                self.offer_stopped_merge(&mut stack_record, &pull).await?;
            }
        }
        let id = StackRecord::id(&stack_record.repo, stack);
        if let Some(every) = settings.drift_period() {
            let since = context.clock.now();
            let schedule =
                Schedule { repo: stack_record.repo.clone(), stack: stack.clone(), every, since, stage: Stage::Running };
            self.store.create(&id, &schedule).await?;
        }
        self.store.create(&id, &stack_record).await?;
        self.known().stacks.insert(stack.clone());
        Ok(())
    }

    /// For a command on a pull request that is not open: the merge deploy that its `/pulumi up` would take up.
    async fn offer_stopped_merge(&self, stack_record: &mut StackRecord, pull: &PullRequest) -> Result<()> {
        let context = &self.context;
        if pull.state == PullState::Closed
            && stack_record.changed_by.as_ref().is_some_and(|change| change.number == pull.number)
        {
            let undo = self.owed_undo(&stack_record.stack, pull).await?;
            stack_record.newest_merge = Merge::of(&undo);
            return self.put_run(undo, None).await;
        }
        let Some(newest) = stack_record.newest_merge.as_ref().filter(|_| stack_record.is_behind_its_branch()) else {
            return Ok(());
        };
        let Some(mut run) = self.store.get::<Run>(newest.run.as_str()).await? else { return Ok(()) };
        // GitHub may have named the pull request too late for the job that deployed.
        if !run.pulls.contains(&pull.number)
            && (pull.merge_commit.as_ref() == Some(&newest.commit)
                || context
                    .forge
                    .merged_pulls(&context.repo, &newest.commit, &pull.base_branch)
                    .await?
                    .contains(&pull.number))
        {
            run.pulls.push(pull.number);
        }
        let all = self.shown_on(pull.number).await?;
        let shown = all.iter().rfind(|past| past.run.id == run.id && past.shown_at.is_some());
        // No one releases what they have not been shown. Repeating it overrules nothing, and shows the hold.
        if shown.is_none() {
            run.state = State::Ended(Ending::new(Outcome::Failed, ""));
        }
        self.put_run(run, shown.and_then(|past| past.report.as_ref())).await
    }

    /// The job for `closed` may not have had the credentials to deploy the branch again.
    async fn owed_undo(&self, stack: &StackRef, pull: &PullRequest) -> Result<Run> {
        let default = self.branch().await?;
        let branch = self.settings(stack).await?.deploy_branch(&default.name).to_owned();
        let head = self.context.repos.tip(&default.remote, &branch).await?;
        let source = Source { repo: default.remote.repo.clone(), head, base: None, trusted: default.tip.clone() };
        let id = RunId::derive(&[&self.context.id, "undo", &stack.key()]);
        let now = self.context.clock.now();
        let mut run =
            Run::new(id, RunKind::Undo(Consent::default()), stack.clone(), source, Cause::merge(&branch, 2), now);
        run.pulls.push(pull.number);
        run.reason = ABANDONED.into();

        run.end(Ending::new(Outcome::Skipped, ""), now);
        Ok(run)
    }

    /// Takes in what other jobs have done to the stack. Which merge is the newest is told by git, and not by them.
    pub async fn catch_up(&self, stack: &StackRef) -> Result<()> {
        let (present, runs) = self.replay(stack).await?;
        let id = StackRecord::id(&present.repo, stack);
        self.store.edit(&id, |stack_record: &mut StackRecord| stack_record.pause.clone_from(&present.pause)).await?;
        // What this job has deployed stays known, even if no Deployment could be written.
        if runs.iter().all(|run| self.has_recalled(&run.id)) {
            return Ok(());
        }
        for run in runs {
            if self.store.get::<Run>(run.id.as_str()).await?.is_none() {
                self.put_run(run, None).await?;
            }
        }
        let take_in = |stack_record: &mut StackRecord| {
            stack_record.last_merge.clone_from(&present.last_merge);
            stack_record.last_deploy.clone_from(&present.last_deploy);
            stack_record.is_at_last_deploy = present.is_at_last_deploy;
            stack_record.changed_by.clone_from(&present.changed_by);
            // One with a sequence is this job's own release or deploy.
            if present.cleared.is_some() && stack_record.cleared.as_ref().is_none_or(|cleared| cleared.sequence == 0) {
                stack_record.cleared.clone_from(&present.cleared);
            }
        };
        self.store.edit(&id, take_in).await.map(drop)
    }
}
