//! Everything that a pull request's record's comment, check and replies are made from.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use stackturn_core::{
    RunId, StackRef,
    claims::Claims,
    config::{Requirement, Settings},
    gates::PullState,
    report::Report,
    run::{Op, Outcome, Run},
    stack_record::Pause,
};

use super::{PullRound, reader_results};
use crate::{
    db::{drift::Alert, freezes::Freezes},
    services::approvals::Approvals,
};

pub type Runs = BTreeMap<RunId, Run>;

#[derive(Default)]
pub struct Snapshot {
    pub runs: Runs,
    reports: BTreeMap<RunId, Arc<Report>>,
    pub approvals: Approvals,
    pub claims: Claims,
    pub alerts: Vec<Alert>,
    pub freezes: Freezes,
    pub pauses: BTreeMap<StackRef, Pause>,
}

pub async fn load_runs(round: &PullRound<'_>) -> Result<Runs> {
    let mut runs = round.engine.records.runs(round.record.runs()).await?;
    let bases = round.engine.records.runs(round.record.base_previews()).await?;
    runs.extend(bases.into_iter().filter(|base| base.outcome() == Some(Outcome::Succeeded)));
    Ok(runs.into_iter().map(|run| (run.id.clone(), run)).collect())
}

/// The run's report, with its readers. Unless it has been applied, its policy findings are marked as they stand now.
pub async fn marked_report(round: &PullRound<'_>, run: &Run) -> Result<Option<Report>> {
    let records = &round.engine.records;
    let mut report = records.report(run).await?;
    if let Some(report) = report.as_mut().filter(|report| !report.applied && !report.findings.is_empty()) {
        records.accepted(&run.source.repo, &run.stack).await?.mark(&mut report.findings);
    }
    if let Some(report) = &mut report {
        reader_results::add_to(report, round, run).await?;
    }
    Ok(report)
}

impl Snapshot {
    /// The record's runs and their reports.
    pub async fn load(round: &PullRound<'_>) -> Result<Self> {
        Self::of(round, load_runs(round).await?).await
    }

    pub async fn of(round: &PullRound<'_>, runs: Runs) -> Result<Self> {
        let mut reports = BTreeMap::new();
        for run in runs.values() {
            if let Some(report) = marked_report(round, run).await? {
                reports.insert(run.id.clone(), Arc::new(report));
            }
        }
        Ok(Self { runs, reports, ..Self::default() })
    }

    /// Adds what says whether `/pulumi up` would go ahead, and what has drifted. GitHub is asked only for stacks that have something to deploy.
    pub async fn with_gates(mut self, round: &PullRound<'_>) -> Result<Self> {
        let Some(pull) = round.record.pull.as_ref().filter(|pull| pull.state == PullState::Open) else {
            return Ok(self);
        };
        let is_deployable = |run: &&Run| self.report(run).is_some_and(|report| !report.applied && report.has_changes());
        let settings: Vec<_> = self.runs.values().filter(is_deployable).map(|run| &run.settings).collect();
        let facts = match stackturn_github::facts(round.forge()?, &round.name, pull, &settings).await {
            // A preview's job may lack the permission to read checks, which must not make an approval look missing.
            Err(_) if round.engine.job().is_some() => {
                let reviews = Settings { require: vec![Requirement::Approved], ..Settings::default() };
                stackturn_github::facts(round.forge()?, &round.name, pull, &[&reviews]).await.unwrap_or_default()
            }
            facts => facts?,
        };
        // While git cannot be reached, the comment is still written.
        self.approvals =
            Box::pin(Approvals::compare(round.engine, round.repo, pull, facts, None)).await.unwrap_or_default();
        self.alerts = round.engine.records.drift_alerts(Some(round.repo)).await?;
        self.claims = round.engine.records.claims(round.repo).await?;
        self.freezes = round.engine.records.freezes().await?;
        // It takes a read for each stack, so it waits for the last preview. A job would have to ask GitHub each time.
        if round.engine.job().is_none() && self.runs.values().all(|run| run.ending().is_some()) {
            let mut pauses = BTreeMap::new();
            for run in self.runs.values().filter(|run| run.op() == Op::Preview) {
                let record = round.engine.records.stack_record(&run.source.repo, &run.stack).await?;
                pauses.extend(record.pause.map(|pause| (run.stack.clone(), pause)));
            }
            self.pauses = pauses;
        }
        Ok(self)
    }

    pub fn run(&self, id: &Option<RunId>) -> Option<&Run> {
        self.runs.get(id.as_ref()?)
    }

    pub fn report(&self, run: &Run) -> Option<&Arc<Report>> {
        self.reports.get(&run.id)
    }
}
