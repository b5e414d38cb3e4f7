//! Names, checked once at the edge so that they are safe in paths, URLs and argument lists.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Problem;

/// A hex SHA-256 over `parts`, in which their boundaries count.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize())
}

fn is_name(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_pair(text: &str) -> bool {
    text.split_once('/').is_some_and(|(first, second)| is_name(first) && is_name(second))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $what:literal, $hint:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Problem;

            fn try_from(text: String) -> Result<Self, Problem> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) { Ok(Self(text)) } else { Err(Problem::usage(format!("`{text}` is not {}", $what), $hint)) }
            }
        }

        impl FromStr for $name {
            type Err = Problem;

            fn from_str(text: &str) -> Result<Self, Problem> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_string!(
    /// One Pulumi stack, written `project/stack`.
    StackId,
    "a stack",
    "Write `project/stack`, with letters, digits, `-`, `_` and `.` in each name.",
    is_pair
);
checked_string!(
    /// A GitHub repository, written `owner/name`.
    RepoName,
    "a repository",
    "Write `owner/name`.",
    is_pair
);
checked_string!(
    /// A full git commit id.
    CommitSha,
    "a full commit id",
    "Give all 40 hex digits.",
    |text| matches!(text.len(), 40 | 64) && is_hex(text)
);
checked_string!(
    /// A run's id. It derives from what caused the run, so a repeated cause names the same run.
    RunId,
    "a run id",
    "`stackturn runs list` shows the ids.",
    |text| text.len() == 20 && is_hex(text)
);

impl StackId {
    pub fn new(project: &str, stack: &str) -> Result<Self, Problem> {
        format!("{project}/{stack}").try_into()
    }

    pub fn project(&self) -> &str {
        halves(&self.0).0
    }

    pub fn stack(&self) -> &str {
        halves(&self.0).1
    }

    /// The review stack that the pull request `number` gets of this template.
    pub fn for_pull(&self, number: u64) -> Result<Self, Problem> {
        format!("{self}-pr-{number}").try_into()
    }

    /// The template, if this is the name of one of that pull request's review stacks.
    pub fn template_for(&self, number: u64) -> Option<Self> {
        self.0.strip_suffix(&format!("-pr-{number}"))?.parse().ok()
    }

    /// The stack that a StackReference names: `org/project/stack`, or `[org/]stack` in the same project.
    pub fn referenced(&self, name: &str) -> Option<Self> {
        match name.split('/').collect::<Vec<_>>()[..] {
            [_, project, stack] => Self::new(project, stack).ok(),
            [_, stack] | [stack] => Self::new(self.project(), stack).ok(),
            _ => None,
        }
    }
}

impl RepoName {
    /// GitHub ignores the case of a name, so this is the spelling for keys.
    pub fn lower_case(&self) -> String {
        self.0.to_lowercase()
    }

    pub fn owner(&self) -> &str {
        halves(&self.0).0
    }

    pub fn name(&self) -> &str {
        halves(&self.0).1
    }
}

/// The stack's own name, out of `stack`, `org/stack` or `org/project/stack`.
pub fn short_stack_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

fn halves(pair: &str) -> (&str, &str) {
    pair.split_once('/').unwrap_or_default()
}

impl CommitSha {
    pub fn short(&self) -> &str {
        &self.0[..7]
    }
}

impl RunId {
    pub fn derive(parts: &[&str]) -> Self {
        Self(digest(parts)[..20].to_owned())
    }
}

/// A stack and its project's folder, which tells equal project names apart. [`crate::rules::identity`] follows a move.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StackRef {
    pub id: StackId,
    /// Relative to the repository's root, which is the empty string.
    pub dir: String,
}

impl StackRef {
    pub fn key(&self) -> String {
        format!("{}@{}", self.id, self.dir)
    }
}
