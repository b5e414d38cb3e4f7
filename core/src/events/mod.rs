//! Reads Pulumi's engine events into a [`Report`].
//!
//! The raw log is never kept: its debug events carry secrets in the clear. They are dropped here, and every other
//! event is redacted before it is looked at.

mod policy;
mod record;
mod secrets;
mod step;
pub mod values;

use crate::config::pack_config::EXCEPTION;
use crate::text::shorten;
use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use step::{Step, part};

use crate::{
    changes::{ChangeOp, kind_and_name},
    redact::Redactor,
    report::Report,
};

/// A longer event is cut, and then counts as unreadable.
pub const MAX_EVENT: usize = 32 << 20;
const MAX_MESSAGES: usize = 100;
const MAX_MESSAGE: usize = 8000;
const STACK_TYPE: &str = "pulumi:pulumi:Stack";

#[derive(Default)]
pub struct EventReader {
    redactor: Redactor,
    report: Report,
    /// Where each resource's change is in the report. A replacement is three steps but one change.
    places: HashMap<String, usize>,
    /// The resources that this operation replaces.
    replaced: HashSet<String>,
    parents: HashMap<String, String>,
    /// By URN. A preview tells of these only at the end of a step, after its change has been recorded.
    secret_outputs: HashMap<String, BTreeSet<String>>,
    refreshing: HashSet<String>,
    /// The resources whose refresh has begun, and which the state therefore had.
    in_state: HashSet<String>,
    /// What the program printed last, which is the cause when it crashes without a diagnostic.
    printed: Vec<String>,
    seen: usize,
    unreadable: usize,
    ended: bool,
    failed: bool,
    stack: Option<String>,
}

impl EventReader {
    pub fn new(redactor: Redactor) -> Self {
        Self { redactor, ..Self::default() }
    }

    /// For credentials that are renewed while Pulumi runs.
    pub fn set_redactor(&mut self, redactor: Redactor) {
        self.redactor = redactor;
    }

    /// Takes one line of the log. Unknown kinds of event are ignored.
    pub fn push(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        let text = text.trim_start_matches('\u{feff}').trim();
        let Ok(Value::Object(event)) = serde_json::from_str(text) else {
            // A cut diagnostic hides no change, but anything else might.
            let harmless = text.is_empty() || text[..text.floor_char_boundary(100)].contains("\"diagnosticEvent\"");
            self.unreadable += usize::from(!harmless);
            return;
        };
        for (kind, body) in event.into_iter().filter(|(kind, _)| kind.ends_with("Event")) {
            self.seen += 1;
            match kind.as_str() {
                // `up` logs its preview and then the update. The last phase counts.
                "preludeEvent" if self.ended => *self = Self::new(std::mem::take(&mut self.redactor)),
                "summaryEvent" => {
                    self.ended = true;
                    self.mark_required(&body["PolicyPacks"]);
                    self.failed |= matches!(body["result"].as_str(), Some("failed" | "canceled"));
                }
                "resOpFailedEvent" => {
                    self.failed = true;
                    let urn = self.redactor.urn(body["metadata"]["urn"].as_str().unwrap_or_default());
                    keep(&mut self.report.failed_resources, urn);
                }
                "diagnosticEvent" => self.diagnostic(&body),
                "policyEvent" => self.policy(&body),
                "policyRemediationEvent" => self.remediation(&body),
                "resourcePreEvent" => self.step(body, false),
                "resOutputsEvent" => self.step(body, true),
                _ => {}
            }
        }
    }

    /// Whether any event was read.
    pub fn started(&self) -> bool {
        self.seen > 0 || self.ended
    }

    /// Whether the log ran to its summary and no event was lost on the way.
    pub fn complete(&self) -> bool {
        self.ended && self.unreadable == 0
    }

    /// A guess, for a log that comes without the exit code.
    pub fn failed(&self) -> bool {
        self.failed || !self.report.errors.is_empty()
    }

    /// `project/stack`, as the URNs have it.
    pub fn stack(&self) -> Option<&str> {
        self.stack.as_deref()
    }

    pub fn finish(mut self, failed: bool) -> Report {
        if failed && !self.printed.is_empty() {
            self.report.errors.push(format!("The program printed:\n{}", self.printed.join("\n")));
        }
        for change in &mut self.report.changes {
            change.recreated = change.op == ChangeOp::Create && self.in_state.contains(&change.urn);
            if let Some(paths) = self.secret_outputs.get(&change.urn) {
                secrets::hide_paths(&mut change.properties, paths);
            }
            let mut urn = &change.urn;
            while let Some(parent) = self.parents.get(urn)
                && self.report.parents.insert(urn.clone(), parent.clone()).is_none()
            {
                urn = parent;
            }
        }
        self.report.changes.sort_by(|a, b| a.urn.cmp(&b.urn));
        self.report.findings.sort_by_cached_key(|finding| (finding.urn.clone(), finding.level, finding.key().finding));
        self.report.findings.dedup();
        self.report
    }

    fn message(&self, body: &Value, urn_key: &str) -> String {
        let text = body["message"].as_str().unwrap_or_default();
        let text = text.split_inclusive("properties changed:").next().unwrap_or_default();
        let text = match kind_and_name(body[urn_key].as_str().unwrap_or_default()) {
            ("" | STACK_TYPE, _) => text.trim_end().to_owned(),
            (kind, name) => format!("{name} ({kind}): {}", text.trim_end()),
        };
        let lines: Vec<_> = without_colours(&text).lines().map(|line| self.redactor.line(line.as_bytes())).collect();
        shorten(&lines.join("\n"), MAX_MESSAGE)
    }

    fn diagnostic(&mut self, body: &Value) {
        let severity = body["severity"].as_str().unwrap_or_default();
        if severity == "debug" || body["ephemeral"] == true {
            return;
        }
        let message = self.message(body, "urn");
        match severity {
            "error" => keep(&mut self.report.errors, message),
            // Each pack is given all of our exceptions, and complains of those that are another's.
            "warning" if message.contains(EXCEPTION) => {}
            "warning" => keep(&mut self.report.warnings, message),
            _ if message.is_empty() => {}
            _ => {
                self.printed.drain(..self.printed.len().saturating_sub(19));
                self.printed.push(message);
            }
        }
    }

    fn step(&mut self, mut body: Value, finished: bool) {
        let planning = body["planning"] == true;
        let Some(Ok(mut step)) = body.get_mut("metadata").map(|metadata| Step::deserialize(metadata.take())) else {
            self.unreadable += 1;
            return;
        };
        if kind_and_name(&step.urn).0 == "pulumi:pulumi:StackReference" {
            // A stack's name is no secret, and the order of deploys depends on it.
            let inputs = part(&step.new, |state| &state.inputs);
            self.report.references.extend(inputs["name"].as_str().map(str::to_owned));
            return;
        }
        step.redact(&self.redactor);
        self.report.applied = !planning;
        self.report.has_other_provider |= step.has_other_provider();
        for state in step.old.iter().chain(&step.new) {
            for path in secrets::secret_outputs(&state.outputs) {
                self.secret_outputs.entry(step.urn.clone()).or_default().insert(path);
            }
        }
        if self.stack.is_none()
            && let [stack, project, ..] = step.urn.trim_start_matches("urn:pulumi:").split("::").collect::<Vec<_>>()[..]
        {
            self.stack = Some(format!("{project}/{stack}"));
        }
        let (kind, name) = kind_and_name(&step.urn);
        if !step.parent().is_empty() && kind_and_name(step.parent()).0 != STACK_TYPE {
            self.parents.insert(step.urn.clone(), step.parent().to_owned());
        }
        match kind {
            STACK_TYPE if finished => self.outputs(&step),
            _ if kind.starts_with("pulumi:providers:") && name.starts_with("default") => return,
            _ => {}
        }
        if step.op == "refresh" {
            // A `refresh` ends each step with what it found. One before an update ends it as `refresh` again.
            if finished {
                self.refreshing.remove(&step.urn);
            } else {
                self.in_state.insert(step.urn.clone());
                self.refreshing.insert(step.urn);
            }
            return;
        }
        let refreshed = finished && self.refreshing.remove(&step.urn);
        // A preview announces its steps. An update has made a change only once the step has finished, but the end of
        // a component's step is announced only if the component registers outputs.
        let counts = if planning { !finished } else { finished || step.is_component() };
        if kind != STACK_TYPE && (refreshed || counts) {
            self.record(&step, refreshed);
        }
    }

    fn outputs(&mut self, step: &Step) {
        let old = part(&step.old, |state| &state.outputs);
        let new = part(&step.new, |state| &state.outputs);
        self.report.output_changes = secrets::Sides::new(&old, &new).differences();
        let public = new.as_object().into_iter().flatten().filter(|(_, value)| !values::holds_secret(value));
        self.report.outputs = public.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
}

fn keep(list: &mut Vec<String>, message: String) {
    if list.len() < MAX_MESSAGES && !message.is_empty() && !list.contains(&message) {
        list.push(message);
    }
}

/// Removes Pulumi's colour directives, such as `<{%reset%}>`.
fn without_colours(text: &str) -> String {
    let mut pieces = text.split("<{%");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |plain, piece| plain + piece.split_once("%}>").map_or(piece, |(_, rest)| rest))
}
