//! What `stackturn stacks --json` says of each stack's settings and inputs.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use stackturn_core::{
    config::{Config, Settings, StepSetting},
    redact::{MASK, credentials_in},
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

/// Under the keys of `stackturn.yaml`, with the defaults filled in.
fn effective(settings: &Settings, project: &Project) -> Value {
    let step = |step: &StepSetting| match step {
        StepSetting::Detect => json!(true),
        StepSetting::Skip => json!(false),
        StepSetting::Shell(script) => json!(script),
    };
    let backend = settings.backend.as_ref().or(project.backend.as_ref());
    let mut shown = json!(settings);
    if let Some(keys) = shown.as_object_mut() {
        keys.remove("no_deployments");
        keys.remove("no_base_preview");
    }
    shown["backend"] = json!(
        backend.map(|url| credentials_in(url).iter().fold(url.clone(), |url, password| url.replace(password, MASK)))
    );
    shown["deployments"] = json!(!settings.no_deployments);
    shown["preview_base"] = json!(!settings.no_base_preview);
    shown["drift"] = json!(settings.drift);
    if let Some(drift) = &settings.drift {
        shown["drift"]["every"] =
            json!(drift.every.map_or("never".into(), |every| humantime::format_duration(every).to_string()));
    }
    shown["secrets_provider"] = json!(settings.secrets_provider);
    shown["tools"] = json!(settings.tools);
    shown["pool"] = json!(settings.pool.as_deref().unwrap_or("auto"));
    shown["install"] = step(&settings.install);
    shown["build"] = step(&settings.build);
    shown["timeout"] = json!(humantime::format_duration(settings.timeout()).to_string());
    shown
}

impl<'a> Describer<'a> {
    pub fn new(tree: &'a Tree, config: &Config) -> Result<Self> {
        let manifests = Manifests::new(tree);
        let projects = discover(tree, config).projects;
        let inputs = manifests.inputs(&projects)?;
        Ok(Self { manifests, projects: projects.into_iter().zip(inputs).collect() })
    }

    pub fn describe(&self, stack: &Stack) -> Option<Details> {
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
        Some(Details { settings: effective(&stack.settings, project), tools, inputs })
    }
}
