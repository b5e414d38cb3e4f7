//! The real `git`, for fetching, merging and comparing. Every call blocks.

mod mending;
mod partial;
mod remote;

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Output, Stdio},
};

use anyhow::{Context, Result, bail};
use stackturn_core::{CommitSha, Problem, digest, run::Repo, text::quoted};

pub(crate) use remote::with_retries;
pub use remote::{FetchOptions, Outage, Remote, check_url};

/// A repository on this machine: a bare mirror, or someone's checkout.
#[derive(Debug, Clone)]
pub struct Git {
    pub dir: PathBuf,
}

/// One `git cat-file` for all reads.
pub(crate) struct BlobReader {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl BlobReader {
    /// At most `limit` bytes and one more.
    pub fn read(&mut self, blob: &str, limit: usize) -> Result<Vec<u8>> {
        self.child.stdin.as_mut().context("git has closed")?.write_all(format!("{blob}\n").as_bytes())?;
        let mut header = String::new();
        self.answers.read_line(&mut header)?;
        let size: usize =
            header.trim_end().rsplit(' ').next().and_then(|size| size.parse().ok()).context("it is not a file")?;
        let mut bytes = vec![0; size.min(limit + 1)];
        self.answers.read_exact(&mut bytes)?;
        std::io::copy(&mut (&mut self.answers).take((size - bytes.len() + 1) as u64), &mut std::io::sink())?;
        Ok(bytes)
    }
}

impl Drop for BlobReader {
    fn drop(&mut self) {
        // `wait` closes its input, at which git ends.
        let _ = self.child.wait();
    }
}

pub fn missing_branch(branch: &str) -> Problem {
    Problem::usage(format!("The branch `{branch}` does not exist"), "Restore it, or choose another base.")
}

impl Git {
    /// The bare mirror of `repo` under `root`, made on first use.
    pub fn mirror(root: &Path, repo: &Repo) -> Result<Self> {
        let git = Self { dir: root.join(format!("{}.git", &digest([repo.key()])[..24])) };
        if !git.dir.exists() {
            std::fs::create_dir_all(root).with_context(|| format!("cannot create {}", root.display()))?;
            let stage = tempfile::tempdir_in(root)?;
            Self { dir: stage.path().into() }.init_bare()?;
            // If another process got there first, its mirror is as good.
            let _ = std::fs::rename(stage.path(), &git.dir);
        }
        Ok(git)
    }

    fn init_bare(&self) -> Result<()> {
        self.run(["init", "--quiet", "--bare", "--template="]).map(drop)
    }

    /// The repository whose working tree is `dir`, made if there is none.
    pub fn checkout_in(dir: &Path) -> Result<Self> {
        let git = Self { dir: dir.to_owned() };
        if !dir.join(".git").exists() {
            std::fs::create_dir_all(dir)?;
            git.run(["init", "--quiet"])?;
        }
        Ok(git)
    }

    fn is_mirror(&self) -> bool {
        !self.dir.join(".git").exists()
    }

    pub(crate) fn git_dir(&self) -> Result<PathBuf> {
        if self.is_mirror() {
            return Ok(self.dir.clone());
        }
        Ok(self.dir.join(self.run(["rev-parse", "--git-common-dir"])?))
    }

    /// The checkout that holds `dir`, if one does.
    pub fn containing(dir: &Path) -> Option<Self> {
        let top = Self { dir: dir.into() }.run(["rev-parse", "--show-toplevel"]).ok()?;
        Some(Self { dir: top.into() })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.dir).stdin(Stdio::null());
        command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"]);
        command.env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C");
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        stdout(self.command().args(arguments))
    }

    pub(crate) fn blob_reader(&self) -> Result<BlobReader> {
        let mut command = self.command();
        let mut child = command.args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().context("git has no output")?);
        Ok(BlobReader { child, answers })
    }

    /// Whether the commit is here with all its files and history. A killed fetch can leave the commit alone.
    pub fn has(&self, commit: &CommitSha) -> bool {
        self.run(["rev-list", "--quiet", "--objects", &format!("{commit}^{{commit}}"), "--not", "--all"]).is_ok()
    }

    pub fn is_ancestor(&self, ancestor: &CommitSha, commit: &CommitSha) -> bool {
        self.run(["merge-base", "--is-ancestor", ancestor.as_str(), commit.as_str()]).is_ok()
    }

    /// `head` merged into `base`. The same two commits give the same result on every machine.
    pub fn merge(&self, base: &CommitSha, head: &CommitSha) -> Result<CommitSha> {
        if self.is_ancestor(base, head) {
            return Ok(head.clone());
        }
        let arguments = ["merge-tree", "--write-tree", "--name-only", "--no-messages", base.as_str(), head.as_str()];
        let merged = output(self.command().args(arguments))?;
        let text = String::from_utf8_lossy(&merged.stdout);
        let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
        match (merged.status.code(), &lines[..]) {
            (Some(0), [tree, ..]) => {
                let mut commit = self.command();
                for role in ["AUTHOR", "COMMITTER"] {
                    commit
                        .env(format!("GIT_{role}_NAME"), "Stackturn")
                        .env(format!("GIT_{role}_EMAIL"), "stackturn@localhost");
                    commit.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
                }
                commit.args(["commit-tree", "--no-gpg-sign", "-p", base.as_str(), "-p", head.as_str(), "-m"]);
                Ok(stdout(commit.arg(format!("Merge {head}")).arg(tree))?.parse()?)
            }
            (Some(1), [_, files @ ..]) => {
                let cause = format!("This pull request conflicts with its base in {}", quoted(files));
                Err(Problem::usage(cause, "Merge or rebase, then push.").into())
            }
            _ => {
                let cause = format!(
                    "git could not merge the pull request: `{}`",
                    String::from_utf8_lossy(&merged.stderr).trim()
                );
                Err(Problem::new(cause, "It must share history with its base, and git must be 2.38 or later.").into())
            }
        }
    }

    /// The newest `limit` commits of a branch after `from`, each with the paths in which it differs from its first parent.
    pub(crate) fn first_parents(
        &self,
        from: &CommitSha,
        to: &CommitSha,
        limit: usize,
    ) -> Result<Vec<(CommitSha, Vec<String>)>> {
        let options = ["--first-parent", "--diff-merges=first-parent", "--name-only", "--no-renames", "-z"];
        // No path starts with a slash, so it marks a commit.
        let listing = stdout(self.command().arg("log").args(options).args([
            "--format=/%H",
            "--no-show-signature",
            &format!("--max-count={limit}"),
            &format!("{from}..{to}"),
        ]))?;
        let mut commits: Vec<(CommitSha, Vec<String>)> = Vec::new();
        for item in listing.split('\0').map(|item| item.trim_start_matches('\n')).filter(|item| !item.is_empty()) {
            if let Some(commit) = item.strip_prefix('/') {
                commits.push((commit.parse()?, Vec::new()));
            } else if let Some((_, paths)) = commits.last_mut() {
                paths.push(item.to_owned());
            }
        }
        Ok(commits)
    }

    /// Paths that differ between two commits, or between one and the working tree. A rename gives both names.
    pub fn changed(&self, from: &str, to: Option<&str>) -> Result<Vec<String>> {
        let mut listing = stdout(
            self.command()
                .args(["diff", "--name-only", "--no-renames", "-z", "--end-of-options", from])
                .args(to)
                .arg("--"),
        )?;
        if to.is_none() {
            listing += &self.run(["ls-files", "--others", "--exclude-standard", "-z"])?;
        }
        Ok(listing.split('\0').filter(|path| !path.is_empty()).map(str::to_owned).collect())
    }
}

pub(crate) fn output(command: &mut Command) -> Result<Output> {
    command
        .output()
        .map_err(|error| Problem::new(format!("cannot run git: {error}"), "Install git 2.38 or later.").into())
}

/// What a git command printed. Paths in it need not be text.
pub(crate) fn raw_stdout(command: &mut Command) -> Result<Vec<u8>> {
    let Output { status, stdout, stderr } = output(command)?;
    if !status.success() {
        bail!("git failed: {}", String::from_utf8_lossy(&stderr).trim());
    }
    Ok(stdout)
}

/// What a git command printed, less its last line ending.
pub fn stdout(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&raw_stdout(command)?).trim_end_matches('\n').to_owned())
}
