//! Replies to commands and merges. They are comments of their own, because an edit notifies nobody.

use anyhow::Result;
use stackturn_core::{
    render::{drift, next, offers},
    rules::{merge, stuck},
    run::{Cause, Ending, Op, Outcome, Run, RunKind},
    status::{QUESTION, Status, has_asked},
    text::{as_sentence, once_for_many, prose, quoted},
    verification::Verification,
};

use super::{PullRound, snapshot::Snapshot, view::is_held_by_guard};
use crate::db::pull_request::Request;

const MAX_LINES: usize = 15;
const DRIFT_ROOM: usize = 2500;

pub fn outcome(round: &PullRound<'_>, request: &Request, snapshot: &Snapshot) -> String {
    let runs: Vec<&Run> = request.runs.iter().filter_map(|id| snapshot.runs.get(id)).collect();
    let mut ended: Vec<Line> = Vec::new();
    let mut outcomes = Vec::new();
    for run in &runs {
        let Some(ending) = run.ending() else { continue };
        outcomes.push(ending.outcome);
        let line = line(round, run, ending, snapshot);
        match ended.iter_mut().find(|earlier| earlier.says_the_same(&line)) {
            Some(earlier) => earlier.stacks.extend(line.stacks),
            None => ended.push(line),
        }
    }
    ended.sort_by_key(|line| line.status);
    let mut lines: Vec<_> = once_for_many(&request.left_out).iter().map(|why| format!("- 🚫 {}", prose(why))).collect();
    lines.extend(ended.iter().map(Line::markdown));
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("- …and {more} more, in the comment above."));
    }
    let mut verb = verdict(&outcomes, !request.left_out.is_empty());
    let is_first_step = |run: &Run| matches!(run.cause, Cause::Offer(_)) || matches!(run.kind, RunKind::Rehearsal(_));
    if verb == "succeeded" && runs.iter().copied().all(is_first_step) {
        verb = "has changed nothing yet";
    }
    if !runs.is_empty() && runs.iter().all(|run| is_question(run, snapshot)) {
        verb = QUESTION;
    }
    let mut reply = format!("{} {verb}:\n\n{}", prose(&request.title), lines.join("\n"));
    // The pull request's comment has no place for drift.
    for run in runs.iter().take(MAX_LINES) {
        if let Some(report) = snapshot.report(run).filter(|report| report.is_drift && report.has_changes()) {
            reply += &format!("\n\n{}", drift::details(&run.stack.id, report, DRIFT_ROOM).trim_end());
        }
    }
    reply
}

fn is_question(run: &Run, snapshot: &Snapshot) -> bool {
    has_asked(run, snapshot.report(run).map(AsRef::as_ref))
}

/// How a whole command has gone.
fn verdict(outcomes: &[Outcome], has_left_out: bool) -> &'static str {
    let succeeded = outcomes.iter().filter(|outcome| **outcome == Outcome::Succeeded).count();
    let has_failed =
        outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed | Outcome::Interrupted | Outcome::Unverified));
    if outcomes.is_empty() {
        "ran nothing"
    } else if succeeded == outcomes.len() && !has_left_out {
        "succeeded"
    } else if succeeded > 0 {
        "succeeded only in part"
    } else if has_failed {
        "failed"
    } else {
        "did not finish"
    }
}

/// How one run has ended, or several that stopped for the same reason.
struct Line {
    status: Status,
    stacks: Vec<String>,
    /// Sentences, in which [`STACKS`] stands for the stacks.
    text: String,
    link: Option<String>,
}

const STACKS: &str = "{stacks}";

impl Line {
    fn says_the_same(&self, other: &Self) -> bool {
        self.status != Status::Done && self.text == other.text
    }

    fn markdown(&self) -> String {
        let text = self.text.replacen(STACKS, &quoted(&self.stacks), 1);
        let text = stuck::recovery_by_comment(&text, &self.stacks.join(" "));
        let mut line = format!("- {} {}", self.status.icon(), prose(&text));
        if let Some(link) = self.link.as_ref().filter(|_| self.status != Status::Done && self.stacks.len() == 1) {
            line += &format!(" [Log]({link})");
        }
        line
    }
}

fn line(round: &PullRound<'_>, run: &Run, ending: &Ending, snapshot: &Snapshot) -> Line {
    let (status, mut words) = match snapshot.report(run) {
        Some(report) => Status::with_report(run.op(), ending.outcome, report),
        None => Status::of(run.op(), ending.outcome),
    };
    if ending.outcome == Outcome::Succeeded && run.kind == RunKind::RemoveIfEmpty {
        words = "removed".into();
    } else if ending.outcome == Outcome::Succeeded && matches!(run.kind, RunKind::Rehearsal(_)) {
        words = "rehearsed".into();
    } else if ending.outcome == Outcome::Succeeded && !matches!(run.op(), Op::Recover | Op::Verify | Op::State) {
        words += ": ";
        words += &snapshot.report(run).map_or(ending.counts.describe(true), |report| report.describe());
    }
    let opening = if ending.outcome.has_done_its_work() {
        format!("{STACKS} {words}.")
    } else if is_question(run, snapshot) {
        format!("{STACKS} is not recovered yet.")
    } else {
        format!("The {} of {STACKS} {}.", run.op().noun(), ending.outcome.words())
    };
    let message = match run.kind.review() {
        Some(_) => stuck::recovery_of_review_stack(&ending.message),
        None => ending.message.clone(),
    };
    let mut sentences = vec![opening, as_sentence(&message)];
    if ending.outcome == Outcome::Held && round.record.is_undone_by(run) {
        // Here, `/pulumi up` would deploy the pull request again.
        sentences.push(format!("To go ahead anyway, run `stackturn runs release {} --confirm`.", run.id));
    } else if run.is_delivery() {
        sentences.extend(offers::after_stop(run));
    } else if is_held_by_guard(run, snapshot) {
        sentences.push(next::confirm(run.op(), run.stack.id.as_str(), &run.options));
    }
    if run.reached_applying() && run.op() != Op::State {
        if (matches!(run.cause, Cause::Merge { .. }) && run.actor.login().is_some()) || run.is_delivery() {
            sentences.push(format!("The commit was `{}`.", run.source.head.short()));
        }
        sentences.extend(merge::credits(&run.approved_by, run.cause.released_by()));
    }
    if run.op() == Op::Up && ending.outcome == Outcome::Succeeded && Verification::of(run).is_some() {
        sentences.insert(1, "It is verified.".into());
    }
    sentences.retain(|sentence| !sentence.is_empty());
    Line {
        status,
        stacks: vec![run.stack.id.to_string()],
        text: sentences.join(" "),
        link: round.engine.settings.run_link(&run.id),
    }
}

pub async fn send(round: &mut PullRound<'_>) -> Result<()> {
    if round.record.replies.is_empty() {
        return Ok(());
    }
    let replies = round.record.replies.drain(..).map(|reply| (reply.key, reply.markdown)).collect();
    crate::services::replies::send_once(round.forge()?, &round.name, round.number, replies).await?;
    round.save().await
}
