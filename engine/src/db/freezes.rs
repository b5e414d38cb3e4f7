//! Freezes that an operator has set with no commit.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{StackId, config::Settings, freeze::Freeze, pattern::Pattern, record::Record, run::Repo};

use crate::Records;

const ID: &str = "all";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerFreeze {
    /// A glob over `project/stack`.
    pub stacks: String,
    /// With none, it holds in every repository.
    pub repo: Option<String>,
    pub by: String,
    #[serde(flatten)]
    pub freeze: Freeze,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Freezes(pub Vec<ServerFreeze>);

impl Record for Freezes {
    const KIND: &'static str = "freezes";
}

impl ServerFreeze {
    pub fn holds_in(&self, repo: &Repo) -> bool {
        self.repo.as_ref().is_none_or(|key| key.eq_ignore_ascii_case(&repo.key()))
    }
}

/// The server's freezes, ready to be asked about many stacks.
pub struct Matchers<'a>(Vec<(&'a ServerFreeze, Pattern)>);

impl<'a> Matchers<'a> {
    pub fn covering(&self, repo: &Repo, stack: &StackId) -> impl Iterator<Item = &'a ServerFreeze> {
        self.0.iter().filter(|(set, glob)| glob.is_match(stack.as_str()) && set.holds_in(repo)).map(|(set, _)| *set)
    }
}

impl Freezes {
    pub fn matchers(&self) -> Matchers<'_> {
        Matchers(self.0.iter().filter_map(|set| Some((set, Pattern::stack(&set.stacks).ok()?))).collect())
    }

    /// The stack's own freezes, and those of the server that cover it.
    pub fn of(&self, repo: &Repo, stack: &StackId, settings: &Settings) -> Vec<Freeze> {
        self.matchers().covering(repo, stack).map(|set| &set.freeze).chain(&settings.freeze).cloned().collect()
    }
}

impl Records {
    pub async fn freezes(&self) -> Result<Freezes> {
        Ok(self.store.get(ID).await?.unwrap_or_default())
    }
}
