//! Pulumi's property values: its markers for secrets and unknowns, its paths, and the differences between two.

use std::collections::BTreeSet;

use serde_json::Value;

pub(super) use crate::changes::UNKNOWN;
use crate::{changes::PropertyChange, redact::MASK};

const SIGNATURE_KEY: &str = "4dabf18193072939515e22adb298388d";
const SECRET_SIGNATURE: &str = "1b47061264138c4ac30d75fd1eb44270";
pub const UNKNOWN_VALUE: &str = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";
const LONGEST_PATH: usize = 300;

/// Replaces secrets, unknowns and assets by short texts, and drops the `__` keys that Pulumi hides too.
pub fn simplify(value: &mut Value) {
    match value {
        Value::String(text) if text == UNKNOWN_VALUE => *text = UNKNOWN.into(),
        Value::Array(items) => {
            for item in items {
                simplify(item);
            }
        }
        Value::Object(map) => match map.get(SIGNATURE_KEY).and_then(Value::as_str) {
            Some(SECRET_SIGNATURE) => *value = MASK.into(),
            Some(_) => {
                let identity = ["hash", "urn"].iter().find_map(|key| Some((key, map.get(*key)?.as_str()?)));
                *value = identity.map_or(UNKNOWN.into(), |(key, text)| format!("[{key} {text}]")).into();
            }
            None => {
                map.retain(|key, _| !key.starts_with("__"));
                for item in map.values_mut() {
                    simplify(item);
                }
            }
        },
        _ => {}
    }
}

pub fn holds_secret(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(MASK),
        Value::Array(items) => items.iter().any(holds_secret),
        Value::Object(map) => map.values().any(holds_secret),
        _ => false,
    }
}

/// The value at a path such as `settings.ports[1]` or `tags["a.b"]`. A path into a secret gives the mask.
pub fn lookup<'a>(mut value: &'a Value, mut path: &str) -> Option<&'a Value> {
    while !path.is_empty() && value != MASK && value != UNKNOWN {
        path = path.trim_start_matches('.');
        if path.starts_with("[\"") {
            let mut key = serde_json::Deserializer::from_str(&path[1..]).into_iter::<String>();
            value = value.get(key.next()?.ok()?)?;
            path = path.get(key.byte_offset() + 2..)?;
        } else if let Some(rest) = path.strip_prefix('[') {
            let (index, rest) = rest.split_once(']')?;
            value = value.get(index.parse::<usize>().ok()?)?;
            path = rest;
        } else {
            let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
            value = value.get(key)?;
            path = rest;
        }
    }
    Some(value)
}

pub fn child_path(parent: &str, key: &str) -> String {
    if key.is_empty() || key.contains(['.', '[', ']', '"', ' ']) {
        format!("{parent}[{}]", Value::from(key))
    } else if parent.is_empty() {
        key.to_owned()
    } else {
        format!("{parent}.{key}")
    }
}

/// Whether `path` is `outer`, or a place inside it.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Roughly the bytes of its JSON.
pub fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(map) => map.iter().map(|(key, item)| key.len() + weight(item)).sum(),
        _ => 0,
    }
}

/// Appends the places under `path` where `old` and `new` differ.
pub fn compare(path: &str, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<PropertyChange>) {
    match (old, new) {
        _ if old == new => {}
        // Each place inside would repeat the long path.
        _ if path.len() > LONGEST_PATH => {
            found.push(PropertyChange { path: path.to_owned(), old: old.cloned(), new: new.cloned() });
        }
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                compare(&child_path(path, key), old.get(key), new.get(key), found);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(&format!("{path}[{index}]"), Some(old), Some(new), found);
            }
        }
        _ => found.push(PropertyChange { path: path.to_owned(), old: old.cloned(), new: new.cloned() }),
    }
}

/// The outputs in what `pulumi stack export` prints, with secrets masked.
pub fn stack_outputs(state: &Value) -> Value {
    let stack = state["deployment"]["resources"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|resource| resource["type"] == super::STACK_TYPE);
    let mut outputs =
        stack.and_then(|stack| stack.get("outputs")).cloned().unwrap_or(Value::Object(Default::default()));
    simplify(&mut outputs);
    outputs
}
