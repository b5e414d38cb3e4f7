//! Secrets that a deploy has left in the state in the clear, because the program did not mark them.
//!
//! A later run may not know such a value: it is another job's, or it has been rotated since. So the deploy notes where
//! each one stands, and the later run reads it from there in order to mask it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    changes::mark,
    digest,
    events::values::{child_path, simplify},
    redact::{MASK, Redactor},
    report::Report,
};

const MOST_PLACES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSecrets {
    /// One for each secret.
    places: Vec<Place>,
    /// The digest of the texts of which these are all the secrets. `None` if there were too many.
    covers: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
    /// A mark of the resource and the path.
    text: String,
    start: usize,
    end: usize,
    /// Enough of a digest to tell that the secret still stands there.
    check: String,
}

/// What a state has in the clear, each after a mark of its resource and path.
pub struct ClearTexts(Vec<(String, String)>);

fn check(secret: &str) -> String {
    digest([secret])[..4].to_owned()
}

impl ClearTexts {
    /// `state` is what `pulumi stack export` prints.
    pub fn of(state: &Value) -> Self {
        let mut texts = Self(Vec::new());
        for resource in state["deployment"]["resources"].as_array().into_iter().flatten() {
            for part in ["id", "inputs", "outputs"] {
                let mut value = resource[part].clone();
                simplify(&mut value);
                texts.add(resource["urn"].as_str().unwrap_or_default(), part, value);
            }
        }
        // A refresh may write the resources in another order.
        texts.0.sort();
        texts
    }

    fn add(&mut self, urn: &str, path: &str, value: Value) {
        match value {
            Value::String(text) => self.0.push((mark(&[urn, path]), text)),
            Value::Number(number) => self.0.push((mark(&[urn, path]), number.to_string())),
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.add(urn, &format!("{path}[{index}]"), item);
                }
            }
            Value::Object(map) => {
                for (key, item) in map {
                    self.add(urn, &child_path(path, &key), item);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> String {
        digest(self.0.iter().flat_map(|(place, text)| [place, text]))[..16].to_owned()
    }
}

impl StoredSecrets {
    /// Where the secrets that `redactor` knows stand in the state.
    pub fn find(texts: &ClearTexts, redactor: &Redactor) -> Self {
        let mut found = Vec::new();
        let mut places = Vec::new();
        for (place, text) in &texts.0 {
            for (start, end) in redactor.spans(text) {
                let secret = &text[start..end];
                if found.contains(&secret) {
                    continue;
                }
                if places.len() == MOST_PLACES {
                    return Self { places, covers: None };
                }
                found.push(secret);
                places.push(Place { text: place.clone(), start, end, check: check(secret) });
            }
        }
        Self { places, covers: Some(texts.digest()) }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Those that still stand where they stood.
    pub fn read<'a>(&self, texts: &'a ClearTexts) -> Vec<&'a str> {
        let mut secrets = Vec::new();
        for place in &self.places {
            for (_, text) in texts.0.iter().filter(|(mark, _)| *mark == place.text) {
                secrets.extend(text.get(place.start..place.end).filter(|secret| check(secret) == place.check));
            }
        }
        secrets
    }

    /// False once something else has changed the state, which may then hold secrets that no one has looked for.
    pub fn covers(&self, texts: &ClearTexts) -> bool {
        self.covers == Some(texts.digest())
    }
}

/// For a state that may hold a secret which this run cannot recognise. `is_refresh` says that the new values are the
/// real resources', and not the program's.
pub fn hide_stored_values(report: &mut Report, is_refresh: bool) {
    let properties = report.changes.iter_mut().flat_map(|change| &mut change.properties);
    let mut has_hidden = false;
    for property in properties.chain(&mut report.output_changes) {
        let new = property.new.as_mut().filter(|_| is_refresh);
        for value in property.old.iter_mut().chain(new).filter(|value| !value.is_boolean()) {
            *value = MASK.into();
            has_hidden = true;
        }
    }
    if has_hidden {
        let why = "Values from the state are hidden, because one may hold an `only: up` secret that this run cannot \
                   recognise. The stack's next deploy notes where those are.";
        report.warnings.push(why.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(url: &str) -> ClearTexts {
        let resource = json!({"urn": "db", "inputs": {"login": [{"url": url}]}, "outputs": {"echo": url}});
        ClearTexts::of(&json!({"deployment": {"resources": [resource]}}))
    }

    #[test]
    fn a_later_run_finds_the_secret_by_a_note_that_does_not_hold_it() {
        let mut redactor = Redactor::default();
        redactor.add("hunter2");
        let deployed = state("pg://é:hunter2@db");
        let noted = StoredSecrets::find(&deployed, &redactor);
        assert!(!json!(noted).to_string().contains("hunter2"));
        assert_eq!((noted.read(&deployed), noted.covers(&deployed)), (vec!["hunter2"], true));
        for changed in [state("pg://é:hunter3@db"), state("pg://é"), state("pg://éééééééééé")] {
            assert_eq!((noted.read(&changed), noted.covers(&changed)), (vec![], false));
        }
    }
}
