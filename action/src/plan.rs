//! `command: plan`: a matrix with a job for each stack, or for stacks that deploy in order, on the runner of its pool.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stackturn_core::{Problem, StackRef, order, order::Node, pools::Pools, run::Run};
use stackturn_project::paths;

use crate::{Finish, Job};

const MAX_JOBS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Labels {
    One(String),
    Many(Vec<String>),
}

pub fn output(job: &Job, include: &[Value]) -> Result<()> {
    job.workflow.output("matrix", &json!({"include": include}).to_string())?;
    job.workflow.output("count", &include.len().to_string())
}

/// One job of the matrix.
struct Planned<'a> {
    stacks: Vec<&'a StackRef>,
    pool: &'a str,
    reason: &'a str,
}

/// `finish` is that of a job which has left all its runs to others.
pub fn output_matrix(job: &Job, pools: &Pools, finish: &Finish) -> Result<()> {
    let runners: BTreeMap<String, Labels> = job.inputs.yaml("runners")?;
    let first_pool = pools.all()[0].name.as_str();
    let mut all = groups(&finish.left, pools)?;
    for stack in &finish.waiting {
        all.push(Planned { stacks: vec![stack], pool: first_pool, reason: "it waits for a command" });
    }
    if all.len() > MAX_JOBS {
        bail!(Problem::usage(
            format!("{} stacks are more than a matrix's {MAX_JOBS} jobs", all.len()),
            "Split them between workflows with the input `stacks`."
        ));
    }
    let mut include = Vec::new();
    for Planned { stacks, pool, reason } in all {
        let id = stacks.iter().map(|stack| stack.id.as_str()).collect::<Vec<_>>().join(",");
        if !runners.contains_key(pool) && pool != first_pool {
            job.workflow.command(
                "warning",
                &format!("{id} belongs on the pool {pool}, which the input `runners` does not name."),
            );
        }
        let runs_on =
            runners.get(pool).or(runners.get(first_pool)).map_or(json!("ubuntu-latest"), |labels| json!(labels));
        job.workflow.print(&format!("{id} on {runs_on}: {reason}"));
        include.push(json!({"stack": id, "dir": paths::shown(&stacks[0].dir), "pool": pool, "runs-on": runs_on}));
    }
    output(job, &include)
}

/// A matrix's jobs run in any order, so stacks that need each other share one, on the largest of their pools.
fn groups<'a>(runs: &'a [Run], pools: &Pools) -> Result<Vec<Planned<'a>>, Problem> {
    // A schedule can have both a check and a deploy for one stack.
    let runs: Vec<_> = runs.chunk_by(|one, other| one.stack == other.stack).map(|same| &same[0]).collect();
    let mut firsts = Vec::new();
    for run in &runs {
        let needed = runs.iter().filter(|other| run.after.contains(&other.id));
        firsts.push(needed.map(|other| other.stack.id.clone()).collect());
    }
    let nodes: Vec<_> =
        runs.iter().zip(&firsts).map(|(run, reads)| Node { id: &run.stack.id, after: &[], reads }).collect();
    let mut groups = order::arrange(&nodes, false)?.groups();
    // Only the states have the order of a destroy, and a plan reads none.
    if runs.iter().any(|run| run.together.is_some()) {
        groups = vec![groups.concat()];
    }
    // A pool that only `runners` names was chosen by hand.
    let rank = |name: &&str| pools.all().iter().position(|pool| pool.name == *name).unwrap_or(usize::MAX);
    let mut all = Vec::new();
    for group in groups {
        let pool = group.iter().map(|place| runs[*place].placement.pool.as_str()).max_by_key(rank).unwrap_or_default();
        all.push(Planned {
            stacks: group.iter().map(|place| &runs[*place].stack).collect(),
            pool,
            reason: &runs[group[0]].reason,
        });
    }
    Ok(all)
}
