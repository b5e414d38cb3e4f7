//! Small pieces of markup that several pages have.

use std::time::Duration;

use maud::{Markup, html};
use stackturn_core::{
    Timestamp,
    freeze::Freeze,
    health::Health,
    run::{Op, Outcome, Run},
    text::quoted,
    verification::{Verdict, Verification},
};

/// One of our sentences, in which backticks mark names.
pub fn sentence(text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (name(piece)) } } @else { (piece) }
        }
    }
}

/// A name that may be too long for its line. It breaks after its separators, and inside a word only if it must.
pub fn name(text: &str) -> Markup {
    html! {
        @if text.len() <= 24 { span.whole { (text) } }
        @else { @for (index, piece) in text.split_inclusive(['/', ':']).enumerate() { @if index > usize::from(text.starts_with('/')) { wbr; } (piece) } }
    }
}

/// As in `3 min`.
pub fn span(length: Duration) -> String {
    let seconds = length.as_secs();
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

pub fn ago(now: Timestamp, then: Timestamp) -> Markup {
    html! { time datetime=(then) title=(then) {
        @if then > now.plus(Duration::from_secs(1)) { "in " (span(then.since(now))) }
        @else if now.since(then).as_secs() < 60 { "just now" }
        @else if now.since(then).as_secs() < 120 { "1 min ago" }
        @else { (span(now.since(then))) " ago" }
    } }
}

/// As in `2027-01-04 08:00 UTC`.
pub fn date(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(at) { (at.to_string()[..16].replace('T', " ")) " UTC" } }
}

pub fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!("{path}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

pub fn stack_path(stack_record: &str) -> String {
    with_query("/stacks", &[("id", stack_record)])
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Bad,
    Warning,
    Busy,
    Cold,
    Plain,
}

/// The words carry the meaning, and the colour only repeats it.
pub fn badge(tone: Tone, words: &str) -> Markup {
    let class = match tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Warning => "warning",
        Tone::Busy => "busy",
        Tone::Cold => "cold",
        Tone::Plain => "plain",
    };
    html! { span.badge.(class) { (words) } }
}

pub fn health_badge(health: Health) -> Markup {
    let tone = match health {
        Health::NeedsRecovery | Health::Failed | Health::VerificationFailed => Tone::Bad,
        Health::Held
        | Health::Behind
        | Health::Paused
        | Health::Stale
        | Health::Drifted
        | Health::DriftUnknown
        | Health::Abandoned => Tone::Warning,
        Health::Deployed => Tone::Good,
        Health::Unknown | Health::Destroyed | Health::NeverDeployed => Tone::Plain,
    };
    badge(tone, health.words())
}

pub fn outcome_badge(outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Succeeded => Tone::Good,
        Outcome::Unverified => return badge(Tone::Bad, "verification failed"),
        Outcome::Failed | Outcome::Interrupted => Tone::Bad,
        Outcome::Held | Outcome::Changed | Outcome::Refused => Tone::Warning,
        Outcome::Cancelled | Outcome::Superseded | Outcome::Skipped => Tone::Plain,
    };
    badge(tone, outcome.name())
}

pub fn has_found_drift(run: &Run) -> bool {
    run.op() == Op::Drift
        && run.ending().is_some_and(|ending| ending.outcome == Outcome::Succeeded && !ending.counts.is_empty())
}

pub fn question_badge() -> Markup {
    badge(Tone::Warning, stackturn_core::status::QUESTION)
}

pub fn run_badge(run: &Run) -> Markup {
    match run.ending() {
        None => badge(Tone::Busy, run.activity()),
        Some(_) if has_found_drift(run) => badge(Tone::Warning, "found drift"),
        Some(_) if Verification::of(run).is_some_and(|found| found.verdict == Verdict::Passed) => {
            badge(Tone::Good, "verified")
        }
        Some(ending) => outcome_badge(ending.outcome),
    }
}

pub fn freeze_term(freeze: &Freeze) -> Markup {
    html! {
        (freeze.reason) ", until "
        @match freeze.until { Some(until) => (date(until)), None => "it is lifted" }
        @if !freeze.except.is_empty() { ", except for " (sentence(&quoted(&freeze.except))) }
    }
}

pub fn table(heading: &[&str], rows: Markup) -> Markup {
    html! { table { thead { tr { @for name in heading { th scope="col" { (name) } } } } tbody { (rows) } } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (sentence(text)) } }
}

pub fn section(title: &str, content: Markup) -> Markup {
    html! { section.card { h2 { (title) } (content) } }
}
