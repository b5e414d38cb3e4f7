//! `stackturn doctor`: checks what `serve` and `worker` need, with their settings.

use std::{collections::BTreeSet, process::Command};

use anyhow::Result;
use stackturn_core::Problem;
use stackturn_project::{Tree, discover::read_config, local, survey::survey};

use super::{app, isolation};
use crate::{args::Doctor, backend::Backend, terminal::print};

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

fn tool(program: &str, argument: &str, oldest: [u32; 2]) -> Result<Finding> {
    let hint = format!("Install {program} {}.{} or later, and put it on PATH.", oldest[0], oldest[1]);
    let printed =
        output(program, &[argument]).map_err(|error| Problem::new(format!("cannot run it: {error}"), &hint))?;
    let numbers: Vec<u32> = printed
        .split(|character: char| !character.is_ascii_digit())
        .filter_map(|number| number.parse().ok())
        .take(2)
        .collect();
    if numbers[..] >= oldest[..] {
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

/// Also returns the runtimes that the checkout's stacks use.
fn config(arguments: &Doctor) -> Result<(Finding, BTreeSet<String>)> {
    let start = local::start_dir(arguments.cwd.as_deref())?;
    let Some(git) = stackturn_project::git::Git::containing(&start) else {
        return Ok((Finding::Good("not in a checkout, so none was read".into()), BTreeSet::new()));
    };
    let tree = Tree::disk(&git.dir)?;
    let found = survey(&tree, &read_config(&tree)?, &[])?;
    if !found.errors.is_empty() {
        return Err(Problem::new(found.errors.join(" "), "Correct those files.").into());
    }
    for pool in found.stacks.iter().filter_map(|stack| stack.settings.pool.as_ref()) {
        arguments.service.pools.pools.get(pool)?;
    }
    let finding = match [found.warnings, found.notes].concat() {
        all if all.is_empty() => Finding::Good(stackturn_core::render::text::plural(found.stacks.len(), "stack")),
        all => Finding::Warning(Problem::new(all.join(" "), "`stackturn stacks` shows what was found.")),
    };
    Ok((finding, found.stacks.into_iter().map(|stack| stack.runtime).collect()))
}

fn state_backend() -> Result<Finding> {
    let hint = "Set `PULUMI_BACKEND_URL` or `PULUMI_ACCESS_TOKEN`, and the credentials for it.";
    if ["PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN"].iter().all(|name| std::env::var_os(name).is_none()) {
        return Ok(Finding::Warning(Problem::new("there is no default, so every stack needs its own `backend`", hint)));
    }
    output("pulumi", &["stack", "ls", "--all", "--non-interactive"]).map_err(|error| Problem::new(error, hint))?;
    Ok(Finding::Good("Pulumi can list its stacks".into()))
}

async fn storage(arguments: &Doctor) -> Result<Finding> {
    let (service, backend) = (&arguments.service, Backend::open(&arguments.service.locking).await?);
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

pub async fn run(arguments: Doctor) -> Result<u8> {
    let (config, runtimes) = config(&arguments)
        .map_or_else(|error| (Err(error), BTreeSet::new()), |(finding, runtimes)| (Ok(finding), runtimes));
    let mut findings =
        vec![("git", tool("git", "--version", [2, 38])), ("pulumi", tool("pulumi", "version", [3, 125]))];
    let languages = [
        ("nodejs", "node", "--version", [18, 0]),
        ("go", "go", "version", [1, 21]),
        ("python", "python3", "--version", [3, 9]),
    ];
    findings.extend(
        languages
            .into_iter()
            .filter(|language| runtimes.contains(language.0))
            .map(|(_, program, argument, oldest)| (program, tool(program, argument, oldest))),
    );
    findings.extend([
        ("config", config),
        ("backend", state_backend()),
        ("store", storage(&arguments).await),
        ("locks", locks(&arguments).await),
    ]);
    findings.extend([("GitHub App", app::check(&arguments.github).await), ("git-lfs", Ok(git_lfs()))]);
    findings.push(("isolation", isolation::check(&arguments.service)));
    for (subject, finding) in &findings {
        let (verdict, text) = match finding {
            Ok(Finding::Good(text)) => ("ok", text.clone()),
            Ok(Finding::Warning(problem)) => ("warning", problem.to_string()),
            Err(error) => ("FAILED", format!("{error:#}")),
        };
        print(format_args!("{verdict:8}{subject}: {}", text.replace('\n', "\n        ")))?;
    }
    Ok(u8::from(findings.iter().any(|(_, finding)| finding.is_err())))
}
