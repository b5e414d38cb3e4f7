//! Git LFS. `git-lfs` does the transfer, and we check that every file has arrived.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use stackturn_core::{CommitSha, Problem, text::quoted};

use super::Part;
use crate::git::{Outage, with_retries};

const NAMED_FILES: usize = 5;

#[derive(Debug, PartialEq, Eq)]
pub struct Pointer {
    pub sha256: String,
    pub size: u64,
}

impl Pointer {
    pub const MAX_BYTES: usize = 1024;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok()?;
        if bytes.len() > Self::MAX_BYTES || !text.starts_with("version https://") {
            return None;
        }
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        let sha256 = value("oid sha256:")?;
        if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        Some(Self { sha256: sha256.to_owned(), size: value("size ")?.parse().ok()? })
    }

    fn place(&self, git_dir: &Path) -> PathBuf {
        git_dir.join("lfs/objects").join(&self.sha256[..2]).join(&self.sha256[2..4]).join(&self.sha256)
    }

    fn is_at(&self, path: &Path) -> bool {
        self.size == 0 || path.metadata().is_ok_and(|found| found.len() == self.size)
    }

    /// Copies the content to `to`. If it is damaged, it is removed, so that the next fetch replaces it.
    pub fn copy(&self, git_dir: &Path, to: &Path) -> Result<()> {
        if self.size == 0 {
            return Ok(std::fs::write(to, "")?);
        }
        let place = self.place(git_dir);
        std::fs::copy(&place, to)?;
        let mut file = File::open(to)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        let is_whole = hex::encode(hasher.finalize()) == self.sha256;
        if !is_whole {
            std::fs::remove_file(place)?;
        }
        ensure!(is_whole, "the cached LFS object {} was damaged", self.sha256);
        Ok(())
    }
}

/// The LFS files of `part` that `is_there` does not find.
fn missing(part: &Part, is_there: impl Fn(&Path, &Pointer) -> bool) -> Vec<String> {
    let mut names = Vec::new();
    for file in &part.files {
        if let Some(pointer) = &file.lfs
            && !is_there(&file.path, pointer)
        {
            names.push(part.path.join(&file.path).display().to_string());
        }
    }
    names
}

fn refusal(names: &[String], why: &str, hint: &str) -> Problem {
    let mut list = quoted(&names[..names.len().min(NAMED_FILES)]);
    if names.len() > NAMED_FILES {
        list += &format!(" and {} more", names.len() - NAMED_FILES);
    }
    Problem::usage(format!("the checkout lacks {list} from Git LFS: {why}"), hint)
}

/// The server that `.lfsconfig` names at `commit`, or else the one that goes with an HTTP remote.
fn server(part: &Part, commit: &CommitSha) -> Option<String> {
    if let Ok(url) = part.git.run(["config", "--blob", &format!("{commit}:.lfsconfig"), "--get", "lfs.url"]) {
        return Some(url);
    }
    let url = part.remote.repo.url.trim_end_matches('/');
    url.starts_with("http").then(|| format!("{}.git/info/lfs", url.trim_end_matches(".git")))
}

/// `settings_from` is the commit whose `.lfsconfig` counts.
pub fn fetch(part: &Part, settings_from: &CommitSha) -> Result<()> {
    let git_dir = part.git.git_dir()?;
    let is_cached = |_: &Path, pointer: &Pointer| pointer.is_at(&pointer.place(&git_dir));
    let wanted = missing(part, is_cached);
    if wanted.is_empty() {
        return Ok(());
    }
    if part.git.run(["lfs", "version"]).is_err() {
        return Err(refusal(&wanted, "`git-lfs` is not installed", "Install it where Stackturn runs.").into());
    }
    let _lock = part.git.lock()?;
    for file in &part.files {
        // git-lfs does not always replace an object of the wrong size.
        if let Some(pointer) = &file.lfs
            && !is_cached(&file.path, pointer)
        {
            let _ = std::fs::remove_file(pointer.place(&git_dir));
        }
    }
    let mut command = part.git.remote_command(&part.remote, part.anonymous)?;
    command.args(["-c", &format!("remote.stackturn.url={}", part.remote.repo.url)]);
    command.args(["-c", "lfs.storage=lfs", "-c", "lfs.fetchrecentalways=false", "-c", "lfs.transfer.maxretries=2"]);
    if let Some(url) = server(part, settings_from) {
        command.args(["-c", &format!("lfs.url={url}")]);
    }
    command.args(["lfs", "fetch", "--include=", "--exclude=", "stackturn", part.commit.as_str()]);
    let why = match with_retries(&mut command) {
        Ok(_) => "the server did not send it".to_owned(),
        Err(error) if error.is::<Outage>() => return Err(error),
        Err(error) => error.to_string().lines().next().unwrap_or_default().to_owned(),
    };
    let lacking = missing(part, is_cached);
    if lacking.is_empty() {
        return Ok(());
    }
    Err(refusal(&lacking, &why, "Push it with `git lfs push --all`, and check the repository's LFS quota.").into())
}

/// In a repository that has a working tree.
pub fn replace_pointers(part: &Part) -> Result<()> {
    let is_replaced = |path: &Path, pointer: &Pointer| {
        let path = part.git.dir.join(path);
        let is_small = pointer.size <= Pointer::MAX_BYTES as u64;
        pointer.is_at(&path) && !(is_small && Pointer::parse(&std::fs::read(&path).unwrap_or_default()).is_some())
    };
    if missing(part, is_replaced).is_empty() {
        return Ok(());
    }
    part.git.run(["lfs", "install", "--local", "--skip-repo", "--force"])?;
    part.git.run(["-c", "lfs.storage=lfs", "lfs", "checkout"])?;
    let lacking = missing(part, is_replaced);
    if lacking.is_empty() {
        return Ok(());
    }
    Err(refusal(&lacking, "an earlier step has changed it", "Leave LFS files as they were checked out.").into())
}

#[cfg(test)]
mod tests {
    use super::Pointer;

    #[test]
    fn only_a_well_formed_pointer_is_one() {
        let sha256 = "ab".repeat(32);
        let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize 12\n");
        assert_eq!(Pointer::parse(pointer.as_bytes()), Some(Pointer { sha256: sha256.clone(), size: 12 }));
        assert!(Pointer::parse(pointer.replace('\n', "\r\n").as_bytes()).is_some());
        assert_eq!(Pointer::parse(pointer.replace(&sha256, &"../".repeat(22)[..64]).as_bytes()), None);
        assert_eq!(Pointer::parse(pointer.replace("size 12", "").as_bytes()), None);
        assert_eq!(Pointer::parse(b"PK\x03\x04"), None);
    }
}
