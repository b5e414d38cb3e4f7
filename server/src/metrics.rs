//! Prometheus metrics. Counters are this process's own; gauges are read from the store and the queue on each scrape.

use std::sync::atomic::AtomicU64;

use anyhow::Result;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use stackturn_core::run::{Run, State};
use stackturn_engine::context::Engine;

use crate::{
    overview::{PoolView, pool_views},
    receivers, review_stacks,
};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    outcomes: Family<Labels, Counter>,
    phases: Family<Labels, Histogram>,
    webhooks: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let phases =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.25, 3.0, 10))) as fn() -> Histogram);
        Self { outcomes: Family::default(), phases, webhooks: Family::default() }
    }
}

impl Metrics {
    pub fn ended(&self, run: &Run) {
        self.outcomes.get_or_create(&vec![("op", run.op().to_string()), ("outcome", run.status().into())]).inc();
        for (phase, _, spent) in run.phases(run.ended.unwrap_or(run.created)) {
            self.phases.get_or_create(&vec![("phase", phase.to_string())]).observe(spent.as_secs_f64());
        }
    }

    pub(crate) fn webhook(&self, status: u16) {
        self.webhooks.get_or_create(&vec![("status", status.to_string())]).inc();
    }
}

pub(crate) async fn scrape(engine: &Engine, metrics: &Metrics) -> Result<String> {
    let mut registry = Registry::with_prefix("stackturn");
    registry.register("runs", "Runs that have ended", metrics.outcomes.clone());
    registry.register(
        "phase_seconds",
        "Time in each phase; lock_wait is the wait for the stack's lock",
        metrics.phases.clone(),
    );
    registry.register("webhooks", "Webhooks, by our answer", metrics.webhooks.clone());

    let now = engine.clock.now();
    let active = engine.records.oldest_active().await?;
    let gauges: [Family<Labels, Gauge<f64, AtomicU64>>; 4] = Default::default();
    for PoolView { pool, waiting, dead_letters, workers } in pool_views(engine).await? {
        let ready =
            active.iter().filter(|run| matches!(run.state, State::Ready { .. }) && run.placement.pool == pool.name);
        let age = ready.filter_map(|run| Some(now.since(run.timeline.last()?.1))).max().unwrap_or_default();

        for (gauge, value) in
            gauges.iter().zip([waiting as f64, dead_letters as f64, age.as_secs_f64(), workers.len() as f64])
        {
            gauge.get_or_create(&vec![("pool", pool.name.clone())]).set(value);
        }
    }
    let described = [
        ("queue_depth", "Messages that wait for a worker"),
        ("dead_letters", "Messages that no worker could read"),
        ("queue_age_seconds", "How long the oldest ready run has waited for a worker"),
        ("workers", "Live workers"),
    ];
    for ((name, help), gauge) in described.into_iter().zip(gauges) {
        registry.register(name, help, gauge);
    }
    register_drift(engine, &mut registry).await?;
    register_reviews(engine, &mut registry).await?;
    register_receivers(engine, &mut registry).await?;
    if let Some(remaining) = engine.sources.forge.as_ref().and_then(|forge| forge.quota()) {
        let gauge = Gauge::<i64>::default();
        gauge.set(remaining as i64);
        registry.register("github_quota_remaining", "Requests that GitHub still allows this hour", gauge);
    }
    let mut text = String::new();
    encode(&mut text, &registry)?;
    Ok(text)
}

async fn register_drift(engine: &Engine, registry: &mut Registry) -> Result<()> {
    let drifted = Family::<Labels, Gauge>::default();
    let failing = Family::<Labels, Gauge>::default();
    for alert in engine.records.drift_alerts(None).await? {
        let labels = vec![("repo", label(&alert.repo)), ("stack", alert.stack.id.to_string())];
        if alert.drift.is_some() {
            drifted.get_or_create(&labels).inc();
        }
        if alert.is_failing {
            failing.get_or_create(&labels).inc();
        }
    }
    let backlog = Gauge::<i64>::default();
    backlog.set(engine.records.drift_backlog(engine.clock.now()).await?.as_secs() as i64);
    registry.register("drifted", "Stacks that have drifted", drifted);
    registry.register("drift_check_failing", "Stacks whose drift checks fail or are overdue", failing);
    registry.register("drift_backlog_seconds", "How late the most overdue drift check is", backlog);
    Ok(())
}

async fn register_reviews(engine: &Engine, registry: &mut Registry) -> Result<()> {
    let stacks = Family::<Labels, Gauge>::default();
    let troubles = Family::<Labels, Gauge>::default();
    for totals in review_stacks::totals(&engine.records).await? {
        let labels = vec![("repo", totals.repo)];
        stacks.get_or_create(&labels).set(totals.stacks as i64);
        troubles.get_or_create(&labels).set(totals.troubles as i64);
    }
    registry.register("review_stacks", "Review stacks that may exist", stacks);
    registry.register("review_leftovers", "Review stacks whose teardown has failed or left resources", troubles);
    Ok(())
}

async fn register_receivers(engine: &Engine, registry: &mut Registry) -> Result<()> {
    let waiting = Family::<Labels, Gauge>::default();
    let failures = Family::<Labels, Gauge>::default();
    for view in receivers::views(&engine.records).await? {
        let labels = vec![("repo", label(&view.repo)), ("to", view.to)];
        waiting.get_or_create(&labels).inc_by(view.waiting as i64);
        failures.get_or_create(&labels).inc_by(view.failures.into());
    }
    registry.register("notifications_waiting", "Notifications that have not arrived yet", waiting);
    registry.register("notification_failures", "Tries that have failed since one last arrived", failures);
    Ok(())
}

/// A URL can hold what would end a label.
fn label(repo: &str) -> String {
    repo.replace(['"', '\\', '\n'], "_")
}
