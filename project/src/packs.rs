//! A policy pack as one commit has it.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use stackturn_core::{
    CommitSha, Problem, RepoName,
    config::{Pack, PackRepo},
    run::Repo,
};

use crate::{
    Tree,
    checkout::Login,
    discover::policy_runtime,
    git::{Git, Outage, Remote, check_url},
    paths,
    plan::{self, Step},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PackSource {
    /// Git's id of its folder, which changes with any of its files.
    pub tree: String,
    pub install: Option<Step>,
    pub config: Map<String, Value>,
}

/// The commit of another repository that has a pack.
#[derive(Clone)]
pub struct PackCommit {
    pub from: PackRepo,
    pub git: Git,
    pub commit: CommitSha,
}

/// `own` is the stack's repository, on whose host an `owner/name` is.
fn locate(from: &PackRepo, own: &Repo) -> Result<Repo, Problem> {
    let Ok(name) = from.repo.to_lowercase().parse::<RepoName>() else {
        return Ok(Repo { url: from.repo.clone(), github: None });
    };
    let host = own.url.rsplitn(3, '/').nth(2).filter(|_| own.github.is_some());
    let elsewhere = || {
        Problem::usage(
            format!("`{name}` cannot be found from a repository that is not on GitHub"),
            "Give the pack's `repo` as a URL.",
        )
    };
    Ok(Repo { url: format!("{}/{name}.git", host.ok_or_else(elsewhere)?), github: Some(name) })
}

/// Fetches those of `packs` that are not in `own`, into `mirrors`. It blocks.
pub fn fetch_elsewhere(
    packs: &[Pack],
    own: &Repo,
    mirrors: &Path,
    login: &dyn Fn(&Repo) -> Result<Login>,
) -> Result<Vec<PackCommit>> {
    let mut fetched = Vec::new();
    for from in packs.iter().flat_map(|pack| &pack.from) {
        let repo = locate(from, own)?;
        check_url(&repo.url)?;
        let cannot = |why: String| {
            let hint =
                "Check its `repo` and `ref`. The App must be installed there, and `STACKTURN_REPOS` must list it.";
            Problem::usage(format!("cannot fetch the policy pack from `{from}`: {why}"), hint)
        };
        let remote = match login(&repo)? {
            Login::Token(token) => Remote::new(repo, Some(token)),
            Login::Machine => Remote::new(repo, None),
            Login::Anonymous => return Err(cannot("Stackturn has no access to it".into()).into()),
        };
        let git = Git::mirror(&mirrors.join("packs"), &remote.repo)?;
        let fetch = || {
            let commit = match from.reference.parse() {
                Ok(commit) => commit,
                Err(_) => git.resolve(&remote, &from.reference)?.context("it has no such branch or tag")?,
            };
            git.fetch(&remote, &[&commit]).map(|()| commit)
        };
        match fetch() {
            Ok(commit) => fetched.push(PackCommit { from: from.clone(), git, commit }),
            Err(error) if error.is::<Outage>() => return Err(error),
            Err(error) => return Err(cannot(error.to_string()).into()),
        }
    }
    Ok(fetched)
}

impl PackSource {
    /// `None` if the commit lacks the pack.
    pub fn read(git: &Git, commit: &str, pack: &Pack) -> Result<Option<Self>> {
        let tree = Tree::commit(git, commit)?;
        let Some(folder) = tree.real_path(&pack.path) else { return Ok(None) };
        let file = paths::join(&folder, "PulumiPolicy.yaml");
        if !tree.has(&file) {
            return Ok(None);
        }
        let (runtime, options) = policy_runtime(&tree, &file)?;
        // `pulumi install` would fill `venv`, and Pulumi would then start the pack with the machine's Python.
        if runtime == "python" && options.virtualenv.is_none() && options.toolchain.is_none_or(|name| name == "pip") {
            let hint = "Write `runtime: {name: python, options: {virtualenv: venv}}`.";
            return Err(Problem::usage(format!("`{file}` names no `virtualenv`"), hint).into());
        }
        let mut config = Map::new();
        if let Some(path) = &pack.config {
            config = serde_json::from_str(&tree.read(path)?).map_err(|error| {
                Problem::usage(
                    format!("`{path}` is not a JSON object: {error}"),
                    "Write it as `--policy-pack-config` takes it.",
                )
            })?;
        }
        let id = git.run(["rev-parse", &format!("{commit}:{folder}")])?;
        Ok(Some(Self { tree: id, install: plan::pack_install(&tree, &folder), config }))
    }

    /// Writes its files as a tar archive.
    pub fn export(&self, git: &Git, file: &Path) -> Result<()> {
        git.run(["archive", "--format=tar", &format!("--output={}", file.display()), &self.tree]).map(drop)
    }
}
