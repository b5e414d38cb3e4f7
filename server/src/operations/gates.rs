//! Loads what [`stackturn_core::rules::operator`] needs to judge an operation.

use anyhow::Result;
use stackturn_core::{
    config::{DeployMode, Settings},
    gates,
    rules::{approval::Subject, freeze, operator, operator::Need},
};
use stackturn_engine::{
    context::Engine,
    services::{approvals::Approvals, in_force, stacks},
};

use super::{Operation, Operator, What};

impl Operation {
    /// The settings that judge it. As with a comment, a cancel must work while git does not.
    pub async fn settings(&self, engine: &Engine) -> Result<Settings> {
        match &self.what {
            What::Cancel(run) => Ok(run.settings.clone()),
            What::Review(_) => Ok(Settings::default()),
            _ => {
                let present = stacks::settings_of(engine, &self.stack_record).await?;
                if self.stack_record.repo.github.is_none() {
                    return Ok(present);
                }
                let access = engine.access_to(&self.stack_record.repo).await?;
                let in_force = Box::pin(in_force::rules(engine, &access, &self.stack_record.stack, &present)).await?;
                // A release is what lets a looser `deploy` count.
                let is_release = matches!(self.what, What::Release(_));
                Ok(Settings {
                    deploy: if is_release { present.deploy } else { in_force.settings.deploy },
                    ..in_force.settings
                })
            }
        }
    }

    /// Why `operator` may not do it now, if the stack has these settings.
    pub async fn refusal(&self, engine: &Engine, operator: &Operator, settings: &Settings) -> Result<Option<String>> {
        if matches!(self.what, What::Verify)
            && (settings.hooks.verify.is_none() || self.stack_record.last_deploy.is_none())
        {
            return Ok(Some("It has no `hooks.verify`, or no deploy.".into()));
        }
        let repo = &self.stack_record.repo;
        let mut freezes = Vec::new();
        if matches!(self.what, What::Release(_) | What::Repair(_)) {
            freezes = engine.records.freezes().await?.of(repo, &self.stack_record.stack.id, settings);
        }
        let now = engine.clock.now();
        let Some(login) = operator.login() else {
            if settings.deploy == DeployMode::Never && self.changes_state() {
                return Ok(Some(gates::DEPLOY_NEVER.into()));
            }
            return Ok(freeze::binding(&freezes, now, None).map(|freeze| freeze.refusal()));
        };
        let Some(key) = &repo.github else { return Ok(Some("Its repository is not on GitHub.".into())) };
        let (forge, name) = engine.github(key).await?;
        let mut about = None;
        if let Some(number) = self.gated_pull() {
            let pull = forge.pull(&name, number).await?;
            let approvals = Approvals::load(engine, key, &pull, &[settings]).await?;
            let facts = approvals.for_stack(&self.stack_record.stack, Subject::Change);
            about = Some((pull, facts));
        }
        let mut lists: Vec<_> = settings.allow_lists().into_iter().flatten().collect();
        let need = match &self.what {
            What::Cancel(run) if !run.op().changes_state() => Need::WriteAccess,
            What::Check | What::Review(_) | What::Encrypt => Need::WriteAccess,
            What::Cancel(_) | What::Freeze => Need::Allow,
            What::Release(_) | What::Repair(_) => Need::Change,
            What::Promote | What::Rollback(_) | What::Resume(_) | What::Verify | What::Accept(_) | What::Redeploy => {
                Need::Change
            }
            What::Recover(_) | What::Unlock(_) => Need::Maintain(about.as_ref().map(|(pull, facts)| (pull, facts))),
            What::Unfreeze(set) => {
                lists.extend(&set.freeze.except);
                Need::Lift(&set.freeze, &set.by)
            }
        };
        let actor = stackturn_github::actor_among(forge, &name, login, lists).await?;
        if let Some(why) = operator::refusal(need, settings, &actor) {
            return Ok(Some(why));
        }
        let freeze = stackturn_github::binding_freeze(forge, &name, &freezes, now, Some(login)).await?;
        Ok(freeze.map(|freeze| freeze.refusal()))
    }

    fn changes_state(&self) -> bool {
        matches!(self.what, What::Release(_) | What::Repair(_) | What::Recover(_))
    }

    /// The pull request that must meet `require`.
    fn gated_pull(&self) -> Option<u64> {
        match &self.what {
            What::Recover(recovery) => recovery.pull,
            What::Unlock(holds) => holds.pulls().first().copied(),
            _ => None,
        }
    }
}
