//! What `stackturn stacks --json` says of each stack's settings and inputs.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use stackturn_core::{
    config::{Config, effective},
    tools::Wish,
};
use stackturn_project::{
    Tree,
    discover::{Project, discover},
    inputs::{Inputs, Manifests},
    paths,
    survey::Stack,
    tools::wishes,
};

#[derive(Serialize)]
pub struct Details {
    settings: Value,
    /// The rules that have made each setting.
    origins: BTreeMap<String, Vec<String>>,
    tools: Vec<Wish>,
    inputs: Vec<Input>,
}

#[derive(Serialize)]
struct Input {
    path: String,
    /// Which of a folder's files count.
    files: &'static str,
    why: &'static str,
}

pub struct Describer<'a> {
    manifests: Manifests<'a>,
    projects: Vec<(Project, Inputs)>,
}

impl<'a> Describer<'a> {
    pub fn new(tree: &'a Tree, config: &Config) -> Result<Self> {
        let manifests = Manifests::new(tree);
        let projects = discover(tree, config).projects;
        let inputs = manifests.inputs(&projects)?;
        Ok(Self { manifests, projects: projects.into_iter().zip(inputs).collect() })
    }

    pub fn describe(&self, stack: &Stack, config: &Config) -> Option<Details> {
        let tree = self.manifests.tree;
        let (project, found) = self.projects.iter().find(|(project, _)| project.dir == stack.stack.dir)?;
        let all = |path: &str, why| Input { path: paths::shown(path).to_owned(), files: "all", why };
        let mut inputs =
            vec![all(&project.dir, "its folder"), all(&project.stack_file(stack.stack.id.stack()), "its stack file")];
        for ((path, reach), why) in &found.0 {
            let is_own = !project.dir.is_empty() && paths::within(&project.dir, path).is_some();
            if !is_own && (tree.has(path) || tree.is_dir(path)) {
                inputs.push(Input { files: reach.name(), ..all(path, why) });
            }
        }
        inputs.extend(stack.settings.paths.iter().map(|glob| all(glob, "it is in its `paths`")));
        let tools = wishes(&self.manifests, project, &stack.settings);
        let origins = config.origins(&stack.identity()).ok()?;
        Some(Details { origins, settings: effective(&stack.settings, project.backend.as_ref()), tools, inputs })
    }
}
