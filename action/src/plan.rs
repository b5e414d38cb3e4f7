//! `command: plan`: a matrix with a job for each stack, or for stacks that deploy in order, on the runner of its pool.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stackturn_core::{Problem, pools::Pools, render::Comment};
use stackturn_project::paths;

use crate::{
    Finish, Job,
    auto::{self, Context, Decision, Item, Trigger},
};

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

pub async fn run(job: &Job, context: &Context<'_>, trigger: &Trigger) -> Result<Finish> {
    let runners: BTreeMap<String, Labels> = job.inputs.yaml("runners")?;
    let pools: Pools = job.inputs.text("pools").unwrap_or("standard=7G,high-memory=48G").parse()?;
    let mut work = match auto::decide(context, trigger).await? {
        Decision::Work(work) => work,
        Decision::Done(finish) => return Ok(finish),
    };
    let first_pool = &pools.all()[0].name;
    let mut include = Vec::new();
    for items in work.hand_to_matrix()? {
        let Item { stack, reason, .. } = &items[0];
        let id = items.iter().map(|item| item.stack.stack.id.as_str()).collect::<Vec<_>>().join(",");
        let pool = largest_pool(&pools, &items);
        if !runners.contains_key(&pool) && pool != *first_pool {
            job.workflow.command(
                "warning",
                &format!("{id} belongs on the pool {pool}, which the input `runners` does not name."),
            );
        }
        let runs_on =
            runners.get(&pool).or(runners.get(first_pool)).map_or(json!("ubuntu-latest"), |labels| json!(labels));
        job.workflow.print(&format!("{id} on {runs_on}: {reason}"));
        include.push(json!({"stack": id, "dir": paths::shown(&stack.stack.dir), "pool": pool, "runs-on": runs_on}));
    }
    if include.len() > MAX_JOBS {
        bail!(Problem::usage(
            format!("{} stacks are more than a matrix's {MAX_JOBS} jobs", include.len()),
            "Split them between workflows with the input `stacks`.",
        ));
    }
    output(job, &include)?;
    // What concerns no job of the matrix is said here.
    Ok(Finish { comment: Comment::default(), ..auto::report(context, &work, &[]).await? })
}

fn largest_pool(pools: &Pools, items: &[Item]) -> String {
    let placed = items
        .iter()
        .map(|Item { stack, .. }| pools.place(stack.settings.pool.as_deref(), None, stack.guess.clone()).pool);
    // One that only `runners` names was chosen by hand.
    let rank = |name: &String| pools.all().iter().position(|pool| pool.name == *name).unwrap_or(usize::MAX);
    placed.max_by_key(rank).unwrap_or_default()
}
