//! The run that goes back to an earlier deploy.

use anyhow::Result;
use stackturn_core::{
    Problem, StackRef,
    deploys::{self, PastDeploy},
    precedents::Precedents,
    rules::rollback,
    run::{Actor, Cause, Consent, RunKind},
    text::{clip, one_line},
};

use crate::{
    Access, Engine,
    db::deploys::RECENT,
    services::{
        runs::{self, Draft, Trigger},
        stacks,
    },
};

const MAX_REASON: usize = 200;
/// How many deploys a commit that someone names may lie back.
const NAMED_WITHIN: usize = 1000;

pub struct Rollback<'a> {
    pub stack: &'a StackRef,
    /// The start of a commit's id.
    pub to: Option<&'a str>,
    pub reason: &'a str,
    pub key: &'a str,
    pub actor: Actor,
}

/// Someone's own words as a sentence of ours, in which backticks would mark names.
fn as_sentence(reason: &str) -> String {
    let text = clip(one_line(reason).replace('`', "'").trim().trim_end_matches('.'), MAX_REASON);
    if text.is_empty() { text } else { format!("The reason: {text}.") }
}

/// The run that has last changed the stack.
pub fn present(deploys: &[PastDeploy]) -> Option<&PastDeploy> {
    deploys::applied(deploys).first().copied()
}

pub async fn draft(engine: &Engine, access: &Access, wanted: Rollback<'_>) -> Result<Draft> {
    let id = &wanted.stack.id;
    let settings = stacks::present_settings(engine, access, wanted.stack).await?;
    let limit = if wanted.to.is_some() { NAMED_WITHIN } else { RECENT };
    let deploys = engine.records.deploys(&access.remote.repo, wanted.stack, limit).await?;
    let target = rollback::target(id, &settings, &deploys, wanted.to)?;
    let short = target.commit.short();
    let source = stacks::source_of(access, target);
    let missing =
        || Problem::new(format!("`{id}` can no longer be read at `{short}`"), "Name another commit with `--to`.");
    let stack = stacks::find(engine, access, &source, wanted.stack).await?.ok_or_else(missing)?;
    let from = present(&deploys).unwrap_or(target);
    let cause = Cause::Rollback { reason: as_sentence(wanted.reason), from: from.run.clone() };
    let is_automatic = matches!(wanted.actor, Actor::Event(_));
    let trigger = Trigger::new(wanted.key.to_owned(), RunKind::Deploy(Consent::default()), source, cause, wanted.actor);
    let reason = format!("the rollback from `{}` to `{short}`", from.commit.short());
    let mut draft = runs::draft(engine, &trigger, &stack, &reason).await?;
    if is_automatic {
        draft.run.precedents = Some(Precedents::Undone(deploys::steps_of(rollback::undone_by(target, &deploys))));
    }
    Ok(draft)
}
