//! Pulumi's official releases, checked against their published checksums.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use stackturn_core::{
    Problem,
    tools::{Range, Version},
};
use stackturn_project::git::Git;
use tokio::process::Command;

/// Pulumi's own, unless the machine names a mirror.
pub fn repository(env: &BTreeMap<String, String>) -> String {
    env.get("STACKTURN_PULUMI_REPOSITORY").map_or("https://github.com/pulumi/pulumi", String::as_str).to_owned()
}

/// The versions to try, in order. There are several, since the newest tag may not have its release yet.
pub async fn newest(repository: &str, exact: Option<Version>, range: &Range) -> Result<Vec<Version>> {
    if let Some(version) = exact {
        return Ok(vec![version]);
    }
    let repository = repository.to_owned();
    let list =
        move || Git { dir: std::env::temp_dir() }.run(["ls-remote", "--tags", "--refs", "--", &repository, "v3*"]);
    let tags = tokio::task::spawn_blocking(list).await?.context("cannot list Pulumi's releases")?;
    let versions = tags.lines().filter_map(|line| Version::parse(line.split_once("refs/tags/v")?.1).ok());
    let mut versions: Vec<_> = versions.filter(|version| range.admits(version)).collect();
    versions.sort();
    Ok(versions.into_iter().rev().take(3).collect())
}

/// Unpacks into `folder` the first of `versions` that has a release. Returns it, and the folder of its programs.
pub async fn install(repository: &str, versions: &[Version], folder: &Path) -> Result<Option<(Version, PathBuf)>> {
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(600))
        .build()?;
    let os = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    for version in versions {
        let get = |name: &str| client.get(format!("{repository}/releases/download/v{version}/{name}")).send();
        let sums = get(&format!("pulumi-{version}-checksums.txt")).await?;
        if sums.status() == 404 {
            continue;
        }
        let sums = sums.error_for_status()?.text().await?;
        let name = format!("pulumi-v{version}-{os}-{arch}.tar.gz");
        let archive = get(&name).await?.error_for_status()?.bytes().await?;
        let actual = hex::encode(Sha256::digest(&archive));
        if !sums.lines().any(|line| line.split_whitespace().eq([actual.as_str(), name.as_str()])) {
            let cause = format!("`{name}` does not match its published checksum");
            return Err(Problem::new(cause, "Nothing was installed. Try again.").into());
        }
        tokio::fs::create_dir_all(folder).await?;
        tokio::fs::write(folder.join(&name), archive).await?;
        let unpacked = Command::new("tar").current_dir(folder).args(["-xzf", &name]).status().await?;
        ensure!(unpacked.success(), "cannot unpack `{name}`");
        tokio::fs::remove_file(folder.join(name)).await?;
        return Ok(Some((version.clone(), folder.join("pulumi"))));
    }
    Ok(None)
}
