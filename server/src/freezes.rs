//! Setting, listing and lifting the freezes of operators.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem, Timestamp,
    audit::{Action, Entry},
    freeze::Freeze,
    run::Actor,
    text::quoted,
};
use stackturn_engine::{
    context::Engine,
    db::{
        freezes::{Freezes, ServerFreeze},
        run_lists::Filter,
    },
    services::{drift_turns::ID, post::wake_run},
};

use crate::{freeze_scope, freeze_scope::Known};

/// They share one record.
const MAX_FREEZES: usize = 200;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFreeze {
    /// Globs over `project/stack`. Each must match a stack that the server knows, and adds to any earlier freeze.
    pub stacks: Vec<String>,
    /// `owner/name`, or a repository's URL. Default: all.
    pub repo: Option<String>,
    pub reason: String,
    /// A date or a time. Default: until it is lifted.
    pub until: Option<String>,
    /// Logins and `@org/team`.
    #[serde(default)]
    pub except: Vec<String>,
    /// Who asks, for the audit trail.
    pub by: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Unfreeze {
    /// The globs as they were frozen. With none, every freeze is lifted.
    pub stacks: Vec<String>,
    /// Only the freezes that were set for this repository.
    pub repo: Option<String>,
    /// Who asks, for the audit trail.
    pub by: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FreezeView {
    #[serde(flatten)]
    pub freeze: ServerFreeze,
    /// How many of the stacks that the server knows it covers.
    pub covers: usize,
}

/// Those that are not over.
pub async fn list(engine: &Engine) -> Result<Vec<FreezeView>> {
    let Freezes(mut all) = engine.records.freezes().await?;
    all.retain(|set| !set.freeze.is_over(engine.clock.now()));
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let known = Known::load(engine).await?;
    let mut views = Vec::new();
    for set in all {
        views.push(FreezeView { covers: known.count_covered(&set)?, freeze: set });
    }
    Ok(views)
}

async fn audit(engine: &Engine, action: Action, by: &Actor, set: &ServerFreeze) -> Result<()> {
    let tense = if action == Action::Freeze { "is" } else { "was" };
    let entry = Entry {
        repo: set.repo.clone(),
        stack: Some(set.stacks.clone()),
        detail: format!("It {tense} frozen {}.", set.freeze.extent()),
        ..engine.entry_by(action, by)
    };
    engine.records.audit(&entry).await
}

pub async fn freeze(engine: &Engine, wanted: &NewFreeze, by: &Actor) -> Result<()> {
    let globs = freeze_scope::globs(&wanted.stacks);
    if globs.is_empty() {
        bail!(Problem::usage("a freeze needs stacks", "Name them, or write `*/*` for all."));
    }
    let now = engine.clock.now();
    let until = wanted.until.as_deref().map(Timestamp::read).transpose()?;
    // It has no start, so that it also holds on a server whose clock is behind.
    let freeze = Freeze { from: None, ..Freeze::new(Some(now), until, &wanted.reason, wanted.except.clone())? };
    let repo = freeze_scope::repo_key(engine, wanted.repo.as_ref()).await?;
    let mut new = Vec::new();
    let known = Known::load(engine).await?;
    for stacks in globs {
        let set = ServerFreeze { stacks, repo: repo.clone(), by: by.to_string(), freeze: freeze.clone() };
        known.check(&set)?;
        new.push(set);
    }
    let add = |record: &mut Option<Freezes>| {
        let Freezes(mut all) = record.clone().unwrap_or_default();
        // A request that is repeated sets it once.
        all.retain(|set| !set.freeze.is_over(now) && !new.contains(set));
        all.extend(new.clone());
        let fits = all.len() <= MAX_FREEZES;
        if fits {
            *record = Some(Freezes(all));
        }
        fits
    };
    if !engine.records.store.update(ID, add).await? {
        bail!(Problem::usage(format!("there would be over {MAX_FREEZES} freezes"), "Use a glob, such as `*/prod`."));
    }
    for set in &new {
        audit(engine, Action::Freeze, by, set).await?;
    }
    Ok(())
}

pub async fn unfreeze(engine: &Engine, wanted: &Unfreeze, by: &Actor) -> Result<()> {
    let repo = freeze_scope::repo_key(engine, wanted.repo.as_ref()).await?;
    let Freezes(mut all) = engine.records.freezes().await?;
    all.retain(|set| !set.freeze.is_over(engine.clock.now()) && (repo.is_none() || set.repo == repo));
    let globs = freeze_scope::globs(&wanted.stacks);
    // One of an earlier version may have been stored as the list that it was given as.
    let is_named = |set: &ServerFreeze| globs.contains(&set.stacks) || wanted.stacks.contains(&set.stacks);
    let is_stored_whole = all.iter().any(|set| wanted.stacks == [set.stacks.clone()]);
    if !is_stored_whole && let Some(unknown) = globs.iter().find(|stacks| all.iter().all(|set| set.stacks != **stacks))
    {
        let known: Vec<_> = all.iter().map(|set| &set.stacks).collect();
        let has = if known.is_empty() { "none".into() } else { quoted(&known) };
        let hint = format!("The server has {has}. A freeze in `stackturn.yaml` is lifted there.");
        bail!(Problem::usage(format!("no freeze was set for `{unknown}`"), hint));
    }
    all.retain(|set| wanted.stacks.is_empty() || is_named(set));
    lift(engine, &all, by).await
}

pub(crate) async fn lift(engine: &Engine, all: &[ServerFreeze], by: &Actor) -> Result<()> {
    // Recorded first, so that no freeze is ever lifted with no trace.
    for set in all {
        audit(engine, Action::Unfreeze, by, set).await?;
    }
    engine.records.store.edit(ID, |Freezes(stored): &mut Freezes| stored.retain(|set| !all.contains(set))).await?;

    // The others look again by themselves within two leases.
    let active = Filter { status: Some("active".into()), limit: Some(100), ..Filter::default() };
    for run in engine.records.list_runs(&active).await?.0.iter().filter(|run| run.waits_for_freeze()) {
        wake_run(engine, &run.id).await?;
    }
    Ok(())
}
