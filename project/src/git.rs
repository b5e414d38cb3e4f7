//! The real `git`, for fetching, merging and comparing. Every call blocks.

use std::{
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use stackturn_core::{CommitSha, Problem, Secret, digest, gates::quoted, run::Repo};

#[derive(Debug, Clone)]
pub struct Remote {
    pub repo: Repo,
    pub token: Option<Secret>,
}

/// A repository on this machine: a bare mirror, or someone's checkout.
#[derive(Debug, Clone)]
pub struct Git {
    pub dir: PathBuf,
}

/// Refuses what git would take for an option or a command, and URLs that carry a password.
pub fn check_url(url: &str) -> Result<(), Problem> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let user = rest.split('/').next().and_then(|authority| authority.rsplit_once('@')).map(|(user, _)| user);
    if user.is_some_and(|user| user.contains(':') || scheme.starts_with("http")) {
        let hint = "Give the server and its workers a git credential helper or an SSH key instead.";
        return Err(Problem::usage("the repository's URL holds credentials, which would be stored with the run", hint));
    }
    let known = matches!(scheme, "https" | "http" | "ssh" | "git" | "file")
        || (scheme.is_empty() && (url.starts_with('/') || url.contains(':')));
    if !known
        || url.len() > 500
        || rest.starts_with('-')
        || (scheme.is_empty() && url.contains("::"))
        || url.contains(char::is_control)
    {
        return Err(Problem::usage(
            format!("`{url}` is not a git URL"),
            "Give an https or ssh URL, or an absolute path.",
        ));
    }
    Ok(())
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
            Self { dir: stage.path().into() }.run(["init", "--quiet", "--bare", "--template="])?;
            // If another process got there first, its mirror is as good.
            let _ = std::fs::rename(stage.path(), &git.dir);
        }
        Ok(git)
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

    /// The token travels in the environment: arguments show in `ps`, and URLs in errors.
    fn remote_command(&self, remote: &Remote) -> Result<Command> {
        check_url(&remote.repo.url)?;
        let mut command = self.command();
        command.args(["-c", "http.lowSpeedLimit=100", "-c", "http.lowSpeedTime=60", "-c", "gc.autoDetach=false"]);
        if let Some(token) = &remote.token {
            let basic = BASE64_STANDARD.encode(format!("x-access-token:{}", token.expose()));
            // The empty value drops a header that an earlier checkout configured.
            for (index, value) in [String::new(), format!("Authorization: Basic {basic}")].iter().enumerate() {
                command.env(format!("GIT_CONFIG_KEY_{index}"), format!("http.{}.extraHeader", remote.repo.url));
                command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
            }
            command.env("GIT_CONFIG_COUNT", "2");
        }
        Ok(command)
    }

    /// The commit that a branch, a tag or `HEAD` names at the remote right now.
    pub fn resolve(&self, remote: &Remote, reference: &str) -> Result<Option<CommitSha>> {
        let names = [
            reference.into(),
            format!("refs/heads/{reference}"),
            format!("refs/tags/{reference}^{{}}"),
            format!("refs/tags/{reference}"),
        ];
        let listing = stdout(self.remote_command(remote)?.args(["ls-remote", "--", &remote.repo.url]).args(&names))?;
        let find =
            |name: &String| listing.lines().find_map(|line| line.split_once('\t').filter(|(_, found)| found == name));
        Ok(names.iter().find_map(find).map(|(sha, _)| sha.parse()).transpose()?)
    }

    pub fn has(&self, commit: &CommitSha) -> bool {
        self.run(["cat-file", "-e", &format!("{commit}^{{commit}}")]).is_ok()
    }

    /// Fetches those of `commits` that are missing, with their history.
    pub fn fetch(&self, remote: &Remote, commits: &[&CommitSha]) -> Result<()> {
        let git_dir = self.dir.join(self.run(["rev-parse", "--git-common-dir"])?);
        let turn = File::create(git_dir.join("stackturn-fetch.lock"))?;
        turn.lock()?;
        let shallow = git_dir.join("shallow").exists();
        let mut commits = commits.to_vec();
        commits.sort();
        commits.dedup();
        commits.retain(|commit| shallow || !self.has(commit));
        // Refs tell the remote what we have. Naming them by two digits keeps their number bounded.
        let refspecs = commits
            .iter()
            .enumerate()
            .map(|(index, commit)| format!("+{commit}:refs/stackturn/{}-{index}", &commit.as_str()[..2]));
        if !commits.is_empty() {
            let mut command = self.remote_command(remote)?;
            command.args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]);
            stdout(command.args(shallow.then_some("--unshallow")).args(["--", &remote.repo.url]).args(refspecs))?;
        }
        Ok(())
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

/// What a git command printed, less its last line ending.
pub fn stdout(command: &mut Command) -> Result<String> {
    let Output { status, stdout, stderr } = output(command)?;
    if !status.success() {
        bail!("git failed: {}", String::from_utf8_lossy(&stderr).trim());
    }
    Ok(String::from_utf8_lossy(&stdout).trim_end_matches('\n').to_owned())
}
