//! What GitHub is told once a deploy has ended.

use std::sync::atomic::Ordering;

use stackturn_core::run::{Op, Outcome};
use stackturn_github::{Deployment, DeploymentPayload, Dispatch, Ended, Transient};
use stackturn_pipeline::deploy::Conclusion;

use super::Running;
use crate::auto::{Context, Item, freezes};

impl Running<'_> {
    /// A GitHub Deployment, and the stack's dispatches.
    pub async fn record_once(&self, conclusion: &Conclusion) {
        let (Some(_), Some(code)) = (&self.work.deploy, &self.work.code) else { return };
        let commit = &code.query.head;
        let from_merge = self.work.is_merge_deploy();
        let has_applied = self.is_applying.load(Ordering::Relaxed);
        if self.is_recorded.swap(true, Ordering::Relaxed) {
            return;
        }
        let ended = Ended {
            op: self.work.op(),
            outcome: conclusion.outcome,
            from_merge,
            reached_applying: has_applied,
            is_repair: self.item.options.repair.is_some(),
        };
        let Context { forge, repo, machine, .. } = self.context;
        let Item { stack, gates, options, .. } = self.item;
        let cleared = if from_merge && has_applied { Some(commit.clone()) } else { gates.start.cleared() };
        let payload = DeploymentPayload {
            run: self.context.run.clone(),
            from_merge,
            succeeded: ended.has_deployed(),
            base: code.query.base.clone(),
            pull: self.work.open_pull().map(|pull| pull.number),
            abandoned: false,
            destroyed: ended.op == Op::Destroy
                && ended.outcome == Outcome::Succeeded
                && options.targets.is_empty()
                && options.removal.is_none(),
            partial: !self.item.options.targets.is_empty(),
            held: conclusion.outcome == Outcome::Held,
            frozen: freezes::waits(&conclusion.message),
            accepted: None,
            cleared,
            approved_by: gates.approved_by.clone(),
            released_by: gates.released_by.clone(),
        };
        if let Some(state) = ended.deployment_state(&stack.settings) {
            let environment = stack.stack.id.to_string();
            let link = Some(self.context.link.clone());
            let transient = options.review.as_ref().map(|_| Transient::new(&conclusion.report.outputs, true));
            let deployment = Deployment { commit: commit.clone(), environment, state, payload, link, transient };
            if let Err(error) = forge.record_deployment(repo, &deployment, false).await {
                machine.warn(&format!(
                    "With no Deployment of this, the next push does not know of it. It takes `deployments: write`. {error:#}"
                ));
            }
        }
        if !ended.has_deployed() {
            return;
        }
        let outputs = Some(&conclusion.report.outputs);
        let payload =
            Dispatch { repository: repo, stack: stack.stack.id.as_str(), commit, run: &self.context.run, outputs }
                .payload();
        for target in &stack.settings.dispatch {
            if let Err(error) = forge.dispatch(target, &payload).await {
                machine.warn(&format!(
                    "No dispatch reached {target}. It needs a `github-token` that can write there. {error}"
                ));
            }
        }
    }
}
