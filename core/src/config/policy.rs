//! The policy packs that judge a stack.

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
        changed.iter().any(|path| self.packs.iter().any(|pack| is_part(pack, path)))
    }

    pub(super) fn apply(&mut self, rule: &Policy, expand: &dyn Fn(&String) -> String) -> Result<(), Problem> {
        if let Some(approvers) = &rule.approvers {
            self.approvers = approvers.iter().map(expand).collect();
        }
        let Some(entries) = &rule.packs else { return Ok(()) };
        self.packs.clear();
        for entry in entries {
            let (path, config) = match entry {
                PackEntry::Path(path) => (path, None),
                PackEntry::Full { path, config } => (path, config.as_ref()),
            };
            let config = config.map(|config| inside(&expand(config))).transpose()?;
            self.packs.push(Pack { path: inside(&expand(path))?, config });
        }
        Ok(())
    }
}
