//! The rules that hold for a stack. They are the default branch's, except where a change has loosened them without
//! passing the gates that it found.

use std::sync::{Arc, PoisonError};

use anyhow::Result;
use stackturn_core::{
    CommitSha, StackRef,
    config::{Config, Settings},
    rules::{loosening, merge, merge::Arrival},
    stack_record::StackRecord,
};
use stackturn_project::{Repos, git::Remote};

use super::{arrivals, arrivals::Judged, stacks};
use crate::{Engine, context::sources::Access};

const MOST_CONFIGS: usize = 300;

pub struct InForce {
    pub settings: Settings,
    pub pending: Option<Pending>,
}

/// A loosening that has not passed the gates.
pub struct Pending {
    /// What was loosened, and how that got past the gates.
    pub why: String,
    /// GitHub names no pull request for it, which it may yet do.
    pub is_unexplained: bool,
    /// A merge deploy is held for it, or the next one will be.
    holds_merge: bool,
}

impl InForce {
    /// A gate's refusal, with why that gate still holds.
    pub fn explain(&self, refusal: String) -> String {
        let Some(pending) = &self.pending else { return refusal };
        let next = if pending.holds_merge {
            "The new rules count once someone deploys the held merge."
        } else {
            "To change them, put the old rules back and loosen them in a pull request that passes them."
        };
        format!("{refusal} {} {next}", pending.why)
    }
}

pub async fn settings(engine: &Engine, access: &Access, stack: &StackRef) -> Result<Settings> {
    let present = stacks::present_settings(engine, access, stack).await?;
    Ok(Box::pin(rules(engine, access, stack, &present)).await?.settings)
}

/// `present` are the stack's settings on the default branch.
pub async fn rules(engine: &Engine, access: &Access, stack: &StackRef, present: &Settings) -> Result<InForce> {
    let mut in_force = InForce { settings: present.clone(), pending: None };
    let repo = &access.remote.repo;
    let Some(key) = &repo.github else { return Ok(in_force) };
    let record = engine.records.stack_record(repo, stack).await?;
    let commits = changes_to_judge(engine, access, &record).await?;
    let now = engine.clock.now();

    // The rules from before the first loosening that has not passed and has not been taken back.
    let mut found: Option<(Settings, Vec<Arrival>)> = None;
    let mut before: Option<Settings> = None;
    let mut settled_at = None;
    let mut unjudged = Vec::new();
    for commit in &commits {
        unjudged.push(commit.clone());
        // A file that cannot be read runs nothing. It is judged with the change that mends it.
        let Some(after) = settings_at(engine, access, commit, stack).await? else { continue };
        let brought_by = std::mem::take(&mut unjudged);
        found.take_if(|(found, _)| loosening::loosened(found, &after, now).is_empty());
        if let Some(before) = before.filter(|before| found.is_none() && before.is_gated())
            && !loosening::loosened(&before, &after, now).is_empty()
        {
            let judged = Judged { repo: key, branch: &access.default_branch, stack, settings: &before };
            let arrivals = Box::pin(arrivals::of(engine, &judged, Some(brought_by))).await?;
            if !merge::objections(&before, &arrivals).is_empty() {
                found = Some((before, arrivals));
            }
        }
        if found.is_none() {
            settled_at = Some(commit.clone());
        }
        before = Some(after);
    }

    if settled_at.is_some() && settled_at != record.rules_at {
        let advance = |stored: &mut StackRecord| {
            if stored.rules_at == record.rules_at {
                stored.rules_at.clone_from(&settled_at);
            }
        };
        engine.records.edit_stack_record(repo, stack, advance).await?;
    }
    // The run of a stack that a merge has removed has its settings from before that.
    if let Some((found, arrivals)) = found.filter(|(found, _)| !loosening::loosened(found, present, now).is_empty()) {
        let why = format!(
            "Its earlier rules still hold, because they were loosened without passing them: {}. {}",
            loosening::loosened(&found, present, now).join("; "),
            merge::objections(&found, &arrivals).join(" ")
        );
        let is_unexplained = arrivals.iter().any(|arrival| matches!(arrival, Arrival::Pushed(_)));
        in_force = InForce {
            settings: loosening::tightened(present, &found),
            pending: Some(Pending { why, is_unexplained, holds_merge: present.deploy.on_merge() }),
        };
    }
    Ok(in_force)
}

/// The commit at which `stackturn.yaml` first gave the stack gates. They start there if no record says otherwise,
/// so deleting the records lifts no hold. Nor does taking the gates away and putting them back.
pub async fn gated_since(
    repos: &dyn Repos,
    remote: &Remote,
    tip: &CommitSha,
    stack: &StackRef,
) -> Result<Option<CommitSha>> {
    let mut since = None;
    for commit in repos.config_changes(remote, tip).await? {
        let config = repos.readable_config(remote, &commit).await?;
        if config.is_some_and(|config| config.settings(stack).is_ok_and(|settings| settings.is_gated())) {
            since = Some(commit);
        }
    }
    Ok(since)
}

/// The commits that have changed `stackturn.yaml`, oldest first. The first one's rules are known to be in force.
async fn changes_to_judge(engine: &Engine, access: &Access, record: &StackRecord) -> Result<Vec<CommitSha>> {
    let repos = &engine.sources.repos;
    let deployed = record.last_deploy.as_ref().map(|deploy| deploy.base.as_ref().unwrap_or(&deploy.commit));
    // Any writer can make the records of a job that has no key.
    let start = record.rules_at.as_ref().or(deployed).filter(|_| engine.job().is_none_or(|job| job.has_key()));
    let mut commits = Vec::new();
    for commit in repos.config_changes(&access.remote, &access.trusted).await? {
        let is_settled = match start {
            Some(start) if *start == commit => true,
            // If that commit is gone, there is only more to judge.
            Some(start) => repos.includes(&access.remote, start, &commit).await.unwrap_or(false),
            None => false,
        };
        commits.push(commit);
        if is_settled {
            break;
        }
    }
    commits.reverse();
    Ok(commits)
}

async fn settings_at(
    engine: &Engine,
    access: &Access,
    commit: &CommitSha,
    stack: &StackRef,
) -> Result<Option<Settings>> {
    let configs = || engine.configs.lock().unwrap_or_else(PoisonError::into_inner);
    let known: Option<Arc<Config>> = configs().get(commit).cloned();
    let config = match known {
        Some(config) => config,
        None => match engine.sources.repos.readable_config(&access.remote, commit).await? {
            Some(config) => Arc::new(config),
            None => return Ok(None),
        },
    };
    if configs().len() >= MOST_CONFIGS {
        configs().clear();
    }
    configs().insert(commit.clone(), config.clone());
    // Another repository may have the same commit, and the operator's rules may have changed.
    Ok(Config::clone(&config).under(&access.remote.rules).settings(stack).ok())
}
