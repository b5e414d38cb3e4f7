//! One step of the engine, as a change.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    secrets::Sides,
    values::{UNKNOWN, child_path, compare, holds_secret, is_within, lookup, simplify, weight},
};
use crate::{
    changes::{Change, ChangeOp, Doubt, PropertyChange, RENAMED, Remark, kind_and_name},
    property_path::is_etag,
    redact::{MASK, Redactor},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub op: String,
    pub urn: String,
    pub old: Option<State>,
    pub new: Option<State>,
    keys: Option<Vec<String>>,
    diffs: Option<Vec<String>>,
    detailed_diff: Option<BTreeMap<String, PathDiff>>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    urn: String,
    pub id: String,
    custom: bool,
    protect: bool,
    retain_on_delete: bool,
    taint: bool,
    /// The stack only reads it.
    pub external: bool,
    /// It has been replaced, and is yet to be deleted.
    pub delete: bool,
    provider: String,
    pub parent: String,
    pub inputs: Value,
    pub outputs: Value,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct PathDiff {
    diff_kind: String,
    input_diff: bool,
}

/// One part of a state, as an object even where the state or the part is missing.
pub fn part(state: &Option<State>, pick: fn(&State) -> &Value) -> Value {
    state.as_ref().map(pick).filter(|value| !value.is_null()).cloned().unwrap_or(Value::Object(Map::new()))
}

fn secrets_of(values: &Value) -> Vec<PropertyChange> {
    let mut secrets = Vec::new();
    for (key, value) in values.as_object().into_iter().flatten() {
        if holds_secret(value) {
            secrets.push(PropertyChange { path: child_path("", key), old: Some(MASK.into()), new: Some(MASK.into()) });
        }
    }
    secrets
}

impl Step {
    pub fn redact(&mut self, redactor: &Redactor) {
        self.urn = redactor.urn(&self.urn);
        for state in self.old.iter_mut().chain(&mut self.new) {
            state.urn = redactor.urn(&state.urn);
            state.id = redactor.text(&state.id);
            state.parent = redactor.urn(&state.parent);
            for value in [&mut state.inputs, &mut state.outputs] {
                simplify(value);
                redactor.value(value);
            }
        }
        for key in self.keys.iter_mut().chain(&mut self.diffs).flatten() {
            *key = redactor.text(key);
        }
        let paths = self.detailed_diff.take().into_iter().flatten();
        self.detailed_diff = Some(paths.map(|(path, diff)| (redactor.text(&path), diff)).collect());
    }

    pub fn parent(&self) -> &str {
        self.new.as_ref().or(self.old.as_ref()).map_or("", |state| &state.parent)
    }

    /// A component has no provider, so there is nothing to wait for once its step has begun.
    pub fn is_component(&self) -> bool {
        self.new.as_ref().or(self.old.as_ref()).is_some_and(|state| !state.custom && !state.urn.is_empty())
    }

    fn is_provider(&self) -> bool {
        kind_and_name(&self.urn).0.starts_with("pulumi:providers:")
    }

    pub fn has_other_provider(&self) -> bool {
        let (Some(old), Some(new)) = (&self.old, &self.new) else { return false };
        old.provider != new.provider || (self.is_provider() && self.op == "replace")
    }

    /// What `up` writes to the state without calling the provider, as far as events show it.
    pub fn changed_options(&self) -> Vec<PropertyChange> {
        let (Some(old), Some(new)) = (&self.old, &self.new) else { return Vec::new() };
        let options: [(&str, Value, Value); 4] = [
            ("(managed by this stack)", (!old.external).into(), (!new.external).into()),
            (RENAMED, old.urn.as_str().into(), new.urn.as_str().into()),
            ("(option) protect", old.protect.into(), new.protect.into()),
            ("(option) retainOnDelete", old.retain_on_delete.into(), new.retain_on_delete.into()),
        ];
        let mut changed = Vec::new();
        for (path, old, new) in options {
            if old != new {
                changed.push(PropertyChange { path: path.into(), old: Some(old), new: Some(new) });
            }
        }
        changed
    }

    /// `refreshing` says that the step reports drift, which shows in outputs, not inputs.
    pub fn change(&self, op: ChangeOp, refreshing: bool) -> Change {
        let pick: fn(&State) -> &Value = if refreshing { |state| &state.outputs } else { |state| &state.inputs };
        let old = part(&self.old, pick);
        let new = part(&self.new, pick);
        let mut properties = Vec::new();
        match op {
            ChangeOp::Delete => {}
            ChangeOp::Create | ChangeOp::Import => compare("", Some(&part(&None, pick)), Some(&new), &mut properties),
            ChangeOp::Update if self.op == "same" || self.op == "read" => properties = self.changed_options(),
            ChangeOp::Update | ChangeOp::Replace => {
                properties = self.changed_properties(&old, &new);
                // The provider has seen a change and named none, so it is in what we cannot see.
                if refreshing && properties.iter().all(|property| is_etag(&property.path)) {
                    properties.extend(secrets_of(&new));
                }
                properties.extend(self.changed_options());
            }
        }
        let mut forced_by = self.keys.clone().unwrap_or_default();
        if forced_by.is_empty() {
            let forcing = self.detailed_diff.iter().flatten().filter(|(_, diff)| diff.diff_kind.ends_with("-replace"));
            forced_by = forcing.map(|(path, _)| path.clone()).collect();
        }
        let mut change = Change { forced_by, properties, ..Change::new(self.urn.clone(), op) };
        if self.is_component() || self.is_provider() {
            change.remarks.insert(Remark::Abstract);
        }
        if let Some(old) = self.old.as_ref().filter(|_| op.is_destructive()) {
            change.retained = old.retain_on_delete;
            if old.taint && op == ChangeOp::Replace {
                change.remarks.insert(Remark::Tainted);
                // Pulumi names that key for every replacement that no property forces.
                change.forced_by.retain(|path| path != "id");
            }
            if old.protect && !refreshing && self.new.as_ref().is_none_or(|new| new.protect) {
                change.doubt = Some(Doubt::Protected);
            }
        }
        change
    }

    fn changed_properties(&self, old: &Value, new: &Value) -> Vec<PropertyChange> {
        let old_outputs = part(&self.old, |state| &state.outputs);
        let sides = Sides::new(old, new);
        let mut found = self.named_by_provider(&sides, &Sides::new(&old_outputs, new));
        if !found.is_empty() {
            return found;
        }
        found = sides.differences();
        // A changed secret looks the same on both sides, so only these lists can name it.
        for key in self.diffs.iter().chain(&self.keys).flatten().filter(|key| !key.starts_with("__")) {
            let path = child_path("", key);
            if !found.iter().any(|known| is_within(&known.path, &path)) {
                found.push(sides.at(&path));
            }
        }
        found
    }

    /// Empty if the provider names no path, or names the same values over and over.
    fn named_by_provider(&self, inputs: &Sides, outputs: &Sides) -> Vec<PropertyChange> {
        let mut room = 4 * (weight(&inputs.old) + weight(&outputs.old) + weight(&inputs.new));
        let mut found = Vec::new();
        for (path, diff) in self.detailed_diff.iter().flatten().filter(|(path, _)| !path.starts_with("__")) {
            let is_from_outputs = !diff.input_diff && lookup(&outputs.old, path).is_some();
            let property = if is_from_outputs { outputs.at(path) } else { inputs.at(path) };
            let values = property.old.iter().chain(&property.new).filter(|value| *value != MASK && *value != UNKNOWN);
            let Some(left) = room.checked_sub(values.map(weight).sum()) else { return Vec::new() };
            room = left;
            found.push(property);
        }
        found
    }
}
