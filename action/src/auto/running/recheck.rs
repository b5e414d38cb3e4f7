//! Under the lock: whether a deploy may still go ahead.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context as _, Result};
use stackturn_core::{
    Fault, freeze, gates,
    rules::{
        access,
        merge::Clearance,
        recheck::{self, refused},
        review_stacks,
    },
    run::{Ending, Op, Outcome},
};
use stackturn_project::{Query, survey::Stack};

use super::Running;
use crate::auto::{Context, drift, freezes, leaving, merges, work::Deploy};

impl Running<'_> {
    pub(super) async fn under_lock(&self) -> Result<Option<Ending>> {
        let Some(deploy) = &self.work.deploy else { return Ok(None) };
        let ending = match self.work.pull.as_ref().filter(|_| !self.work.is_merge_deploy()) {
            _ if self.work.drift.is_some() => drift::recheck(self.context, deploy, self.item).await,
            Some(_) if self.work.review.is_some() && deploy.op == Op::Destroy => Ok(None),
            Some(pull) if self.work.review.is_some() => {
                let present = self.context.forge.pull(&self.context.repo, pull.number).await;
                present.map(|present| review_stacks::recheck(&pull.head, &present))
            }
            _ if self.item.stack.is_removed() && self.work.open_pull().is_none() => {
                leaving::recheck(self.context, self.work, deploy, self.item).await
            }
            Some(pull) => self.recheck_pull(deploy, pull).await,
            None => self.recheck_merge(deploy).await,
        };
        let ending = match ending {
            Ok(None) => self.recheck_freeze(deploy).await,
            other => other,
        };
        match ending.map_err(Fault::from) {
            Ok(ending) => Ok(ending),
            Err(Fault::User(problem)) => Ok(Some(refused(&problem.sentence()))),
            Err(Fault::Transient(error)) => Err(error),
        }
    }

    /// The stack as it would deploy now. Its reason says whether that differs from the code that was built.
    async fn present(&self, deploy: &Deploy) -> Result<(Option<Stack>, String)> {
        let code = self.work.code.as_ref().context("the run has no code")?;
        let trusted = self.context.trusted().await?;
        let tip = self.context.tip(&deploy.branch).await?;
        if tip == deploy.tip && trusted.tip == code.query.trusted {
            return Ok((Some(Stack { reasons: Vec::new(), ..self.item.stack.clone() }), trusted.branch));
        }
        let mut query = Query { trusted: trusted.tip, since: vec![code.commit.clone()], ..code.query.clone() };
        match &mut query.base {
            Some(base) => *base = tip,
            None => query.head = tip,
        }
        let stacks = self.context.survey(&query).await?.stacks;
        Ok((stacks.into_iter().find(|stack| stack.stack == self.item.stack.stack), trusted.branch))
    }

    async fn recheck_merge(&self, deploy: &Deploy) -> Result<Option<Ending>> {
        let superseded = Ending::new(
            Outcome::Superseded,
            format!("`{}` kept changing this stack. Run the job again.", deploy.branch),
        );
        let (Some(present), default_branch) = self.present(deploy).await? else { return Ok(Some(superseded)) };
        if let Some(why) = recheck::merge_refusal(&present.settings, &deploy.branch, &default_branch) {
            return Ok(Some(refused(&why)));
        }
        if present.reason().is_some() {
            return Ok(Some(superseded));
        }
        match merges::clearance(self.context, self.work, self.item, &present.settings, Duration::ZERO).await? {
            Clearance::Passed(_) => Ok(None),
            Clearance::Held(why) => Ok(Some(Ending::new(Outcome::Held, why))),
        }
    }

    async fn recheck_pull(&self, deploy: &Deploy, pinned: &gates::PullRequest) -> Result<Option<Ending>> {
        let Context { forge, repo, .. } = self.context;
        let pull = forge.pull(repo, pinned.number).await?;
        // `recover` may run the deploy branch's code instead.
        let runs_its_code = self.work.code.as_ref().is_some_and(|code| code.query.base.is_some());
        if runs_its_code && pull.head != pinned.head {
            return Ok(Some(refused(&gates::moved(&pinned.head, &pull.head))));
        }
        let moved = refused(&format!("`{}` has changed this stack meanwhile. Comment again.", deploy.branch));
        let (Some(present), _) = self.present(deploy).await? else { return Ok(Some(moved)) };
        let intent = access::intent(deploy.op, runs_its_code, &present.settings, &pull);
        let mut closed = self.context.closed_gates(&deploy.actor, &pull, intent, &[&present.settings]).await?;
        if let Some(why) = closed.pop().flatten() {
            return Ok(Some(refused(&why)));
        }
        Ok((deploy.op == Op::Up && present.reason().is_some()).then_some(moved))
    }

    async fn recheck_freeze(&self, deploy: &Deploy) -> Result<Option<Ending>> {
        if !freeze::applies_to(deploy.op, &self.item.options) || self.is_applying.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let Context { repos, remote, .. } = self.context;
        let config = repos.config(remote, &self.context.trusted().await?.tip).await?;
        freezes::refusal(self.context, self.work, self.item, &config.settings(&self.item.stack.identity())?).await
    }
}
