//! The outputs that a preview plans, as a reader's preview is given them.
//!
//! No secret is among them: one that changes counts as not known, and one that stays is read from the real state.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    StackId,
    changes::{PropertyChange, UNKNOWN},
    events::values::{UNKNOWN_VALUE, weight},
    property_path,
    redact::MASK,
};

/// With more, the plan would not fit into a run's record.
pub const MAX_CHANGES: usize = 200;
/// Values beyond this many bytes in all count as not known.
const ROOM: usize = 50_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReaderPlan {
    pub changes: Vec<OutputChange>,
    /// The reader's code is the pull request's, and need not work with the present outputs.
    pub is_proposed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputChange {
    pub stack: StackId,
    /// The output's name, and the keys and indexes inside it.
    pub path: Vec<String>,
    pub step: Step,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Add(Value),
    Change(Value),
    Remove,
}

fn without_secrets(value: &Value) -> Value {
    match value {
        Value::String(text) if text.contains(MASK) => UNKNOWN.into(),
        Value::Array(items) => items.iter().map(without_secrets).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), without_secrets(item))).collect(),
        _ => value.clone(),
    }
}

fn holds_unknown(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_unknown),
        Value::Object(map) => map.values().any(holds_unknown),
        _ => value == UNKNOWN,
    }
}

/// The names of the outputs that change or go. One that is new has no reader yet.
pub fn disturbed(changes: &[PropertyChange]) -> Vec<String> {
    let mut names = Vec::new();
    for change in changes {
        let path = property_path::keys(&change.path);
        let is_new = change.old.is_none() && path.len() == 1;
        if let Some(name) = path.first().filter(|name| !is_new && !names.contains(*name)) {
            names.push(name.clone());
        }
    }
    names
}

/// From the `output_changes` of a preview of `stack`.
pub fn changes(stack: &StackId, previewed: &[PropertyChange]) -> Vec<OutputChange> {
    let mut room = ROOM;
    let mut planned = Vec::new();
    for change in previewed {
        let mut new = change.new.as_ref().map(without_secrets);
        match room.checked_sub(new.as_ref().map_or(0, weight)) {
            Some(left) => room = left,
            None => new = Some(UNKNOWN.into()),
        }
        let step = match (new, &change.old) {
            (None, _) => Step::Remove,
            (Some(value), None) => Step::Add(value),
            (Some(value), Some(_)) => Step::Change(value),
        };
        planned.push(OutputChange { stack: stack.clone(), path: property_path::keys(&change.path), step });
    }
    planned
}

/// The same with no text of the pull request's. A value could make the reader's program or provider send its credentials
/// elsewhere, as a kubeconfig or an address can.
pub fn without_values(changes: Vec<OutputChange>) -> Vec<OutputChange> {
    let mut kept = Vec::new();
    for mut change in changes {
        if matches!(change.step, Step::Add(_)) {
            change.path.pop();
        }
        if change.step != Step::Remove {
            change.step = Step::Change(UNKNOWN.into());
        }
        if !change.path.is_empty() && !kept.contains(&change) {
            kept.push(change);
        }
    }
    kept
}

impl OutputChange {
    pub fn is_unknown(&self) -> bool {
        matches!(&self.step, Step::Add(value) | Step::Change(value) if holds_unknown(value))
    }

    /// `outputs` are as the state has them, and `runtime` is the reader's.
    pub fn apply(&self, outputs: &mut Value, runtime: &str) {
        let Some((last, parents)) = self.path.split_last() else { return };
        let mut step = self.step.clone();
        // In a Go preview a missing output counts as not known, and Pulumi's own marker as missing.
        if runtime == "go" && parents.is_empty() {
            step = match step {
                Step::Remove => Step::Change(UNKNOWN_VALUE.into()),
                Step::Add(value) | Step::Change(value) if value == UNKNOWN => Step::Remove,
                other => other,
            };
        }
        let Some(parent) = parents.iter().try_fold(outputs, |value, key| inside(value, key)) else { return };
        match (step, parent) {
            (Step::Add(value), Value::Object(map)) => _ = map.insert(last.clone(), value),
            (Step::Remove, Value::Object(map)) => _ = map.remove(last),
            (Step::Change(value), parent) => {
                if let Some(place) = inside(parent, last) {
                    *place = value;
                }
            }
            (Step::Add(_) | Step::Remove, _) => {}
        }
    }
}

fn inside<'a>(value: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        other => other.get_mut(key),
    }
}

impl ReaderPlan {
    /// The changes whose effect a preview shows exactly. Proposed code cannot do without the new outputs, known or not.
    pub fn known(&self) -> Vec<OutputChange> {
        let is_needed = |change: &OutputChange| self.is_proposed && matches!(change.step, Step::Add(_));
        self.changes.iter().filter(|change| !change.is_unknown() || is_needed(change)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::events::values::compare;

    fn real() -> Value {
        json!({"id": "a", "gone": 1, "net": {"a.b": [1, 2], "zone": "x"}, "key": {"ciphertext": "v1"}})
    }

    fn previewed(new: &Value) -> Vec<PropertyChange> {
        let mut old = real();
        old["key"] = MASK.into();
        let mut found = Vec::new();
        compare("", Some(&old), Some(new), &mut found);
        found
    }

    fn applied(changes: &[OutputChange], runtime: &str) -> Value {
        let mut outputs = real();
        for change in changes {
            change.apply(&mut outputs, runtime);
        }
        outputs
    }

    fn planned(new: &Value) -> Vec<OutputChange> {
        changes(&"net/dev".parse().unwrap(), &previewed(new))
    }

    #[test]
    fn a_reader_gets_the_new_values_and_the_real_secret() {
        let new = json!({"id": "b", "net": {"a.b": [1, 3], "zone": "x", "pass": MASK}, "key": MASK, "more": 1});
        let expected = json!({"id": "b", "net": {"a.b": [1, 3], "zone": "x", "pass": UNKNOWN}, "key": {"ciphertext": "v1"}, "more": 1});
        assert_eq!(applied(&planned(&new), "nodejs"), expected);
        assert_eq!(disturbed(&previewed(&new)), ["gone", "id", "net"]);
    }

    #[test]
    fn a_reader_elsewhere_gets_no_text_of_the_pull_request() {
        let new = json!({"id": "evil", "net": {"a.b": [1, 2], "zone": "x", "evil": 1}, "key": MASK, "evil": 1});
        let mut hidden = without_values(planned(&new));
        assert!(!serde_json::to_string(&hidden).unwrap().contains("evil"));
        hidden.push(OutputChange { path: vec!["forged".into()], ..hidden[1].clone() });
        assert_eq!(applied(&hidden, "nodejs"), json!({"id": UNKNOWN, "net": UNKNOWN, "key": {"ciphertext": "v1"}}));
    }

    #[test]
    fn go_is_told_the_other_way_round() {
        let outputs = applied(&planned(&json!({"id": UNKNOWN, "net": real()["net"], "key": MASK})), "go");
        assert_eq!((outputs.get("id"), &outputs["gone"]), (None, &json!(UNKNOWN_VALUE)));
    }
}
