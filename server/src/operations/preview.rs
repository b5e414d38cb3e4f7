//! The preview that comes before an operation which would otherwise deploy changes that its page has not shown.

use anyhow::Result;
use stackturn_core::{
    RunId,
    report::Report,
    run::{Cause, Run, RunKind, Source},
};
use stackturn_engine::{
    context::Engine,
    services::{runs, runs::draft::Trigger, stacks},
};
use stackturn_lock::random_id;

use super::{Operation, Operator, What};

pub enum Preview {
    NotNeeded,
    /// With the code to preview.
    Needed(Source),
    Running(Box<Run>),
    /// One that has failed does not stand in the way, since an unlock must work while previews do not.
    Ended(Box<Run>, Box<Report>),
}

impl Operation {
    async fn unseen_code(&self, engine: &Engine) -> Result<Option<Source>> {
        let record = &self.stack_record;
        match &self.what {
            What::Release(stopped) if !stopped.shows_its_changes() => {
                Ok(Some(stacks::source_at(&engine.access_to(&record.repo).await?, &stopped.run.source.head)))
            }
            What::Unlock(holds) if holds.claim.is_some() => {
                let access = engine.access_to(&record.repo).await?;
                let settings = stacks::present_settings(engine, &access, &record.stack).await?;
                let tip = engine.sources.branch_tip(&access, settings.deploy_branch(&access.default_branch)).await?;
                let source = stacks::source_at(&access, &tip);
                let deploys = settings.deploy.on_merge()
                    && stacks::find(engine, &access, &source, &record.stack).await?.is_some();
                Ok(deploys.then_some(source))
            }
            _ => Ok(None),
        }
    }

    /// `named` is the run that its page has been given. It counts only if it shows what would be deployed now.
    pub async fn preview(&self, engine: &Engine, named: Option<&RunId>) -> Result<Preview> {
        let Some(source) = self.unseen_code(engine).await? else { return Ok(Preview::NotNeeded) };
        let record = &self.stack_record;
        let fits = |run: &Run| {
            run.kind == RunKind::Preview
                && run.stack == record.stack
                && run.source.repo.key() == record.repo.key()
                && (&run.source.head, &run.source.base) == (&source.head, &None)
                && !run.options.is_partial()
                && !run.options.has_config()
                && record.last_deploy.as_ref().is_none_or(|deploy| deploy.at <= run.created)
        };
        let Some(run) = engine.records.run_if_any(named).await?.filter(fits) else {
            return Ok(Preview::Needed(source));
        };
        if run.ending().is_none() {
            return Ok(Preview::Running(Box::new(run)));
        }
        let report = engine.records.report(&run).await?.unwrap_or_default();
        Ok(Preview::Ended(Box::new(run), Box::new(report)))
    }

    pub(super) async fn start_preview(&self, engine: &Engine, source: Source, by: &Operator) -> Result<RunId> {
        let access = engine.access_to(&source.repo).await?;
        let stack = stacks::find(engine, &access, &source, &self.stack_record.stack).await?;
        let stack =
            stack.ok_or_else(|| super::nothing_to_do("The default branch's settings no longer include the stack"))?;
        let cause = Cause::Submit { reference: source.head.to_string() };
        let trigger = Trigger::new(random_id(), RunKind::Preview, source, cause, by.actor());
        let draft =
            runs::draft(engine, &trigger, &stack, "it shows what an action in the dashboard would deploy").await?;
        Ok(runs::launch(engine, draft.run).await?.id)
    }
}
