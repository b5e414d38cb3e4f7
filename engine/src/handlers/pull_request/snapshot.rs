//! Everything that a board's comment, check and replies are made from.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use stackturn_core::{
    RunId,
    claims::Claims,
    config::{Requirement, Settings},
    gates::{Facts, PullState},
    report::Report,
    run::{Outcome, Run},
};

use super::OpenBoard;
use crate::db::{drift::Alert, freezes::Freezes};

pub type Runs = BTreeMap<RunId, Run>;

#[derive(Default)]
pub struct Snapshot {
    pub runs: Runs,
    reports: BTreeMap<RunId, Arc<Report>>,
    pub facts: Facts,
    pub claims: Claims,
    pub alerts: Vec<Alert>,
    pub freezes: Freezes,
}

pub async fn load_runs(open: &OpenBoard<'_>) -> Result<Runs> {
    let mut runs = open.engine.records.runs(open.board.runs()).await?;
    let bases = open.engine.records.runs(open.board.base_previews()).await?;
    runs.extend(bases.into_iter().filter(|base| base.outcome() == Some(Outcome::Succeeded)));
    Ok(runs.into_iter().map(|run| (run.id.clone(), run)).collect())
}

/// The run's report. Unless it has been applied, its policy findings are marked as they stand now.
pub async fn marked_report(open: &OpenBoard<'_>, run: &Run) -> Result<Option<Report>> {
    let records = &open.engine.records;
    let mut report = records.report(run).await?;
    if let Some(report) = report.as_mut().filter(|report| !report.applied && !report.findings.is_empty()) {
        records.accepted(&run.source.repo, &run.stack).await?.mark(&mut report.findings);
    }
    Ok(report)
}

impl Snapshot {
    /// The board's runs and their reports.
    pub async fn load(open: &OpenBoard<'_>) -> Result<Self> {
        Self::of(open, load_runs(open).await?).await
    }

    pub async fn of(open: &OpenBoard<'_>, runs: Runs) -> Result<Self> {
        let mut reports = BTreeMap::new();
        for run in runs.values() {
            if let Some(report) = marked_report(open, run).await? {
                reports.insert(run.id.clone(), Arc::new(report));
            }
        }
        Ok(Self { runs, reports, ..Self::default() })
    }

    /// Adds what says whether `/pulumi up` would go ahead, and what has drifted. GitHub is asked only for stacks that have something to deploy.
    pub async fn with_gates(mut self, open: &OpenBoard<'_>) -> Result<Self> {
        let Some(pull) = open.board.pull.as_ref().filter(|pull| pull.state == PullState::Open) else { return Ok(self) };
        let is_deployable = |run: &&Run| self.report(run).is_some_and(|report| !report.applied && report.has_changes());
        let settings: Vec<_> = self.runs.values().filter(is_deployable).map(|run| &run.settings).collect();
        self.facts = match stackturn_github::facts(open.forge()?, &open.name, pull, &settings).await {
            // A preview's job may lack the permission to read checks, which must not make an approval look missing.
            Err(_) if open.engine.job().is_some() => {
                let reviews = Settings { require: vec![Requirement::Approved], ..Settings::default() };
                stackturn_github::facts(open.forge()?, &open.name, pull, &[&reviews]).await.unwrap_or_default()
            }
            facts => facts?,
        };
        self.alerts = open.engine.records.drift_alerts(Some(open.repo)).await?;
        self.claims = open.engine.records.claims(open.repo).await?;
        self.freezes = open.engine.records.freezes().await?;
        Ok(self)
    }

    pub fn run(&self, id: &Option<RunId>) -> Option<&Run> {
        self.runs.get(id.as_ref()?)
    }

    pub fn report(&self, run: &Run) -> Option<&Arc<Report>> {
        self.reports.get(&run.id)
    }
}
