//! Freezes that an operator has set with no commit, and what they and a stack's own mean for its runs.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem, StackId, Timestamp,
    audit::{Action, Entry, Via},
    config::Settings,
    freeze::{self, Freeze},
    gates::quoted,
    lane::Lane,
    pattern::Pattern,
    record::Record,
    run::{Repo, Run},
};

use crate::{Coordinator, Records, runs::index::Filter, subjects::wake_run};

const ID: &str = "all";
/// They share one record.
const MAX_FREEZES: usize = 200;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerFreeze {
    /// A glob over `project/stack`.
    pub stacks: String,
    /// With none, it holds in every repository.
    pub repo: Option<String>,
    pub by: String,
    #[serde(flatten)]
    pub freeze: Freeze,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Freezes(pub Vec<ServerFreeze>);

impl Record for Freezes {
    const KIND: &'static str = "freezes";
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFreeze {
    /// Globs over `project/stack`. Each takes the place of an earlier freeze of the same glob.
    pub stacks: Vec<String>,
    /// `owner/name`, or the URL of a repository elsewhere. Default: all.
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
    /// How many of the stacks that have had a run it covers.
    pub covers: usize,
}

impl ServerFreeze {
    fn holds_in(&self, repo: &Repo) -> bool {
        self.repo.as_ref().is_none_or(|key| key.eq_ignore_ascii_case(&repo.key()))
    }
}

/// The server's freezes, ready to be asked about many stacks.
pub(crate) struct Matchers<'a>(Vec<(&'a ServerFreeze, Pattern)>);

impl<'a> Matchers<'a> {
    pub fn covering(&self, repo: &Repo, stack: &StackId) -> impl Iterator<Item = &'a ServerFreeze> {
        self.0.iter().filter(|(set, glob)| glob.is_match(stack.as_str()) && set.holds_in(repo)).map(|(set, _)| *set)
    }
}

impl Freezes {
    pub fn matchers(&self) -> Matchers<'_> {
        Matchers(self.0.iter().filter_map(|set| Some((set, Pattern::stack(&set.stacks).ok()?))).collect())
    }

    /// The stack's own freezes, and those of the server that cover it.
    pub fn of(&self, repo: &Repo, stack: &StackId, settings: &Settings) -> Vec<Freeze> {
        self.matchers().covering(repo, stack).map(|set| &set.freeze).chain(&settings.freeze).cloned().collect()
    }
}

impl Records {
    pub(crate) async fn freezes(&self) -> Result<Freezes> {
        Ok(self.store.get(ID).await?.unwrap_or_default())
    }

    async fn repo_key(&self, name: Option<&String>) -> Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        Ok(Some(self.key_for_filter(name).await?))
    }
}

/// The freeze that stops `run` now, if the stack has these settings.
pub(crate) async fn binding(server: &Coordinator, run: &Run, settings: &Settings) -> Result<Option<Freeze>> {
    if !freeze::applies_to(run.op, &run.options) || run.reached_applying() {
        return Ok(None);
    }
    let repo = &run.source.repo;
    let freezes = server.records.freezes().await?.of(repo, &run.stack.id, settings);
    let now = server.clock.now();
    let Some(key) = repo.github.as_ref().filter(|_| !freezes.is_empty()) else {
        return Ok(freeze::binding(&freezes, now, None).cloned());
    };
    let (forge, name) = server.github(key).await?;
    stackturn_github::binding_freeze(forge, &name, &freezes, now, run.asked_by()).await
}

/// Those that are not over.
pub async fn list(server: &Coordinator) -> Result<Vec<FreezeView>> {
    let Freezes(mut all) = server.records.freezes().await?;
    all.retain(|set| !set.freeze.is_over(server.clock.now()));
    let lanes = if all.is_empty() { Vec::new() } else { server.records.store.list::<Lane>("").await? };
    let mut views = Vec::new();
    for set in all {
        let glob = Pattern::stack(&set.stacks)?;
        let covered =
            lanes.iter().filter(|(_, lane)| glob.is_match(lane.stack.id.as_str()) && set.holds_in(&lane.repo));
        views.push(FreezeView { covers: covered.count(), freeze: set });
    }
    Ok(views)
}

async fn audit(server: &Coordinator, action: Action, by: &str, via: Via, set: &ServerFreeze) -> Result<()> {
    let tense = if action == Action::Freeze { "is" } else { "was" };
    let entry = Entry {
        repo: set.repo.clone(),
        stack: Some(set.stacks.clone()),
        detail: format!("It {tense} frozen {}.", set.freeze.extent()),
        ..server.new_entry(action, by, via)
    };
    server.records.audit(&entry).await
}

pub async fn freeze(server: &Coordinator, wanted: &NewFreeze, via: Via) -> Result<()> {
    if wanted.stacks.is_empty() {
        bail!(Problem::usage("a freeze needs stacks", "Name them, or write `*/*` for all."));
    }
    let now = server.clock.now();
    let until = wanted.until.as_deref().map(Timestamp::read).transpose()?;
    // It has no start, so that it also holds on a server whose clock is behind.
    let freeze = Freeze { from: None, ..Freeze::new(Some(now), until, &wanted.reason, wanted.except.clone())? };
    let repo = server.records.repo_key(wanted.repo.as_ref()).await?;
    let by = wanted.by.clone().unwrap_or("api".into());
    let mut new = Vec::new();
    for stacks in &wanted.stacks {
        Pattern::stack(stacks)?;
        new.push(ServerFreeze { stacks: stacks.clone(), repo: repo.clone(), by: by.clone(), freeze: freeze.clone() });
    }
    let add = |record: &mut Option<Freezes>| {
        let Freezes(mut all) = record.clone().unwrap_or_default();
        let is_replaced = |set: &ServerFreeze| set.repo == repo && wanted.stacks.contains(&set.stacks);
        all.retain(|set| !set.freeze.is_over(now) && !is_replaced(set));
        all.extend(new.clone());
        let fits = all.len() <= MAX_FREEZES;
        if fits {
            *record = Some(Freezes(all));
        }
        fits
    };
    if !server.records.store.update(ID, add).await? {
        bail!(Problem::usage(format!("there would be over {MAX_FREEZES} freezes"), "Use a glob, such as `*/prod`."));
    }
    for set in &new {
        audit(server, Action::Freeze, &by, via, set).await?;
    }
    Ok(())
}

pub async fn unfreeze(server: &Coordinator, wanted: &Unfreeze) -> Result<()> {
    let repo = server.records.repo_key(wanted.repo.as_ref()).await?;
    let Freezes(mut all) = server.records.freezes().await?;
    all.retain(|set| !set.freeze.is_over(server.clock.now()) && (repo.is_none() || set.repo == repo));
    if let Some(unknown) = wanted.stacks.iter().find(|stacks| all.iter().all(|set| set.stacks != **stacks)) {
        let known: Vec<_> = all.iter().map(|set| &set.stacks).collect();
        let has = if known.is_empty() { "none".into() } else { quoted(&known) };
        let hint = format!("The server has {has}. A freeze in `stackturn.yaml` is lifted there.");
        bail!(Problem::usage(format!("no freeze was set for `{unknown}`"), hint));
    }
    all.retain(|set| wanted.stacks.is_empty() || wanted.stacks.contains(&set.stacks));
    lift(server, &all, wanted.by.as_deref().unwrap_or("api"), Via::Api).await
}

pub(crate) async fn lift(server: &Coordinator, all: &[ServerFreeze], by: &str, via: Via) -> Result<()> {
    // Recorded first, so that no freeze is ever lifted with no trace.
    for set in all {
        audit(server, Action::Unfreeze, by, via, set).await?;
    }
    server.records.store.edit(ID, |Freezes(stored): &mut Freezes| stored.retain(|set| !all.contains(set))).await?;

    // The others look again by themselves within two leases.
    let active = Filter { status: Some("active".into()), limit: Some(100), ..Filter::default() };
    for run in server.records.list_runs(&active).await?.0.iter().filter(|run| run.waits_for_freeze()) {
        wake_run(server, &run.id).await?;
    }
    Ok(())
}
