//! An edit of a stack's state, as a person asks for it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Problem, RunId, StackId, StackRef, Timestamp, config::LockBlock};

const USAGE: &str = "Write `state protect|unprotect|delete|taint STACK RESOURCE…`, `state rename STACK RESOURCE NAME` or \
                     `state move STACK DEST RESOURCE…`.";
const MAX_RESOURCES: usize = 100;

/// A resource is given by its URN, or by its name where that is unique.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Protect(Vec<String>),
    Unprotect(Vec<String>),
    Delete(Vec<String>),
    Taint(Vec<String>),
    Rename { resource: String, name: String },
    Move { resources: Vec<String>, to: String },
    Restore { snapshot: RunId },
}

/// An edit and its stack. The destination of a move is a whole `project/stack` here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackEdit {
    pub stack: StackId,
    pub edit: Edit,
}

/// An edit that someone has said yes to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfirmedEdit {
    pub wanted: StackEdit,
    pub rehearsal: RunId,
    /// From when a comment has shown the rehearsal.
    pub shown_since: Option<Timestamp>,
    pub destination: Option<Destination>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub stack: StackRef,
    pub lock: Option<LockBlock>,
}

/// A move that may have written its destination and not yet its source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenMove {
    pub run: RunId,
    pub wanted: StackEdit,
    pub destination: StackRef,
}

impl OpenMove {
    pub fn sentence(&self) -> String {
        let from = &self.wanted.stack;
        format!(
            "A move from `{from}` to `{}` has not finished, so both may have its resources. Run `recover` on `{from}`.",
            self.destination.id
        )
    }
}

impl Edit {
    /// `words` are those after the stack's name.
    pub fn read(verb: &str, words: &[String]) -> Result<Self, Problem> {
        let resources = words.to_vec();
        let edit = match (verb, words) {
            ("protect", _) => Self::Protect(resources),
            ("unprotect", _) => Self::Unprotect(resources),
            ("delete", _) => Self::Delete(resources),
            ("taint", _) => Self::Taint(resources),
            ("rename", [resource, name]) => Self::Rename { resource: resource.clone(), name: name.clone() },
            ("move", [to, resources @ ..]) => Self::Move { resources: resources.to_vec(), to: to.clone() },
            ("rename" | "move", _) => {
                return Err(Problem::usage(format!("`state {verb}` has the wrong number of words"), USAGE));
            }
            ("history" | "restore", _) => {
                let hint = format!("Run `stackturn state {verb}` on a terminal.");
                return Err(Problem::usage(format!("`state {verb}` does not work in a comment"), hint));
            }
            _ => return Err(Problem::usage("That is not a state edit", USAGE)),
        };
        edit.check()?;
        Ok(edit)
    }

    pub fn check(&self) -> Result<(), Problem> {
        if self.resources().is_empty() && !matches!(self, Self::Restore { .. }) {
            return Err(Problem::usage(format!("`state {}` needs a stack and a resource", self.verb()), USAGE));
        }
        if self.resources().len() > MAX_RESOURCES {
            return Err(Problem::usage(
                "That is too many resources for one edit",
                format!("Name up to {MAX_RESOURCES}."),
            ));
        }
        match self {
            Self::Rename { name, .. } if name.is_empty() || name.contains(char::is_control) => Err(Problem::usage(
                "That is not a valid name for a resource",
                "Give the name that the program has for it.",
            )),
            _ => Ok(()),
        }
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Protect(_) => "protect",
            Self::Unprotect(_) => "unprotect",
            Self::Delete(_) => "delete",
            Self::Taint(_) => "taint",
            Self::Rename { .. } => "rename",
            Self::Move { .. } => "move",
            Self::Restore { .. } => "restore",
        }
    }

    pub fn resources(&self) -> &[String] {
        match self {
            Self::Protect(resources)
            | Self::Unprotect(resources)
            | Self::Delete(resources)
            | Self::Taint(resources)
            | Self::Move { resources, .. } => resources,
            Self::Rename { resource, .. } => std::slice::from_ref(resource),
            Self::Restore { .. } => &[],
        }
    }
}

impl StackEdit {
    pub fn destination(&self) -> Option<StackId> {
        let Edit::Move { to, .. } = &self.edit else { return None };
        to.parse().ok()
    }

    /// As a command has it, from `state` on.
    pub fn as_typed(&self) -> String {
        let mut words = vec![self.stack.to_string()];
        words.extend(self.destination().map(|to| to.to_string()));
        words.extend_from_slice(self.edit.resources());
        match &self.edit {
            Edit::Rename { name, .. } => words.push(name.clone()),
            Edit::Restore { snapshot } => words.push(snapshot.to_string()),
            _ => {}
        }
        for word in words.iter_mut().filter(|word| word.contains(char::is_whitespace)) {
            *word = format!("\"{word}\"");
        }
        format!("state {} {}", self.edit.verb(), words.join(" "))
    }
}
