//! Pulumi marks each side of a change by itself. A value that becomes secret is still in the clear on the old side, and
//! an input stays in the clear when only its output is secret.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::values::{UNKNOWN, child_path, compare, holds_secret, is_within, lookup};
use crate::{changes::PropertyChange, redact::MASK};

/// Both sides of a change, as they may be shown.
pub struct Sides<'a> {
    pub old: Value,
    pub new: Value,
    unhidden: (&'a Value, &'a Value),
}

impl<'a> Sides<'a> {
    pub fn new(old: &'a Value, new: &'a Value) -> Self {
        let mut sides = Self { old: old.clone(), new: new.clone(), unhidden: (old, new) };
        hide_like(&mut sides.old, new);
        hide_like(&mut sides.new, old);
        sides
    }

    pub fn at(&self, path: &str) -> PropertyChange {
        PropertyChange {
            path: path.to_owned(),
            old: lookup(&self.old, path).cloned(),
            new: lookup(&self.new, path).cloned(),
        }
    }

    /// It includes those that hiding has made look the same.
    pub fn differences(&self) -> Vec<PropertyChange> {
        let mut found = Vec::new();
        compare("", Some(self.unhidden.0), Some(self.unhidden.1), &mut found);
        for property in &mut found {
            *property = self.at(&property.path);
        }
        found
    }
}

/// Masks whatever in `value` stands where `other`, the other side of its change, has a secret.
fn hide_like(value: &mut Value, other: &Value) {
    if !holds_secret(other) || value == UNKNOWN {
        return;
    }
    match (value, other) {
        (Value::Object(map), Value::Object(others)) => {
            for (key, item) in map {
                hide_like(item, others.get(key).unwrap_or(&Value::Null));
            }
        }
        (Value::Array(items), Value::Array(others)) => hide_items_like(items, others),
        (value, other) if other == MASK || !holds_secret(value) => *value = MASK.into(),
        _ => {}
    }
}

/// Items move. So where the other side has more secrets, any item that it lacks may be one of them.
fn hide_items_like(items: &mut [Value], others: &[Value]) {
    let count_secrets = |list: &[Value]| list.iter().filter(|item| holds_secret(item)).count();
    let has_new_secret = count_secrets(others) > count_secrets(items);
    let in_the_other: HashSet<&Value> = others.iter().collect();
    for (place, item) in items.iter_mut().enumerate() {
        if in_the_other.contains(item) {
            continue;
        }
        match others.get(place) {
            Some(other) if holds_secret(other) => hide_like(item, other),
            _ if has_new_secret && !holds_secret(item) => *item = MASK.into(),
            _ => {}
        }
    }
}

/// The paths of the outputs that are secret as a whole, as `additionalSecretOutputs` makes them.
pub fn secret_outputs(outputs: &Value) -> impl Iterator<Item = String> {
    let secrets = outputs.as_object().into_iter().flatten().filter(|(_, value)| *value == MASK);
    secrets.map(|(name, _)| child_path("", name))
}

/// Masks both sides of each property at or below one of `paths`.
pub fn hide_paths(properties: &mut [PropertyChange], paths: &BTreeSet<String>) {
    for property in properties {
        if paths.iter().any(|path| is_within(&property.path, path)) {
            for value in property.old.iter_mut().chain(&mut property.new) {
                *value = MASK.into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_secret_on_one_side_is_hidden_on_the_other() {
        let cases = [
            (json!({"password": "x", "size": 1}), json!({"password": MASK}), json!({"password": MASK, "size": 1})),
            (json!({"login": {"password": "x"}}), json!({"login": MASK}), json!({"login": MASK})),
            (json!("pg://u:x@db"), json!({"password": MASK}), json!(MASK)),
            (json!("pg://u:x@db"), json!("pg://u:[secret]@db"), json!(MASK)),
            (json!("pg://u:[secret]@a"), json!("pg://u:[secret]@b"), json!("pg://u:[secret]@a")),
            (json!(["x", "y"]), json!(["y", MASK]), json!([MASK, "y"])),
            (json!(["x"]), json!(["y", "z", MASK]), json!([MASK])),
            (json!(["a", MASK]), json!(["b", MASK]), json!(["a", MASK])),
            (json!([{"name": "a", "value": "x"}]), json!([{"value": MASK}]), json!([{"name": "a", "value": MASK}])),
            (json!(UNKNOWN), json!(MASK), json!(UNKNOWN)),
            (json!("x"), json!("y"), json!("x")),
        ];
        for (mut value, other, expected) in cases {
            hide_like(&mut value, &other);
            assert_eq!(value, expected, "against {other}");
        }
    }
}
