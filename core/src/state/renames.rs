//! Telling a rename from a delete and a create.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{resources, urn};
use crate::{
    changes::UNKNOWN,
    changes::{Change, ChangeOp, Remark, kind_and_name},
    property_path,
    redact::MASK,
};

/// Each delete is compared with each create, so a larger preview gets no guesses.
const MOST_COMPARISONS: usize = 250_000;
const REFERENCES: [&str; 6] = ["urn", "parent", "dependencies", "propertyDependencies", "deletedWith", "replaceWith"];

/// A resource that an alias would keep.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rename {
    pub old: String,
    pub new: String,
    /// The project's, such as `nodejs`.
    pub runtime: String,
}

/// The real resources that get `op`.
pub fn real(changes: &[Change], op: ChangeOp) -> impl Iterator<Item = &Change> {
    changes
        .iter()
        .filter(move |change| change.op == op && change.remarks.iter().all(|remark| *remark == Remark::Tainted))
}

/// Whether reading the state is worth it.
pub fn are_possible(changes: &[Change]) -> bool {
    let count = real(changes, ChangeOp::Delete).count() * real(changes, ChangeOp::Create).count();
    count <= MOST_COMPARISONS
        && real(changes, ChangeOp::Delete)
            .any(|old| real(changes, ChangeOp::Create).any(|new| new.kind() == old.kind()))
}

/// Whether no input that the preview shows speaks against it.
fn is_twin(old: &Value, created: &Change) -> bool {
    let (kind, old_name) = kind_and_name(urn(old));
    let new_name = kind_and_name(&created.urn).1;
    kind == created.kind()
        && created.properties.iter().all(|property| {
            let mut before = &old["inputs"];
            for part in property_path::parts(&property.path) {
                before = part.parse::<usize>().ok().and_then(|place| before.get(place)).unwrap_or(&before[part]);
            }
            match (before, &property.new) {
                (_, Some(Value::String(new))) if new.contains(MASK) || new == UNKNOWN => true,
                // A provider makes a physical name of the logical one.
                (Value::String(old), Some(Value::String(new))) => {
                    old == new || (old.starts_with(old_name) && new.starts_with(new_name))
                }
                (_, Some(new @ (Value::String(_) | Value::Number(_) | Value::Bool(_)))) => before == new,
                _ => true,
            }
        })
}

/// Pairs of a deleted resource and the created one that is like it and like no other. They are only guesses.
pub fn twins(changes: &[Change], state: &Value) -> Vec<(String, String)> {
    let known: BTreeMap<_, _> = resources(state).iter().map(|resource| (urn(resource), resource)).collect();
    let mut pairs = Vec::new();
    for deleted in real(changes, ChangeOp::Delete) {
        let Some(old) = known.get(deleted.urn.as_str()) else { continue };
        let mut alike: Vec<_> = real(changes, ChangeOp::Create).filter(|created| is_twin(old, created)).collect();
        if alike.len() > 1 {
            alike.retain(|created| kind_and_name(&created.urn).1 == kind_and_name(&deleted.urn).1);
        }
        if let [created] = alike[..] {
            pairs.push((deleted.urn.clone(), created.urn.clone()));
        }
    }
    let is_unique = |new: &String| pairs.iter().filter(|(_, other)| other == new).count() == 1;
    pairs.iter().filter(|(_, new)| is_unique(new)).cloned().collect()
}

fn replace_urn(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) if text == old => new.clone_into(text),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_urn(item, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_urn(field, old, new)),
        _ => {}
    }
}

/// Changes `state` as an alias would. `parents` are those of the preview.
pub fn apply_alias(state: &mut Value, old: &str, new: &str, parents: &BTreeMap<String, String>) {
    let Some(all) = state.pointer_mut("/deployment/resources").and_then(Value::as_array_mut) else { return };
    for fields in all.iter_mut().filter_map(Value::as_object_mut) {
        for (_, value) in fields.iter_mut().filter(|(name, _)| REFERENCES.contains(&name.as_str())) {
            replace_urn(value, old, new);
        }
    }
    // A parent must come before its child, and may be new.
    let mut child = new;
    for _ in 0..parents.len() {
        let (Some(parent), Some(place)) = (parents.get(child), all.iter().position(|one| urn(one) == child)) else {
            break;
        };
        all[place]["parent"] = parent.as_str().into();
        match all.iter().position(|one| urn(one) == parent) {
            Some(later) if later > place => all[place..=later].rotate_right(1),
            Some(_) => {}
            None => all.insert(place, json!({"urn": parent, "type": kind_and_name(parent).0, "custom": false})),
        }
        child = parent;
    }
}

/// Whether a preview of the state with that alias keeps the resource.
pub fn is_kept(new: &str, rehearsed: &[Change]) -> bool {
    rehearsed.iter().all(|change| change.urn != new || change.op == ChangeOp::Update)
}

/// Its type, after those of its parents.
fn types(urn: &str) -> &str {
    urn.split("::").nth(2).unwrap_or_default()
}

enum Alias {
    Name,
    /// It had no parent.
    TopLevel,
    Urn,
}

impl Rename {
    /// The resource option to paste, and the name of its language.
    pub fn alias(&self) -> (&'static str, String) {
        let name = json!(kind_and_name(&self.old).1);
        let urn = json!(self.old);
        let alias = match types(&self.old) {
            old if old == types(&self.new) => Alias::Name,
            old if old.contains('$') => Alias::Urn,
            _ => Alias::TopLevel,
        };
        match (self.runtime.as_str(), alias) {
            ("nodejs" | "bun", Alias::Name) => ("ts", format!("aliases: [{{ name: {name} }}]")),
            ("nodejs" | "bun", Alias::TopLevel) => {
                ("ts", format!("aliases: [{{ name: {name}, parent: pulumi.rootStackResource }}]"))
            }
            ("nodejs" | "bun", Alias::Urn) => ("ts", format!("aliases: [{urn}]")),
            ("python", Alias::Name) => ("python", format!("aliases=[pulumi.Alias(name={name})]")),
            ("python", Alias::TopLevel) => {
                ("python", format!("aliases=[pulumi.Alias(name={name}, parent=pulumi.ROOT_STACK_RESOURCE)]"))
            }
            ("python", Alias::Urn) => ("python", format!("aliases=[{urn}]")),
            ("go", Alias::Name) => ("go", format!("pulumi.Aliases([]pulumi.Alias{{{{Name: pulumi.String({name})}}}})")),
            ("go", Alias::TopLevel) => (
                "go",
                format!(
                    "pulumi.Aliases([]pulumi.Alias{{{{Name: pulumi.String({name}), NoParent: pulumi.Bool(true)}}}})"
                ),
            ),
            ("go", Alias::Urn) => ("go", format!("pulumi.Aliases([]pulumi.Alias{{{{URN: pulumi.URN({urn})}}}})")),
            ("dotnet", Alias::Name) => ("csharp", format!("Aliases = {{ new Alias {{ Name = {name} }} }}")),
            ("dotnet", Alias::TopLevel) => {
                ("csharp", format!("Aliases = {{ new Alias {{ Name = {name}, NoParent = true }} }}"))
            }
            ("dotnet", Alias::Urn) => ("csharp", format!("Aliases = {{ new Alias {{ Urn = {urn} }} }}")),
            ("java", Alias::Name) => ("java", format!(".aliases(Alias.builder().name({name}).build())")),
            ("java", _) => ("java", format!(".aliases(Alias.withUrn({urn}))")),
            _ => ("yaml", format!("aliases: [{urn}]")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        changes::PropertyChange,
        state::tests::{state, thing},
    };

    fn change(op: ChangeOp, name: &str, size: u64) -> Change {
        let properties = vec![PropertyChange { path: "size".into(), old: None, new: Some(size.into()) }];
        Change { properties, ..Change::new(urn(&thing(name)).into(), op) }
    }

    #[test]
    fn a_twin_has_the_same_inputs_and_is_the_only_one() {
        let state = state(vec![thing("old"), thing("other")]);
        let count = |changes: &[Change]| twins(changes, &state).len();
        let deleted = change(ChangeOp::Delete, "old", 1);
        let created = change(ChangeOp::Create, "new", 1);
        assert_eq!(count(&[deleted.clone(), created.clone(), change(ChangeOp::Create, "big", 2)]), 1);
        assert_eq!(count(&[deleted.clone(), change(ChangeOp::Create, "big", 2)]), 0);
        assert_eq!(count(&[deleted.clone(), created.clone(), change(ChangeOp::Create, "newer", 1)]), 0);
        assert_eq!(count(&[deleted, created, change(ChangeOp::Delete, "other", 1)]), 0);
    }

    #[test]
    fn an_alias_brings_the_new_parent_and_the_dependents_along() {
        let old = urn(&thing("db")).to_owned();
        let parent = "urn:pulumi:dev::app::my:Site::site";
        let new = "urn:pulumi:dev::app::my:Site$t:i:Thing::db";
        let mut reader = thing("web");
        reader["dependencies"] = json!([old]);
        let mut state = state(vec![thing("db"), reader]);
        apply_alias(&mut state, &old, new, &[(new.to_owned(), parent.to_owned())].into());
        let all = resources(&state);
        assert_eq!([urn(&all[0]), urn(&all[1])], [parent, new]);
        assert_eq!((&all[1]["parent"], &all[2]["dependencies"]), (&json!(parent), &json!([new])));
        let rename = Rename { old, new: new.into(), runtime: "python".into() };
        assert_eq!(rename.alias().1, r#"aliases=[pulumi.Alias(name="db", parent=pulumi.ROOT_STACK_RESOURCE)]"#);
    }
}
