//! One run's page: the error or the changes first, then how it went.

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::header,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use stackturn_core::{
    RunId, Timestamp,
    report::Report,
    run::{Op, Outcome, Phase, Run, State as RunState},
    stack_record::StackRecord,
    status::has_asked,
};
use stackturn_engine::db::logs::{LogPage, Tail};

use super::{
    Fields, actions, diff,
    frame::{HtmlError, Page},
    links::Links,
    parts::{ago, date, name, question_badge, run_badge, section, sentence, span, stack_path},
    run_list,
    viewer::Viewer,
};
use crate::http::{App, Failure, Shared, api};

/// A run that they may not read is one that does not exist.
pub async fn visible(app: &App, viewer: &Viewer, id: &str) -> Result<Run, Failure> {
    let run = api::find(&app.engine, id).await?;
    if viewer.can_read(app, &run.source.repo).await? { Ok(run) } else { Err(api::no_such_run(id)) }
}

fn stopping(run: &Run, now: Timestamp) -> Markup {
    let (RunState::Running(attempt), Some(stop)) = (&run.state, &run.stop) else { return html! {} };
    html! { p.notice.warning {
        (sentence(&stop.message))
        @if attempt.phase == Phase::Applying {
            " Pulumi finishes the steps in flight, and starts no more."
            @if let Some((asked, grace)) = attempt.stop_asked.zip(attempt.grace) {
                " If that takes another " (span(asked.plus(grace).since(now))) ", it is killed, and the stack then needs recovery."
            }
        }
    } }
}

fn findings(run: &Run, report: &Report) -> Markup {
    let pending: Vec<_> = report.pending.iter().map(ToString::to_string).collect();
    let left: Vec<_> = report.leftovers.iter().map(|leftover| leftover.urn.clone()).collect();
    let block = |title: &str, list: &[String]| {
        html! { @if !list.is_empty() { (section(title, html! { pre.wrapped { (list.join("\n").trim_end()) } })) } }
    };
    let steps = report.edit.iter().flat_map(|edit| &edit.steps);
    let steps: Vec<_> = steps.map(|step| format!("{} {}", step.urn, step.effect.words())).collect();
    if let Some(encrypted) = &report.encrypted {
        let settings: Vec<_> = encrypted.settings.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        return html! {
            (block(&format!("Put this under the config key in {}", encrypted.file), &[encrypted.line()]))
            (block("The file must have this at its top level", &settings))
        };
    }
    html! {
        (block("The edit", &steps))
        @if !report.overwritten.is_empty() { (section("The drift that it has overwritten", html! {
            p.quiet { "A line with + is the value that it found, and one with − is what it put back." }
            (diff::lines(&report.overwritten))
        })) }
        (block("Error", &report.errors))
        (block("Pending operations", &pending))
        (block("Left behind", &left))
        (block("Policy findings", &report.policies))
        @if report.has_changes() {
            (diff::changes(if report.is_drift { "Drift" } else { "Changes" }, report))
        } @else if run.outcome() == Some(Outcome::Succeeded) && report != &Report::default() && run.op() != Op::Recover {
            p.notice.good { "Result: " (report.describe()) "." }
        }
        @if !report.warnings.is_empty() {
            details.card { summary { strong { "Warnings (" (report.warnings.len()) ")" } } pre.wrapped { (report.warnings.join("\n")) } }
        }
    }
}

fn timeline(run: &Run, now: Timestamp) -> Markup {
    let longest = run.phases(now).map(|(_, _, spent)| spent.as_millis()).max().unwrap_or(0).max(1);
    html! {
        @if run.timeline.is_empty() { p.quiet { @if run.ending().is_some() { "It ended before a worker started it." } @else { "No worker has started it yet." } } }
        ol.timeline { @for (phase, _, spent) in run.phases(now) { li {
            span { (phase.activity()) }
            progress max=(longest) value=(spent.as_millis()) aria-hidden="true" {}
            small { @if spent.as_secs() < 120 { (format!("{:.1} s", spent.as_secs_f64())) } @else { (span(spent)) } }
        } } }
    }
}

fn facts(links: &Links, run: &Run) -> Markup {
    let repo = &run.source.repo.key();
    html! { dl {
        dt { "Why" } dd { (sentence(&run.reason)) }
        dt { "Started" } dd { (date(run.created)) }
        @if let Some(base) = &run.source.base { dt { "Tested on top of" } dd { (links.commit(repo, base)) } }
        @if !run.approved_by.is_empty() { dt { "Approved by" } dd { (links.people(repo, &run.approved_by)) } }
        @if let Some(login) = run.cause.released_by() { dt { "Released by" } dd { (links.person(repo, login)) } }
        @if !run.options.targets.is_empty() { dt { "Targets" } dd { @for urn in &run.options.targets { div { code { (name(urn)) } } } } }
        dt { "Pool" } dd { (run.placement.pool) @if let Some(why) = &run.placement.reason { ": " (sentence(why)) } }
        @if let Some(memory) = run.memory { dt { "Peak memory" } dd { (memory.peak) ", in the build" } }
        dt { "Id" } dd { code { (run.id) } }
    } }
}

/// For a run that has stopped short: the deploy that has come after it.
fn successor<'a>(run: &Run, stack_record: &'a StackRecord) -> Option<&'a RunId> {
    let has_stopped = run.op() == Op::Up && run.outcome().is_some_and(|outcome| !outcome.has_done_its_work());
    let later = stack_record.last_deploy.as_ref().filter(|deploy| deploy.run != run.id && Some(deploy.at) > run.ended);
    stack_record.superseding(run).map(|merge| &merge.run).or(later.map(|deploy| &deploy.run)).filter(|_| has_stopped)
}

fn log_card(run: &Run, tail: &Tail) -> Markup {
    let page = &tail.page;
    html! { section.card {
        .heading {
            h2 { "Log" @if tail.is_cut { " " small { "its last part" } } }
            a href={ "/runs/" (run.id) "/log.txt" } { "Open the whole log" }
        }
        pre #log tabindex="0" aria-label="Log" data-after=[(!page.complete).then_some(&page.next)] { (page.text) }
    } }
}

pub async fn show(
    State(app): Shared,
    viewer: Viewer,
    Path(id): Path<String>,
    Query(fields): Query<Fields>,
) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let records = &engine.records;
    let now = engine.clock.now();
    let run = visible(&app, &viewer, &id).await?;
    let repo = run.source.repo.key();
    // Until a deploy has a report of its own, the preview that it is pinned to says what it is doing.
    let reviewed = records.run_if_any(run.kind.reviewed().filter(|_| run.ending().is_none())).await?;
    // The script follows the log by itself.
    let tail = async { if fields.get("live").is_some() { Ok(None) } else { records.log_tail(&run).await.map(Some) } };
    let (report, tail, links, buttons) = tokio::try_join!(
        records.report(reviewed.as_ref().unwrap_or(&run)),
        tail,
        Links::load(engine, vec![repo.clone()]),
        actions::for_run(&app, &viewer, &run),
    )?;
    let stack_record = records.stack_record(&run.source.repo, &run.stack).await?;
    let successor = successor(&run, &stack_record);
    let asks = has_asked(&run, report.as_ref());
    let tone = match run.outcome() {
        _ if asks => "warning",
        Some(Outcome::Failed | Outcome::Interrupted) => "bad",
        Some(Outcome::Succeeded) => "good",
        _ => "warning",
    };
    let title = stackturn_core::text::capitalized(run.op().noun());
    let content = html! {
        #summary data-live {
            .heading {
                h1 { (title) " of " a href=(stack_path(&StackRecord::id(&run.source.repo, &run.stack))) { (name(run.stack.id.as_str())) } " " @if asks { (question_badge()) } @else { (run_badge(&run)) } }
                .buttons { (buttons) }
            }
            p.byline {
                (links.commit(&repo, &run.source.head)) " of " (links.repo(&repo)) (links.pulls(&repo, &run.pulls))
                ", by " (run_list::actor(&links, &run)) ", " (ago(now, run.created))
            }
            @let explanation = links.sentence(&repo, &run.explanation().unwrap_or_default());
            @if let Some(later) = successor {
                p.notice { a.strong href={ "/runs/" (later) } { "A later deploy" } " has taken the place of this one, so there is nothing to do here." }
                @if run.detail().is_some() { details.card open[run.outcome() != Some(Outcome::Held)] { summary { "What it said at the time" } p { (explanation) } } }
            } @else if run.detail().is_some() { p.notice.(tone) { (explanation) } }
            (stopping(&run, now))
        }
        #findings data-live { @if let Some(report) = &report {
            @if reviewed.is_none() { (findings(&run, report)) }
            @else if report.has_changes() { (diff::changes("As reviewed", report)) }
        } }
        .columns #progress data-live { (section("Timeline", timeline(&run, now))) (section("Details", facts(&links, &run))) }
        @if let Some(tail) = &tail { (log_card(&run, tail)) }
    };
    // What can be done about a run is known only once its end has been seen to.
    let refresh = (!run.announced).then_some(1);
    Ok(Page { title: format!("{title} of {}: {}", run.stack.id, run.activity()), content, refresh })
}

pub async fn log(
    State(app): Shared,
    viewer: Viewer,
    Path(id): Path<String>,
    Query(fields): Query<Fields>,
) -> Result<Json<LogPage>, Failure> {
    let run = visible(&app, &viewer, &id).await?;
    Ok(Json(app.engine.records.log_page(&run, fields.text("after").to_owned()).await?))
}

pub async fn whole_log(State(app): Shared, viewer: Viewer, Path(id): Path<String>) -> Result<Response, HtmlError> {
    let run = visible(&app, &viewer, &id).await?;
    let pages = futures::stream::try_unfold((app, run, String::new()), |(app, run, after)| async move {
        let page = app.engine.records.log_page(&run, after).await?;
        anyhow::Ok((!page.text.is_empty()).then_some((page.text, (app, run, page.next))))
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(pages)).into_response())
}
