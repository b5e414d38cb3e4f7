//! Whether a promotion, a rollback or a verification may go ahead. It is asked at the command, and again under the lock.

use anyhow::Result;
use stackturn_core::{
    RunId,
    config::{DeployMode, Settings},
    gates,
    run::{Actor, Cause, Run},
};

use super::{
    chain::{Chain, Judgement},
    rollbacks,
};
use crate::{
    Access, Engine,
    db::deploys::RECENT,
    services::{freezes, stacks},
};

/// `deploy: never`, and `allow` if a GitHub user has asked.
pub async fn person_refusal(engine: &Engine, run: &Run, settings: &Settings) -> Result<Option<String>> {
    if settings.deploy == DeployMode::Never {
        return Ok(Some(gates::DEPLOY_NEVER.into()));
    }
    if let Cause::Rollback { reason, .. } = &run.cause
        && reason.is_empty()
        && freezes::is_in_force(engine, run, settings).await?
    {
        return Ok(Some(
            "It is frozen, and a rollback passes a freeze only with a reason. Add `--reason TEXT`.".into(),
        ));
    }
    let (Some(login), Some(key)) = (run.actor.login(), &run.source.repo.github) else { return Ok(None) };
    let (forge, name) = engine.github(key).await?;
    Ok(gates::actor_refusal(settings, &stackturn_github::actor(forge, &name, login, &[settings]).await?))
}

const DEPLOYED_SINCE: &str = "The stack has been deployed again since this was asked for.";

async fn is_deployed_since(engine: &Engine, run: &Run, last: &RunId) -> Result<bool> {
    let deploys = engine.records.deploys(&run.source.repo, &run.stack, RECENT).await?;
    Ok(rollbacks::present(&deploys).is_none_or(|deploy| deploy.run != *last))
}

/// For a stack that follows its inputs with the code of the run `last`.
pub async fn follow_refusal(engine: &Engine, run: &Run, present: &Settings, last: &RunId) -> Result<Option<String>> {
    if !present.follow {
        return Ok(Some("It no longer has `follow: true`.".into()));
    }
    if is_deployed_since(engine, run, last).await? {
        return Ok(Some(DEPLOYED_SINCE.into()));
    }
    person_refusal(engine, run, present).await
}

/// For a rollback or a verification, which are about the deploy of the run `last`.
pub async fn refusal_after(engine: &Engine, run: &Run, present: &Settings, last: &RunId) -> Result<Option<String>> {
    if is_deployed_since(engine, run, last).await? {
        return Ok(Some(DEPLOYED_SINCE.into()));
    }
    if matches!(run.actor, Actor::Event(_)) && present.rollback.is_manual() {
        return Ok(Some("It no longer has `rollback: auto`.".into()));
    }
    person_refusal(engine, run, present).await
}

pub async fn promotion_refusal(
    engine: &Engine,
    access: &Access,
    run: &Run,
    present: &Settings,
) -> Result<Option<String>> {
    let has_tag = matches!(run.cause, Cause::Promotion { tag: Some(_), .. });
    let is_automatic = matches!(run.actor, Actor::Event(_));
    if present.deploy != if has_tag { DeployMode::Tag } else { DeployMode::Promote } {
        return Ok(Some(format!("It has `deploy: {}`.", present.deploy.name())));
    }
    if is_automatic && !has_tag && !present.promote.auto {
        return Ok(Some("It no longer has `promote.auto`.".into()));
    }
    let all = stacks::on_default_branch(engine, access).await?;
    let Some(stack) = all.stacks.iter().find(|stack| stack.identity() == run.stack) else {
        return Ok(Some("The default branch no longer has the stack.".into()));
    };
    let chain = Chain::load(engine, access, &all, stack, present.clone()).await?;
    match chain.judge(&run.source.head).await? {
        Judgement::Unfit(why) => Ok(Some(why)),
        Judgement::Blocked { obstacle, .. } => {
            Ok(Some(format!("`{}` is no longer eligible. {}", run.source.head.short(), obstacle.sentence())))
        }
        Judgement::Eligible(candidate) if is_automatic && (!candidate.is_change || candidate.stopped.is_some()) => {
            Ok(Some("Another run has deployed this code meanwhile.".into()))
        }
        Judgement::Eligible(_) => person_refusal(engine, run, present).await,
    }
}
