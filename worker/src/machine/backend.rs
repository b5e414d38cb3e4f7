//! The stack's state backend, as a worker needs it.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Result;
use stackturn_core::{Problem, config::Settings, run::Op};
use stackturn_pipeline::{environment, runner::Runner};
use tokio::process::Command;

use super::Machine;

/// Makes Pulumi's folder, and lets the group write what this user has there.
const SHARE: &str =
    r#"mkdir -p "$1/.pulumi" && find "$1/.pulumi" -user "$(id -u)" ! -type l ! -perm -g=rw -exec chmod g+rwX {} +"#;

/// Settles the backend's URL, and returns its folder if it is one. State must outlive the workspace.
pub fn backend_folder(runner: &mut Runner) -> Result<Option<PathBuf>, Problem> {
    let hint = "Set `backend` in `stackturn.yaml`, or `PULUMI_BACKEND_URL` or `PULUMI_ACCESS_TOKEN` on the worker.";
    let cloud = runner.env.contains_key("PULUMI_ACCESS_TOKEN").then(|| "https://api.pulumi.com".to_owned());
    let url = runner.env.get("PULUMI_BACKEND_URL").cloned().or(cloud);
    let url = url.ok_or_else(|| Problem::usage("the stack has no state backend", hint))?;
    let folder = url.strip_prefix("file://").and_then(|rest| rest.split('?').next()).map(PathBuf::from);
    if folder.as_deref().is_some_and(Path::is_relative) {
        let cause = format!("the backend `{url}` is a relative folder, and a worker would lose the state in it");
        return Err(Problem::usage(cause, hint));
    }
    runner.env.insert("PULUMI_BACKEND_URL".into(), url);
    Ok(folder)
}

/// Programs never get the worker's own AWS credentials, and Pulumi's error for that names no way out.
pub fn check_aws_credentials(runner: &Runner, op: Op, settings: &Settings) -> Result<(), Problem> {
    let is_on_s3 = runner.env.get("PULUMI_BACKEND_URL").is_some_and(|url| url.starts_with("s3://"));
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

impl Machine {
    /// Lets isolated programs reach a `file://` backend. True if Pulumi must leave its files writable for the other
    /// slots' users.
    pub(super) async fn open_backend(&self, runner: &mut Runner) -> Result<bool> {
        let settings = &self.settings;
        let Some(folder) = backend_folder(runner)? else { return Ok(false) };
        // Pulumi says what is wrong with one that is missing.
        let Ok(folder) = folder.canonicalize() else { return Ok(false) };
        if folder.starts_with(settings.workspaces.root()) {
            let cause = format!("the backend `{}` is in a workspace, so its state would be lost", folder.display());
            return Err(Problem::usage(cause, "Choose a folder outside `STACKTURN_WORKSPACE`.").into());
        }
        if let Some((sandbox, rules)) = settings.sandbox.as_ref().zip(runner.confinement.sandbox.as_mut()) {
            sandbox.allow_backend(rules, &folder)?;
            if settings.users.is_none() {
                let _ = std::fs::create_dir(folder.join(".pulumi"));
            }
        }
        let Some(users) = &settings.users else { return Ok(false) };
        let mut share = Command::new("sh");
        share.args(["-c", &format!("umask 002; {SHARE}"), "sh"]).arg(&folder).current_dir("/");
        share.env_clear().env("PATH", "/usr/bin:/bin").stderr(Stdio::null());
        share.uid(users.first.uid).gid(users.first.gid).status().await?;
        Ok(true)
    }
}
