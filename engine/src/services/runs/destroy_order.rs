//! The order of several destroys: each stack goes before those that it reads.
//!
//! A stack that was deployed without Stackturn has its StackReferences only in its state, and only a worker can read
//! that. So each destroy gets a run that reads the state, and none begins until all of those have ended.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    RunId, StackId, order,
    order::Node,
    run::{Ending, Options, Outcome, Run, RunKind, Together},
};

use super::block::Block;
use crate::db::Records;

/// Adds the runs that read the states, and returns the order in which to start all. `reads` has what is known already.
pub fn tie(runs: &mut Vec<Run>, reads: Vec<BTreeSet<StackId>>) -> Vec<RunId> {
    let destroys: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
    let mut readings = Vec::new();
    for (run, reads) in runs.iter_mut().zip(reads) {
        run.then.clone_from(&destroys);
        let reading = Run {
            id: RunId::derive(&[run.id.as_str(), "reads"]),
            kind: RunKind::FindReads,
            reason: "the order of a destroy depends on its state".into(),
            options: Options::default(),
            ..run.clone()
        };
        run.together = Some(Together { runs: destroys.clone(), reading: reading.id.clone(), reads });
        readings.push(reading);
    }
    runs.splice(..0, readings);
    runs.iter().map(|run| run.id.clone()).collect()
}

/// The destroys that must succeed before `run`, or what keeps that from being known.
pub async fn firsts(records: &Records, run: &Run, together: &Together) -> Result<Result<Vec<Run>, Block>> {
    let destroys = records.runs(together.runs.clone()).await?;
    let mut reads = Vec::new();
    for destroy in &destroys {
        let id = &destroy.stack.id;
        let known = destroy.together.as_ref();
        let reading = records.run_if_any(known.map(|known| &known.reading)).await?;
        let report = match &reading {
            Some(reading) if reading.outcome().is_none() => {
                return Ok(Err(Block::Wait(format!("for the state of `{id}` to be read"))));
            }
            Some(reading) if reading.outcome() == Some(Outcome::Succeeded) => records.report(reading).await?,
            _ => None,
        };
        let Some(report) = report else {
            return Ok(Err(Block::End(Ending::new(Outcome::Refused, order::not_known(id)))));
        };
        let mut all = known.map(|known| known.reads.clone()).unwrap_or_default();
        all.extend(report.references.iter().filter_map(|name| id.referenced(name)));
        reads.push(all);
    }
    let mut nodes = Vec::new();
    for (destroy, reads) in destroys.iter().zip(&reads) {
        nodes.push(Node { id: &destroy.stack.id, after: &destroy.settings.after, reads });
    }
    let order = match order::arrange(&nodes, true) {
        Ok(order) => order,
        Err(cycle) => return Ok(Err(Block::End(Ending::new(Outcome::Failed, cycle.sentence())))),
    };
    let mut firsts = Vec::new();
    for (destroy, after) in destroys.iter().zip(&order.after) {
        if destroy.id == run.id {
            firsts.extend(after.iter().map(|place| destroys[*place].clone()));
        }
    }
    Ok(Ok(firsts))
}
