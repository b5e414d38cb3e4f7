//! Each project's stacks side by side, with their deploys.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, Problem, StackId, Timestamp,
    deploys::{self, PastDeploy},
    pattern::Pattern,
    stack_record::{Deploy, Pause, StackRecord},
};
use stackturn_engine::Engine;

use crate::{freeze_scope, inventory::Inventory};

const MAX_STACKS: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HistoryFilter {
    /// `project/stack`, a stack's or a project's name, or a glob. It may match up to 200 stacks.
    pub stack: String,
    /// `owner/name`, or a repository's URL. Default: all.
    pub repo: Option<String>,
    /// How many deploys of each stack, newest first. Default: 20.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StackHistory {
    pub id: String,
    pub repo: String,
    pub stack: StackId,
    /// The stacks further up its chain of promotions.
    pub upstream: Vec<StackId>,
    /// Null if it has no deploy, or has been destroyed since.
    pub last_deploy: Option<Deploy>,
    /// Since when it has had that commit without a break or a failed verification.
    pub soaking_since: Option<Timestamp>,
    pub pause: Option<Pause>,
    /// The commit that is to come next, and why it is not there yet.
    pub waiting_commit: Option<CommitSha>,
    pub waiting_because: Option<String>,
    pub deploys: Vec<PastDeploy>,
}

pub(crate) fn no_match(stack: &str) -> Problem {
    Problem::usage(format!("no stack that the server knows matches `{stack}`"), "The dashboard lists them.")
}

/// The stacks that a command of the command line means, without review stacks.
pub(crate) async fn matching(
    engine: &Engine,
    inventory: &Inventory,
    stack: &str,
    repo: Option<&String>,
) -> Result<Vec<StackRecord>> {
    let repo = freeze_scope::repo_key(engine, repo).await?;
    let mut known: Vec<_> =
        inventory.stacks.values().filter(|known| known.exists() && known.stack_record.review_of().is_none()).collect();
    known.retain(|known| repo.as_ref().is_none_or(|repo| repo.eq_ignore_ascii_case(&known.repo)));
    let pattern = Pattern::stack(stack)?;
    if known.iter().any(|known| pattern.is_match(known.stack_record.stack.id.as_str())) {
        known.retain(|known| pattern.is_match(known.stack_record.stack.id.as_str()));
    } else {
        known.retain(|known| known.stack_record.stack.id.project() == stack);
    }
    if known.is_empty() {
        bail!(no_match(stack));
    }
    if known.len() > MAX_STACKS {
        bail!(Problem::usage(format!("`{stack}` matches over {MAX_STACKS} stacks"), "Name a project or a repository."));
    }
    // The inventory may be some seconds old.
    let reads =
        known.iter().map(|known| engine.records.stack_record(&known.stack_record.repo, &known.stack_record.stack));
    let mut records = futures::future::try_join_all(reads).await?;
    for (record, known) in records.iter_mut().zip(&known) {
        record.repo.clone_from(&known.stack_record.repo);
    }
    Ok(records)
}

async fn waiting(engine: &Engine, record: &StackRecord) -> Result<(Option<CommitSha>, Option<String>)> {
    if let Some(upcoming) = &record.upcoming {
        return Ok((upcoming.commit.clone(), Some(upcoming.why.clone())));
    }
    if record.is_behind_its_branch()
        && let Some(run) = engine.records.newest_merge_run(record).await?
    {
        let state = run.outcome().map_or(format!("is {}", run.activity()), |outcome| outcome.words().into());
        let why = format!("Its deploy {state}. {}", run.explanation().unwrap_or_default());
        return Ok((Some(run.source.head), Some(why.trim_end().to_owned())));
    }
    Ok((None, record.pause.as_ref().map(|pause| pause.refusal(&record.stack.id))))
}

async fn of_stack(engine: &Engine, record: StackRecord, limit: usize) -> Result<StackHistory> {
    let mut deploys = engine.records.deploys(&record.repo, &record.stack, limit.max(20)).await?;
    let soaking_since = deploys::soaking_since(&deploys);
    deploys.truncate(limit);
    for deploy in &mut deploys {
        deploy.steps.clear();
    }
    let (waiting_commit, waiting_because) = waiting(engine, &record).await?;
    Ok(StackHistory {
        id: StackRecord::id(&record.repo, &record.stack),
        repo: record.repo.key(),
        last_deploy: record.last_deploy.clone().filter(|_| record.destroyed().is_none()),
        stack: record.stack.id,
        upstream: record.upstream,
        soaking_since,
        pause: record.pause,
        waiting_commit,
        waiting_because,
        deploys,
    })
}

/// By repository and project, and then in the order in which a commit moves through them.
pub async fn of(engine: &Engine, records: Vec<StackRecord>, limit: usize) -> Result<Vec<StackHistory>> {
    let mut all =
        futures::future::try_join_all(records.into_iter().map(|record| of_stack(engine, record, limit))).await?;
    all.sort_by_cached_key(|one| (one.repo.clone(), one.stack.project().to_owned(), one.upstream.len()));
    Ok(all)
}
