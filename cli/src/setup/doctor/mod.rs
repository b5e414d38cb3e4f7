//! `stackturn doctor`: checks what `serve` and `worker` need, with their settings.

mod checkout;
mod trust;

use crate::operator_rules::RulesFile;
use std::{process::Command, time::Duration};

use anyhow::Result;
use stackturn_core::{
    Problem,
    tools::{OLDEST_PULUMI, Version, version_in},
};

use super::{app, isolation};
use crate::{args::Doctor, backend::Backend, terminal::print};

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) enum Finding {
    Good(String),
    Warning(Problem),
}

fn output(program: &str, arguments: &[&str]) -> Result<String, String> {
    let ran = Command::new(program)
        .args(arguments)
        .env("PULUMI_SKIP_UPDATE_CHECK", "true")
        .output()
        .map_err(|error| error.to_string())?;
    let first_line = |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
    if ran.status.success() { Ok(first_line(&ran.stdout)) } else { Err(first_line(&ran.stderr)) }
}

fn tool(program: &str, argument: &str, oldest: Version) -> Result<Finding> {
    let hint = format!("Install {program} {}.{} or later, and put it on PATH.", oldest.major, oldest.minor);
    let printed =
        output(program, &[argument]).map_err(|error| Problem::new(format!("cannot run it: {error}"), &hint))?;
    if version_in(&printed).is_some_and(|version| version >= oldest) {
        Ok(Finding::Good(printed))
    } else {
        Err(Problem::new(format!("{printed} is too old"), hint).into())
    }
}

fn git_lfs() -> Finding {
    match output("git", &["lfs", "version"]) {
        Ok(version) => Finding::Good(version),
        Err(_) => Finding::Warning(Problem::new(
            "it is not installed, so a commit that has files in Git LFS is refused",
            "Install `git-lfs` if any repository uses it.",
        )),
    }
}

async fn storage(arguments: &Doctor) -> Result<Finding> {
    let service = &arguments.service;
    let backend = Backend::open(&arguments.service.locking).await?;
    backend.check(&service.pools.pools.all().iter().map(|pool| pool.name.clone()).collect::<Vec<_>>()).await?;
    Ok(Finding::Good(if backend.aws.is_some() { "the table, bucket and queues answer" } else { "embedded" }.into()))
}

async fn locks(arguments: &Doctor) -> Result<Finding> {
    let locking = &arguments.service.locking;
    locking.tables()?.lock(None, "stackturn-doctor#".into()).await?.occupant().await?;
    let local = || {
        Finding::Warning(Problem::new(
            "they cover only this machine",
            "Set `STACKTURN_LOCK_TABLE` if anything else deploys these stacks.",
        ))
    };
    Ok(locking.table().map_or_else(local, |name| Finding::Good(format!("the table {name} answers"))))
}

/// Prints each finding as it comes.
#[derive(Default)]
struct Checks {
    has_failed: bool,
}

impl Checks {
    fn tell(&mut self, subject: &str, finding: Result<Finding>) -> Result<()> {
        self.has_failed |= finding.is_err();
        let (verdict, text) = match finding {
            Ok(Finding::Good(text)) => ("ok", text),
            Ok(Finding::Warning(problem)) => ("warning", problem.to_string()),
            Err(error) => ("FAILED", format!("{error:#}")),
        };
        print(format_args!("{verdict:8}{subject}: {}", text.replace('\n', "\n        ")))
    }

    /// A check that hangs must not keep the others from being made.
    async fn make(&mut self, subject: &str, check: impl Future<Output = Result<Finding>>) -> Result<()> {
        let silent = Problem::new("there was no answer within a minute", "Check the network and any proxy.");
        let finding = tokio::time::timeout(PATIENCE, check).await.unwrap_or(Err(silent.into()));
        self.tell(subject, finding)
    }
}

pub async fn run(arguments: Doctor) -> Result<u8> {
    let mut checks = Checks::default();
    checks.tell("git", tool("git", "--version", Version::new(2, 38, 0)))?;
    checks.tell("pulumi", tool("pulumi", "version", OLDEST_PULUMI))?;
    if let Some(file) = RulesFile::named(arguments.organisation.rules.as_ref()).await? {
        let version = file.read().await.map(|rules| format!("version {}", rules.version.unwrap_or_default()));
        checks.tell("the operator's rules", version.map(Finding::Good).map_err(Into::into))?;
    }
    checkout::check(&arguments, &mut checks).await?;
    checks.make("store", storage(&arguments)).await?;
    checks.make("locks", locks(&arguments)).await?;
    checks.make("GitHub App", app::check(&arguments.github)).await?;
    checks.tell("git-lfs", Ok(git_lfs()))?;
    checks.tell("isolation", isolation::check(&arguments.service, arguments.github.github_app_key_file.as_ref()))?;
    Ok(u8::from(checks.has_failed))
}
