//! The state that `pulumi stack export` prints, and what an edit does to it.

pub mod renames;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Problem, StackId, changes::kind_and_name, nearest, text::quoted};

/// What an edit does, and to which state. Two edits are the same if these are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EditReport {
    pub steps: Vec<EditStep>,
    /// A digest of each state before the edit.
    pub states: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EditStep {
    pub stack: StackId,
    pub urn: String,
    pub effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Added,
    /// It leaves this state, and the edit puts it into none.
    Forgotten,
    /// It is in the state under another URN, or in another stack's.
    Relocated,
    /// A snapshot lacks it.
    CreatedSince,
    Protected,
    Unprotected,
    Tainted,
    Untainted,
    OtherDependencies,
    OtherValues,
}

impl Effect {
    /// What follows the resource's name.
    pub fn words(self) -> &'static str {
        match self {
            Self::Added => "enters the state",
            Self::Forgotten => "leaves the state. The real resource stays, and nothing manages it",
            Self::Relocated => "is moved or renamed, and the real resource is untouched",
            Self::CreatedSince => {
                "⚠️ was created after the snapshot, and leaves the state. The real resource stays, and nothing manages it"
            }
            Self::Protected => "becomes protected",
            Self::Unprotected => "is no longer protected",
            Self::Tainted => "becomes tainted, so the next deploy replaces it",
            Self::Untainted => "is no longer tainted",
            Self::OtherDependencies => "gets another parent or other dependencies",
            Self::OtherValues => "gets another id or other values",
        }
    }
}

pub fn resources(state: &Value) -> &[Value] {
    state["deployment"]["resources"].as_array().map_or(&[], Vec::as_slice)
}

fn urn(resource: &Value) -> &str {
    resource["urn"].as_str().unwrap_or_default()
}

/// A replaced resource's old copy has the same URN as the new one, and is told apart by its id.
fn by_urn(state: &Value) -> BTreeMap<(&str, Option<&str>), &Value> {
    let mut all = BTreeMap::new();
    for resource in resources(state) {
        let old_copy = resource["id"].as_str().filter(|_| resource["delete"] == true);
        all.insert((urn(resource), old_copy), resource);
    }
    all
}

fn is_real(resource: &Value) -> bool {
    resource["custom"] == true && !kind_and_name(urn(resource)).0.starts_with("pulumi:providers:")
}

fn matching<'a>(state: &'a Value, name: &str) -> Vec<&'a str> {
    let mut found: Vec<_> = resources(state).iter().map(urn).collect();
    found.retain(|urn| *urn == name || kind_and_name(urn).1 == name);
    found.sort_unstable();
    found.dedup();
    found
}

pub fn has_any(state: &Value, names: &[String]) -> bool {
    names.iter().any(|name| !matching(state, name).is_empty())
}

/// The URN of each of `names`. Whatever depends on another comes before that one. A single miss fails them all.
pub fn resolve(state: &Value, stack: &StackId, names: &[String]) -> Result<Vec<String>, Problem> {
    let mut wanted = Vec::new();
    for name in names {
        match matching(state, name)[..] {
            [urn] => wanted.push(urn),
            [] => {
                let known = resources(state).iter().map(|resource| kind_and_name(urn(resource)).1);
                let hint = nearest(name, known)
                    .map_or("Give its name or its URN.".into(), |near| format!("Did you mean `{near}`?"));
                return Err(Problem::usage(format!("`{stack}` has no resource `{name}`"), hint));
            }
            ref several => {
                let hint = format!("Give one of {}.", quoted(several));
                return Err(Problem::usage(format!("`{stack}` has several resources that are named `{name}`"), hint));
            }
        }
    }
    let mut ordered = Vec::new();
    for urn in resources(state).iter().rev().map(urn) {
        if wanted.contains(&urn) && !ordered.iter().any(|known| known == urn) {
            ordered.push(urn.to_owned());
        }
    }
    Ok(ordered)
}

/// Pulumi encrypts each secret anew when it writes, so ciphertexts say nothing.
fn is_same_value(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let is_same = |(key, old): (&String, &Value)| {
                new.get(key).is_some_and(|new| key == "ciphertext" || is_same_value(old, new))
            };
            old.len() == new.len() && old.iter().all(is_same)
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same_value(old, new))
        }
        _ => old == new,
    }
}

fn effects(old: &Value, new: &Value) -> Vec<Effect> {
    let mut effects = Vec::new();
    for (flag, set, cleared) in
        [("protect", Effect::Protected, Effect::Unprotected), ("taint", Effect::Tainted, Effect::Untainted)]
    {
        match (old[flag] == true, new[flag] == true) {
            (false, true) => effects.push(set),
            (true, false) => effects.push(cleared),
            _ => {}
        }
    }
    if ["parent", "dependencies", "provider"].iter().any(|field| old[field] != new[field]) {
        effects.push(Effect::OtherDependencies);
    }
    if ["id", "inputs", "outputs"].iter().any(|field| !is_same_value(&old[field], &new[field])) {
        effects.push(Effect::OtherValues);
    }
    effects
}

/// The difference between two states of one stack. `removal` is what it means that a resource is gone.
pub fn steps(stack: &StackId, before: &Value, after: &Value, removal: Effect) -> Vec<EditStep> {
    let before = by_urn(before);
    let after = by_urn(after);
    let mut steps = Vec::new();
    let mut add = |urn: &str, effect| steps.push(EditStep { stack: stack.clone(), urn: urn.to_owned(), effect });
    for (key, old) in &before {
        match after.get(key) {
            Some(new) => effects(old, new).into_iter().for_each(|effect| add(key.0, effect)),
            None => add(key.0, removal),
        }
    }
    for key in after.keys().filter(|key| !before.contains_key(key)) {
        add(key.0, Effect::Added);
    }
    steps
}

/// Marks the real resources that are new in `after` as imported. The stack's code may not have them yet, and the guard
/// holds a delete of an imported resource that no one has seen. The first deploy of code that has one drops its mark.
pub fn mark_as_adopted(before: &Value, after: &mut Value) {
    let before = by_urn(before);
    let Some(all) = after.pointer_mut("/deployment/resources").and_then(Value::as_array_mut) else { return };
    for resource in all {
        if is_real(resource) && resource["external"] != true && !before.contains_key(&(urn(resource), None)) {
            resource["importID"] = resource["id"].clone();
        }
    }
}

/// Whether `state` has every real resource of `part`, with the same id.
pub fn includes(state: &Value, part: &Value) -> bool {
    let all = by_urn(state);
    let is_there = |(key, resource): (&_, &&Value)| {
        all.get(key).is_some_and(|found| !is_real(resource) || found["id"] == resource["id"])
    };
    by_urn(part).iter().all(is_there)
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    pub fn thing(name: &str) -> Value {
        json!({"urn": format!("urn:pulumi:dev::app::t:i:Thing::{name}"), "custom": true, "id": name, "inputs": {"size": 1}})
    }

    pub fn state(resources: Vec<Value>) -> Value {
        json!({"deployment": {"resources": resources}})
    }

    fn resolved(state: &Value, names: &[&str]) -> Result<Vec<String>, String> {
        let names: Vec<_> = names.iter().map(|name| (*name).to_owned()).collect();
        resolve(state, &"app/dev".parse().unwrap(), &names).map_err(|problem| problem.sentence())
    }

    #[test]
    fn a_name_must_mean_one_resource_and_a_partial_match_is_none() {
        let other_logs = json!({"urn": "urn:pulumi:dev::app::t:i:Other::logs"});
        let state = state(vec![thing("orders"), thing("logs"), other_logs]);
        let logs = "urn:pulumi:dev::app::t:i:Thing::logs";
        assert_eq!(resolved(&state, &["orders", logs, "orders"]).unwrap(), [logs, urn(&thing("orders"))]);
        assert!(resolved(&state, &["logs"]).unwrap_err().contains("several"));
        assert!(resolved(&state, &["orders", "order"]).unwrap_err().contains("Did you mean `orders`?"));
    }

    #[test]
    fn steps_name_each_difference_but_a_new_ciphertext() {
        let with = |name: &str, field: &str, value: Value| {
            let mut resource = thing(name);
            resource[field] = value;
            resource
        };
        let before = state(vec![thing("a"), with("b", "outputs", json!({"ciphertext": "1"})), thing("c"), thing("d")]);
        let after = state(vec![
            with("a", "protect", true.into()),
            with("b", "outputs", json!({"ciphertext": "2"})),
            with("d", "id", "other".into()),
            thing("e"),
        ]);
        let steps = steps(&"app/dev".parse().unwrap(), &before, &after, Effect::CreatedSince);
        let found: Vec<_> = steps.iter().map(|step| (kind_and_name(&step.urn).1, step.effect)).collect();
        assert_eq!(
            found,
            [("a", Effect::Protected), ("c", Effect::CreatedSince), ("d", Effect::OtherValues), ("e", Effect::Added)]
        );
    }

    #[test]
    fn only_what_an_edit_brings_is_marked_as_adopted() {
        let mut after = state(vec![thing("old"), thing("new")]);
        mark_as_adopted(&state(vec![thing("old")]), &mut after);
        assert_eq!(resources(&after)[0], thing("old"));
        assert_eq!(resources(&after)[1]["importID"], "new");
    }

    #[test]
    fn a_namesake_is_not_the_moved_resource() {
        let mut namesake = thing("db");
        namesake["id"] = "another".into();
        assert!(includes(&state(vec![thing("web"), thing("db")]), &state(vec![thing("db")])));
        assert!(!includes(&state(vec![namesake]), &state(vec![thing("db")])));
    }
}
