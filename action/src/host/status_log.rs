//! The one commit status on a head, which all jobs share.
//!
//! GitHub keeps every status that was ever set, so those are the log of what has run: each job adds its runs to the
//! fragment of its status's link. It then works out the state from the whole log. Two jobs can do that at the same
//! moment, so each reads the log again after its last write, and corrects the status if it must.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, StackId, StackRef,
    config::PreviewMode,
    digest,
    rules::{
        check,
        check::{Coverage, PastRun, Verdict},
    },
    run::{Op, Outcome},
    status::Status as RowStatus,
    text::plural,
};
use stackturn_github::{Status, StatusState};
use stackturn_project::survey::{Stack, Survey};

use crate::{context::Context, post::patiently};

const FRAGMENT: &str = "#stackturn=";

/// Keeps a link at about 1,200 bytes.
const ENTRIES_A_STATUS: usize = 30;

/// For another job's write to show in a read.
const SETTLING: Duration = Duration::from_secs(2);

const MAX_CORRECTIONS: usize = 3;

/// A head's stacks, whichever of them this job sees to.
#[derive(Default)]
pub struct Checklist {
    /// A preview on another base says nothing of this one.
    base_branch: String,
    stacks: Vec<Listed>,
    has_errors: bool,
}

struct Listed {
    stack: StackRef,
    is_affected: bool,
    is_exempt: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub stack: String,
    pub run: PastRun,
}

/// The runs of one head, oldest first.
#[derive(Default)]
pub struct Log {
    entries: Vec<Entry>,
    statuses: Vec<Status>,
}

impl Entry {
    fn encode(&self) -> String {
        let PastRun { op, outcome, is_partial } = self.run;
        let outcome = outcome.map_or("running", Outcome::name);
        format!("{}.{op}.{outcome}{}", self.stack, if is_partial { ".partial" } else { "" })
    }

    fn decode(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let stack = parts.next()?.to_owned();
        let op = Op::named(parts.next()?)?;
        let outcome = Outcome::named(parts.next()?);
        Some(Self { stack, run: PastRun { op, outcome, is_partial: parts.next().is_some() } })
    }
}

impl Log {
    pub async fn read(context: &Context, head: &CommitSha) -> Result<Self> {
        let mut log = Self::default();
        for status in context.forge.own_statuses(&context.repo, head).await? {
            if let Some((_, encoded)) = status.link.split_once(FRAGMENT) {
                log.entries.extend(encoded.split(',').filter_map(Entry::decode));
            }
            log.statuses.push(status);
        }
        Ok(log)
    }

    fn says(&self, status: &Status) -> bool {
        self.statuses.last().is_some_and(|last| last.state == status.state && last.description == status.description)
    }
}

impl Checklist {
    pub fn new(survey: &Survey, base_branch: &str, is_affected: impl Fn(&Stack) -> bool) -> Self {
        let mut stacks = Vec::new();
        for stack in &survey.stacks {
            stacks.push(Listed {
                stack: stack.stack.clone(),
                is_affected: is_affected(stack),
                is_exempt: stack.settings.preview == PreviewMode::Never,
            });
        }
        Self { base_branch: base_branch.to_owned(), stacks, has_errors: !survey.errors.is_empty() }
    }

    /// A review stack counts once a job has begun to deploy it.
    pub fn with_reviews(mut self, survey: &Survey, number: u64) -> Self {
        for review in survey.stacks.iter().filter_map(|template| template.for_review(number)) {
            self.stacks.push(Listed { stack: review.stack, is_affected: false, is_exempt: false });
        }
        self
    }

    pub fn name_in_log(&self, stack: &StackRef) -> String {
        digest([&self.base_branch, &stack.key()])[..10].to_owned()
    }

    pub fn runs(&self, log: &Log, stack: &StackRef) -> Vec<PastRun> {
        let name = self.name_in_log(stack);
        log.entries.iter().filter(|entry| entry.stack == name).map(|entry| entry.run).collect()
    }

    fn status(&self, log: &Log, link: String) -> Status {
        let mut coverages = Vec::new();
        let mut unfinished: Vec<(RowStatus, &StackId, String)> = Vec::new();
        for Listed { stack, is_affected, is_exempt } in &self.stacks {
            let runs = self.runs(log, stack);
            let current = check::current(&runs);
            if current.is_none() && (*is_exempt || !is_affected) {
                continue;
            }
            let coverage = Coverage::after(&runs);
            match (coverage, current) {
                (Coverage::Run(RowStatus::Done), _) => {}
                (Coverage::Run(status), Some(run)) => unfinished.push((status, &stack.id, run.status().1)),
                _ => unfinished.push((RowStatus::Idle, &stack.id, "has no full preview yet".into())),
            }
            coverages.push(coverage);
        }
        unfinished.sort();
        let state = match check::verdict(&coverages, self.has_errors) {
            Verdict::Passed => StatusState::Success,
            Verdict::Failed => StatusState::Failure,
            Verdict::InProgress | Verdict::NeedsSomeone => StatusState::Pending,
        };
        let description = match &unfinished[..] {
            _ if self.has_errors => "the stacks cannot all be read".into(),
            [] if coverages.is_empty() => "no stack needs a preview".into(),
            [] => format!("{} passed", plural(coverages.len(), "stack")),
            [(_, id, words)] => format!("{:.60}: {words}", id.as_str()),
            [(_, id, words), more @ ..] => format!("{:.60}: {words}, and {} more", id.as_str(), more.len()),
        };
        Status { state, description, link }
    }
}

pub async fn write(context: &Context, checklist: &Checklist, head: &CommitSha, entries: &[Entry]) -> Result<()> {
    let mut log = Log::read(context, head).await?;
    log.entries.extend_from_slice(entries);
    let mut last_link = None;
    for chunk in entries.chunks(ENTRIES_A_STATUS) {
        let encoded: Vec<_> = chunk.iter().map(Entry::encode).collect();
        let status = checklist.status(&log, format!("{}{FRAGMENT}{}", context.link, encoded.join(",")));
        add(context, head, &status).await?;
        last_link = Some(status.link);
    }
    // While one of our own runs is in progress, no other job can change the state.
    if entries.iter().any(|entry| entry.run.outcome.is_none()) {
        return Ok(());
    }
    let mut is_stale = !entries.is_empty();
    for _ in 0..MAX_CORRECTIONS {
        if is_stale {
            // Only the jobs of a matrix are likely to end together.
            if !context.filter.is_empty() {
                tokio::time::sleep(SETTLING).await;
            }
            log = Log::read(context, head).await?;
        }
        if last_link.as_ref().is_some_and(|link| log.statuses.iter().all(|status| status.link != *link)) {
            tokio::time::sleep(SETTLING).await;
            continue;
        }
        let status = checklist.status(&log, context.link.clone());
        if log.says(&status) {
            break;
        }
        add(context, head, &status).await?;
        is_stale = true;
    }
    Ok(())
}

/// A status that is set twice does no harm, and one that is lost leaves the head pending.
async fn add(context: &Context, head: &CommitSha, status: &Status) -> Result<()> {
    patiently(|| context.forge.add_status(&context.repo, head, status)).await
}
