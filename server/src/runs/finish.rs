//! What follows from a run's end. Every step is safe to repeat, and the run's task stays until all are done.

use anyhow::Result;
use serde_json::json;
use stackturn_core::{
    RepoName,
    lane::{Lane, Merge},
    pools::Learned,
    report::Report,
    run::{Op, Origin, Outcome, Run},
};
use stackturn_github::{ApiError, Deployment};

use crate::{
    Coordinator,
    tasks::{Message, Subject},
};

impl Coordinator {
    pub(super) async fn finish(&self, run: &Run) -> Result<()> {
        let report = if run.op == Op::Up { self.report(run).await? } else { None };
        let settle = |lane: &mut Lane| {
            if let Some(learned) =
                run.memory.and_then(|used| Learned::update(lane.memory.as_ref(), used, &run.placement))
            {
                lane.memory = Some(learned);
            }
            // One that failed before it was admitted still leaves its commit undeployed.
            Merge::of(run).into_iter().for_each(|merge| lane.offer(merge));
            lane.leave(run);
            if let Some(report) = &report {
                lane.settle_reads(&run.id, &run.options, &report.references);
            }
            (lane.queue.first().cloned(), lane.watchers.clone())
        };
        let (next, watchers) = self.edit_lane(&run.source.repo, &run.stack, settle).await?;
        // A task would start a run that only an undone decision has stored.
        let later = self.runs(run.then.clone()).await?.into_iter().filter(Run::is_started).map(|later| later.id);
        for id in next.into_iter().filter(|_| run.op.changes_state()).chain(later) {
            self.post(&Subject::Run(id), None).await?;
        }
        if let Some(repo) = &run.source.repo.github {
            self.tell_boards(run, repo, watchers.into_iter().collect()).await?;
        }
        if run.announced {
            return Ok(());
        }
        self.index_ending(run).await?;
        if let Some(repo) = &run.source.repo.github {
            self.announce(run, repo, report.as_ref()).await?;
        }
        self.edit_run(&run.id, |stored| stored.announced |= stored.state == run.state).await?;
        self.metrics.ended(run);
        for kind in ["sent", "pulse"] {
            self.mailroom.forget(&format!("{kind} {}", run.id));
        }
        Ok(())
    }

    async fn tell_boards(&self, run: &Run, repo: &RepoName, watchers: Vec<u64>) -> Result<()> {
        if run.origin == Origin::MergeQueue {
            self.post(&Subject::MergeGroup(repo.clone(), run.source.head.clone()), None).await?;
        }
        for number in &run.pulls {
            self.post(&Subject::Pull(repo.clone(), *number), None).await?;
        }
        let unchanged = run.ending().is_some_and(|ending| {
            ending.outcome == Outcome::Succeeded && ending.counts.is_empty() && run.op != Op::Recover
        });
        if run.reached_applying() && !unchanged && !run.announced {
            for number in watchers.into_iter().filter(|number| !run.pulls.contains(number)) {
                let outdated = Message::Outdated { stack: run.stack.clone(), by: run.id.clone() };
                self.post(&Subject::Pull(repo.clone(), number), Some(outdated)).await?;
            }
        }
        Ok(())
    }

    /// A GitHub Deployment, and the stack's dispatches. A missing permission is logged, and holds nothing up.
    async fn announce(&self, run: &Run, repo: &RepoName, report: Option<&Report>) -> Result<()> {
        let (from_merge, succeeded) = (Merge::of(run).is_some(), run.outcome() == Some(Outcome::Succeeded));
        // A merge that never got to deploy may have no pull request to say so on.
        let missed = from_merge && matches!(run.outcome(), Some(Outcome::Failed | Outcome::Held));
        if run.op != Op::Up || !(run.reached_applying() || missed) {
            return Ok(());
        }
        let tolerate = |result: Result<()>| match result {
            Err(error) if ApiError::refusal(&error).is_some() => {
                tracing::error!(run = %run.id, "{error:#}");
                Ok(())
            }
            other => other,
        };
        let (forge, commit, link) = (self.forge()?, run.source.head.clone(), self.run_link(&run.id));
        let deployment = Deployment {
            commit,
            environment: run.stack.id.to_string(),
            run: run.id.to_string(),
            from_merge,
            succeeded,
            link,
        };
        tolerate(forge.record_deployment(repo, &deployment).await)?;
        let outputs = report.map(|report| &report.outputs);
        let payload = json!({"repository": repo, "stack": run.stack.id, "commit": run.source.head, "run": run.id, "outputs": outputs});
        for target in run.settings.dispatch.iter().filter(|_| succeeded) {
            match self.allows(target.as_str()) {
                true => tolerate(forge.dispatch(target, &payload).await)?,
                false => tracing::error!(run = %run.id, "no dispatch to {target}, which is not in STACKTURN_REPOS"),
            }
        }
        Ok(())
    }
}
