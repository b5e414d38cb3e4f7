//! Talking to a remote: credentials, retries, and the lock files that a killed fetch left behind.

use std::{
    path::Path,
    process::{Command, Output},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use stackturn_core::{
    CommitSha, Problem, Secret,
    config::{Config, operator::RepoRules},
    run::Repo,
};

use super::{Git, output};
use crate::{FileLock, Tree, discover::read_config};

const PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_millis(1200)];

/// What git and git-lfs print when the network or the server failed, as opposed to a refusal.
const OUTAGE_SIGNS: [&str; 14] = [
    "returned error: 5",
    "returned error: 429",
    "returned error: 408",
    "http 5",
    "server error",
    "could not resolve host",
    "failed to connect",
    "connection refused",
    "connection reset",
    "timed out",
    "operation too slow",
    "early eof",
    "empty reply from server",
    "unexpected disconnect",
];

#[derive(Debug, Clone)]
pub struct Remote {
    pub repo: Repo,
    pub token: Option<Secret>,
    /// They lie around each `stackturn.yaml` that is read from it.
    pub rules: Arc<RepoRules>,
}

impl Remote {
    /// With no rules of an operator's.
    pub fn new(repo: Repo, token: Option<Secret>) -> Self {
        Self { repo, token, rules: Arc::default() }
    }

    pub(crate) fn config(&self, tree: &Tree) -> Result<Config, Problem> {
        Ok(read_config(tree)?.under(&self.rules))
    }

    /// A file that cannot be read counts as an empty one.
    pub(crate) fn config_or_empty(&self, tree: &Tree) -> Config {
        read_config(tree).unwrap_or_default().under(&self.rules)
    }
}

/// The remote did not answer properly, so asking again later may work.
#[derive(Debug, thiserror::Error)]
#[error("git failed: {0}")]
pub struct Outage(pub String);

#[derive(Debug, Clone, Copy, Default)]
pub struct FetchOptions {
    /// Also bring the remote's tags up to date.
    pub tags: bool,
    /// Use none of this machine's git settings or credentials, and only HTTP.
    pub anonymous: bool,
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

fn is_short_id(reference: &str) -> bool {
    (7..40).contains(&reference.len()) && reference.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_outage(stderr: &str) -> bool {
    let stderr = stderr.to_lowercase();
    OUTAGE_SIGNS.iter().any(|sign| stderr.contains(sign))
}

/// Runs a command that only reads from a remote, and repeats it after an outage. Returns what it printed.
pub(crate) fn with_retries(command: &mut Command) -> Result<String> {
    retrying(|| output(command))
}

pub(super) fn retrying(mut run: impl FnMut() -> Result<Output>) -> Result<String> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let ended = run()?;
        if ended.status.success() {
            return Ok(String::from_utf8_lossy(&ended.stdout).into_owned());
        }
        let stderr = String::from_utf8_lossy(&ended.stderr).trim().to_owned();
        anyhow::ensure!(is_outage(&stderr), "git failed: {stderr}");
        match pauses.next() {
            Some(pause) => std::thread::sleep(pause),
            None => return Err(Outage(stderr).into()),
        }
    }
}

/// Git refuses to touch a file whose `.lock` a killed git has left.
fn remove_lock_files(dir: &Path) {
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.is_dir() {
            remove_lock_files(&path);
        } else if path.extension().is_some_and(|extension| extension == "lock") {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Git {
    /// The token travels in the environment: arguments show in `ps`, and URLs in errors.
    pub(crate) fn remote_command(&self, remote: &Remote, anonymous: bool) -> Result<Command> {
        check_url(&remote.repo.url)?;
        let mut command = self.command();
        command.args(["-c", "http.lowSpeedLimit=100", "-c", "http.lowSpeedTime=60", "-c", "gc.autoDetach=false"]);
        if anonymous {
            command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
            command.env("GIT_ALLOW_PROTOCOL", "http:https");
            // Without a home folder there is no `.netrc`.
            command.env("HOME", "/dev/null");
            for name in ["GIT_ASKPASS", "SSH_ASKPASS", "GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS", "NETRC"] {
                command.env_remove(name);
            }
        } else if let Some(token) = &remote.token {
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
        let mut command = self.remote_command(remote, false)?;
        command.arg("ls-remote");
        // Git filters by name only after it has received every ref, and GitHub has one for each pull request.
        if reference.starts_with("refs/heads/") {
            command.arg("--heads");
        } else if reference != "HEAD" && !reference.starts_with("refs/") {
            command.args(["--heads", "--tags"]);
        }
        let listing = with_retries(command.args(["--", &remote.repo.url]).args(&names))?;
        let find =
            |name: &String| listing.lines().find_map(|line| line.split_once('\t').filter(|(_, found)| found == name));
        match names.iter().find_map(find) {
            Some((sha, _)) => Ok(Some(sha.parse()?)),
            None if is_short_id(reference) && self.is_mirror() => self.expand(remote, reference),
            None => Ok(None),
        }
    }

    /// A remote knows commits only by their full ids, so this looks among those of its branches and tags.
    fn expand(&self, remote: &Remote, short: &str) -> Result<Option<CommitSha>> {
        let listing =
            with_retries(self.remote_command(remote, false)?.args(["ls-remote", "--heads", "--", &remote.repo.url]))?;
        let tips: Vec<CommitSha> = listing.lines().filter_map(|line| line.split('\t').next()?.parse().ok()).collect();
        self.fetch_with(remote, &tips.iter().collect::<Vec<_>>(), FetchOptions { tags: true, anonymous: false })?;
        // The mirror has pull requests' commits too, and a fork's owner could match seven digits on purpose.
        let history = self.run(["rev-list", "--tags"].into_iter().chain(tips.iter().map(CommitSha::as_str)))?;
        let short = short.to_lowercase();
        match history.lines().filter(|commit| commit.starts_with(&short)).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [commit] => Ok(Some(commit.parse()?)),
            _ => {
                Err(Problem::usage(format!("several commits begin with `{short}`"), "Give more of its digits.").into())
            }
        }
    }

    /// Held by whoever changes the repository's objects or refs, or needs them to stay as they are.
    pub(crate) fn lock(&self) -> Result<FileLock> {
        FileLock::exclusive(&self.git_dir()?.join("stackturn-fetch.lock"))
    }

    /// Fetches those of `commits` that are missing, with their history.
    pub fn fetch(&self, remote: &Remote, commits: &[&CommitSha]) -> Result<()> {
        self.fetch_with(remote, commits, FetchOptions::default())
    }

    pub fn fetch_with(&self, remote: &Remote, commits: &[&CommitSha], options: FetchOptions) -> Result<()> {
        let _lock = self.lock()?;
        if !self.is_mirror() {
            self.complete_partial_clone(remote)?;
        }
        let shallow = self.git_dir()?.join("shallow").exists();
        let mut commits = commits.to_vec();
        commits.sort();
        commits.dedup();
        commits.retain(|commit| shallow || !self.has(commit));
        let mut refspecs = Vec::new();
        for (index, commit) in commits.iter().enumerate() {
            // Refs tell the remote what we have. Naming them by two digits keeps their number bounded.
            refspecs.push(format!("+{commit}:refs/stackturn/{}-{index}", &commit.as_str()[..2]));
        }
        if options.tags {
            refspecs.push("+refs/tags/*:refs/tags/*".into());
        }
        if refspecs.is_empty() {
            return Ok(());
        }
        let mut command = self.remote_command(remote, options.anonymous)?;
        command.args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]);
        if shallow {
            command.arg("--unshallow");
        }
        if self.is_mirror() {
            remove_lock_files(&self.dir.join("refs"));
            let _ = std::fs::remove_file(self.dir.join("packed-refs.lock"));
            command.arg("--prune");
        }
        with_retries(command.args(["--", &remote.repo.url]).args(refspecs)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::is_outage;

    #[test]
    fn an_outage_is_told_from_a_refusal() {
        let cases = [
            ("fatal: unable to access 'https://h/a.git/': The requested URL returned error: 502", true),
            ("error: RPC failed; HTTP 503 curl 22 The requested URL returned error: 503", true),
            ("fatal: unable to access 'https://h/a.git/': Could not resolve host: h", true),
            ("batch response: Fatal error: Server error: https://h/a.git/info/lfs/objects/batch", true),
            ("fatal: unable to access 'https://h/a.git/': The requested URL returned error: 403", false),
            ("fatal: could not read Username for 'https://h': terminal prompts disabled", false),
            ("fatal: remote error: upload-pack: not our ref 0123", false),
        ];
        for (stderr, expected) in cases {
            assert_eq!(is_outage(stderr), expected, "{stderr}");
        }
    }
}
