//! Tokens for the API that act as a person, or that the operator has limited to some stacks and operations.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Problem, StackId, Timestamp,
    pattern::Pattern,
    run::{Actor, Op},
};

const DAY: u64 = 24 * 3600;

/// What a token may do to the stacks that it covers. Each includes `read`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    Read,
    Preview,
    Drift,
    Up,
    Refresh,
    Destroy,
    Recover,
    Cancel,
    Release,
    Promote,
    Rollback,
    Resume,
    Redeploy,
    Verify,
    /// Edits and snapshots.
    State,
    Secret,
    Freeze,
    /// Reporting a change that the wrapper or watch mode has made.
    Laptop,
}

impl Permission {
    /// For a run that is submitted.
    pub fn to_submit(op: Op) -> Self {
        match op {
            Op::Preview => Self::Preview,
            Op::Drift => Self::Drift,
            Op::Up | Op::Hook => Self::Up,
            Op::Refresh => Self::Refresh,
            Op::Destroy => Self::Destroy,
            Op::Recover => Self::Recover,
            Op::State => Self::State,
            Op::Secret => Self::Secret,
            Op::Verify => Self::Verify,
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rights {
    /// Those that this GitHub user has at each use.
    Person(String),
    Limited(Scope),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    /// Globs over `owner/name`, or over whole URLs.
    pub repos: Vec<String>,
    /// Globs over `project/stack`.
    pub stacks: Vec<String>,
    pub operations: Vec<Permission>,
}

/// All that is known of a token but its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub id: String,
    pub name: String,
    pub rights: Rights,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl Scope {
    /// `repo` is a repository's key.
    pub fn covers(&self, repo: &str, stack: &StackId) -> bool {
        let has_repo =
            |glob: &String| Pattern::path(&glob.to_lowercase()).is_ok_and(|glob| glob.is_match(&repo.to_lowercase()));
        let has_stack = |glob: &String| Pattern::stack(glob).is_ok_and(|glob| glob.is_match(stack.as_str()));
        self.repos.iter().any(has_repo) && self.stacks.iter().any(has_stack)
    }

    pub fn permits(&self, permission: Permission) -> bool {
        permission == Permission::Read || self.operations.contains(&permission)
    }

    fn check(&self) -> Result<(), Problem> {
        if self.repos.is_empty() || self.stacks.is_empty() || self.operations.is_empty() {
            return Err(Problem::usage(
                "a named token needs repositories, stacks and operations",
                "Give at least one of each.",
            ));
        }
        for glob in self.repos.iter().chain(&self.stacks) {
            Pattern::path(glob)?;
        }
        Ok(())
    }
}

impl Token {
    pub fn new(id: String, name: &str, rights: Rights, life: Duration, now: Timestamp) -> Result<Self, Problem> {
        if StackId::new("token", name).is_err() {
            return Err(Problem::usage(
                format!("`{name}` is not a token's name"),
                "Use letters, digits, `-`, `_` and `.`.",
            ));
        }
        let most_days = match &rights {
            Rights::Person(_) => 90,
            Rights::Limited(scope) => scope.check().map(|()| 366)?,
        };
        if life.is_zero() || life.as_secs() > most_days * DAY {
            return Err(Problem::usage(
                format!("such a token can last {most_days} days at most"),
                "Give a shorter time, such as `30d`.",
            ));
        }
        Ok(Self { id, name: name.to_owned(), rights, created: now, expires: now.plus(life) })
    }

    pub fn owner(&self) -> Option<&str> {
        if let Rights::Person(login) = &self.rights { Some(login) } else { None }
    }

    pub fn actor(&self) -> Actor {
        let token = format!("{} ({})", self.name, self.id);
        match self.owner() {
            Some(login) => Actor::PersonalToken { login: login.to_owned(), token },
            None => Actor::NamedToken { name: format!("token:{}", self.name), token },
        }
    }

    /// What it may do, as the end of a sentence.
    pub fn describe(&self) -> String {
        match &self.rights {
            Rights::Person(login) => format!("acts as {login}"),
            Rights::Limited(scope) => {
                let operations: Vec<_> = scope.operations.iter().map(|permission| permission.name()).collect();
                format!("may {} on {} in {}", operations.join(", "), scope.stacks.join(", "), scope.repos.join(", "))
            }
        }
    }
}
