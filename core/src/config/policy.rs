//! The policy packs that judge a stack.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::raw::{PackEntry, Policy};
use crate::Problem;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicySettings {
    pub packs: Vec<Pack>,
    pub approvers: Vec<String>,
}

/// Both paths are from the repository's root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    pub path: String,
    pub config: Option<String>,
    /// Set if that is another repository than the stack's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<PackRepo>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackRepo {
    /// `owner/name`, or a URL.
    pub repo: String,
    #[serde(rename = "ref")]
    pub reference: String,
}

impl fmt::Display for PackRepo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.repo, self.reference)
    }
}

fn inside(path: &str) -> Result<String, Problem> {
    let parts: Vec<_> = path.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.is_empty() || parts.contains(&"..") {
        let hint = "Give a path below the repository's root, such as `policies/base`.";
        return Err(Problem::usage(format!("`{path}` cannot be a policy pack or its config"), hint));
    }
    Ok(parts.join("/"))
}

impl PolicySettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether any of `changed` belongs to a pack or is its config.
    pub fn is_among(&self, changed: &[String]) -> bool {
        let is_part = |pack: &Pack, path: &String| {
            path.strip_prefix(&pack.path).is_some_and(|rest| rest.starts_with('/'))
                || pack.config.as_ref() == Some(path)
        };
        changed.iter().any(|path| self.packs.iter().any(|pack| pack.from.is_none() && is_part(pack, path)))
    }

    pub(super) fn apply(&mut self, rule: &Policy, expand: &dyn Fn(&String) -> String) -> Result<(), Problem> {
        if let Some(approvers) = &rule.approvers {
            self.approvers = approvers.iter().map(expand).collect();
        }
        let Some(entries) = &rule.packs else { return Ok(()) };
        self.packs.clear();
        for entry in entries {
            let (path, config, from) = match entry {
                PackEntry::Path(path) => (path, None, None),
                PackEntry::Full { path, config, repo: None, reference: None } => (path, config.as_ref(), None),
                PackEntry::Full { path, config, repo: Some(repo), reference: Some(reference) } => {
                    (path, config.as_ref(), Some(PackRepo { repo: repo.clone(), reference: reference.clone() }))
                }
                PackEntry::Full { .. } => {
                    return Err(Problem::usage(
                        "a pack in another repository needs both `repo` and `ref`",
                        "Give a branch, a tag or a commit as `ref`.",
                    ));
                }
            };
            let config = config.map(|config| inside(&expand(config))).transpose()?;
            self.packs.push(Pack { path: inside(&expand(path))?, config, from });
        }
        Ok(())
    }
}
