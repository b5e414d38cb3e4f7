//! Shares the default branch's Go build cache between workers, as a tar stream in compressed parts.
//!
//! Only a seed is ever uploaded, so no pull request can write what others read.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use stackturn_core::{digest, run::Repo};
use stackturn_lock::random_id;
use stackturn_store::Store;
use stackturn_workspace::Account;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    task::spawn_blocking,
};

const PART: u64 = 16 << 20;
/// One connection to S3 is slower than the disk.
const PARTS_AT_ONCE: usize = 4;
pub const FOLDER: &str = "go-build";

#[derive(Serialize, Deserialize)]
struct Manifest {
    folder: String,
    parts: usize,
}

impl Manifest {
    fn part(&self, number: usize) -> String {
        format!("{}/{number:05}.lz4", self.folder)
    }
}

fn manifest_path(repo: &Repo) -> String {
    format!("go-cache/{}/{}.json", &digest([repo.key()])[..24], std::env::consts::ARCH)
}

/// As the children's user, who owns the folder.
fn tar(cache: &Path, user: Option<Account>) -> Command {
    let mut command = Command::new("tar");
    command.current_dir(cache).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).kill_on_drop(true);
    if let Some(user) = user {
        command.uid(user.uid).gid(user.gid);
    }
    command
}

/// Fills an empty Go cache. True if there was one to fetch. Go checks each entry, so a partial one does no harm.
pub async fn restore(store: &Store, repo: &Repo, cache: &Path, user: Option<Account>) -> Result<bool> {
    if cache.join(FOLDER).exists() {
        return Ok(false);
    }
    let Some(manifest) = store.get_json::<Manifest>(&manifest_path(repo)).await? else { return Ok(false) };
    let mut child = tar(cache, user).args(["-xf", "-"]).stdin(Stdio::piped()).spawn()?;
    let mut input = child.stdin.take().context("tar has no input")?;
    let fetch = |number: usize| {
        let path = manifest.part(number);
        async move {
            let packed = store.blobs.get(&path).await?.context("the cache was just replaced")?;
            anyhow::Ok(spawn_blocking(move || lz4_flex::decompress_size_prepended(&packed)).await??)
        }
    };
    let mut parts = futures::stream::iter(0..manifest.parts).map(fetch).buffered(PARTS_AT_ONCE);
    while let Some(part) = parts.next().await {
        input.write_all(&part?).await?;
    }
    drop(input);
    ensure!(child.wait().await?.success(), "tar could not unpack the cache");
    Ok(true)
}

pub async fn publish(store: &Store, repo: &Repo, cache: &Path, user: Option<Account>) -> Result<()> {
    let path = manifest_path(repo);
    let mut manifest = Manifest { folder: format!("{}-{}", path.trim_end_matches(".json"), random_id()), parts: 0 };
    let mut child = tar(cache, user).args(["-cf", "-", FOLDER]).stdout(Stdio::piped()).spawn()?;
    let mut output = child.stdout.take().context("tar has no output")?;
    loop {
        let mut part = Vec::new();
        if (&mut output).take(PART).read_to_end(&mut part).await? == 0 {
            break;
        }
        let packed = spawn_blocking(move || lz4_flex::compress_prepend_size(&part)).await?;
        store.blobs.put(&manifest.part(manifest.parts), packed).await?;
        manifest.parts += 1;
    }
    ensure!(child.wait().await?.success(), "tar could not pack the cache");
    let replaced = store.get_json::<Manifest>(&path).await?;
    store.put_json(&path, &manifest).await?;
    match replaced {
        Some(old) => store.blobs.delete_folder(&old.folder).await,
        None => Ok(()),
    }
}
