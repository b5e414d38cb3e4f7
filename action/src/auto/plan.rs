//! `command: plan`: a matrix with one job for each stack, on the runner of its pool.

use super::{Item, Site, Work};
use crate::{Finish, Job};
use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use stackturn_core::{Problem, pools::Pools, render::Comment};
use stackturn_project::paths;
use std::collections::BTreeMap;

#[derive(Deserialize)]
#[serde(untagged)]
enum Labels {
    One(String),
    Many(Vec<String>),
}

pub async fn plan(job: &Job) -> Result<Finish> {
    let (site, runners) = (Site::new(job)?, job.inputs.yaml::<BTreeMap<String, Labels>>("runners")?);
    let pools: Pools = job.inputs.text("pools").unwrap_or("standard=7G,high-memory=48G").parse()?;
    // An empty plan is a valid one, whatever becomes of this step.
    job.workflow.output("matrix", r#"{"include":[]}"#)?;
    job.workflow.output("count", "0")?;
    let work = match site.conclude(site.decide().await?).await? {
        Ok(work) => work,
        Err(finish) => return Ok(finish),
    };
    let mut include = Vec::new();
    for Item { stack, reason, .. } in work.order(&[])?.sequence.iter().map(|index| &work.items[*index]) {
        let (id, pool) = (&stack.stack.id, pools.place(stack.settings.pool.as_deref(), None, stack.guess.clone()).pool);
        if !runners.contains_key(&pool) && pool != pools.all()[0].name {
            job.workflow.command(
                "warning",
                &format!("{id} belongs on the pool {pool}, which the input `runners` does not name."),
            );
        }
        let runs_on = match runners.get(&pool).or(runners.get(&pools.all()[0].name)) {
            Some(Labels::One(label)) => json!(label),
            Some(Labels::Many(labels)) => json!(labels),
            None => json!("ubuntu-latest"),
        };
        job.workflow.print(&format!("{id} on {runs_on}: {reason}"));
        include.push(json!({"stack": id, "dir": paths::shown(&stack.stack.dir), "pool": pool, "runs-on": runs_on}));
    }
    if include.len() > 256 {
        return Err(Problem::usage(
            format!("{} stacks are more than a matrix's 256 jobs", include.len()),
            "Split them between workflows with the input `stacks`.",
        )
        .into());
    }
    job.workflow.output("matrix", &json!({"include": include}).to_string())?;
    job.workflow.output("count", &include.len().to_string())?;
    // What concerns no job of the matrix is said here.
    let rest = Work {
        items: Vec::new(),
        comment_name: work.comment_name.map(|name| name + " plan"),
        answers_command: work.answers_command && include.is_empty(),
        ..work
    };
    site.execute(&rest).await.map(|finish| Finish { comment: Comment::default(), ..finish })
}
