//! What the store holds of drift. A stack's records have the id of its queue.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    RepoName, RunId, StackRef, Timestamp,
    config::receiver::Event,
    drift::DriftState,
    health::DriftSigns,
    record::{self, Record},
    run::Repo,
    text::quoted,
};
use stackturn_store::Range;

use crate::Records;

/// The partition of turns, whose keys are a time and a record's id.
const TURNS: &str = "drift-turns";
const REMEMBERED: usize = 100;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub repo: Repo,
    pub stack: StackRef,
    pub every: Duration,
    pub since: Timestamp,
    pub stage: Stage,
}

/// It says what is left to do after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    New,
    /// Its first turn has been stored. Each turn stores the next.
    Running,
    /// It goes once its stack has been told.
    Removed,
}

impl Record for Schedule {
    const KIND: &'static str = "drift-schedule";
    const LISTED: bool = true;
}

/// One due time of one stack.
pub struct Turn {
    pub due: Timestamp,
    pub stack_key: String,
}

impl Turn {
    fn key(&self) -> String {
        format!("{} {}", self.due.sort_key(), self.stack_key)
    }

    fn read(key: &str) -> Option<Self> {
        let (due, stack_record) = key.split_once(' ')?;
        Some(Self { due: Timestamp(due.parse().ok()?), stack_key: stack_record.to_owned() })
    }
}

/// One stack's drift, and what GitHub has been told of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriftRecord {
    pub state: DriftState,
    /// When a check last had a result.
    pub checked: Option<Timestamp>,
    /// The last check or repair that changed `state`.
    pub run: Option<RunId>,
    pub issue: ShownIssue,
    /// Decided, and still to be done.
    pub to_start: Vec<RunId>,
    /// Comments that get a reply when their run has ended.
    pub requests: Vec<(u64, RunId)>,
    /// Each after the comment that it answers.
    pub replies: Vec<(u64, String)>,
    /// Checks that the receivers hear of once the issue has been written.
    pub to_tell: Vec<(RunId, Event)>,
    handled: Vec<String>,
}

impl Record for DriftRecord {
    const KIND: &'static str = "drift";
}

impl DriftRecord {
    /// True the first time.
    pub fn first_time(&mut self, key: String) -> bool {
        if self.handled.contains(&key) {
            return false;
        }
        self.handled.drain(..self.handled.len().saturating_sub(REMEMBERED));
        self.handled.push(key);
        true
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShownIssue {
    pub number: Option<u64>,
    /// It is open, or a write that may have opened it has had no reply.
    pub may_be_open: bool,
    pub digest: String,
    /// What it says needs `--confirm`, and since when by GitHub's clock.
    pub awaiting_confirm: Vec<String>,
    pub awaiting_since: Timestamp,
}

/// It exists only while a stack has drifted or its checks fail, so that listing them all is cheap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub repo: String,
    pub stack: StackRef,
    /// Since when, and how much.
    pub drift: Option<(Timestamp, String)>,
    /// Those of the first resources that have drifted, in backticks.
    #[serde(default)]
    pub names: String,
    /// The check that has found it.
    #[serde(default)]
    pub run: Option<RunId>,
    pub is_failing: bool,
    pub issue: Option<u64>,
}

impl Alert {
    pub fn of(repo: &Repo, stack: &StackRef, pull_record: &DriftRecord) -> Option<Self> {
        let state = &pull_record.state;
        state.is_notable().then(|| Self {
            repo: repo.key(),
            stack: stack.clone(),
            drift: state.drift.as_ref().map(|drift| (drift.since, drift.summary.clone())),
            names: quoted(&state.names()),
            run: pull_record.run.clone(),
            is_failing: state.failure.is_some(),
            issue: pull_record.issue.number,
        })
    }
    pub fn signs(&self) -> DriftSigns {
        DriftSigns { has_drifted: self.drift.is_some(), is_failing: self.is_failing }
    }
}

impl Record for Alert {
    const KIND: &'static str = "drift-alert";
    const LISTED: bool = true;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IssueOwner {
    pub repo: Repo,
    pub stack: StackRef,
}

impl Record for IssueOwner {
    const KIND: &'static str = "drift-issue";
}

impl IssueOwner {
    pub fn id(repo: &RepoName, number: u64) -> String {
        format!("{}#{number}", repo.lower_case())
    }
}

impl Records {
    pub async fn drift_state(&self, stack_record: &str) -> Result<DriftState> {
        Ok(self.store.get::<DriftRecord>(stack_record).await?.unwrap_or_default().state)
    }

    pub async fn schedule(&self, stack_record: &str) -> Result<Option<Schedule>> {
        Ok(self.store.get::<Schedule>(stack_record).await?.filter(|schedule| schedule.stage != Stage::Removed))
    }

    pub async fn schedules(&self, repo: &Repo) -> Result<Vec<(String, Schedule)>> {
        self.store.list(&format!("{} ", repo.key())).await
    }

    pub async fn add_turn(&self, turn: &Turn) -> Result<()> {
        self.store.table.swap(TURNS, &turn.key(), None, Some(&record::encode(&()))).await.map(drop)
    }

    pub async fn remove_turn(&self, turn: &Turn) -> Result<()> {
        self.unlist(TURNS, &turn.key()).await
    }

    pub async fn first_turn(&self) -> Result<Option<Turn>> {
        let first = self.store.table.list(TURNS, Range { after: None, descending: false, limit: 1 }).await?;
        Ok(first.first().and_then(|item| Turn::read(&item.key)))
    }

    /// How long the turn that has waited longest is past its time.
    pub async fn drift_backlog(&self, now: Timestamp) -> Result<Duration> {
        Ok(self.first_turn().await?.map_or(Duration::ZERO, |turn| now.since(turn.due)))
    }

    /// A repository's, by its key, or all.
    pub async fn drift_alerts(&self, repo: Option<&RepoName>) -> Result<Vec<Alert>> {
        let prefix = repo.map_or(String::new(), |repo| format!("{} ", repo.lower_case()));
        Ok(self.store.list(&prefix).await?.into_iter().map(|(_, alert)| alert).collect())
    }
}
