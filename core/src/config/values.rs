//! Values for a stack's Pulumi config, and the `pulumi config` commands that set them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Problem, property_path::parts, yaml};

/// By key or path. A map has been taken apart into a path for each of its entries, so that it adds to the stack's own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigValues(pub BTreeMap<String, Value>);

/// One run of `pulumi config`.
#[derive(Debug, PartialEq, Eq)]
pub enum ConfigEdit {
    Set {
        key: String,
        text: String,
    },
    /// `kind` is for `--type`, where Pulumi would guess another.
    SetPath {
        path: String,
        text: String,
        kind: Option<&'static str>,
    },
    RemovePath(String),
}

fn may_be_path(key: &str) -> bool {
    key.contains(['.', '['])
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn entry_path(parent: &str, key: &str) -> String {
    format!("{parent}[{}]", Value::from(key))
}

fn expanded(value: &Value, expand: &dyn Fn(&String) -> String) -> Value {
    match value {
        Value::String(text) => expand(text).into(),
        Value::Array(items) => items.iter().map(|item| expanded(item, expand)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (expand(key), expanded(item, expand))).collect(),
        other => other.clone(),
    }
}

fn has_gap(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty() || items.iter().any(has_gap),
        Value::Object(map) => map.is_empty() || map.values().any(has_gap),
        _ => false,
    }
}

impl ConfigValues {
    /// Of `KEY=VALUE` pairs.
    pub fn of_texts(pairs: &BTreeMap<String, String>) -> Self {
        let mut values = Self::default();
        for (key, text) in pairs {
            values.put(key.clone(), yaml::scalar(text));
        }
        values
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether [`Self::edits`] needs to know the stack's keys.
    pub fn has_paths(&self) -> bool {
        self.0.keys().any(|key| may_be_path(key))
    }

    pub fn insert(&mut self, key: &str, value: Value) -> Result<(), Problem> {
        if has_gap(&value) {
            let cause = format!("`{key}` has an empty value, list or map, which `pulumi config` cannot set");
            return Err(Problem::usage(cause, "Write `\"\"` for empty text, or put the value into the stack file."));
        }
        self.put(key.to_owned(), value);
        Ok(())
    }

    fn put(&mut self, key: String, value: Value) {
        if let Value::Object(map) = value {
            for (name, item) in map {
                self.put(entry_path(&key, &name), item);
            }
            return;
        }
        // The later value counts, however each has spelt the path. `a.b` and `a.b.c` may be two plain keys.
        self.0.retain(|known, _| {
            let is_plain = !known.contains('[') && !key.contains('[');
            is_plain || !parts(known).starts_with(&parts(&key))
        });
        let is_text = !may_be_path(&key) && !value.is_array();
        self.0.insert(key, if is_text { text_of(&value).into() } else { value });
    }

    /// Lays `later` over these, with `expand` applied to its keys and texts.
    pub fn add(&mut self, later: &Self, expand: &dyn Fn(&String) -> String) {
        for (key, value) in &later.0 {
            self.put(expand(key), expanded(value, expand));
        }
    }

    /// `present` are the keys that the stack has, each with its namespace.
    pub fn edits(&self, project: &str, present: &BTreeSet<String>) -> Vec<ConfigEdit> {
        let mut edits = Vec::new();
        for (key, value) in &self.0 {
            let (namespace, name) =
                key.split_once(':').filter(|(first, _)| !may_be_path(first)).unwrap_or((project, key));
            let root = name.split(['.', '[']).next().unwrap_or_default();
            let has = |name: &str| present.contains(&format!("{namespace}:{name}"));
            let is_nested = value.is_array() || key.contains('[');
            let is_plain_key = !is_nested && (!may_be_path(name) || has(name));
            // Nothing says which of the two the program reads. A provider would refuse the plain one.
            let may_be_either = !is_nested && !has(root) && namespace == project;
            if is_plain_key || may_be_either {
                edits.push(ConfigEdit::Set { key: key.clone(), text: text_of(value) });
            }
            if value.is_array() {
                edits.push(ConfigEdit::RemovePath(key.clone()));
            }
            if !is_plain_key {
                add_leaves(&mut edits, key.clone(), value);
            }
        }
        edits
    }
}

fn add_leaves(edits: &mut Vec<ConfigEdit>, path: String, value: &Value) {
    match value {
        Value::Array(items) => {
            for (place, item) in items.iter().enumerate() {
                add_leaves(edits, format!("{path}[{place}]"), item);
            }
        }
        Value::Object(map) => {
            for (key, item) in map {
                add_leaves(edits, entry_path(&path, key), item);
            }
        }
        _ => {
            let text = text_of(value);
            let looks_typed = matches!(text.as_str(), "true" | "false") || text.parse::<i128>().is_ok();
            let kind = match value {
                Value::String(_) if looks_typed => Some("string"),
                Value::Number(_) if !looks_typed => Some("float"),
                _ => None,
            };
            edits.push(ConfigEdit::SetPath { path, text, kind });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::settings;

    fn edits(config: &str, present: &[&str]) -> String {
        let present = present.iter().map(|key| (*key).to_owned()).collect();
        let shown =
            settings(&format!("config: {config}")).config.edits("web", &present).into_iter().map(|edit| match edit {
                ConfigEdit::Set { key, text } => format!("{key}={text}"),
                ConfigEdit::SetPath { path, text, kind } => format!("path {path}={text} {}", kind.unwrap_or_default()),
                ConfigEdit::RemovePath(path) => format!("remove {path}"),
            });
        shown.map(|line| line.trim_end().to_owned()).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn a_dotted_key_is_a_path_unless_the_stack_has_that_very_key() {
        assert_eq!(edits("{'web:db.name': x}", &["web:db"]), "path web:db.name=x");
        assert_eq!(edits("{log.level: x}", &["web:log.level", "web:log"]), "log.level=x");
        assert_eq!(edits("{log.level: x}", &[]), "log.level=x; path log.level=x");
        assert_eq!(edits("{'aws:defaultTags.tags.a': x}", &[]), "path aws:defaultTags.tags.a=x");
    }

    #[test]
    fn values_keep_their_spelling_and_their_type() {
        assert_eq!(edits("{a: 1.10, b: no, c: 007, d: é, e: 0x1F}", &[]), "a=1.10; b=no; c=007; d=é; e=0x1F");
        assert_eq!(
            edits("{db: {a.b: 1.10, id: '12', on: true, port: 12, share: 0.5, zones: [a, {b: 1}]}}", &[]),
            r#"path db["a.b"]=1.10; path db["id"]=12 string; path db["on"]=true; path db["port"]=12; "#.to_owned()
                + r#"path db["share"]=0.5 float; remove db["zones"]; path db["zones"][0]=a; path db["zones"][1]["b"]=1"#
        );
    }

    #[test]
    fn the_later_of_two_spellings_counts() {
        let mut values = settings("config: {db: {name: first, size: 1}}").config;
        values.add(&settings("config: {db.name: second}").config, &String::clone);
        assert_eq!(serde_json::json!(values), serde_json::json!({"db.name": "second", "db[\"size\"]": 1}));
    }
}
