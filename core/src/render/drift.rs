//! A stack's drift issue, and what a pull request is told of it.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::Row;
use crate::{
    StackId, Timestamp,
    changes::kind_and_name,
    diff::diff_within,
    digest,
    drift::{DriftState, Failure, Finding},
    ids::StackRef,
    record,
    report::Report,
    rules::repair::MAX_IN_A_ROW,
    run::Outcome,
    status::Status,
    text::{code, fenced, plural, prose, quoted},
};

/// Every drift issue has this label, and a body that starts with the marker.
pub const LABEL: &str = "stackturn-drift";
pub const MARKER: &str = "<!-- stackturn drift ";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Issue {
    pub title: String,
    pub markdown: String,
    pub is_open: bool,
}

/// How the body of a stack's issue starts. `name` tells the stack from the repository's others.
pub fn marker(name: &str) -> String {
    format!("{MARKER}{} ", &digest([name])[..16])
}

/// What an issue's first line carries for the Action's later jobs.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub stack: StackRef,
    pub state: DriftState,
}

impl Kept {
    pub fn encode(&self) -> String {
        BASE64_STANDARD.encode(record::encode(self))
    }

    /// `body` is a whole issue's.
    pub fn decode(body: &str) -> Option<Self> {
        let text = body.strip_prefix(MARKER)?.split(' ').nth(1)?;
        record::decode(&BASE64_STANDARD.decode(text).ok()?).ok()
    }
}

/// It names no time of the last check, so that it changes only when the drift does.
pub fn issue(stack: &StackId, state: &DriftState, link: Option<&str>) -> Issue {
    let name = code(stack.as_str());
    let mut parts = Vec::new();
    if let Some(Failure { since, message }) = &state.failure {
        parts.push(format!("❌ The drift of {name} is not known. Its checks have had no result since {since}:"));
        parts.push(fenced("text", message).trim_end().to_owned());
        parts.push("Fix the cause, then comment `/pulumi drift` or wait for the next check.".into());
    }
    if let Some(drift) = &state.drift {
        let is_refreshed = drift.findings.iter().any(|finding| finding.is_refreshed);
        let expected = if is_refreshed { "deployed code" } else { "state" };
        parts.push(format!("{name} has differed from its {expected} since {}: {}.", drift.since, drift.summary));
        parts.push(fenced("diff", &drift.diff).trim_end().to_owned());
        parts.extend(warnings(state).iter().map(|warning| format!("✋ {}", prose(warning))));
        parts.push(WAYS_OUT.into());
    }
    if parts.is_empty() {
        parts.push(format!("✅ {name} matches its state again. This issue reopens if it drifts."));
    }
    parts.extend(link.map(|link| format!("[Full diff and logs]({link})")));
    let is_only_failure = state.failure.is_some() && state.drift.is_none();
    let title = if is_only_failure { format!("Drift check failed: {stack}") } else { format!("Drift: {stack}") };
    Issue { title, markdown: parts.join("\n\n"), is_open: state.is_notable() }
}

/// For a stack whose schedule has been removed.
pub fn no_longer_checked(stack: &StackId) -> Issue {
    let markdown =
        format!("{} no longer has `drift`, so it is not known whether it has drifted.", code(stack.as_str()));
    Issue { title: format!("Drift: {stack}"), markdown, is_open: false }
}

const WAYS_OUT: &str = "\
There are two ways out:

- **Repair it.** Comment `/pulumi up` here. The code that was last deployed puts these resources back.
- **Keep it.** Change the code to match, so that `/pulumi preview --refresh` on its pull request shows no changes. Then \
deploy that as usual. If you deploy by comment, add `--refresh` there too.";

fn names<'a>(urns: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let names: Vec<_> = urns.into_iter().map(|urn| kind_and_name(urn).1).collect();
    (!names.is_empty()).then(|| quoted(&names))
}

fn warnings(state: &DriftState) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(stopped) = &state.stopped {
        let next = if stopped.held.is_empty() { "" } else { " To go ahead anyway, comment `/pulumi up --confirm`." };
        warnings.push(format!("It was not repaired. {}{next}", stopped.message));
    }
    if state.is_hidden() {
        warnings.push(
            "That repair may have written the drift into the state, where checks do not see it. This issue stays as \
             it is until a repair or a deploy succeeds."
                .into(),
        );
    }
    let having =
        |wanted: fn(&Finding) -> bool| names(state.findings().iter().filter(|one| wanted(one)).map(|one| &one.urn));
    if let Some(names) = having(|finding| finding.is_refreshed) {
        warnings.push(format!(
        "A refresh has written the drift of {names} into the state, which puts nothing back. Only `/pulumi up` repairs that."
    ));
    }
    if let Some(unlisted) = state.drift.iter().flat_map(|drift| &drift.unlisted).find(|unlisted| unlisted.lost > 0) {
        warnings.push(format!(
            "{} that held data are gone too, and are listed once these are repaired.",
            plural(unlisted.lost, "more resource")
        ));
    }
    if let Some(names) = having(|finding| finding.needs_confirm) {
        warnings.push(format!(
            "Repairing {names} is held, because a new resource starts without the data. Restore it from a backup, or \
             comment `/pulumi up --confirm`."
        ));
    }
    let recurring = state.findings().iter().filter(|finding| state.repairs_of(finding) >= MAX_IN_A_ROW);
    if let Some(names) = names(recurring.map(|finding| &finding.urn)) {
        warnings.push(format!(
            "The same drift of {names} was repaired {MAX_IN_A_ROW} times in a row, so something else is changing it. \
             It is no longer repaired by itself. Find that, or add `ignoreChanges` or `ignore`."
        ));
    }
    warnings
}

/// The note for a pull request that affects the stack.
pub fn warning(stack: &StackId, since: Timestamp, summary: &str, issue: Option<u64>) -> String {
    let see = issue.map_or(String::new(), |number| format!("; see drift issue #{number}"));
    format!(
        "`{stack}` has drifted since {since} ({summary}{see}). This preview may not show that. Add `--refresh` to see it."
    )
}

/// The reply on the issue once a repair has ended.
pub fn repair_reply(outcome: Outcome, message: &str, report: &Report, link: Option<&str>) -> String {
    if outcome == Outcome::Succeeded {
        return format!("✅ Repaired: {}.", report.describe());
    }
    let log = link.map_or(String::new(), |link| format!(" [Log]({link})"));
    format!("❌ The repair {}. {}{log}", outcome.words(), prose(message))
}

/// The reply on the issue once a check that was asked for has ended.
pub fn check_reply(outcome: Outcome, message: &str, report: &Report) -> String {
    match outcome {
        Outcome::Succeeded => format!("Checked: {}.", report.describe()),
        _ => format!("❌ The check has no result. {}", prose(message)),
    }
}

/// For a reply that has no room for a whole comment.
pub fn details(stack: &StackId, report: &Report, room: usize) -> String {
    format!("{}:\n\n{}", code(stack.as_str()), fenced("diff", &diff_within(report, room)))
}

/// The title over drift checks.
pub(super) fn title(rows: &[Row]) -> String {
    let mut parts = Vec::new();
    for (status, words) in [(Status::Failed, "failed"), (Status::Attention, "drifted"), (Status::Idle, "not checked")] {
        let count = rows.iter().filter(|row| row.status == status).count();
        if count > 0 {
            parts.push(format!("{} {words}", plural(count, "stack")));
        }
    }
    if parts.is_empty() { "no drift".into() } else { parts.join(" · ") }
}
