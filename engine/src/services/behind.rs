//! Which stacks the default branch has changed since their last deploy.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{Fault, RunId, StackRef};
use stackturn_project::{Query, survey::Survey};

use super::stacks;
use crate::{
    context::{Engine, sources::Access},
    db::stack_index::{Part, ReadFrom},
};

/// Each comparison reads the whole repository.
const MOST_COMPARISONS: usize = 50;

/// The stacks that differ. `None` if one of the commits cannot be read.
async fn differing(engine: &Engine, access: &Access, query: &Query) -> Result<Option<Vec<StackRef>>> {
    match stacks::survey(engine, access, query).await.map_err(Fault::from) {
        Ok(survey) => Ok(Some(
            survey.stacks.iter().filter(|stack| stack.reason().is_some()).map(|stack| stack.identity()).collect(),
        )),
        Err(Fault::User(_)) => Ok(None),
        Err(Fault::Transient(error)) => Err(error),
    }
}

/// Each with the run of that deploy. Only the stacks that have changed since the last reading are compared anew.
pub async fn find(engine: &Engine, access: &Access, present: &Survey) -> Result<BTreeMap<StackRef, RunId>> {
    let records = &engine.records;
    let repo = &access.remote.repo;
    let tip = &access.trusted;
    let mut behind = BTreeMap::new();
    for (_, part) in records.store.list::<Part>(&format!("{} ", repo.key())).await? {
        behind.extend(part.stacks.into_iter().filter_map(|listed| Some((listed.stack, listed.behind?))));
    }
    let mut changed = None;
    if let Some(ReadFrom(earlier)) = records.store.get(&repo.key()).await? {
        changed = differing(engine, access, &Query { since: vec![earlier], ..Query::at(tip, tip) }).await?;
    }

    let mut comparisons: Vec<(Query, Vec<StackRef>)> = Vec::new();
    for record in records.stack_records(repo, "").await? {
        let has_changed = changed.as_ref().is_none_or(|changed| changed.contains(&record.stack));
        let Some(deploy) = record.last_deploy.filter(|_| has_changed) else { continue };
        behind.remove(&record.stack);
        let stack =
            present.stacks.iter().find(|stack| stack.stack.id == record.stack.id && stack.identity() == record.stack);
        if stack.is_none_or(|stack| stack.settings.deploy_branch(&access.default_branch) != access.default_branch) {
            continue;
        }
        let query = Query { head: deploy.commit, base: deploy.base, trusted: tip.clone(), since: vec![tip.clone()] };
        if comparisons.len() < MOST_COMPARISONS && comparisons.iter().all(|(made, _)| *made != query) {
            comparisons.push((query.clone(), differing(engine, access, &query).await?.unwrap_or_default()));
        }
        if comparisons.iter().any(|(made, differing)| *made == query && differing.contains(&record.stack)) {
            behind.insert(record.stack, deploy.run);
        }
    }
    Ok(behind)
}
