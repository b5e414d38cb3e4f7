//! Tells GitHub where a pull request's record stands: the one comment and the check.
//!
//! It always writes the present state, so a slow run cannot overwrite a newer one. Before anything is created it
//! looks for what an earlier try may have left.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Timestamp, digest,
    gates::PullState,
    render::{COMMENT_LIMIT, Comment, rest},
};
use stackturn_github::{ApiError, Check, CheckConclusion};
use stackturn_tasks::Next;

use super::{
    PullRound, offers, reader_results, replies, snapshot,
    snapshot::{Runs, Snapshot},
    view,
    view::View,
};
use crate::{
    db::pull_request::{PullRecord, Request},
    services::replies::send_once,
};

const MARKER: &str = "<!-- stackturn -->";

/// With more runs than this, a round first looks whether it needs to read them all.
const MANY_RUNS: usize = 16;

pub async fn publish(round: &mut PullRound<'_>) -> Result<Next> {
    // Progress is shown less and less often, so that many stacks cost few writes. Results are shown at once.
    let shown = &round.record.shown;
    let now = round.engine.clock.now();
    let pause = Duration::from_secs((1u64 << shown.edits.min(7)).min(120));
    let has_paused = shown.edits == 0 || now.since(shown.edited) >= pause || now < shown.edited;
    let while_active = Next::After(pause.clamp(Duration::from_secs(2), Duration::from_secs(15)));
    if !has_paused && round.record.entries.len() > MANY_RUNS && has_no_result_yet(round).await? {
        round.save().await?;
        replies::send(round).await?;
        return Ok(while_active);
    }

    let runs = snapshot::load_runs(round).await?;
    let readers = reader_results::outstanding(round).await?;
    let has_runs = runs.values().any(|run| run.ending().is_none());
    let is_active = has_runs || readers != (0, 0);
    let source_digest = source_digest(&round.record, &runs, readers);
    let has_ended =
        |request: &mut Request| request.runs.iter().all(|id| runs.get(id).is_none_or(|run| run.ending().is_some()));
    let answered: Vec<_> = round.record.requests.extract_if(.., has_ended).collect();
    let mut result = Ok(());
    if !answered.is_empty() || (source_digest != round.record.shown.source_digest && (has_paused || !is_active)) {
        let snapshot = Snapshot::of(round, runs).await?;
        for request in &answered {
            let (previews, pages) = offers::previews(request, &snapshot);
            // They come first, since the reply's time is that from which all of it counts as shown.
            for (place, page) in pages.into_iter().enumerate() {
                round.record.reply(&format!("{}-part-{place}", request.key), page);
            }
            let markdown = replies::outcome(round, request, &snapshot) + &previews;
            round.record.reply(&request.key, markdown);
        }
        result = show(round, snapshot).await;
        round.record.shown.source_digest = if result.is_ok() { source_digest } else { String::new() };
    }
    // A refusal, such as for a missing permission, may last. Commands must get their answers anyway.
    if result.as_ref().err().is_none_or(|error| ApiError::refusal(error).is_some()) {
        round.save().await?;
        replies::send(round).await?;
    }
    result?;
    // Nothing wakes it when the other stacks' states have been read.
    if readers.0 > 0 && !has_runs {
        return Ok(Next::After(round.engine.settings.lease / 10));
    }
    Ok(if is_active { while_active } else { Next::Done })
}

/// True if the run that each command has started last is still going, or with no command the last preview. Each run's
/// end wakes the pull request, so reading all of them every time would cost the square of their number.
async fn has_no_result_yet(round: &PullRound<'_>) -> Result<bool> {
    let record = &round.record;
    let mut last_runs: Vec<_> = record.requests.iter().map(|request| request.runs.last()).collect();
    if last_runs.is_empty() {
        last_runs.push(record.entries.iter().rev().find_map(|entry| entry.preview.as_ref()));
    }
    for id in last_runs {
        if round.engine.records.run_if_any(id).await?.is_none_or(|run| run.ending().is_some()) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn source_digest(record: &PullRecord, runs: &Runs, readers: (usize, usize)) -> String {
    let states: Vec<_> = runs.values().map(|run| (&run.id, run.status(), run.detail(), &run.placement.pool)).collect();
    digest([&format!("{:?} {} {states:?} {readers:?} {:?}", record.pull, record.generation, record.reviews)])
}

async fn show(round: &mut PullRound<'_>, snapshot: Snapshot) -> Result<()> {
    let Some(pull) = round.record.pull.clone() else { return Ok(()) };
    let snapshot = snapshot.with_gates(round).await?;
    let view = view::of(round, &snapshot);
    let at = write_comment(round, &view.comment).await?;
    round.record.published.retain(|id, _| snapshot.runs.contains_key(id));
    for id in &view.results {
        round.record.published.entry(id.clone()).or_insert(at);
    }
    round.save().await?;
    // After a close, only the check in progress is finished. A head that came with the close has had no preview.
    let in_progress = round.record.shown.check.clone().map(|(commit, _)| commit);
    let commit = if pull.state == PullState::Open { Some(pull.head) } else { in_progress };
    if let Some(commit) = commit {
        let external_id = format!("pull-{}", round.number);
        write_check(round, &commit, external_id, view).await?;
    }
    Ok(())
}

fn body(comment: &Comment, limit: usize) -> String {
    format!("{MARKER}\n{}", comment.render(limit - MARKER.len() - 1))
}

/// Returns the time from which a reader can have seen it.
async fn write_comment(round: &mut PullRound<'_>, comment: &Comment) -> Result<Timestamp> {
    let now = round.engine.clock.now();
    let whole_second = Timestamp(now.0 / 1000 * 1000);
    let full = body(comment, COMMENT_LIMIT);
    if digest([&full]) == round.record.shown.comment_digest {
        round.record.shown.edits = round.record.shown.edits.max(1);
        return Ok(whole_second);
    }
    if round.record.shown.comment.is_none() {
        let own = round.forge()?.own_comments(&round.name, round.number).await?;
        if let Some(found) = own.into_iter().find(|own| own.body.starts_with(MARKER)) {
            round.record.shown.comment = Some(found.id);
            if found.body == full {
                round.record.shown.comment_digest = digest([&full]);
                return Ok(found.updated);
            }
        }
    }
    // After a lost reply or a crash, what GitHub has is not known.
    round.record.shown.comment_digest.clear();
    round.save().await?;
    let mut written = put_comment(round, comment, &full).await;
    if written.as_ref().is_err_and(ApiError::is_too_long) {
        written = put_comment(round, comment, &body(comment, COMMENT_LIMIT / 4)).await;
    }
    let shown = &mut round.record.shown;
    let written = match written {
        Ok(written) => written,
        Err(error) => {
            // It may have been deleted and made anew without our hearing, so the next try looks again.
            shown.comment = None;
            shown.source_digest.clear();
            round.save().await?;
            return Err(error);
        }
    };
    shown.comment = written.as_ref().map(|written| written.id);
    shown.comment_digest = digest([&full]);
    shown.edits = if written.is_some() { shown.edits + 1 } else { 1 };
    shown.edited = now;
    Ok(written.map_or(whole_second, |written| written.updated))
}

/// It comes before the comment itself, from which on a result counts as shown.
async fn list_the_rest(round: &mut PullRound<'_>, comment: &Comment, body: &str) -> Result<()> {
    let mark = |place: &usize| digest(rest::items(&comment.rows[*place]))[..12].to_owned();
    let cut = rest::cut_rows(comment, body);
    let unlisted = cut.iter().copied().filter(|place| !round.record.shown.listed.contains(&mark(place))).collect();
    let pages: Vec<_> = rest::pages(comment, &unlisted).into_iter().map(|page| (digest([&page]), page)).collect();
    if !pages.is_empty() {
        send_once(round.forge()?, &round.name, round.number, pages).await?;
    }
    round.record.shown.listed = cut.iter().map(mark).collect();
    Ok(())
}

/// Edits the comment. If there is none, it adds one only for news.
async fn put_comment(
    round: &mut PullRound<'_>,
    comment: &Comment,
    body: &str,
) -> Result<Option<stackturn_github::Comment>> {
    let forge = round.forge()?;
    list_the_rest(round, comment, body).await?;
    if let Some(id) = round.record.shown.comment
        && let Some(edited) = forge.edit_comment(&round.name, id, body).await?
    {
        return Ok(Some(edited));
    }
    if !comment.is_notable() {
        return Ok(None);
    }
    forge.add_comment(&round.name, round.number, body).await.map(Some)
}

/// Two writes for each time that work begins: one to say so, and one with the result.
pub async fn write_check(round: &mut PullRound<'_>, commit: &CommitSha, external_id: String, view: View) -> Result<()> {
    let forge = round.forge()?;
    let mut check = Check {
        commit: commit.clone(),
        external_id,
        conclusion: view.conclusion,
        title: "in progress".into(),
        summary: "The pull request's comment and the run's page show the progress.".into(),
        link: view.comment.link.clone(),
        annotations: Vec::new(),
    };
    if view.conclusion.is_some() {
        check.title = view.comment.title();
        check.summary = view.comment.render(COMMENT_LIMIT);
    }
    let results = view.conclusion.map(|conclusion| (conclusion, &view.results));
    let state = digest([commit.as_str(), &format!("{results:?}"), &check.title]);
    if state == round.record.shown.check_digest {
        return Ok(());
    }
    // After a lost reply or a crash, what GitHub has is not known.
    round.record.shown.check_digest.clear();
    round.save().await?;
    let shown = &mut round.record.shown;
    if let Some((old, id)) = shown.check.clone().filter(|(old, _)| old != commit) {
        let superseded = Check {
            commit: old,
            conclusion: Some(CheckConclusion::Cancelled),
            title: "superseded".into(),
            summary: format!("A newer commit, {commit}, took its place."),
            ..check.clone()
        };
        forge.put_check(&round.name, Some(id), &superseded).await?;
        shown.check = None;
    }
    if view.conclusion.is_some() {
        check.annotations = view.annotations;
    }
    let in_progress = match &shown.check {
        Some((_, id)) => Some(*id),
        None => forge.open_check(&round.name, commit, &check.external_id).await?,
    };
    let id = forge.put_check(&round.name, in_progress, &check).await?;
    shown.check = check.conclusion.is_none().then(|| (commit.clone(), id));
    shown.check_digest = state;
    Ok(())
}
