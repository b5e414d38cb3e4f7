//! Between runs: builds the default branch for later attempts to start from, and tidies the cache.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    CommitSha,
    plugin::Plugin,
    run::{Options, Run, RunKind},
};
use stackturn_pipeline::{Sharing, deploy::Observer, pulumi::Pulumi};
use stackturn_queue::link::Link;
use stackturn_workspace::Workspaces;
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_util::task::TaskTracker;

use super::{
    Machine,
    checkout::{Credentials, Purpose},
    known_plugins::KnownPlugins,
    workspace::Opened,
};
use crate::go_cache;

/// Starts the upkeep when the run is over.
pub struct AfterRun {
    machine: Machine,
    run: Run,
    credentials: Credentials,
    built: Option<WasBuilt>,
}

struct WasBuilt {
    has_steps: bool,
    /// It compiled the default branch's Go packages from nothing, which other workers can be spared.
    has_new_go_cache: bool,
    known_plugins: KnownPlugins,
    seen_plugins: watch::Receiver<BTreeSet<Plugin>>,
}

impl AfterRun {
    pub fn new(machine: Machine, run: Run, credentials: Credentials) -> Self {
        Self { machine, run, credentials, built: None }
    }

    pub fn built(&mut self, opened: &Opened, pulumi: &Pulumi, cold: bool) {
        self.built = Some(WasBuilt {
            has_steps: opened.plan.has_steps() && !self.run.is_upkeep(),
            has_new_go_cache: cold && opened.layers.sharing != Sharing::Nothing,
            known_plugins: KnownPlugins::of(&self.run, opened),
            seen_plugins: pulumi.plugins.subscribe(),
        });
    }
}

impl Drop for AfterRun {
    fn drop(&mut self) {
        let built = self.built.take();
        if let Some(built) = &built
            && let Err(error) = built.known_plugins.remember(&built.seen_plugins.borrow())
        {
            tracing::warn!("{error:#}");
        }
        let machine = self.machine.clone();
        let run = self.run.clone();
        let credentials = self.credentials.clone();
        self.machine.settings.upkeep.spawn(async move {
            if let Some(built) = built.filter(|built| built.has_steps)
                && let Err(error) = machine.seed(&run, credentials, built.has_new_go_cache).await
            {
                tracing::info!(run = %run.id, "the cache was not prepared for the next run: {error:#}");
            }
            machine.has_grown.store(true, Ordering::Relaxed);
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
    /// Builds the run's project at the default branch, as a preview would, once for each commit there.
    async fn seed(&self, run: &Run, credentials: Credentials, has_new_go_cache: bool) -> Result<()> {
        let _turn = self.upkeep_turn.lock().await;
        let settings = &self.settings;
        let cache = settings.cache.repo(&run.source.repo)?;
        let note = format!("seeded {}", run.stack.dir);
        let is_done = cache.note::<CommitSha>(&note).as_ref() == Some(&run.source.trusted);
        if (is_done && !has_new_go_cache) || settings.draining.is_cancelled() {
            return Ok(());
        }
        let id = Workspaces::id(&[&run.source.repo.key(), "seed"]);
        let Some(turn) = settings.workspaces.try_turn(&id)? else { return Ok(()) };
        let run = Run { kind: RunKind::Preview, options: Options::default(), ..run.clone() };
        let cleanup = TaskTracker::new();
        let seeded = async {
            let opening = self.open(&run, turn, credentials, Purpose::Seed, cleanup.clone(), settings.draining.clone());
            self.build_seed(&run, &opening.await?, has_new_go_cache).await
        };
        let seeded = seeded.await;
        cleanup.close();
        cleanup.wait().await;
        // Also after a failure, so that a default branch that does not build is tried only once a commit.
        if !settings.draining.is_cancelled() {
            cache.set_note(&note, &run.source.trusted)?;
        }
        seeded?;
        tracing::info!("prepared the cache for `{}` from {}", run.stack.id.project(), run.source.trusted.short());
        Ok(())
    }

    async fn build_seed(&self, run: &Run, opened: &Opened, has_new_go_cache: bool) -> Result<()> {
        let runner = self.runner(opened, run, Arc::new(|_| ()), self.settings.draining.clone())?;
        self.restore_go_cache(run, opened, &runner).await?;
        let preparation = self.preparation(run, opened);
        let mut prepared = preparation.set_up(runner).await?;
        preparation.install(&mut prepared, &Quiet).await?;
        let built = preparation.build(&mut prepared, &Quiet).await;
        // What it has downloaded is worth keeping even if the build fails.
        opened.layers.share_caches().await?;
        built?;
        let compiled = has_new_go_cache || prepared.memory.is_some_and(|memory| memory.cold);
        if let Some(store) = self.settings.shared.as_ref()
            && compiled
        {
            let user = prepared.pulumi.runner.confinement.user;
            go_cache::publish(store, &run.source.repo, &opened.caches, user).await?;
        }
        Ok(())
    }

    /// Tidies now, and then once a lease until the worker drains.
    pub async fn keep_tidy(&self, link: &dyn Link) {
        loop {
            if let Err(error) = self.tidy(link).await {
                tracing::warn!("cannot tidy the cache: {error:#}");
            }
            if let Some(protection) = &self.settings.protection {
                // The pool's scaling reads this line.
                tracing::info!(busy = u8::from(protection.is_busy().await), "load");
            }
            if self.settings.draining.run_until_cancelled(sleep(self.settings.lease)).await.is_none() {
                return;
            }
        }
    }

    async fn tidy(&self, link: &dyn Link) -> Result<()> {
        let settings = self.settings.clone();
        let pulls =
            spawn_blocking(move || settings.workspaces.remove_abandoned().and(settings.cache.pulls())).await??;
        // With no answer, the layers stay until they are old or in the way.
        let closed = if pulls.is_empty() { Vec::new() } else { link.closed(&pulls).await.unwrap_or_default() };
        if !self.has_grown.swap(false, Ordering::Relaxed) && closed.is_empty() {
            return Ok(());
        }
        let settings = self.settings.clone();
        let is_done = spawn_blocking(move || settings.cache.tidy(&settings.workspaces, &closed)).await??;
        self.has_grown.fetch_or(!is_done, Ordering::Relaxed);
        Ok(())
    }
}
