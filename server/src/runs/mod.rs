//! A run's way from being decided to being reported: waiting, lane, queue, worker, end.

mod admit;
mod finish;
pub mod index;
mod watch;

pub(crate) use admit::superseded_by;
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use stackturn_core::{
    RunId, StackRef,
    lane::{Lane, Merge},
    order::{self, Node},
    report::Report,
    run::{Ending, Op, Options, Origin, Outcome, Repo, Run, Source, State},
};
use stackturn_project::survey::Stack;

use crate::{
    Coordinator,
    tasks::{Next, Subject},
};

/// What the runs of one trigger have in common.
pub(crate) struct Trigger {
    /// The comment, commit or request. The same cause gives the same runs.
    pub cause: String,
    pub op: Op,
    pub source: Source,
    pub origin: Origin,
    pub actor: String,
    pub options: Options,
}

impl Coordinator {
    pub async fn run(&self, id: &RunId) -> Result<Option<Run>> {
        self.store.get(id.as_str()).await
    }

    /// Those of `ids` that are still stored, in order.
    pub(crate) async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Run>> {
        let reads = futures::stream::iter(ids).map(|id| async move { self.run(&id).await });
        Ok(reads.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub async fn report(&self, run: &Run) -> Result<Option<Report>> {
        match run.report_path() {
            Some(path) => self.store.get_json(&path).await,
            None => Ok(None),
        }
    }

    pub(crate) async fn lane(&self, repo: &Repo, stack: &StackRef) -> Result<Lane> {
        Ok(self.store.get(&Lane::id(repo, stack)).await?.unwrap_or_else(|| Lane::new(repo, stack)))
    }

    pub(crate) async fn edit_lane<T>(
        &self,
        repo: &Repo,
        stack: &StackRef,
        mut change: impl FnMut(&mut Lane) -> T + Send,
    ) -> Result<T> {
        self.store
            .update(&Lane::id(repo, stack), |lane| change(lane.get_or_insert_with(|| Lane::new(repo, stack))))
            .await
    }

    async fn edit_run(&self, id: &RunId, mut change: impl FnMut(&mut Run) + Send) -> Result<Run> {
        let edit = |run: &mut Run| {
            change(run);
            run.clone()
        };
        self.store.edit(id.as_str(), edit).await?.with_context(|| format!("there is no run {id}"))
    }

    /// A run that is not stored yet.
    pub(crate) async fn draft(&self, trigger: &Trigger, stack: &Stack, reason: &str) -> Result<Run> {
        let lane = self.lane(&trigger.source.repo, &stack.stack).await?;
        let mut run = Run {
            id: RunId::derive(&[&trigger.source.repo.key(), &trigger.cause, &stack.stack.key(), trigger.op.name()]),
            op: trigger.op,
            stack: stack.stack.clone(),
            source: trigger.source.clone(),
            origin: trigger.origin.clone(),
            actor: trigger.actor.clone(),
            reason: reason.to_owned(),
            settings: stack.settings.clone(),
            lock: stack.lock.clone(),
            options: trigger.options.clone(),
            after: Vec::new(),
            then: Vec::new(),
            pulls: if let Origin::Pull { number } = trigger.origin { vec![number] } else { Vec::new() },
            placement: self.settings.pools.place(
                stack.settings.pool.as_deref(),
                lane.memory.as_ref(),
                stack.guess.clone(),
            ),
            state: State::Waiting { on: None },
            attempts: 0,
            crashes: 0,
            stop: None,
            created: self.clock.now(),
            timeline: Vec::new(),
            ended: None,
            memory: None,
            lock_key: None,
            announced: false,
        };
        if let Err(problem) = self.settings.pools.get(&run.placement.pool) {
            run.end(Ending::new(Outcome::Failed, problem.sentence()), run.created);
        }
        Ok(run)
    }

    /// Ties the runs of one trigger together, given the stacks that each reads, and stores them. Nothing happens to
    /// a stored run until it is started, so the caller can first note that it exists. Start them in the order returned.
    pub(crate) async fn store_together(&self, mut drafts: Vec<(Run, Vec<String>)>) -> Result<Vec<RunId>> {
        let mut reads = Vec::new();
        for (run, names) in &drafts {
            // If this deploy is skipped, the next push has no preview to learn the order from.
            if Merge::of(run).is_some() && !names.is_empty() {
                self.edit_lane(&run.source.repo, &run.stack, |lane| lane.add_reads(names)).await?;
            }
            let mut known = if drafts.len() > 1 {
                self.lane(&run.source.repo, &run.stack).await?.reads
            } else {
                Default::default()
            };
            known.extend(names.iter().filter_map(|name| run.stack.id.referenced(name)));
            reads.push(known);
        }
        let nodes: Vec<_> = drafts
            .iter()
            .zip(&reads)
            .map(|((run, _), reads)| Node { id: &run.stack.id, after: &run.settings.after, reads })
            .collect();
        let op = drafts.first().map_or(Op::Preview, |(run, _)| run.op);
        let mut ids: Vec<_> = drafts.iter().map(|(run, _)| run.id.clone()).collect();
        match matches!(op, Op::Up | Op::Destroy).then(|| order::arrange(&nodes, op == Op::Destroy)) {
            None => {}
            Some(Ok(order)) => {
                for (later, first) in
                    order.after.iter().enumerate().flat_map(|(later, all)| all.iter().map(move |first| (later, *first)))
                {
                    drafts[later].0.after.push(ids[first].clone());
                    drafts[first].0.then.push(ids[later].clone());
                }
                ids = order.sequence.iter().map(|index| ids[*index].clone()).collect();
            }
            Some(Err(cycle)) => drafts
                .iter_mut()
                .for_each(|(run, _)| run.end(Ending::new(Outcome::Failed, cycle.sentence()), run.created)),
        }
        for (run, _) in &drafts {
            // A decision that a crash undid may have stored it already, beside fewer runs than this one has.
            if !self.store.create(run.id.as_str(), run).await? {
                let tie = |stored: &mut Run| {
                    for (known, wanted) in [(&mut stored.after, &run.after), (&mut stored.then, &run.then)] {
                        known.retain(|id| !wanted.contains(id));
                        known.extend_from_slice(wanted);
                    }
                };
                self.edit_run(&run.id, tie).await?;
            }
        }
        Ok(ids)
    }

    /// Sets a stored run going. It takes its place in the lane before this returns, so runs keep the order in which
    /// they were started.
    pub(crate) async fn start(&self, id: &RunId) -> Result<()> {
        // The task comes first: a run that a crash left in its lane with no task would hold up everyone behind.
        let subject = Subject::Run(id.clone());
        self.post_quietly(&subject, None).await?;
        if let Some(run) = self.run(id).await?.filter(|run| matches!(run.state, State::Waiting { .. })) {
            self.admit(&run).await?;
        }
        self.mailroom.call(&subject);
        Ok(())
    }

    /// Ends a run that no worker has, or asks its worker to stop.
    pub async fn stop_run(&self, id: &RunId, ending: Ending) -> Result<()> {
        let now = self.clock.now();
        let stop = |run: &mut Run| run.request_stop(ending.clone(), now);
        // Posted before too: a run that ends with no task would never leave its lane.
        self.post(&Subject::Run(id.clone()), None).await?;
        self.store.edit(id.as_str(), stop).await?;
        self.post(&Subject::Run(id.clone()), None).await
    }

    pub(crate) async fn tend_run(&self, id: &RunId) -> Result<Next> {
        let Some(mut run) = self.run(id).await? else {
            // A submission posts its task first, so its run may be on the way.
            let missing_for = self.mailroom.unchanged_for(format!("missing {id}"), String::new()).unwrap_or_default();
            return Ok(if missing_for < self.settings.lease * 2 {
                Next::After(self.settings.lease)
            } else {
                Next::Done
            });
        };
        loop {
            let (moved, next) = match &run.state {
                State::Waiting { .. } => (self.admit(&run).await?, Next::After(self.settings.lease * 2)),
                State::InLane { .. } => (self.advance(&run).await?, Next::Done),
                State::Ready { .. } => self.offer(&run).await?,
                State::Running(attempt) => {
                    (self.check_pulse(&run, attempt).await?, Next::After(self.settings.lease / 3))
                }
                State::Ended(_) => return self.finish(&run).await.map(|()| Next::Done),
            };
            if std::mem::discriminant(&moved.state) == std::mem::discriminant(&run.state) {
                return Ok(next);
            }
            run = moved;
        }
    }
}
