//! A pull request's record as the renderer takes it. Nothing here waits for anything.

use std::sync::Arc;

use stackturn_core::{
    RunId, StackRef, Timestamp, gates,
    gates::{Intent, PullRequest, PullState},
    render::{Comment, Row, drift, next, next::Previewed, offers, review_stacks, upstream},
    report::{Annotation, Report},
    rules::{
        approval::Subject,
        check,
        check::{Coverage, Verdict},
        freeze, pending,
        pending::Split,
        review_stacks::Plan,
        stuck,
    },
    run::{Cause, Op, Outcome, Run, State},
    status::Status,
    verification::Verification,
};
use stackturn_github::CheckConclusion;
use stackturn_project::paths;

use super::{PullRound, snapshot::Snapshot};
use crate::db::pull_request::{Entry, PullRecord};

pub struct View {
    pub comment: Comment,
    /// `None` while anything is in progress.
    pub conclusion: Option<CheckConclusion>,
    /// The ended runs whose results it shows.
    pub results: Vec<RunId>,
    pub annotations: Vec<Annotation>,
}

/// A stack's current run, with the report that its row shows.
struct Reported<'a> {
    run: &'a Run,
    report: Arc<Report>,
}

pub fn of(round: &PullRound<'_>, snapshot: &Snapshot) -> View {
    let record = &round.record;
    let mut comment = Comment { notes: [record.errors.clone(), record.notes.clone()].concat(), ..Comment::default() };
    let mut results = Vec::new();
    let mut reported = Vec::new();
    let mut coverages = Vec::new();
    let mut ids = Vec::new();
    let mut merge_commit = None;
    let mut delivery_steps = Vec::new();
    let mut unsettled = Vec::new();
    for entry in &record.entries {
        let mut row = Row::new(name(record, entry), Status::Idle, "", &entry.reason);
        let preview = snapshot.run(&entry.preview);
        comment.notes.extend(drift_warning(preview.map_or(&entry.stack, |preview| &preview.stack), snapshot));
        let Some(run) = current(entry, snapshot) else {
            row.state = match &entry.idle {
                Some(idle) => idle.words.clone(),
                // A new head that does not affect the stack, after a deploy of an older one.
                None if entry.preview.is_none() && entry.previewed_since => continue,
                None => "its preview has expired; comment `/pulumi preview`".into(),
            };
            let is_exempt = entry.idle.as_ref().is_some_and(|idle| !idle.holds_up_check);
            coverages.push(if is_exempt { Coverage::Exempt } else { Coverage::Unchecked });
            ids.push(&entry.stack.id);
            comment.rows.push(row);
            continue;
        };
        describe(&mut row, entry, run);
        row.link = round.engine.settings.link(&format!("/runs/{}", run.id));
        if matches!(run.cause, Cause::Merge { .. }) {
            merge_commit.get_or_insert(&run.source.head);
        }
        if run.ending().is_some() {
            results.push(run.id.clone());
        }
        if let Some((source, report)) = shown_report(entry, snapshot) {
            row.report = Some(report.clone());
            if source.id != run.id {
                results.push(source.id.clone());
            }
        }
        if let (Op::Recover, Some(outcome), Some(report)) = (run.op(), run.outcome(), &row.report) {
            (row.status, row.state) = Status::with_report(run.op(), outcome, report);
        }
        let has_pending = row.report.as_ref().is_some_and(|report| !report.pending.is_empty());
        if run.outcome() == Some(Outcome::Interrupted) || (has_pending && run.op() != Op::Preview) {
            unsettled.push(row.name.clone());
        }
        if run.op() == Op::Preview && row.status == Status::Done {
            row.split = split(entry, run, snapshot);
            if let Some(report) = row.report.clone() {
                comment.notes.extend(report.notes.iter().cloned());
                let (status, state) = Status::with_report(run.op(), Outcome::Succeeded, &report);
                if status != Status::Done {
                    row.status = status;
                    row.state = state;
                }
            }
        }
        if let Some(note) = note(&row, run).filter(|note| !comment.notes.contains(note)) {
            comment.notes.push(note);
        }
        // Only a job's comment has a row for such a run.
        if run.is_delivery() {
            delivery_steps.extend(delivery_step(run, row.report.as_deref()));
        } else if let Some(report) = row.report.clone() {
            reported.push(Reported { run, report });
        }
        let is_partial =
            !matches!(run.cause, Cause::Merge { .. }) && preview.is_some_and(|preview| preview.options.is_partial());
        coverages.push(Coverage::of_run(row.status, is_partial));
        ids.push(&entry.stack.id);
        comment.rows.push(row);
    }
    comment.notes.extend(upstream::mark_waiting(&mut comment.rows, &ids));
    upstream::excuse_waiting(&mut coverages, &comment.rows);
    if let Some(pull) = &record.pull {
        comment.next = next_steps(record, pull, snapshot, &reported, &unsettled, &comment, round.engine.clock.now());
        let reviews = &record.reviews;
        let plan = &Plan::new(&reviews.all, pull, round.engine.clock.now(), &reviews.full);
        let running = reviews.running.as_ref().map(|(_, step)| step);
        coverages.extend(review_stacks::Shown { all: &reviews.all, plan, pull, running }.add_to(&mut comment));
        comment.commit = Some(merge_commit.unwrap_or(&pull.head).clone());
        if merge_commit.is_none() {
            comment.base_branch = Some(pull.base_branch.clone());
        }
        if !comment.rows.is_empty() {
            comment.link = round.engine.settings.link(&format!("/runs?repo={}&pull={}", round.name, round.number));
        }
    }
    comment.next.extend(delivery_steps);
    if round.engine.job().is_none() {
        let previews =
            reported.iter().filter(|one| one.run.op() == Op::Preview && one.run.outcome() == Some(Outcome::Succeeded));
        let previews: Vec<_> = previews.map(|one| (&one.run.stack.id, &*one.report)).collect();
        comment.next.splice(..0, stackturn_core::render::state::moves(&previews));
    }
    let has_run = comment.rows.iter().any(|row| row.report.is_some());
    let conclusion = match check::verdict(&coverages, !record.errors.is_empty()) {
        Verdict::InProgress => None,
        Verdict::Failed => Some(CheckConclusion::Failure),
        Verdict::NeedsSomeone => Some(CheckConclusion::ActionRequired),
        Verdict::Passed if !has_run && comment.is_notable() => Some(CheckConclusion::Neutral),
        Verdict::Passed => Some(CheckConclusion::Success),
    };
    let mut annotations: Vec<_> = reported.iter().flat_map(|one| one.report.annotations.clone()).collect();
    annotations.sort_by(|a, b| (&a.path, a.line, &a.message).cmp(&(&b.path, b.line, &b.message)));
    annotations.dedup();
    View { comment, conclusion, results, annotations }
}

fn delivery_step(run: &Run, report: Option<&Report>) -> Option<String> {
    match &run.cause {
        Cause::Offer(offer) if run.outcome() == Some(Outcome::Succeeded) => {
            Some(offers::next_step(run, offer, report?))
        }
        _ => offers::after_stop(run),
    }
}

fn drift_warning(stack: &StackRef, snapshot: &Snapshot) -> Option<String> {
    let alert = snapshot.alerts.iter().find(|alert| alert.stack == *stack)?;
    let (since, summary) = alert.drift.as_ref()?;
    Some(drift::warning(&stack.id, *since, summary, alert.issue))
}

fn split(entry: &Entry, preview: &Run, snapshot: &Snapshot) -> Option<Split> {
    let base = snapshot.runs.get(entry.base_preview()?)?;
    pending::split(snapshot.report(preview)?, snapshot.report(base)?)
}

fn name(record: &PullRecord, entry: &Entry) -> String {
    if record.entries.iter().any(|other| other.stack.id == entry.stack.id && other.stack != entry.stack) {
        format!("{} ({})", entry.stack.id, paths::shown(&entry.stack.dir))
    } else {
        entry.stack.id.to_string()
    }
}

/// The run that says where the stack stands.
fn current<'a>(entry: &Entry, snapshot: &'a Snapshot) -> Option<&'a Run> {
    let preview = snapshot.run(&entry.preview);
    let Some(change) = snapshot.run(&entry.change) else { return preview };
    if entry.previewed_since && change.ending().is_some() {
        return preview;
    }
    let preview_passed = preview.is_some_and(|preview| preview.outcome() == Some(Outcome::Succeeded));
    let is_only_entry = preview.is_none() && entry.idle.is_none();
    if is_only_entry || check::change_replaces_preview(change.op(), change.outcome(), preview_passed) {
        Some(change)
    } else {
        preview
    }
}

/// The report that the stack's row shows, and the run that it is of.
pub fn shown_report<'a>(entry: &Entry, snapshot: &'a Snapshot) -> Option<(&'a Run, &'a Arc<Report>)> {
    let run = current(entry, snapshot)?;
    if let Some(report) = snapshot.report(run)
        && run.outcome() != Some(Outcome::Refused)
        && !is_held_by_gates(run, snapshot)
    {
        return Some((run, report));
    }
    // Until a state change has something of its own to show, the preview stays.
    let has_failed = run.outcome().is_some_and(|outcome| Status::of(run.op(), outcome).0 == Status::Failed);
    let preview = snapshot.run(&entry.preview).filter(|_| !has_failed)?;
    Some((preview, snapshot.report(preview)?))
}

pub fn is_held_by_guard(run: &Run, snapshot: &Snapshot) -> bool {
    run.outcome() == Some(Outcome::Held)
        && snapshot.report(run).is_some_and(|report| report.guarded().next().is_some() || !report.readers.is_empty())
}

/// As against held by the guard, by a policy or for an approval, which have a preview to show.
fn is_held_by_gates(run: &Run, snapshot: &Snapshot) -> bool {
    let has_preview = snapshot
        .report(run)
        .is_some_and(|report| report.has_changes() || !report.findings.is_empty() || !report.readers.is_empty());
    run.outcome() == Some(Outcome::Held) && !has_preview
}

fn describe(row: &mut Row, entry: &Entry, run: &Run) {
    row.status = Status::Active;
    if let Some(outcome) = run.outcome() {
        (row.status, row.state) = Status::of(run.op(), outcome);
        if run.op() == Op::Up && outcome == Outcome::Succeeded && Verification::of(run).is_some() {
            row.state += " and verified";
        }
    } else if entry.outdated && run.op() == Op::Preview {
        row.state = "outdated by a deploy; previewing again".into();
    } else {
        let detail = run.detail().map_or(String::new(), |detail| format!(": {detail}"));
        row.state = format!("{} {}{detail}", run.op().noun(), run.status()).replace("waiting: ", "waiting ");
    }
    if !run.options.targets.is_empty() {
        row.state += " (`--target` only)";
    } else if run.options.is_partial() {
        row.state += " (with resources left out)";
    }
    if let Some(why) = &run.placement.reason {
        row.reason += &format!("; pool `{}`: {why}", run.placement.pool);
    }
}

fn note(row: &Row, run: &Run) -> Option<String> {
    match &run.state {
        State::Ended(ending) => {
            let has_errors = row.report.as_ref().is_some_and(|report| !report.errors.is_empty() && !report.applied);
            let is_shown_below = has_errors && ending.outcome == Outcome::Failed;
            let message = stuck::recovery_by_comment(&ending.message, run.stack.id.as_str());
            (!is_shown_below && !message.is_empty())
                .then(|| format!("`{}`: {}", row.name, stackturn_core::text::as_sentence(&message)))
        }
        // These can last, so they are worth a comment even before there is a result.
        State::Waiting { on: Some(on) }
            if run.after.is_empty() && run.together.is_none() && run.op().changes_state() =>
        {
            Some(format!("`{}`: Its deploy is waiting {on}.", row.name))
        }
        State::Ready { note: Some(_) } => {
            Some(format!("No worker of the pool `{}` is running. Runs wait for one to start.", run.placement.pool))
        }
        _ => None,
    }
}

/// The first few stacks that `wanted` picks, as a command takes them.
fn names(reported: &[Reported], wanted: impl Fn(&Reported) -> bool) -> Option<String> {
    let names: Vec<_> =
        reported.iter().filter(|one| wanted(one)).map(|one| one.run.stack.id.as_str()).take(8).collect();
    (!names.is_empty()).then(|| names.join(" "))
}

/// `unsettled` names the rows whose stacks must be recovered, which no push or repeated command would help.
fn next_steps(
    record: &PullRecord,
    pull: &PullRequest,
    snapshot: &Snapshot,
    reported: &[Reported],
    unsettled: &[String],
    comment: &Comment,
    now: Timestamp,
) -> Vec<String> {
    let mut steps = Vec::new();
    let needs_confirm =
        |run: &Run| is_held_by_guard(run, snapshot) && (run.op() == Op::Destroy || pull.state != PullState::Open);
    for held in reported.iter().map(|one| one.run).filter(|run| needs_confirm(run)) {
        // Without its `--target`, the command would destroy the whole stack.
        let is_alike = |run: &Run| run.op() == held.op() && run.options.as_typed() == held.options.as_typed();
        let alike = names(reported, |one| needs_confirm(one.run) && is_alike(one.run)).unwrap_or_default();
        let step = next::confirm(held.op(), &alike, &held.options);
        if !steps.contains(&step) {
            steps.push(step);
        }
    }
    // The note on any other failure has its next step.
    for Reported { run, report } in reported.iter().filter(|one| !one.report.applied).take(8) {
        if run.outcome() == Some(Outcome::Failed) {
            steps.extend(stuck::next_step(run, report));
        }
    }
    if let Some(names) = names(reported, |one| !one.report.pending.is_empty() && one.run.op() != Op::Recover) {
        steps.push(next::recover(&names));
    }
    if pull.state != PullState::Open {
        return steps;
    }
    if record.is_unvouched(pull) && !comment.rows.is_empty() {
        steps.push(format!(
            "A preview runs this fork's code. Someone with write access should read it, then comment `/pulumi preview --sha {}`.",
            pull.head
        ));
    }
    if comment.rows.iter().any(|row| row.status == Status::Failed && !unsettled.contains(&row.name)) {
        steps.push("Push a fix, or repeat the command. `/pulumi preview` starts a new preview.".into());
    }
    let mut previewed = Vec::new();
    for Reported { run, report } in reported {
        let is_deployable = matches!(
            (run.op(), run.outcome()),
            (Op::Preview, Some(Outcome::Succeeded))
                | (Op::Up, Some(Outcome::Changed | Outcome::Held | Outcome::Refused))
        );
        if !is_deployable {
            continue;
        }
        let facts = snapshot.approvals.for_stack(&run.stack, Subject::Change);
        let mut closed = gates::closed(&run.settings, Intent::Deploy, pull, &facts);
        if let Some(holder) = snapshot.claims.holder(&run.stack).filter(|holder| *holder != pull.number) {
            closed.push(format!("Pull request #{holder} has claimed it."));
        }
        let freezes = snapshot.freezes.of(&run.source.repo, &run.stack.id, &run.settings);
        previewed.push(Previewed {
            freeze: freeze::binding(&freezes, now, None).cloned(),
            name: run.stack.id.as_str(),
            settings: &run.settings,
            report,
            options: &run.options,
            closed,
            unmet: gates::unmet_sentences(&run.settings, &facts),
            pause: snapshot.pauses.get(&run.stack).map(|pause| pause.refusal(&run.stack.id)),
        });
    }
    steps.extend(next::steps(&previewed, &pull.base_branch));
    steps
}
