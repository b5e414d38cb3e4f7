//! What is known of one stack's drift, and how each check and repair changes that. The server keeps it in its store,
//! and the Action in the stack's issue.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Timestamp,
    changes::{Change, ChangeOp, kind_and_name, mark},
    config::Settings,
    diff::diff_within,
    digest,
    report::Report,
    run::{Options, Outcome},
    text::{clip, quoted},
};

/// The diff and the URNs may each take this many bytes, so that all of it fits into an issue.
const ROOM: usize = 10_000;
const MAX_MESSAGE: usize = 1000;
const MOST_UNLISTED_MARKS: usize = 300;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriftState {
    pub drift: Option<Drift>,
    /// Set while the checks have no result.
    pub failure: Option<Failure>,
    /// Why the last repair did not put the drift right.
    pub stopped: Option<Stopped>,
    /// How often each finding has been repaired in a row, by its mark.
    repairs: BTreeMap<String, u32>,
    /// The next check only proves a repair, so a finding that it lacks may yet come back.
    is_just_repaired: bool,
    /// A repair has written the drift into the state and then failed, so checks no longer see it. That lasts while
    /// this is the stack's last deploy.
    pub hidden_since: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drift {
    pub since: Timestamp,
    /// As in `2 changed, 1 gone`.
    pub summary: String,
    pub diff: String,
    /// As many as fit, the worst first. The others take their place once these are repaired.
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted: Option<Unlisted>,
}

/// The findings that do not fit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unlisted {
    /// How many of them held data and are gone.
    pub lost: usize,
    /// The mark of each. Past a limit, one digest stands for all the rest.
    marks: Vec<String>,
}

impl Unlisted {
    fn of(changes: &[&Change]) -> Option<Self> {
        let mut marks: Vec<_> = changes.iter().map(|change| finding_mark(change)).collect();
        if marks.len() > MOST_UNLISTED_MARKS {
            let rest = marks.split_off(MOST_UNLISTED_MARKS);
            marks.push(digest(rest)[..16].to_owned());
        }
        let lost = changes.iter().filter(|change| change.guarded).count();
        (!changes.is_empty()).then_some(Self { lost, marks })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub urn: String,
    pub is_gone: bool,
    /// It holds data, and repairing it would leave an empty one in its place.
    pub needs_confirm: bool,
    /// A refresh has written it into the state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_refreshed: bool,
    /// The same for as long as the same properties have drifted.
    mark: String,
    /// See [`values_mark`]. Empty in a finding of version 0.2.0, so its repair first shows the values.
    #[serde(default)]
    pub values: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub since: Timestamp,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopped {
    pub message: String,
    /// The resources at which the guard held it.
    pub held: Vec<String>,
}

/// How a check or a repair ended.
pub struct Ended<'a> {
    pub outcome: Outcome,
    pub message: &'a str,
    pub report: &'a Report,
    /// Names the stack's last deploy, if it has had one.
    pub deploy: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Checked {
    Known,
    Failed,
    /// It was overlapped or stopped, and says nothing.
    ThrownAway,
}

/// The same for as long as the resource's real values are.
pub fn values_mark(change: &Change) -> String {
    let values: Vec<_> = change.properties.iter().map(|property| (&property.path, &property.new)).collect();
    mark(&[&change.urn, change.op.name(), &serde_json::json!(values).to_string()])
}

fn finding_mark(change: &Change) -> String {
    let mut parts = vec![change.urn.as_str(), change.op.name()];
    parts.extend(change.properties.iter().map(|property| property.path.as_str()));
    mark(&parts)
}

impl Finding {
    fn of(change: &Change, report: &Report) -> Self {
        Self {
            urn: change.urn.clone(),
            is_gone: change.op == ChangeOp::Delete,
            needs_confirm: change.guarded,
            is_refreshed: report.refreshed.contains(&change.urn),
            mark: finding_mark(change),
            values: values_mark(change),
        }
    }
}

/// A sentence on the data that a check has found gone, or nothing.
pub fn lost_data(report: &Report) -> String {
    let names: Vec<_> = report.guarded().map(|change| kind_and_name(&change.urn).1).collect();
    if names.is_empty() { String::new() } else { format!("Data may be lost with {}.", quoted(&names)) }
}

/// The first of the items whose URNs fit.
fn fitting<'a>(changes: impl Iterator<Item = &'a Change>) -> impl Iterator<Item = &'a Change> {
    let mut bytes = 0;
    changes.take_while(move |change| {
        bytes += change.urn.len() + 80;
        bytes <= ROOM
    })
}

impl DriftState {
    /// Whether someone should know of it.
    pub fn is_notable(&self) -> bool {
        self.drift.is_some() || self.failure.is_some()
    }

    pub fn findings(&self) -> &[Finding] {
        self.drift.as_ref().map_or(&[], |drift| &drift.findings)
    }

    /// Those of the drifted resources, the worst first.
    pub fn names(&self) -> Vec<&str> {
        self.findings().iter().map(|finding| crate::changes::kind_and_name(&finding.urn).1).collect()
    }

    /// One for each drifted resource, listed or not.
    pub(crate) fn marks(&self) -> BTreeSet<&String> {
        let unlisted = self.drift.iter().flat_map(|drift| &drift.unlisted).flat_map(|unlisted| &unlisted.marks);
        self.findings().iter().map(|finding| &finding.mark).chain(unlisted).collect()
    }

    /// The resources at which the last repair was held.
    pub fn held(&self) -> &[String] {
        self.stopped.as_ref().map_or(&[], |stopped| &stopped.held)
    }

    pub fn repairs_of(&self, finding: &Finding) -> u32 {
        self.repairs.get(&finding.mark).copied().unwrap_or(0)
    }

    pub fn is_hidden(&self) -> bool {
        self.hidden_since.is_some()
    }

    /// The resources that `--confirm` speaks for.
    pub fn awaiting_confirm(&self) -> Vec<String> {
        let mut urns = self.held().to_vec();
        urns.extend(self.findings().iter().filter(|finding| finding.needs_confirm).map(|finding| finding.urn.clone()));
        urns.sort();
        urns.dedup();
        urns
    }

    /// All that a person who asks for a repair says yes to.
    pub fn proposal(&self) -> Vec<String> {
        let mut all = self.awaiting_confirm();
        all.extend(self.findings().iter().map(|finding| finding.values.clone()).filter(|mark| !mark.is_empty()));
        all
    }

    pub fn note_check(&mut self, check: &Ended, settings: &Settings, now: Timestamp) -> Checked {
        // `create` makes the stack at its first deploy, and until then there is nothing that could drift.
        let is_missing =
            ["no stack named", "does not exist on this backend"].iter().any(|text| check.message.contains(text));
        let is_not_created = settings.create && check.deploy.is_none() && is_missing;
        match check.outcome {
            Outcome::Succeeded => {}
            Outcome::Failed if is_not_created => {}
            Outcome::Failed => {
                self.note_failure(check.message, now);
                return Checked::Failed;
            }
            _ => return Checked::ThrownAway,
        }
        self.failure = None;
        if self.hidden_since.as_deref() != check.deploy {
            self.hidden_since = None;
        }
        if !self.is_hidden() {
            self.note_findings(check.report, now);
        }
        Checked::Known
    }

    /// What an earlier check has found stays.
    pub fn note_failure(&mut self, message: &str, now: Timestamp) {
        // An error's text often differs from one try to the next, which is no reason to edit an issue.
        self.failure.get_or_insert(Failure { since: now, message: clip(message, MAX_MESSAGE) });
    }

    fn note_findings(&mut self, report: &Report, now: Timestamp) {
        let mut worst_first: Vec<_> = report.changes.iter().collect();
        worst_first.sort_by_key(|change| (!change.guarded, change.op != ChangeOp::Delete));
        let findings: Vec<_> = fitting(worst_first.iter().copied()).map(|change| Finding::of(change, report)).collect();
        let unlisted = Unlisted::of(&worst_first[findings.len()..]);
        if findings != self.findings() {
            self.stopped = None;
        }
        if !std::mem::take(&mut self.is_just_repaired) {
            self.repairs.retain(|mark, _| findings.iter().any(|finding| finding.mark == *mark));
        }
        let since = self.drift.take().map_or(now, |drift| drift.since);
        if !report.changes.is_empty() {
            self.drift =
                Some(Drift { since, summary: report.describe(), diff: diff_within(report, ROOM), findings, unlisted });
        }
    }

    pub fn note_repair(&mut self, repair: &Ended, options: &Options, has_applied: bool) {
        if has_applied {
            let repaired = self.drift.iter().flat_map(|drift| &drift.findings);
            for finding in repaired.filter(|finding| options.targets.contains(&finding.urn)) {
                *self.repairs.entry(finding.mark.clone()).or_default() += 1;
            }
            self.is_just_repaired = true;
            self.hidden_since = repair.deploy.filter(|_| repair.outcome != Outcome::Succeeded).map(str::to_owned);
        }
        if repair.outcome == Outcome::Succeeded {
            self.stopped = None;
            return;
        }
        // Its message shows the newer values, and checks may not, once a repair has failed part-way.
        for change in repair.report.changes.iter().filter(|_| repair.report.is_drift) {
            let findings = self.drift.iter_mut().flat_map(|drift| &mut drift.findings);
            for finding in findings.filter(|finding| finding.urn == change.urn) {
                finding.values = values_mark(change);
            }
        }
        let mut held = Vec::new();
        if repair.outcome == Outcome::Held {
            held.extend(fitting(repair.report.guarded()).map(|change| change.urn.clone()));
        }
        self.stopped = Some(Stopped { message: clip(repair.message, MAX_MESSAGE), held });
    }

    /// For an automatic repair that was not started.
    pub fn note_refusal(&mut self, why: &str) {
        self.stopped = Some(Stopped { message: why.to_owned(), held: Vec::new() });
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::rules::examples::{change, settings};

    /// A name that starts with `db` is gone, and held data.
    pub fn check(state: &mut DriftState, names: &[&str], deploy: &str) {
        let op = |name: &str| if name.starts_with("db") { ChangeOp::Delete } else { ChangeOp::Update };
        let changes = names.iter().map(|name| change(name, op(name), 1.into())).collect();
        let report = Report { is_drift: true, changes, ..Report::default() };
        let ended = Ended { outcome: Outcome::Succeeded, message: "", report: &report, deploy: Some(deploy) };
        assert_eq!(state.note_check(&ended, &Settings::default(), Timestamp(1)), Checked::Known);
    }

    pub fn repair(state: &mut DriftState, outcome: Outcome) {
        let targets = state.findings().iter().map(|finding| finding.urn.clone()).collect();
        let ended = Ended { outcome, message: "", report: &Report::default(), deploy: Some("first") };
        state.note_repair(&ended, &Options { targets, ..Options::default() }, true);
    }

    #[test]
    fn a_check_without_a_result_never_reads_as_no_drift() {
        let missing = "no stack named 'dev' found";
        let cases = [
            (Outcome::Failed, "denied", None, Checked::Failed),
            (Outcome::Failed, missing, Some("first"), Checked::Failed),
            (Outcome::Superseded, "", None, Checked::ThrownAway),
            (Outcome::Cancelled, "", None, Checked::ThrownAway),
            (Outcome::Failed, missing, None, Checked::Known),
        ];
        for (outcome, message, deploy, expected) in cases {
            let mut state = DriftState::default();
            check(&mut state, &["web"], "first");
            let ended = Ended { outcome, message, report: &Report::default(), deploy };
            assert_eq!(state.note_check(&ended, &settings("create: true"), Timestamp(2)), expected);
            assert_eq!(state.drift.is_none(), expected == Checked::Known);
            assert_eq!(state.failure.is_some(), expected == Checked::Failed);
        }
    }

    #[test]
    fn drift_that_a_failed_repair_wrote_into_the_state_stays_until_a_deploy() {
        let mut state = DriftState::default();
        check(&mut state, &["web"], "first");
        repair(&mut state, Outcome::Failed);
        check(&mut state, &[], "first");
        assert!(state.is_notable());
        check(&mut state, &[], "second");
        assert!(!state.is_notable());
    }

    #[test]
    fn any_amount_of_drift_takes_a_bounded_record() {
        let names: Vec<_> = (0..5000).map(|number| format!("web{number}")).collect();
        let mut state = DriftState::default();
        check(&mut state, &names.iter().map(String::as_str).collect::<Vec<_>>(), "first");
        assert_eq!(state.drift.as_ref().unwrap().summary, "5000 changed");
        // In base64 and beside the diff, that leaves a quarter of an issue's 65,536 characters free.
        assert!(crate::record::encode(&state).len() < 27_000);
    }
}
