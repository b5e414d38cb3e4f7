//! A commit as a git index of its own. Git checks the paths as it reads them, and applies `.gitattributes` from it.

use std::{
    ffi::OsStr,
    fs::File,
    io::{Seek, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use stackturn_core::CommitSha;
use tempfile::TempDir;

use super::lfs::Pointer;
use crate::git::{Git, raw_stdout};

pub const SUBMODULE_MODE: &str = "160000";

const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct TrackedFile {
    pub path: PathBuf,
    pub mode: String,
    /// A blob, or a submodule's commit.
    pub object: String,
    pub lfs: Option<Pointer>,
}

/// It is new for each use, so no lock that a killed git leaves on it is ever met again.
pub struct Index {
    git: Git,
    dir: TempDir,
}

fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.strip_suffix(b"\0").unwrap_or(output).split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

fn listed<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<u8> {
    let mut list = Vec::new();
    for path in paths {
        list.extend(path.as_os_str().as_bytes());
        list.push(0);
    }
    list
}

/// Runs `command` with `input`, and returns what it printed.
fn feed(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut file: File = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    raw_stdout(command.stdin(file))
}

impl Index {
    pub fn of(git: &Git, commit: &CommitSha) -> Result<Self> {
        // Not in the temporary folder, where a program could change it.
        let parent = git.git_dir()?.join("stackturn-indexes");
        std::fs::create_dir_all(&parent)?;
        for left in std::fs::read_dir(&parent)?.flatten() {
            let age = left.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = std::fs::remove_dir_all(left.path());
            }
        }
        let index = Self { git: git.clone(), dir: tempfile::tempdir_in(parent)? };
        feed(index.command(index.dir.path())?.args(["read-tree", commit.as_str()]), b"")?;
        Ok(index)
    }

    pub fn file(&self) -> PathBuf {
        self.dir.path().join("index")
    }

    fn command(&self, work_tree: &Path) -> Result<Command> {
        let mut command = Git { dir: work_tree.to_owned() }.command();
        command.env("GIT_DIR", self.git.git_dir()?).env("GIT_WORK_TREE", work_tree).env("GIT_INDEX_FILE", self.file());
        for setting in ["filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.required=false"] {
            command.args(["-c", setting]);
        }
        command.args(["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]);
        Ok(command)
    }

    pub fn files(&self) -> Result<Vec<TrackedFile>> {
        let listing = feed(self.command(self.dir.path())?.args(["ls-files", "--stage", "-z"]), b"")?;
        let mut files = Vec::new();
        for line in fields(&listing) {
            let tab = line.iter().position(|byte| *byte == b'\t').context("git listed a file with no name")?;
            let about = String::from_utf8_lossy(&line[..tab]);
            let mut words = about.split(' ').map(str::to_owned);
            files.push(TrackedFile {
                mode: words.next().unwrap_or_default(),
                object: words.next().unwrap_or_default(),
                path: OsStr::from_bytes(&line[tab + 1..]).into(),
                lfs: None,
            });
        }
        if files.iter().any(TrackedFile::is_attributes) {
            self.find_pointers(&mut files)?;
        }
        Ok(files)
    }

    /// A file is in LFS if its attributes say so and it is a pointer. One that was committed whole stays as it is.
    fn find_pointers(&self, files: &mut [TrackedFile]) -> Result<()> {
        let paths = listed(files.iter().map(|file| file.path.as_path()));
        let mut command = self.command(self.dir.path())?;
        let answers = feed(command.args(["check-attr", "--cached", "--stdin", "-z", "filter"]), &paths)?;
        // Each answer is the path, the attribute and its value.
        let filters = answers.split(|byte| *byte == 0).skip(2).step_by(3);
        let mut reader = self.git.blob_reader()?;
        for (file, filter) in files.iter_mut().zip(filters) {
            if filter == b"lfs" && file.mode.starts_with("100") {
                file.lfs = Pointer::parse(&reader.read(&file.object, Pointer::MAX_BYTES)?);
            }
        }
        Ok(())
    }

    /// Writes these files below `folder`, as a checkout would.
    pub fn export<'a>(&self, paths: impl Iterator<Item = &'a Path>, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)?;
        feed(self.command(folder)?.args(["checkout-index", "--force", "-z", "--stdin"]), &listed(paths)).map(drop)
    }

    /// Keeps `git status` from comparing these files with their pointers.
    pub fn assume_unchanged<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
        let mut command = self.command(self.dir.path())?;
        feed(command.args(["update-index", "--assume-unchanged", "-z", "--stdin"]), &listed(paths)).map(drop)
    }
}

impl TrackedFile {
    pub fn is_attributes(&self) -> bool {
        self.path.ends_with(".gitattributes")
    }
}
