//! Installs Pulumi from its official release, when there is none or another version is asked for.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use semver::{Version, VersionReq};
use sha2::{Digest, Sha256};
use stackturn_core::{Problem, yaml::decode_text};
use stackturn_project::git::Git;
use tokio::process::Command;

use crate::Job;

/// A range as npm writes it: alternatives joined by `||`, in which a bare version means exactly that one.
struct Range(Vec<VersionReq>);

impl Range {
    fn parse(text: &str) -> Result<Self, Problem> {
        let alternative = |text: &str| {
            let tight = text.replace(">= ", ">=").replace("<= ", "<=").replace("> ", ">").replace("< ", "<");
            let bound = |word: &str| match word.trim_start_matches('v') {
                "latest" => "*".to_owned(),
                bare if bare.starts_with(|first: char| first.is_ascii_digit()) && !bare.contains(['x', '*']) => {
                    format!("={bare}")
                }
                other => other.to_owned(),
            };
            VersionReq::parse(&tight.split_whitespace().map(bound).collect::<Vec<_>>().join(","))
        };
        let hint = "Give a version, a range such as `^3`, or `latest`. Builds such as `dev` have no checksums; install those in a step before.";
        text.split("||")
            .map(alternative)
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(|_| Problem::usage(format!("`{text}` is not a Pulumi version"), hint))
    }

    fn admits(&self, version: &Version) -> bool {
        self.0.iter().any(|range| range.matches(version))
    }
}

fn wanted(job: &Job) -> Result<Option<String>, Problem> {
    match (job.inputs.text("pulumi-version"), job.inputs.text("pulumi-version-file")) {
        (Some(_), Some(_)) => {
            Err(Problem::usage("both `pulumi-version` and `pulumi-version-file` are set", "Keep one."))
        }
        (_, Some(file)) => match std::fs::read(job.workspace.join(file)) {
            Ok(bytes) => Ok(Some(decode_text(&bytes).trim().to_owned())),
            Err(error) => Err(Problem::usage(
                format!("cannot read `{file}`: {error}"),
                "Check out the repository first, and check the path.",
            )),
        },
        (version, None) => Ok(version.map(str::to_owned)),
    }
}

pub async fn pulumi(job: &Job) -> Result<()> {
    if job.path.get().is_some() {
        return Ok(());
    }
    let wanted = wanted(job)?;
    let range = Range::parse(wanted.as_deref().unwrap_or("^3"))?;
    let printed = Command::new("pulumi")
        .arg("version")
        .env_clear()
        .envs(&job.env)
        .env("PULUMI_SKIP_UPDATE_CHECK", "true")
        .output()
        .await;
    let present = printed
        .ok()
        .map(|printed| Version::parse(String::from_utf8_lossy(&printed.stdout).trim().trim_start_matches('v')).ok());
    if present.as_ref().is_some_and(|version| {
        wanted
            .as_ref()
            .is_none_or(|wanted| wanted != "latest" && version.as_ref().is_some_and(|version| range.admits(version)))
    }) {
        return Ok(());
    }
    let repository = job
        .env
        .get("STACKTURN_PULUMI_REPOSITORY")
        .map_or("https://github.com/pulumi/pulumi", String::as_str)
        .to_owned();
    let exact = wanted.as_ref().and_then(|wanted| Version::parse(wanted.trim_start_matches(['v', '='])).ok());
    let mut versions = match exact {
        Some(version) => vec![version],
        None => {
            let tags = Git { dir: std::env::temp_dir() }
                .run(["ls-remote", "--tags", "--refs", "--", &repository, "v3*"])
                .context("cannot list Pulumi's releases")?;
            tags.lines()
                .filter_map(|line| Version::parse(line.split_once("refs/tags/v")?.1).ok())
                .filter(|version| range.admits(version))
                .collect()
        }
    };
    versions.sort();
    // The newest tag may not have its release yet.
    for version in versions.iter().rev().take(3) {
        let Some(dir) = download(job, &repository, version).await? else { continue };
        let dir = dir.display().to_string();
        job.workflow.print(&format!("Installed Pulumi {version}."));
        job.workflow.add_path(&dir)?;
        job.path.get_or_init(|| format!("{dir}:{}", job.variable("PATH")));
        return Ok(());
    }
    Err(Problem::usage(
        format!("no release of Pulumi matches `{}`", wanted.as_deref().unwrap_or("^3")),
        "Check `pulumi-version`.",
    )
    .into())
}

async fn download(job: &Job, repository: &str, version: &Version) -> Result<Option<PathBuf>> {
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(600))
        .build()?;
    let get = |name: &str| client.get(format!("{repository}/releases/download/v{version}/{name}")).send();
    let sums = get(&format!("pulumi-{version}-checksums.txt")).await?;
    if sums.status() == 404 {
        return Ok(None);
    }
    let (os, arch) = (
        if cfg!(target_os = "macos") { "darwin" } else { "linux" },
        if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" },
    );
    let (name, sums) = (format!("pulumi-v{version}-{os}-{arch}.tar.gz"), sums.error_for_status()?.text().await?);
    let archive = get(&name).await?.error_for_status()?.bytes().await?;
    let actual = hex::encode(Sha256::digest(&archive));
    if !sums.lines().any(|line| line.split_whitespace().eq([actual.as_str(), name.as_str()])) {
        return Err(Problem::new(
            format!("`{name}` does not match its published checksum"),
            "Nothing was installed. Run the job again.",
        )
        .into());
    }
    let dir = tempfile::Builder::new().prefix("pulumi-").tempdir_in(job.temp())?.keep();
    std::fs::write(dir.join(&name), archive)?;
    ensure!(
        Command::new("tar").current_dir(&dir).args(["-xzf", &name]).status().await?.success(),
        "cannot unpack `{name}`"
    );
    std::fs::remove_file(dir.join(name))?;
    Ok(Some(dir.join("pulumi")))
}
