//! From a checkout and a stack's settings to a Pulumi that is ready to run: credentials, `setup`, install, build
//! and config.

mod layers;
mod steps;

use std::{
    io::{Read, Seek},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
pub use layers::{Layers, Sharing};
use stackturn_core::{
    Problem, StackRef,
    config::{Only, Settings},
    digest,
    pools::BuildMemory,
    run::{Op, Options, Repo},
};
use stackturn_project::{
    Tree,
    discover::Project,
    paths,
    plan::{self, Plan},
};
use stackturn_workspace::SECRET_PREFIX;
pub use steps::TypeCheck;
use tokio_util::task::AbortOnDropHandle;

use crate::{build::Memory, environment::sounds_secret, pulumi::Pulumi, role, runner::Runner, secrets::Secrets};

pub struct Preparation<'a> {
    pub op: Op,
    pub stack: &'a StackRef,
    pub settings: &'a Settings,
    pub options: &'a Options,
    pub project: &'a Project,
    pub plan: &'a Plan,
    /// With none, a secret must already be in its variable, as in a workflow.
    pub secrets: Option<(&'a Secrets, &'a Repo)>,
    /// Names the role session, for CloudTrail.
    pub session: &'a str,
    /// Where the TypeScript compiler may keep its incremental state.
    pub compiler_state: PathBuf,
    /// With none, every step runs.
    pub layers: Option<&'a Layers>,
    pub memory: Option<Arc<Memory>>,
    pub may_move: bool,
}

pub struct Prepared {
    pub pulumi: Pulumi,
    pub memory: Option<BuildMemory>,
    /// Keeps the assumed role's credentials fresh until it is dropped.
    pub role: Option<AbortOnDropHandle<()>>,
    /// It must pass before a state change, or beside a preview. Pulumi has been told to skip its own.
    pub check: Option<TypeCheck>,
    /// A digest of what the stack and its `setup` hook have changed for the tools.
    variant: String,
}

impl Preparation<'_> {
    /// The stack's project and build plan. It fails rather than let Pulumi run with no config.
    pub fn read(tree: &Tree, stack: &StackRef, settings: &Settings) -> Result<(Project, Plan), Problem> {
        let missing = || {
            Problem::usage(
                format!(
                    "there is no project `{}` in `{}` at this commit",
                    stack.id.project(),
                    paths::shown(&stack.dir)
                ),
                "Check the commit.",
            )
        };
        let project =
            Project::at(tree, &stack.dir)?.filter(|project| project.name == stack.id.project()).ok_or_else(missing)?;
        let file = project.stack_file(stack.id.stack());
        if tree.has(&file) {
            tree.read(&file)?;
        } else if !settings.create && settings.config.is_empty() {
            let hint = "Commit it, or give the stack `config` or `create: true` in `stackturn.yaml`.";
            return Err(Problem::usage(
                format!("`{file}` does not exist, so Pulumi would run with empty config"),
                hint,
            ));
        }
        let plan = plan::plan(tree, &project, settings);
        Ok((project, plan))
    }

    /// Credentials and the `setup` hook, after which the stack's state can be read. [`Self::install`], [`Self::build`]
    /// and [`Self::configure`] follow.
    pub async fn set_up(&self, mut runner: Runner) -> Result<Prepared> {
        let settings = self.settings;
        let name =
            settings.org.as_ref().map_or(self.stack.id.stack().to_owned(), |org| format!("{org}/{}", self.stack.id));
        runner.env.extend(settings.backend.iter().map(|url| ("PULUMI_BACKEND_URL".into(), url.clone())));
        runner.env.extend([("PULUMI_STACK".into(), name.clone()), ("STACKTURN_OP".into(), self.op.to_string())]);
        runner.env.extend(settings.env.clone());
        self.add_secrets(&mut runner).await?;
        let role = match if self.op.changes_state() { &settings.role.up } else { &settings.role.preview } {
            Some(arn) => Some(role::assume(&mut runner, arn, self.session).await?),
            None => None,
        };
        let mut pulumi = Pulumi::new(runner, &self.project.dir, &name);
        pulumi.hooks = settings.hooks.clone();
        pulumi.targets = self.options.targets.clone();
        pulumi.create = settings.create.then(Vec::new);
        let mut changed_files = String::new();
        if let Some(script) = &settings.hooks.setup {
            setup(&mut pulumi, script).await?;
            if let Some(layers) = self.layers {
                changed_files = layers.with(|assembly| assembly.set_aside_changes()).await?;
            }
        }
        let workspace = pulumi.runner.scratch("").display().to_string();
        let variant = digest([layers::tool_settings(&pulumi.runner.env, &workspace), changed_files]);
        Ok(Prepared { pulumi, memory: None, role, check: None, variant })
    }

    /// Puts the stack's config, with the overrides, on a copy of its file.
    pub async fn configure(&self, pulumi: &mut Pulumi) -> Result<()> {
        pulumi.copy_config(&self.project.stack_file(self.stack.id.stack())).await?;
        for (key, value) in self.settings.config.iter().chain(&self.options.config) {
            pulumi.set_config(key, value, false).await?;
        }
        Ok(())
    }

    async fn add_secrets(&self, runner: &mut Runner) -> Result<()> {
        let stage = if self.op.changes_state() { Only::Up } else { Only::Preview };
        for (variable, wanted) in &self.settings.secrets {
            let ambient = runner.env.remove(variable);
            if wanted.only.is_some_and(|only| only != stage) {
                continue;
            }
            let value = match self.secrets {
                Some((secrets, repo)) => secrets.get(repo, &wanted.name).await?.expose().to_owned(),
                None => ambient.ok_or_else(|| {
                    Problem::usage(format!("the stack needs the secret `{variable}`"), "Set it under the step's `env`.")
                })?,
            };
            runner.mask(&value);
            let value = match wanted.file {
                true => runner.scratch_file(&format!("{SECRET_PREFIX}{variable}"), value.as_bytes())?.0,
                // Editors end a file with a newline that is no part of the secret.
                false => value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned(),
            };
            runner.env.insert(variable.clone(), value);
        }
        Ok(())
    }
}

/// Runs the `setup` hook and takes over the `NAME=value` lines that it appends to `$STACKTURN_ENV`.
async fn setup(pulumi: &mut Pulumi, script: &str) -> Result<()> {
    let (path, mut file) = pulumi.runner.scratch_file("setup-env", b"")?;
    pulumi.run_hook(script, vec![("STACKTURN_ENV", path)], None).await?;
    let mut exported = String::new();
    file.rewind()?;
    file.take(1 << 20).read_to_string(&mut exported)?;
    for (number, line) in
        exported.lines().enumerate().filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
    {
        let malformed = || {
            Problem::usage(
                format!("line {} that the `setup` hook wrote to `$STACKTURN_ENV` has no `=`", number + 1),
                "Write `NAME=value`, one to a line.",
            )
        };
        let (name, value) = line.trim_start_matches("export ").split_once('=').ok_or_else(malformed)?;
        if sounds_secret(name) {
            pulumi.runner.mask(value);
        }
        pulumi.runner.env.insert(name.trim().to_owned(), value.to_owned());
    }
    Ok(())
}
