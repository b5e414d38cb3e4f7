//! The input `aws-role`: AWS credentials that last as long as the job.
//!
//! Keys in variables end after an hour, and cannot change under a running Pulumi. So we keep the job's OIDC token
//! fresh in a file, from which every AWS SDK gets new keys whenever it needs them.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Result, bail};
use stackturn_core::Problem;
use tokio_util::task::AbortOnDropHandle;

use crate::{Job, oidc};

const TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
/// An SDK would prefer any of these.
const OTHER_SOURCES: [&str; 4] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"];
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// The token is renewed until this is dropped, and then removed.
pub struct Renewal {
    file: PathBuf,
    _task: AbortOnDropHandle<()>,
}

impl Drop for Renewal {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.file);
    }
}

pub async fn assume(job: &std::sync::Arc<Job>) -> Result<Option<Renewal>> {
    if job.inputs.text("aws-role").is_none() {
        return Ok(None);
    }
    if !oidc::is_available(job) {
        let head = &job.event["pull_request"]["head"]["repo"]["full_name"];
        if head.is_string() && *head != job.variable("GITHUB_REPOSITORY") {
            job.workflow.command("notice", "A fork's run gets no OIDC token, so it goes on without `aws-role`.");
            return Ok(None);
        }
        bail!(Problem::usage(
            "`aws-role` needs the job's OIDC token",
            "Give the job the permission `id-token: write`."
        ));
    }
    let file = token_file(job);
    let mut pause = renew(job, &file).await?;
    let task = tokio::spawn({
        let job = job.clone();
        let file = file.clone();
        async move {
            loop {
                tokio::time::sleep(pause).await;
                pause = renew(&job, &file).await.unwrap_or_else(|error| {
                    job.workflow.print(&format!("warning: {error:#}"));
                    AFTER_FAILURE
                });
            }
        }
    });
    Ok(Some(Renewal { file, _task: AbortOnDropHandle::new(task) }))
}

fn token_file(job: &Job) -> PathBuf {
    job.temp().join(format!("stackturn-aws-token-{}", std::process::id()))
}

/// Starts this process again with the role in its variables, unless it has them. Our own SDK reads those too, and they
/// cannot safely change once it has threads. Whatever the step has done so far is then done twice.
pub fn start_over_with_role(job: &Job) -> Result<()> {
    let Some(role) = job.inputs.text("aws-role") else { return Ok(()) };
    let file = token_file(job);
    if !oidc::is_available(job) || Path::new(job.variable(TOKEN_FILE)) == file {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(TOKEN_FILE, file).env("AWS_ROLE_ARN", role);
    command.env("AWS_ROLE_SESSION_NAME", format!("stackturn-{}", job.variable("GITHUB_RUN_ID")));
    command.envs(job.inputs.text("aws-region").map(|region| ("AWS_REGION", region)));
    for name in OTHER_SOURCES {
        command.env_remove(name);
    }
    job.workflow.end();
    Err(command.exec().into())
}

/// Returns how long the new token may stay.
async fn renew(job: &Job, file: &Path) -> Result<Duration> {
    let (token, left) = oidc::fetch(job, "sts.amazonaws.com").await?;

    let mut written = tempfile::NamedTempFile::new_in(job.temp())?;
    written.write_all(token.as_bytes())?;
    written.persist(file)?;

    Ok((left / 3).clamp(Duration::from_secs(1), LONGEST_PAUSE))
}
