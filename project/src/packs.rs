//! A policy pack as one commit has it.

use crate::discover::policy_runtime;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};
use stackturn_core::{Problem, config::Pack};

use crate::{
    Tree,
    git::Git,
    paths,
    plan::{self, Step},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PackSource {
    /// Git's id of its folder, which changes with any of its files.
    pub tree: String,
    pub install: Option<Step>,
    pub config: Map<String, Value>,
}

impl PackSource {
    /// `None` if the commit lacks the pack.
    pub fn read(git: &Git, commit: &str, pack: &Pack) -> Result<Option<Self>> {
        let tree = Tree::commit(git, commit)?;
        let Some(folder) = tree.real_path(&pack.path) else { return Ok(None) };
        let file = paths::join(&folder, "PulumiPolicy.yaml");
        if !tree.has(&file) {
            return Ok(None);
        }
        let (runtime, options) = policy_runtime(&tree, &file)?;
        // `pulumi install` would fill `venv`, and Pulumi would then start the pack with the machine's Python.
        if runtime == "python" && options.virtualenv.is_none() && options.toolchain.is_none_or(|name| name == "pip") {
            let hint = "Write `runtime: {name: python, options: {virtualenv: venv}}`.";
            return Err(Problem::usage(format!("`{file}` names no `virtualenv`"), hint).into());
        }
        let mut config = Map::new();
        if let Some(path) = &pack.config {
            config = serde_json::from_str(&tree.read(path)?).map_err(|error| {
                Problem::usage(
                    format!("`{path}` is not a JSON object: {error}"),
                    "Write it as `--policy-pack-config` takes it.",
                )
            })?;
        }
        let id = git.run(["rev-parse", &format!("{commit}:{folder}")])?;
        Ok(Some(Self { tree: id, install: plan::pack_install(&tree, &folder), config }))
    }

    /// Writes its files as a tar archive.
    pub fn export(&self, git: &Git, file: &Path) -> Result<()> {
        git.run(["archive", "--format=tar", &format!("--output={}", file.display()), &self.tree]).map(drop)
    }
}
