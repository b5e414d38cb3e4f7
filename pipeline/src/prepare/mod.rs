//! From a checkout and a stack's settings to a Pulumi that is ready to run: credentials, tools, `setup`, install, build
//! and config.

mod credentials;
mod layers;
mod packs;
mod steps;

use crate::identity::{self, Issuer};
use crate::pulumi::Origin;
use stackturn_core::config::ConfigValues;
use stackturn_core::oidc;
use std::{
    io::{Read, Seek},
    sync::Arc,
};

use anyhow::Result;
use stackturn_core::{
    Problem, Secret, StackRef,
    config::{Only, Settings},
    digest,
    pools::BuildMemory,
    run::{Life, Op, Options, Repo, RunKind},
};
use stackturn_project::{Tree, discover::Project, paths, plan, plan::Plan};
use stackturn_workspace::FileLock;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    build::Memory,
    environment::sounds_secret,
    pulumi::{Creation, Knowledge, Pulumi, SecretsInState, Unmade},
    runner::Runner,
    secrets::Secrets,
    tools::Toolbox,
};

pub use credentials::Credentials;
pub use layers::{Layers, Sharing};
pub use packs::PackCommits;
pub use steps::TypeCheck;

pub struct Preparation<'a> {
    pub kind: &'a RunKind,
    pub stack: &'a StackRef,
    pub settings: &'a Settings,
    pub options: &'a Options,
    pub project: &'a Project,
    pub plan: &'a Plan,
    /// With none, a secret must already be in its variable, as in a workflow.
    pub secrets: Option<(&'a Secrets, &'a Repo)>,
    /// The values of [`Options::secret_config`], decrypted.
    pub secret_config: &'a [(String, Secret)],
    /// With none, the stack's `identity` is left out.
    pub issuer: Option<Arc<dyn Issuer>>,
    /// Names the role session, for CloudTrail.
    pub session: &'a str,
    pub toolbox: Toolbox<'a>,
    pub pack_commits: PackCommits<'a>,
    /// With none, every step runs.
    pub layers: Option<&'a Layers>,
    pub memory: Option<Arc<Memory>>,
    pub may_move: bool,
}

pub struct Prepared {
    pub pulumi: Pulumi,
    pub memory: Option<BuildMemory>,
    /// They keep the credentials of its role and its `identity` fresh until they are dropped.
    pub renewals: Vec<AbortOnDropHandle<()>>,
    /// It must pass before a state change, or beside a preview. Pulumi has been told to skip its own.
    pub check: Option<TypeCheck>,
    /// They keep the tools and policy packs that were installed for it from being evicted.
    pub tools: Vec<FileLock>,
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
        let file = project.stack_file(settings.config_stack(&stack.id));
        if tree.has(&file) {
            tree.read(&file)?;
        } else if !settings.create && settings.config.is_empty() && settings.template.is_none() {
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
        let machine_env = runner.env.clone();
        let name =
            settings.org.as_ref().map_or(self.stack.id.stack().to_owned(), |org| format!("{org}/{}", self.stack.id));
        let op = if let RunKind::FailureHook(failed) = self.kind { failed.op } else { self.kind.op() };
        runner.env.extend([("PULUMI_STACK".into(), name.clone()), ("STACKTURN_OP".into(), op.to_string())]);
        let credentials = Credentials { op: self.kind.op(), settings, secrets: self.secrets, session: self.session };
        let knows_withheld = credentials.mask_withheld(&runner).await;
        let mut renewals = Vec::from_iter(credentials.give_to(&mut runner).await?);
        if let Some(issuer) = &self.issuer {
            renewals.extend(
                identity::sign_in(&mut runner, issuer.clone(), settings, oidc::stage(self.kind), self.session).await?,
            );
        }
        let tools = self.toolbox.provide(&mut runner, machine_env, self.project, self.plan).await?;
        let mut pulumi = Pulumi::new(runner, &self.project.dir, &name);
        pulumi.hooks = settings.hooks.clone();
        pulumi.runtime.clone_from(&self.project.runtime);
        pulumi.project_backend.clone_from(&self.project.backend);
        pulumi.compares_secrets = self.options.compares_secrets.then(|| self.stack.id.clone());
        pulumi.stored_secrets = SecretsInState {
            are_possible: !settings.secrets.is_empty() && self.kind.review().is_none(),
            must_be_noted: self.secrets.is_none()
                && settings.secrets.values().any(|secret| secret.only == Some(Only::Up)),
            knowledge: if knows_withheld { Knowledge::All } else { Knowledge::Some },
        };
        pulumi.targets = self.options.targets.clone();
        pulumi.flags = self.options.flags.clone();
        pulumi.flags.target_dependents |= self.kind.repair().is_some_and(|repair| repair.with_dependents);
        pulumi.run_program = self.options.flags.run_program.map_or(settings.run_program, Into::into);
        pulumi.always_refreshes = self.project.always_refreshes;
        if self.kind.review().is_some() {
            let id = self.stack.id.clone();
            let template = settings.config_stack(&id).to_owned();
            pulumi.review = Some(Unmade { id, template, creation: self.creation(), config: settings.config.clone() });
        } else if self.kind.needs_program() {
            let PackCommits { git, own, .. } = self.pack_commits;
            pulumi.origin = Some(Origin { git: git.clone(), commit: own.clone(), stack: self.stack.clone() });
            pulumi.create = (settings.create && self.kind.op() != Op::Drift).then(|| self.creation());
        }
        let mut in_use = self.provide_packs(&mut pulumi).await?;
        let mut changed_files = String::new();
        if let Some(script) = &settings.hooks.setup {
            setup(&mut pulumi, script).await?;
            if let Some(layers) = self.layers {
                changed_files = layers.with(|assembly| assembly.set_aside_changes()).await?;
            }
        }
        // The hook may have brought a tool that was lacking.
        in_use.extend(tools.confirm(&mut pulumi.runner).await?);
        let workspace = pulumi.runner.scratch("").display().to_string();
        let variant = digest([layers::tool_settings(&pulumi.runner.env, &workspace), changed_files]);
        Ok(Prepared { pulumi, memory: None, renewals, check: None, tools: in_use, variant })
    }

    fn creation(&self) -> Creation {
        Creation::by_rule(self.project, &self.stack.id, self.settings)
    }

    /// Puts the stack's config, with the overrides, on a copy of its file.
    pub async fn configure(&self, pulumi: &mut Pulumi) -> Result<()> {
        let file = self.project.stack_file(self.settings.config_stack(&self.stack.id));
        if let (RunKind::Encrypt, [(_, value)]) = (self.kind, self.secret_config) {
            return pulumi.encrypt(&file, value.expose()).await;
        }
        if *self.kind == RunKind::FindReads {
            return pulumi.mask_stored_secrets().await;
        }
        if !self.kind.needs_program() {
            return Ok(());
        }
        // Its values are set under the lock, once the stack exists.
        if pulumi.review.is_some() {
            return pulumi.copy_config(&file).await;
        }
        // If Pulumi cannot tell, its next command says why.
        let mut is_on_cloud = pulumi.is_on_cloud().await.unwrap_or(false);
        // A preview never creates the stack.
        let is_new = matches!(self.options.life, Life::New(_)) || self.settings.create;
        if self.kind.op() == Op::Preview && is_new {
            is_on_cloud &= !pulumi.use_empty_state_if_missing(&self.stack.id, &self.creation()).await?;
        }
        pulumi.mask_stored_secrets().await?;
        let has_overrides = !self.settings.config.is_empty() || self.options.has_config();
        // Pulumi Cloud may hold the config itself, and a copy would hide that. It never adds a salt to the file.
        if is_on_cloud && !has_overrides {
            return Ok(());
        }
        pulumi.copy_config(&file).await?;
        if is_on_cloud && !pulumi.runner.root.join(&file).exists() && pulumi.has_remote_config().await? {
            let cause = "Pulumi Cloud holds this stack's config, and overriding a part of it would drop the rest";
            return Err(Problem::usage(cause, "Set those values there, and remove them from `config`.").into());
        }
        let project = &self.project.name;
        pulumi.set_config(project, &self.settings.config, false).await?;
        pulumi.set_config(project, &ConfigValues::of_texts(&self.options.config), false).await?;
        let secrets = self.secret_config.iter().map(|(key, value)| (key.clone(), value.expose().to_owned())).collect();
        pulumi.set_config(project, &ConfigValues::of_texts(&secrets), true).await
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
