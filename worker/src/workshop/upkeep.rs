//! Between runs: builds the default branch as the seed of later checkouts, shares its Go cache, and evicts.

use super::Machine;
use crate::go_cache;
use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    digest,
    run::{Op, Options, Origin, Run},
};
use stackturn_pipeline::{Preparation, cache::Checkout, deploy::Observer};
use stackturn_project::{Tree, plan::Plan};
use std::sync::Arc;
use tokio::task::spawn_blocking;

/// Starts the upkeep when the run lets go of its checkout.
pub struct AfterRun {
    pub machine: Machine,
    pub run: Run,
    pub checkout: Option<Checkout>,
    pub prepared: Option<Box<dyn Send + Sync>>,
    pub compiled: bool,
}

impl Drop for AfterRun {
    fn drop(&mut self) {
        let (machine, run, built) = (self.machine.clone(), self.run.clone(), self.prepared.take().is_some());
        // Only a cold build of the default branch's own commit has anything that the seed may take.
        let own_branch =
            !matches!(run.origin, Origin::Pull { .. } | Origin::MergeQueue) && run.source.head == run.source.trusted;
        let donor = self.checkout.take().filter(|_| own_branch && self.compiled);
        self.machine.settings.upkeep.spawn(async move {
            if let Err(error) = machine.upkeep(&run, built, donor).await {
                tracing::info!(run = %run.id, "the cache was not prepared for the next run: {error:#}");
            }
            if let Some(protection) = &machine.settings.protection
                && let Err(error) = protection.leave().await
            {
                tracing::warn!("cannot lift the scale-in protection: {error:#}");
            }
        });
    }
}

struct Quiet;

#[async_trait]
impl Observer for Quiet {
    fn waiting(&self, _: &str) {}
}

impl Machine {
    async fn upkeep(&self, run: &Run, built: bool, donor: Option<Checkout>) -> Result<()> {
        let _turn = self.turn.lock().await;
        if self.settings.draining.is_cancelled() {
            return Ok(());
        }
        let seeded = if built { self.seed(run, donor).await } else { Ok(false) };
        let (cache, repo, renew) = (self.settings.cache.clone(), run.source.repo.clone(), !matches!(seeded, Ok(false)));
        spawn_blocking(move || cache.restock(&repo, renew).and(cache.evict())).await?.and(seeded.map(drop))
    }

    /// Builds the run's project in the seed, at the default branch and as a preview would. True if that was due.
    async fn seed(&self, run: &Run, donor: Option<Checkout>) -> Result<bool> {
        let adopts = donor.is_some();
        let run = Run { op: Op::Preview, options: Options::default(), ..run.clone() };
        let (cache, wanted) = (self.settings.cache.clone(), run.clone());
        let opened = spawn_blocking(move || {
            let (source, git) = (&wanted.source, cache.mirror(&wanted.source.repo)?);
            let Ok((project, plan)) =
                Preparation::read(&Tree::commit(&git, source.trusted.as_str())?, &wanted.stack, &wanted.settings)
            else {
                return Ok(None);
            };
            let worthwhile = plan != Plan::default();
            let seed = if worthwhile { cache.open_seed(&source.repo, &source.trusted)? } else { None };
            seed.iter().zip(&donor).try_for_each(|(seed, donor)| seed.adopt_go_caches(donor))?;
            anyhow::Ok(seed.map(|seed| (seed, project, plan)))
        });
        let Some((seed, project, plan)) = opened.await?? else { return Ok(false) };
        // Written first, so that a default branch that does not build is tried only once a commit.
        let tried = seed.stamps().join(digest(["seeded", &project.dir]));
        if std::fs::read_to_string(&tried).is_ok_and(|commit| commit == seed.commit.as_str()) {
            return Ok(false);
        }
        std::fs::write(&tried, seed.commit.as_str())?;
        let runner = self.runner(&seed, &project, Arc::new(|_| ()), self.settings.draining.clone())?;
        self.restore_go_cache(&run, &seed, &plan, &runner).await;
        let prepared = self.preparation(&run, &seed, &project, &plan).build(runner, &Quiet).await;
        if self.settings.draining.is_cancelled() {
            std::fs::remove_file(tried)?;
        }
        let compiled = prepared?.memory.is_some_and(|memory| memory.cold) || adopts;
        if let Some(store) = self.settings.shared.as_ref().filter(|_| compiled) {
            go_cache::publish(store, &run.source.repo, &seed.cache(), self.settings.cache.user).await?;
        }
        Ok(true)
    }
}
