//! A stack's drift, as the API gives it.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use stackturn_core::{RunId, Timestamp, rules::schedule::is_overdue, stack_record::StackRecord};
use stackturn_engine::{context::Engine, db::drift::DriftRecord};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftStatus {
    /// No check has ended yet.
    Unchecked,
    Clean,
    Drifted,
    /// The last check failed. What an earlier one found is still given.
    Failed,
    /// No check has had a result for two periods and ten minutes.
    Overdue,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DriftView {
    pub status: DriftStatus,
    /// Null without a schedule.
    pub every_seconds: Option<u64>,
    /// When a check last had a result.
    pub checked: Option<Timestamp>,
    /// When the drift was first seen.
    pub since: Option<Timestamp>,
    /// As in `2 changed, 1 gone`.
    pub summary: Option<String>,
    /// Why checks fail.
    pub failure: Option<String>,
    /// The last check or repair that brought news.
    pub run: Option<RunId>,
    pub issue: Option<u64>,
}

/// `None` for a stack that has no schedule and was never checked.
pub(crate) async fn view(engine: &Engine, stack_record: &StackRecord) -> Result<Option<DriftView>> {
    let id = StackRecord::id(&stack_record.repo, &stack_record.stack);
    let (schedule, pull_record) =
        tokio::try_join!(engine.records.schedule(&id), engine.records.store.get::<DriftRecord>(&id))?;
    if schedule.is_none() && pull_record.is_none() {
        return Ok(None);
    }
    let DriftRecord { state, checked, run, issue, .. } = pull_record.unwrap_or_default();
    let is_late = schedule.as_ref().is_some_and(|schedule| {
        is_overdue(schedule.every, schedule.since.max(checked.unwrap_or_default()), engine.clock.now())
    });
    let status = if state.failure.is_some() {
        DriftStatus::Failed
    } else if is_late {
        DriftStatus::Overdue
    } else if state.drift.is_some() {
        DriftStatus::Drifted
    } else if checked.is_some() {
        DriftStatus::Clean
    } else {
        DriftStatus::Unchecked
    };
    Ok(Some(DriftView {
        status,
        every_seconds: schedule.map(|schedule| schedule.every.as_secs()),
        checked,
        since: state.drift.as_ref().map(|drift| drift.since),
        summary: state.drift.map(|drift| drift.summary),
        failure: state.failure.map(|failure| failure.message),
        run,
        issue: issue.number,
    }))
}
