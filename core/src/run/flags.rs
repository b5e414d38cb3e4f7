//! The options of Pulumi's that people can give to a run.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Op;
use crate::Problem;

const EVERY_OP: &[Op] = &[Op::Preview, Op::Up, Op::Refresh, Op::Destroy];

/// Each option's name, and the operations that take it.
pub const OPTIONS: [(&str, &[Op]); 10] = [
    ("refresh", &[Op::Preview, Op::Up, Op::Destroy]),
    ("replace", &[Op::Preview, Op::Up]),
    ("exclude", EVERY_OP),
    ("target-dependents", EVERY_OP),
    ("exclude-dependents", EVERY_OP),
    ("exclude-protected", &[Op::Destroy]),
    ("ignore-protect", &[Op::Preview, Op::Up, Op::Destroy]),
    ("continue-on-error", &[Op::Up, Op::Destroy]),
    ("run-program", &[Op::Preview, Op::Up, Op::Refresh, Op::Destroy, Op::Recover]),
    ("parallel", EVERY_OP),
];

/// Pulumi's options of the same names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Flags {
    pub refresh: bool,
    /// `--refresh=false`, for a project that refreshes by default.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_refresh: bool,
    pub replace: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub exclude: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub target_dependents: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exclude_dependents: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exclude_protected: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_protect: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continue_on_error: bool,
    /// It takes the place of the stack's `run_program`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_program: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallel: Option<u32>,
}

/// One option as it was given.
enum Given {
    Switch { is_on: bool },
    Value(String),
}

/// An option with a value, as a comment's command takes it, after a space.
pub(super) fn typed(name: &str, value: &str) -> String {
    let quote = if value.contains(char::is_whitespace) { "\"" } else { "" };
    format!(" --{name} {quote}{value}{quote}")
}

fn is_taken(name: &str, op: Op) -> bool {
    OPTIONS.iter().any(|(known, ops)| *known == name && ops.contains(&op))
}

impl Flags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// False if `name` is no option that is only on or off.
    pub fn switch(&mut self, name: &str, is_on: bool) -> bool {
        match name {
            "refresh" => {
                self.refresh = is_on;
                self.no_refresh = !is_on;
            }
            "target-dependents" => self.target_dependents = is_on,
            "exclude-dependents" => self.exclude_dependents = is_on,
            "exclude-protected" => self.exclude_protected = is_on,
            "ignore-protect" => self.ignore_protect = is_on,
            "continue-on-error" => self.continue_on_error = is_on,
            "run-program" => self.run_program = Some(is_on),
            _ => return false,
        }
        true
    }

    fn given(&self) -> Vec<(&'static str, Given)> {
        let mut given = Vec::new();
        if self.refresh || self.no_refresh {
            given.push(("refresh", Given::Switch { is_on: self.refresh }));
        }
        for (name, urns) in [("replace", &self.replace), ("exclude", &self.exclude)] {
            given.extend(urns.iter().map(|urn| (name, Given::Value(urn.clone()))));
        }
        for (name, is_on) in [
            ("target-dependents", self.target_dependents),
            ("exclude-dependents", self.exclude_dependents),
            ("exclude-protected", self.exclude_protected),
            ("ignore-protect", self.ignore_protect),
            ("continue-on-error", self.continue_on_error),
        ] {
            if is_on {
                given.push((name, Given::Switch { is_on }));
            }
        }
        given.extend(self.run_program.map(|is_on| ("run-program", Given::Switch { is_on })));
        given.extend(self.parallel.map(|count| ("parallel", Given::Value(count.to_string()))));
        given
    }

    /// `command` is the name by which someone has asked for `op`. With no `op`, it takes none of them.
    pub fn check(&self, command: &str, op: Option<Op>) -> Result<(), Problem> {
        for (name, _) in self.given() {
            if !op.is_some_and(|op| is_taken(name, op)) {
                return Err(Problem::usage(format!("`{command}` takes no `--{name}`"), "Leave it out."));
            }
        }
        Ok(())
    }

    /// Whether a preview with these shows all that a run with `other` would do.
    pub fn previews_like(&self, other: &Self) -> bool {
        self.refresh == other.refresh
            && self.no_refresh == other.no_refresh
            && self.replace == other.replace
            && self.ignore_protect == other.ignore_protect
    }

    /// Without those that only the deploy takes.
    pub fn for_preview(&self) -> Self {
        Self { continue_on_error: false, ..self.clone() }
    }

    /// As a comment's command takes them, each after a space.
    pub fn as_typed(&self) -> String {
        let mut text = String::new();
        for (name, given) in self.given() {
            text += &match given {
                Given::Switch { is_on: true } => format!(" --{name}"),
                Given::Switch { is_on: false } => format!(" --{name}=false"),
                Given::Value(value) => typed(name, &value),
            };
        }
        text
    }

    /// Those that Pulumi's `op` takes. Whether the program runs is decided apart from them.
    pub fn arguments(&self, op: Op) -> Vec<String> {
        let mut arguments = Vec::new();
        for (name, given) in self.given() {
            if is_taken(name, op) && name != "run-program" {
                arguments.push(match given {
                    Given::Switch { is_on } => format!("--{name}={is_on}"),
                    Given::Value(value) => format!("--{name}={value}"),
                });
            }
        }
        arguments
    }
}
