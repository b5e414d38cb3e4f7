//! Promotions, rollbacks, resumes and verifications in the dashboard.

use anyhow::{Result, bail};
use stackturn_core::{
    deploys::PastDeploy,
    report::Report,
    run::{Cause, Outcome, Run, Wish},
    stack_record::StackRecord,
};
use stackturn_engine::{Engine, db::deploys::RECENT, services::delivery::rollbacks};

use super::{Answers, Operator, nothing_to_do};
use crate::delivery::{self, Begun};

/// One for each commit that the stack has had before its present one.
pub(super) async fn earlier_deploys(engine: &Engine, record: &StackRecord) -> Result<Vec<PastDeploy>> {
    let all = engine.records.deploys(&record.repo, &record.stack, RECENT).await?;
    let present = rollbacks::present(&all).filter(|present| present.is_live()).map(|present| &present.commit);
    let mut earlier: Vec<PastDeploy> = Vec::new();
    for deploy in all.iter().filter(|deploy| deploy.is_live() && Some(&deploy.commit) != present) {
        if earlier.iter().all(|listed| listed.commit != deploy.commit) {
            earlier.push(deploy.clone());
        }
    }
    if earlier.is_empty() {
        bail!(nothing_to_do("It has no earlier deploy to go back to"));
    }
    Ok(earlier)
}

/// The preview, if it offers a deploy and the stack has had none since.
pub(super) async fn offered(engine: &Engine, record: &StackRecord, run: Option<Run>) -> Result<(Run, Report)> {
    let is_open = |run: &Run| {
        matches!(run.cause, Cause::Offer(_))
            && run.outcome() == Some(Outcome::Succeeded)
            && record.last_deploy.as_ref().is_none_or(|last| last.at < run.created)
    };
    let closed = || nothing_to_do("That run offers no deploy, or the stack has had one since");
    let run = run.filter(is_open).ok_or_else(closed)?;
    let report = engine.records.report(&run).await?.ok_or_else(closed)?;
    Ok((run, report))
}

/// With no wish, it verifies.
pub(super) async fn begin(
    engine: &Engine,
    record: &StackRecord,
    wish: Option<Wish>,
    by: &Operator,
    answers: &Answers,
) -> Result<Option<Run>> {
    Ok(match Box::pin(delivery::begin(engine, record, wish, answers.commit.as_deref(), by.actor())).await? {
        Begun::Run(run) => Some(*run),
        Begun::Done(_) => None,
    })
}

pub(super) async fn accept(engine: &Engine, preview: Run, by: &Operator, answers: &Answers) -> Result<Option<Run>> {
    // The page's box does not speak of `after`.
    let overrules_order = false;
    Ok(delivery::accept(engine, &[preview], answers.confirm, overrules_order, &by.actor()).await?.pop())
}
