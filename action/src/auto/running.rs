//! One stack's preview or deploy.

use super::{Change, Item, Site, Work};
use crate::comment::Reviewed;
use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    config::StepSetting,
    gates::{self, Intent, PullState},
    guard::Guard,
    report::Report,
    run::{Ending, Op, Outcome},
};
use stackturn_github::{Deployment, Forge};
use stackturn_pipeline::{
    Layers, Preparation, Prepared,
    build::{Memory, OutOfMemory},
    deploy::{self, Conclusion, Deploy, Engine, Observer, Review},
};
use stackturn_project::Tree;
use stackturn_workspace::Turn;
use std::{sync::Arc, time::SystemTime};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(super) struct Running<'a> {
    pub site: &'a Site<'a>,
    pub work: &'a Work,
    pub item: &'a Item,
    /// Set when other stacks use the checkout too.
    pub layers: Option<&'a Layers>,
}

/// How far to prepare a stack.
#[derive(PartialEq)]
enum Need {
    State,
    Program,
}

struct Ready {
    prepared: Prepared,
    backend: Option<String>,
    cancel: CancellationToken,
    /// The folder of its secret files.
    _turn: Turn,
}

impl Running<'_> {
    async fn prepare(&self, need: Need) -> Result<Ready> {
        let (job, stack) = (self.site.job, &self.item.stack);
        let mut settings = stack.settings.clone();
        if !job.inputs.flag_or("build", true)? {
            (settings.install, settings.build) = (StepSetting::Skip, StepSetting::Skip);
        }
        let commit = self.work.commit.as_ref().map_or("HEAD", |commit| commit.as_str());
        let (project, plan) = Preparation::read(&Tree::commit(&self.site.git, commit)?, &stack.stack, &settings)?;
        if let Some(layers) = self.layers {
            let may_restore_install = plan.may_restore_install();
            layers.with(move |assembly| assembly.reset(may_restore_install)).await?;
        }
        let preparation = Preparation {
            op: self.work.op(),
            stack: &stack.stack,
            settings: &settings,
            options: &self.work.options(),
            project: &project,
            plan: &plan,
            secrets: None,
            session: job.variable("GITHUB_RUN_ID"),
            compiler_state: job.host.private_dir.join("tsc"),
            layers: self.layers,
            memory: Some(Arc::new(Memory::new(None))),
            may_move: false,
        };
        let cancel = job.host.cancel.child_token();
        let turn = self.site.private_folder(stack.stack.id.as_str()).await?;
        let mut runner = job.runner(job.workspace.clone(), cancel.clone())?;
        runner.use_workspace(turn.folder());
        runner.confinement.holds.push(turn.programs_lock());
        let mut prepared = preparation.set_up(runner).await?;
        if need == Need::Program {
            preparation.install(&mut prepared, self).await?;
            preparation.build(&mut prepared, self).await?;
            if let Some(check) = prepared.check.take() {
                check.run().await?;
            }
            if let Some(layers) = self.layers {
                layers.with(|assembly| assembly.finish_building()).await?;
            }
            preparation.configure(&mut prepared.pulumi).await?;
        }
        Ok(Ready { prepared, backend: project.backend, cancel, _turn: turn })
    }

    /// The names that the StackReferences in its state give.
    pub async fn references(&self) -> Result<Vec<String>> {
        let ready = self.prepare(Need::State).await?;
        Ok(ready.prepared.pulumi.inspect().await?.references.into_iter().collect())
    }

    pub async fn run(&self) -> Conclusion {
        let (job, stack) = (self.site.job, &self.item.stack);
        job.workflow.print(&format!("{} of {}: {}", self.work.op(), stack.stack.id, self.item.reason));
        let work = async {
            let Ready { prepared: Prepared { pulumi, .. }, backend, cancel, .. } = &self.prepare(Need::Program).await?;
            let (timeout, guard, expired) =
                (stack.settings.timeout(), Guard::new(&stack.settings.guard), cancel.clone());
            let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(timeout).await;
                expired.cancel();
            }));
            let Some(change) = &self.work.change else { return Ok(deploy::preview(pulumi, &guard).await) };
            let lock = job.lock(&pulumi.identify(backend.as_deref()).await?, stack.lock.as_ref()).await?;
            let set = |shown: &Option<Reviewed>| shown.as_ref().map(|shown| shown.changes.clone());
            let deploy = Deploy {
                op: Op::Up,
                engine: pulumi,
                observer: self,
                lock: &lock,
                holder: stackturn_pipeline::holder(
                    Some(&change.actor),
                    format!("up of {}, {}", stack.stack.id, job.run_link()),
                ),
                clock: &SystemTime::now,
                patience: job.inputs.lock_timeout()?,
                cancel,
                review: Some(Review {
                    guard,
                    reviewed: set(&self.item.reviewed),
                    confirmed: set(&self.item.confirmed),
                }),
                options: &self.work.options(),
            };
            deploy.run().await
        };
        work.await.unwrap_or_else(|error: anyhow::Error| match error.downcast_ref::<OutOfMemory>() {
            Some(lack) => {
                let what = lack.package.as_deref().unwrap_or("The build");
                let hint = "Set `pool: high-memory` for the stack, and use `command: plan` with `runners`.";
                Conclusion::new(
                    Outcome::Failed,
                    format!("`{what}` ran out of memory at {}. {hint}", lack.reached),
                    Report::default(),
                )
            }
            None => Conclusion::from_error(&error),
        })
    }

    /// Whether the branch has gained anything for this stack since the run's code was put together.
    async fn branch_moved(&self, change: &Change) -> Result<bool> {
        let tip = self.site.tip(&change.branch).await?;
        if tip == change.tip {
            return Ok(false);
        }
        let survey = self.site.survey(&tip, None, vec![change.tip.clone()]).await?;
        Ok(survey
            .stacks
            .iter()
            .find(|stack| stack.stack == self.item.stack.stack)
            .is_none_or(|stack| stack.reason().is_some()))
    }
}

#[async_trait]
impl Observer for Running<'_> {
    fn waiting(&self, note: &str) {
        self.site.job.workflow.print(&format!("Waiting: {note}"));
    }

    async fn objection(&self) -> Result<Option<Ending>> {
        let (Some(change), site) = (&self.work.change, self.site) else { return Ok(None) };
        let refused = |why: String| Ok(Some(Ending::new(Outcome::Refused, format!("Nothing was changed. {why}"))));
        let Some(pinned) = self.work.pull.as_ref().filter(|pull| pull.state == PullState::Open) else {
            return Ok(self
                .branch_moved(change)
                .await?
                .then(|| Ending::new(Outcome::Superseded, "A newer commit's job deploys it.")));
        };
        let pull = site.github.pull(&site.repo, pinned.number).await?;
        if pull.head != pinned.head {
            return refused(gates::moved(&pinned.head, &pull.head));
        }
        if let [Some(why)] = &stackturn_github::closed_gates(
            &site.github,
            &site.repo,
            &change.actor,
            &pull,
            Intent::Deploy,
            &[&self.item.stack.settings],
        )
        .await?[..]
        {
            return refused(why.clone());
        }
        if self.branch_moved(change).await? {
            refused(format!("`{}` has changed this stack meanwhile. Comment again.", change.branch))
        } else {
            Ok(None)
        }
    }

    /// Under the lock, so that Deployments are in the order of the deploys.
    async fn record(&self, conclusion: &Conclusion) {
        let from_merge = self.work.pull.as_ref().is_none_or(|pull| pull.state == PullState::Merged);
        let missed = from_merge && matches!(conclusion.outcome, Outcome::Failed | Outcome::Held);
        let Some(commit) = self.work.head.clone().filter(|_| conclusion.report.applied || missed) else { return };
        let (site, stack, succeeded) = (self.site, &self.item.stack, conclusion.outcome == Outcome::Succeeded);
        let run = format!("{}-{}", site.job.variable("GITHUB_RUN_ID"), site.job.variable("GITHUB_RUN_ATTEMPT"));
        let payload = serde_json::json!({"repository": site.repo, "stack": stack.stack.id, "commit": commit, "run": run, "outputs": conclusion.report.outputs});
        let deployment = Deployment {
            commit,
            environment: stack.stack.id.to_string(),
            run,
            from_merge,
            succeeded,
            link: Some(site.job.run_link()),
        };
        if let Err(error) = site.github.record_deployment(&site.repo, &deployment).await {
            site.job.workflow.command(
                "warning",
                &format!("Without `deployments: write`, the next push goes by its own diff alone. {error}"),
            );
        }
        for target in stack.settings.dispatch.iter().filter(|_| succeeded) {
            if let Err(error) = site.github.dispatch(target, &payload).await {
                site.job.workflow.command(
                    "warning",
                    &format!("No dispatch reached {target}. It needs a `github-token` that can write there. {error}"),
                );
            }
        }
    }
}
