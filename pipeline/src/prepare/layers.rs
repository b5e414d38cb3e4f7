//! Running an install or a build once, and giving its result to the attempts for which it would be the same.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use stackturn_core::{CommitSha, digest};
use stackturn_project::{git::Git, paths};
use stackturn_workspace::{Assembly, FileLock, LayerName, LayerOwner, RepoCache};
use tokio_util::sync::CancellationToken;

use crate::environment::{find_program, sounds_secret};

/// How the variables begin that change what a package manager or compiler makes.
const TOOL_VARIABLES: [&str; 17] = [
    "PATH",
    "NODE_",
    "NPM_CONFIG_",
    "YARN_",
    "PNPM_",
    "BUN_",
    "COREPACK_",
    "GO",
    "CGO_",
    "UV_",
    "PIP_",
    "POETRY_",
    "PYTHON",
    "PYENV_",
    "DOTNET_",
    "JAVA_",
    "PULUMI_PYTHON_CMD",
];
/// Packages with native code, and virtual environments, hold for one version of these.
const INTERPRETERS: [&str; 2] = ["node", "python3"];
const GO_CACHES: [&str; 2] = ["go", "go-build"];

/// What an attempt may add to the layers that every attempt of its repository gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Its code is not the default branch's, or its commands have a deploy's credentials.
    Nothing,
    /// It has a deploy's credentials. These caches hold only modules and compiled packages, so they carry none.
    GoCaches,
    Everything,
}

#[derive(Clone)]
pub struct Layers {
    assembly: Arc<Mutex<Assembly>>,
    pub cache: RepoCache,
    pub commit: CommitSha,
    pub sharing: Sharing,
    git: Git,
}

impl Layers {
    /// `git` has the commit.
    pub fn new(assembly: Assembly, cache: RepoCache, git: Git, commit: CommitSha, sharing: Sharing) -> Self {
        Self { assembly: Arc::new(Mutex::new(assembly)), cache, commit, sharing, git }
    }

    /// Blocks.
    pub fn with_now<T>(&self, work: impl FnOnce(&mut Assembly) -> Result<T>) -> Result<T> {
        work(&mut self.assembly.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Assembly) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let layers = self.clone();
        tokio::task::spawn_blocking(move || layers.with_now(work)).await?
    }

    pub(super) fn of_commit(&self, key: &str) -> LayerName {
        LayerName { owner: LayerOwner::Commit(self.commit.clone()), key: key.to_owned() }
    }

    /// Waits while another stack of this commit is making the same layer.
    pub(super) async fn turn(&self, name: &LayerName, cancel: &CancellationToken) -> Result<FileLock> {
        cancel.run_until_cancelled(FileLock::wait(&self.cache.lock_file(name))).await.context("it was stopped")?
    }

    /// Starts from the default branch's compiler output, unless something in it could outlive its source.
    pub(super) async fn start_from(&self, name: LayerName) -> Result<()> {
        let git = self.git.clone();
        let commit = self.commit.clone();
        let is_safe = move |from: &str| {
            let changes = git.run(["diff", "--raw", "--no-renames", from, commit.as_str()]);
            changes.is_ok_and(|changes| !changes.lines().any(may_orphan_output))
        };
        self.with(move |assembly| assembly.start_from(&name, is_safe)).await
    }

    pub async fn share_caches(&self) -> Result<()> {
        match self.sharing {
            Sharing::Nothing => Ok(()),
            Sharing::GoCaches => self.with(|assembly| assembly.share_caches(Some(&GO_CACHES))).await,
            Sharing::Everything => self.with(|assembly| assembly.share_caches(None)).await,
        }
    }
}

/// For a line of `git diff --raw`. Compilers leave the output of a deleted source behind, and a new tsconfig or a
/// submodule's new commit may drop sources too. New packages can change what a source compiles to.
fn may_orphan_output(line: &str) -> bool {
    let (about, path) = line.split_once('\t').unwrap_or((line, ""));
    let name = paths::file_name(path);
    about.ends_with('D') || about.starts_with(":160000") || name.contains("tsconfig") || name.contains("lock")
}

/// A digest of what in `env` can change a detected install or build. `workspace` is the folder of this attempt.
pub(super) fn tool_settings(env: &BTreeMap<String, String>, workspace: &str) -> String {
    let mut parts = Vec::new();
    for (name, value) in env {
        let upper = name.to_uppercase();
        let is_for_tools = TOOL_VARIABLES.iter().any(|start| upper.starts_with(start)) && !upper.starts_with("GOOGLE");
        // A registry's token changes with every sign-in, and the packages do not.
        if is_for_tools && !sounds_secret(name) && !upper.contains("AUTH") {
            parts.push(format!("{name}={}", value.replace(workspace, "")));
        }
    }
    for name in INTERPRETERS {
        let found = find_program(env, name).and_then(|program| program.metadata().ok());
        parts.push(format!("{:?}", found.map(|found| (found.len(), found.modified().ok()))));
    }
    digest(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tools_own_settings_split_an_install() {
        let with = |name: &str, value: &str, workspace: &str| {
            tool_settings(&[(name.to_owned(), value.to_owned())].into(), workspace)
        };
        for name in ["STAGE", "PULUMI_STACK", "GOOGLE_PROJECT", "NODE_AUTH_TOKEN", "YARN_NPM_AUTH_IDENT"] {
            assert_eq!(with(name, "dev", "/w/a"), with(name, "prod", "/w/a"), "{name}");
        }
        for name in ["NODE_ENV", "npm_config_omit", "GOFLAGS", "UV_PYTHON"] {
            assert_ne!(with(name, "dev", "/w/a"), with(name, "prod", "/w/a"), "{name}");
        }
        assert_eq!(with("GOCACHE", "/w/a/go", "/w/a"), with("GOCACHE", "/w/b/go", "/w/b"));
    }

    #[test]
    fn an_earlier_build_is_dropped_when_a_source_may_be_gone() {
        let cases = [
            (":100644 100644 1111111 2222222 M\tlib/a.ts", false),
            (":000000 100644 0000000 2222222 A\tlib/b.ts", false),
            (":100644 000000 1111111 0000000 D\tlib/a.ts", true),
            (":100644 100644 1111111 2222222 M\tlib/tsconfig.base.json", true),
            (":160000 160000 1111111 2222222 M\tvendor/lib", true),
        ];
        for (line, expected) in cases {
            assert_eq!(may_orphan_output(line), expected, "{line}");
        }
    }
}
