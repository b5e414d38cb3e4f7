//! The stack's state backend, as a worker needs it.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use stackturn_core::{
    Problem,
    config::Settings,
    run::{Op, Run},
};
use stackturn_pipeline::{
    environment,
    isolation::{Sandbox, Users},
    runner::Runner,
};
use tokio::task::spawn_blocking;
use tokio_util::task::TaskTracker;

use super::{Machine, state_folder};

const BACKEND: &str = "PULUMI_BACKEND_URL";

fn folder_in(url: &str) -> Option<PathBuf> {
    url.strip_prefix("file://").and_then(|rest| rest.split('?').next()).map(PathBuf::from)
}

/// Settles the backend's URL, and returns its folder if it is one. State must outlive the workspace.
pub fn backend_folder(runner: &mut Runner) -> Result<Option<PathBuf>, Problem> {
    let hint = "Set `backend` in `stackturn.yaml`, or `PULUMI_BACKEND_URL` or `PULUMI_ACCESS_TOKEN` on the worker.";
    let cloud = runner.env.contains_key("PULUMI_ACCESS_TOKEN").then(|| "https://api.pulumi.com".to_owned());
    let url = runner.env.get(BACKEND).cloned().or(cloud);
    let url = url.ok_or_else(|| Problem::usage("the stack has no state backend", hint))?;
    let folder = folder_in(&url);
    if folder.as_deref().is_some_and(Path::is_relative) {
        let cause = format!("the backend `{url}` is a relative folder, and a worker would lose the state in it");
        return Err(Problem::usage(cause, hint));
    }
    runner.env.insert(BACKEND.into(), url);
    Ok(folder)
}

/// Programs never get the worker's own AWS credentials, and Pulumi's error for that names no way out.
pub fn check_aws_credentials(runner: &Runner, op: Op, settings: &Settings) -> Result<(), Problem> {
    let is_on_s3 = runner.env.get(BACKEND).is_some_and(|url| url.starts_with("s3://"));
    if !is_on_s3 || environment::may_have_aws_credentials(&runner.env) {
        return Ok(());
    }
    let key = if settings.template.is_some() {
        "review.role"
    } else if op.changes_state() {
        "role.up"
    } else {
        "role.preview"
    };
    Err(Problem::usage(
        format!("the stack's state is on S3, but this run has no AWS credentials and no `{key}`"),
        "Set it in `stackturn.yaml`, or give the stack keys under `secrets`. The worker's own are withheld.",
    ))
}

/// A state change's right to write a `file://` backend. When it is dropped, its user no longer owns what it wrote.
pub(super) struct Writing {
    pub group: u32,
    backend: PathBuf,
    users: Users,
    cleanup: TaskTracker,
}

impl Drop for Writing {
    fn drop(&mut self) {
        let backend = self.backend.clone();
        let users = self.users.clone();
        self.cleanup.spawn_blocking(move || {
            if let Err(error) = state_folder::share(&backend, &users) {
                tracing::warn!("cannot take back the state in {}: {error:#}", backend.display());
            }
        });
    }
}

/// Those that the worker or the default branch names, as against the run's own code.
fn trusted_backends(settings: &Settings) -> Vec<PathBuf> {
    let own = std::env::var(BACKEND).ok();
    let urls = [own.as_ref(), settings.backend.as_ref(), settings.env.get(BACKEND)];
    urls.into_iter().flatten().filter_map(|url| folder_in(url)?.canonicalize().ok()).collect()
}

impl Machine {
    /// Call it before any program has run. A backend may lie where programs could otherwise write, as in `/tmp`.
    pub(super) fn protect_backends(&self, runner: &mut Runner, settings: &Settings) {
        let Some(rules) = &mut runner.confinement.sandbox else { return };
        let named = runner.env.get(BACKEND).and_then(|url| folder_in(url));
        for backend in [self.settings.cache.backends(), trusted_backends(settings)].concat().iter().chain(&named) {
            rules.protect_backend(backend);
        }
    }

    /// Lets confined programs read the run's `file://` backend, and those of a state change write its project's part.
    pub(super) async fn open_backend(
        &self,
        runner: &mut Runner,
        run: &Run,
        cleanup: &TaskTracker,
    ) -> Result<Option<Writing>> {
        let isolation = &self.settings.isolation;
        let Some(backend) = backend_folder(runner)? else { return Ok(None) };
        // Pulumi says what is wrong with one that is missing.
        let Ok(backend) = backend.canonicalize() else { return Ok(None) };
        if backend.starts_with(self.settings.workspaces.root()) {
            let cause = format!("the backend `{}` is in a workspace, so its state would be lost", backend.display());
            return Err(Problem::usage(cause, "Choose a folder outside `STACKTURN_WORKSPACE`.").into());
        }
        if !isolation.is_on() {
            return Ok(None);
        }
        if let Some((sandbox, rules)) = isolation.sandbox.as_ref().zip(runner.confinement.sandbox.as_mut()) {
            sandbox.allow_backend(rules, &backend)?;
        }
        let writes = run.op().changes_state();
        if !writes && !state_folder::is_in_use(&backend) {
            runner.env.insert(BACKEND.into(), format!("file://{}", runner.scratch_dir("unused-backend")?.display()));
            return Ok(None);
        }
        self.check_owner(&backend, &run.settings)?;
        self.settings.cache.remember_backend(&backend)?;
        let make_ready = {
            let backend = backend.clone();
            let mut projects = vec![run.stack.id.project().to_owned()];
            projects.extend(run.kind.destination().map(|destination| destination.stack.id.project().to_owned()));
            let users = isolation.users.clone();
            move || {
                let mut written = Vec::new();
                for project in projects.iter().filter(|_| writes) {
                    written.extend(state_folder::prepare(&backend, project)?);
                }
                if let Some(users) = &users {
                    state_folder::share(&backend, users)?;
                }
                anyhow::Ok(written)
            }
        };
        let written = spawn_blocking(make_ready)
            .await?
            .with_context(|| format!("cannot use the backend `{}`", backend.display()))?;
        if let Some(rules) = &mut runner.confinement.sandbox {
            Sandbox::allow_writing(rules, written);
        }
        isolation.make_reachable(&mut runner.confinement, &[backend.join(state_folder::NAME)]);
        let Some(users) = isolation.users.clone().filter(|_| writes) else { return Ok(None) };
        Ok(Some(Writing { group: Users::state_group()?, backend, users, cleanup: cleanup.clone() }))
    }

    /// Root would otherwise open anyone's state to a pull request that names it.
    fn check_owner(&self, backend: &Path, settings: &Settings) -> Result<()> {
        let Some(users) = &self.settings.isolation.users else { return Ok(()) };
        let owner = backend.metadata()?.uid();
        if owner == 0 || users.includes(owner) || trusted_backends(settings).iter().any(|trusted| trusted == backend) {
            return Ok(());
        }
        let cause = format!("the backend `{}` belongs to another user of this machine", backend.display());
        Err(Problem::usage(cause, "Name it as the stack's `backend` in `stackturn.yaml`.").into())
    }
}
