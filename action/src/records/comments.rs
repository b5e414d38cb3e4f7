//! A job's comment, and the record in its first line.
//!
//! A preview's job runs unreviewed code, so it can have no key, and any writer can edit its comment. Instead, the
//! comment's text is made from its record alone. A later job makes it again, and takes the changes in the record as
//! shown only if it gets the very same text. They count as shown since GitHub's time of the last edit.

use stackturn_core::run::{Offer, Wish};
use std::collections::BTreeSet;
use std::{io::Read, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{
    Compression,
    read::{DeflateDecoder, DeflateEncoder},
};
use serde::{Deserialize, Serialize};
use stackturn_core::digest;
use stackturn_core::render::rest;
use stackturn_core::{
    CommitSha, RunId, StackRef, Timestamp, diff, record,
    render::{COMMENT_LIMIT, Comment, Row, cut},
    report::Report,
    rules::pending::Split,
    run::{Cause, Consent, Ending, Flags, Op, Outcome, Phase, Run, RunKind, Source},
    status::Status,
};

use super::{branch::DefaultBranch, first_format};
use crate::post::{PREFIX, marker_start};

/// Tells the record from one of format 1.
const PACKED: &str = "z:";
/// The record's share of the comment.
const RECORD_LIMIT: usize = 24_000;
const UNPACKED_LIMIT: u64 = 16 << 20;
/// How many changes each stack keeps, until the record fits.
const CUTS: [usize; 8] = [usize::MAX, 1000, 300, 100, 30, 10, 1, 0];

#[derive(Serialize, Deserialize)]
struct Shown {
    commit: Option<CommitSha>,
    base_branch: Option<String>,
    next: Vec<String>,
    notes: Vec<String>,
    link: Option<String>,
    rows: Vec<ShownRow>,
    /// A mark of each further comment that lists what this one has no room for.
    #[serde(default)]
    pages: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct ShownRow {
    name: String,
    status: Status,
    state: String,
    reason: String,
    report: Option<Report>,
    /// The URNs, and the paths of outputs, whose changes were already pending.
    pending: Vec<String>,
    run: Option<ShownRun>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ShownRun {
    pub id: RunId,
    pub stack: StackRef,
    pub moved_to: Option<String>,
    pub op: Op,
    pub outcome: Outcome,
    pub base: Option<CommitSha>,
    pub trusted: Option<CommitSha>,
    pub is_merge: bool,
    pub has_applied: bool,
    pub flags: Flags,
    pub targets: Vec<String>,
    /// Set for a promotion, a rollback or their like, whose commit need not be the comment's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<ShownDelivery>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ShownDelivery {
    commit: CommitSha,
    /// For a preview. Any other run has used its preview up.
    wish: Option<Wish>,
}

impl ShownDelivery {
    fn of(run: &Run) -> Option<Self> {
        let wish = if let Cause::Offer(offer) = &run.cause { Some(offer.wish.clone()) } else { None };
        run.is_delivery().then(|| Self { commit: run.source.head.clone(), wish })
    }
}

/// A run that a comment tells of.
pub struct PastRun {
    pub run: Run,
    /// The commit that the comment names.
    pub head: CommitSha,
    /// These two are set only if the comment's text is what its record gives.
    pub shown_at: Option<Timestamp>,
    pub report: Option<Report>,
    /// The names that its StackReferences gave, if it has no report to say so.
    pub reads: Vec<String>,
}

/// A comment or a status keeps only a run's operation, and none tells of a hook.
pub fn recalled_kind(op: Op) -> RunKind {
    RunKind::asked_as(op, Consent::default(), Vec::new()).unwrap_or(RunKind::Preview)
}

impl ShownRun {
    fn of(run: &Run) -> Option<Self> {
        Some(Self {
            id: run.id.clone(),
            stack: run.stack.clone(),
            moved_to: run.moved_to.clone(),
            op: Some(run.op()).filter(|op| *op != Op::Drift)?,
            outcome: run.outcome()?,
            base: run.source.base.clone(),
            trusted: Some(run.source.trusted.clone()),
            is_merge: matches!(run.cause, Cause::Merge { .. }),
            has_applied: run.reached_applying(),
            flags: run.options.flags.clone(),
            targets: run.options.targets.clone(),
            delivery: ShownDelivery::of(run),
        })
    }

    /// With nothing shown.
    pub(super) fn recall(self, head: &CommitSha, at: Timestamp, default: &DefaultBranch, number: u64) -> PastRun {
        let trusted = self.trusted.unwrap_or(default.tip.clone());
        let source = Source { repo: default.remote.repo.clone(), head: head.clone(), base: self.base, trusted };
        let cause = if self.is_merge { Cause::merge(&default.name, 0) } else { Cause::Pull { number } };
        let mut run = Run::new(self.id, recalled_kind(self.op), self.stack, source, cause, at);
        if let Some(ShownDelivery { commit, wish }) = self.delivery {
            run.source.head = commit;
            run.cause = wish.map_or(Cause::Verification, |wish| Cause::Offer(Offer { wish, objections: Vec::new() }));
        }
        run.moved_to = self.moved_to;
        run.options.flags = self.flags;
        run.options.targets = self.targets;
        run.timeline.extend(self.has_applied.then_some((Phase::Applying, at)));
        run.end(Ending::new(self.outcome, ""), at);
        PastRun { run, head: head.clone(), shown_at: None, report: None, reads: Vec::new() }
    }
}

impl ShownRow {
    fn of(row: &Row, run: Option<&Run>, keep: usize) -> Self {
        let report = row.report.as_ref().map(|report| cut::report(report, keep));
        let mut pending = Vec::new();
        if let Some(split) =
            row.split.as_ref().filter(|_| report.as_ref().is_some_and(|report| report.omitted.is_none()))
        {
            pending.extend(split.pending.changes.iter().map(|change| change.urn.clone()));
            pending.extend(split.pending.output_changes.iter().map(|output| output.path.clone()));
        }
        let Row { name, status, state, reason, .. } = row.clone();
        Self { name, status, state, reason, report, pending, run: run.and_then(ShownRun::of) }
    }

    fn row(&self) -> Row {
        let mut row = Row::new(&self.name, self.status, &self.state, &self.reason);
        row.report = self.report.clone().map(Arc::new);
        if let Some(report) = self.report.as_ref().filter(|report| !self.pending.is_empty() && report.omitted.is_none())
        {
            row.split = Some(Split::by(
                report,
                |change| self.pending.contains(&change.urn),
                |output| self.pending.contains(&output.path),
            ));
        }
        row
    }

    /// Whether a reader of the row sees its report, and takes it for this stack's.
    fn shows_report_of(&self, stack: &StackRef) -> bool {
        if self.name.split(" (").next() != Some(stack.id.as_str()) {
            return false;
        }
        let Some(report) = &self.report else { return true };
        let in_diff: Vec<_> = diff::outline(report).iter().map(|node| node.urn).collect();
        matches!(self.status, Status::Done | Status::Attention)
            && !report.is_drift
            && report.unmanaged.is_none_or(|_| !report.has_changes())
            && report.changes.iter().all(|change| in_diff.contains(&change.urn.as_str()))
    }
}

impl Shown {
    fn of(comment: &Comment, runs: &[Run], keep: usize) -> Self {
        let Comment { commit, base_branch, next, notes, link, .. } = comment.clone();
        let rows = comment.rows.iter().enumerate().map(|(place, row)| ShownRow::of(row, runs.get(place), keep));
        Self { commit, base_branch, next, notes, link, rows: rows.collect(), pages: Vec::new() }
    }

    fn pack(&self) -> String {
        let mut packed = Vec::new();
        DeflateEncoder::new(record::encode(self).as_bytes(), Compression::best())
            .read_to_end(&mut packed)
            .expect("memory can be read");
        BASE64_STANDARD.encode(packed)
    }

    fn unpack(text: &str) -> Option<Self> {
        let mut json = Vec::new();
        DeflateDecoder::new(&BASE64_STANDARD.decode(text).ok()?[..])
            .take(UNPACKED_LIMIT)
            .read_to_end(&mut json)
            .ok()?;
        record::decode(&json).ok()
    }

    /// `start` is the marker up to the record.
    fn body(&self, start: &str, packed: &str) -> String {
        let comment = Comment {
            rows: self.rows.iter().map(ShownRow::row).collect(),
            commit: self.commit.clone(),
            base_branch: self.base_branch.clone(),
            next: self.next.clone(),
            notes: self.notes.clone(),
            link: self.link.clone(),
            ..Comment::default()
        };
        let marker = format!("{start}{PACKED}{packed} -->\n");
        marker.clone() + &comment.render(COMMENT_LIMIT - marker.len())
    }
}

fn page_mark(page: &str) -> String {
    digest([page.trim_end()])[..16].to_owned()
}

/// The comment's body, and the further comments that go before it. `runs` are those of its first rows.
pub fn bodies(name: &str, comment: &Comment, runs: &[Run]) -> (String, Vec<String>) {
    let mut listed = BTreeSet::new();
    loop {
        let pages = rest::pages(comment, &listed);
        let body = body(name, comment, runs, &pages);
        // The pages' marks take room too.
        let cut = rest::cut_rows(comment, &body);
        if cut.is_subset(&listed) {
            return (body, pages);
        }
        listed.extend(cut);
    }
}

fn body(name: &str, comment: &Comment, runs: &[Run], pages: &[String]) -> String {
    for keep in CUTS {
        let shown =
            Shown { pages: pages.iter().map(|page| page_mark(page)).collect(), ..Shown::of(comment, runs, keep) };
        let packed = shown.pack();
        if packed.len() <= RECORD_LIMIT {
            return shown.body(&marker_start(name), &packed);
        }
    }
    let mut comment = comment.clone();
    comment.notes.insert(
        0,
        "These are too many stacks for one comment to record. Preview fewer at a time to deploy them.".into(),
    );
    crate::post::plain_body(name, &comment)
}

/// The runs that the comments tell of, oldest edit first.
pub fn read(mut comments: Vec<stackturn_github::Comment>, default: &DefaultBranch, number: u64) -> Vec<PastRun> {
    comments.sort_by_key(|comment| comment.updated);
    let mut all = Vec::new();
    let texts = comments.iter().filter_map(|comment| comment.body.split_once('\n'));
    let pages: BTreeSet<_> = texts.map(|(_marker, text)| page_mark(text)).collect();
    for comment in &comments {
        let Some((name, rest)) = comment.body.strip_prefix(PREFIX).and_then(|rest| rest.split_once(' ')) else {
            continue;
        };
        let text = rest.split(' ').next().unwrap_or_default();
        let Some(packed) = text.strip_prefix(PACKED) else {
            first_format::add_runs(&mut all, text, comment, default, number);
            continue;
        };
        let Some(shown) = Shown::unpack(packed).filter(|_| packed.len() <= RECORD_LIMIT) else { continue };
        let Some(head) = shown.commit.clone() else { continue };
        let is_whole = name.bytes().all(|byte| byte.is_ascii_hexdigit())
            && name.len() <= 16
            && shown.pages.iter().all(|page| pages.contains(page))
            && shown.body(&format!("{PREFIX}{name} "), packed).trim_end() == comment.body.trim_end();
        for mut row in shown.rows {
            let Some(run) = row.run.take() else { continue };
            let mut past = run.recall(&head, comment.updated, default, number);
            past.run.reason.clone_from(&row.reason);
            if is_whole && row.shows_report_of(&past.run.stack) {
                past.shown_at = Some(comment.updated);
                past.report = row.report;
            } else if let Some(report) = row.report {
                past.reads.extend(report.references);
            }
            all.push(past);
        }
    }
    all
}
