//! The step's inputs. They arrive as one JSON object in a variable, so none is ever part of a script's text.

use std::{collections::BTreeMap, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;
use stackturn_core::{Problem, yaml};

pub const VARIABLE: &str = "STACKTURN_INPUTS";

pub struct Inputs(BTreeMap<String, String>);

impl Inputs {
    pub fn parse(json: &str) -> Result<Self, Problem> {
        let outside = |_| {
            Problem::usage(
                format!("`{VARIABLE}` does not hold the step's inputs"),
                "This command is for the GitHub Action. Use that in a workflow.",
            )
        };
        let values: BTreeMap<String, Value> = serde_json::from_str(json).map_err(outside)?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        // GitHub ignores the case of an input's name.
        Ok(Self(
            values
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.to_lowercase(), text(value)))
                .collect(),
        ))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_lowercase()).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool, Problem> {
        let wrong = |text| Problem::usage(format!("the input `{name}` is `{text}`"), "Write `true` or `false`.");
        self.text(name).map_or(Ok(default), |text| text.to_lowercase().parse().map_err(|_| wrong(text)))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        self.flag_or(name, false)
    }

    /// Split at line ends and commas. In a list of URNs, a comma counts only before the next URN.
    pub fn list(&self, name: &str) -> Vec<String> {
        let mut items: Vec<String> = Vec::new();
        for line in self.text(name).unwrap_or_default().lines() {
            for (index, piece) in line.split(',').enumerate() {
                let continues = index > 0
                    && !piece.trim().is_empty()
                    && !piece.trim().starts_with("urn:")
                    && !piece.trim().starts_with('*');
                match items.last_mut().filter(|last| continues && last.starts_with("urn:")) {
                    Some(urn) => urn.extend([",", piece.trim_end()]),
                    None => items.push(piece.trim().to_owned()),
                }
            }
        }
        items.retain(|item| !item.is_empty());
        items
    }

    /// A block scalar that ends the input keeps its last line ending.
    pub fn yaml<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Problem> {
        self.text(name).map_or(Ok(T::default()), |text| yaml::parse(name, &format!("{text}\n")))
    }

    pub fn lock_timeout(&self) -> Result<Duration, Problem> {
        let text = self.text("lock-timeout").unwrap_or("1h");
        humantime::parse_duration(text)
            .map_err(|_| Problem::usage(format!("the input `lock-timeout` is `{text}`"), "Write it as `30m` or `2h`."))
    }
}
