//! A whole commit: its own files, those of its submodules at any depth, and the contents behind its LFS pointers.
//!
//! Fetching either gets all of it or fails with a [`Problem`] that names what is missing. Everything here blocks.

mod export;
mod index;
mod lfs;
mod submodules;

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use export::Snapshot;
use index::{Index, TrackedFile};
use stackturn_core::{CommitSha, Problem, Secret, run::Repo};
use submodules::{Submodule, Vouchers};

use crate::git::{FetchOptions, Git, Outage, Remote, stdout};

/// Git has no limit, but a loop of submodules must end.
const MAX_DEPTH: usize = 8;

/// How a submodule is fetched.
#[derive(Debug, Clone)]
pub enum Login {
    Token(Secret),
    /// With whatever credential helper or SSH key this machine has.
    Machine,
    Anonymous,
}

/// Where the submodules' repositories are kept.
#[derive(Clone, Copy)]
pub enum Layout {
    /// As bare mirrors.
    Mirrors,
    /// Inside the checkout, where an earlier step of a CI job may have put them already.
    InPlace,
}

/// What says where unreviewed code may fetch from with credentials: only repositories that its base names.
///
/// Anyone who can push a branch can make it a base, so the default branch or a deploy branch must name them too.
#[derive(Debug, Clone)]
pub struct Unreviewed {
    pub base: Option<CommitSha>,
    /// The default branch's commit.
    pub trusted: CommitSha,
    pub deploy_branches: Vec<String>,
}

pub struct Request<'a> {
    /// It has `commit`, and those of `unreviewed`, already.
    pub git: &'a Git,
    pub remote: &'a Remote,
    pub commit: &'a CommitSha,
    /// `None` for reviewed code, which speaks for itself.
    pub unreviewed: Option<Unreviewed>,
    /// Asked only about repositories that are vouched for.
    pub login: &'a dyn Fn(&Repo) -> Result<Login>,
    /// A folder of this repository's own, for its submodules' mirrors.
    pub mirrors: &'a Path,
    pub layout: Layout,
}

/// The repository itself, or one submodule.
struct Part {
    /// From the checkout's root.
    path: PathBuf,
    git: Git,
    remote: Remote,
    anonymous: bool,
    commit: CommitSha,
    index: Index,
    files: Vec<TrackedFile>,
}

pub struct Checkout {
    /// Each comes before its submodules.
    parts: Vec<Part>,
}

impl Part {
    fn read(path: PathBuf, git: Git, remote: Remote, anonymous: bool, commit: CommitSha) -> Result<Self> {
        let index = Index::of(&git, &commit)?;
        let files = index.files()?;
        Ok(Self { path, git, remote, anonymous, commit, index, files })
    }
}

impl Request<'_> {
    pub fn fetch(&self) -> Result<Checkout> {
        let top = Part::read(PathBuf::new(), self.git.clone(), self.remote.clone(), false, self.commit.clone())?;
        // An LFS server gets this machine's credentials for its host, so unreviewed code has no say in which it is.
        let reviewed = self.unreviewed.as_ref().map_or(self.commit, |unreviewed| &unreviewed.trusted);
        lfs::fetch(&top, reviewed)?;
        let mut checkout = Checkout { parts: Vec::new() };
        self.add(top, 0, &mut Vouchers::new(self), &mut checkout)?;
        Ok(checkout)
    }

    fn add(&self, part: Part, depth: usize, vouchers: &mut Vouchers, checkout: &mut Checkout) -> Result<()> {
        let submodules = submodules::of(&part, &self.remote.repo)?;
        checkout.parts.push(part);
        for submodule in submodules {
            if depth == MAX_DEPTH {
                let cause = format!("the submodule `{}` is more than {MAX_DEPTH} deep", submodule.path.display());
                return Err(Problem::usage(cause, "Check that no submodule contains itself.").into());
            }
            let vouched = vouchers.name(&submodule.repo)?;
            let login = if vouched { (self.login)(&submodule.repo)? } else { Login::Anonymous };
            let inner = match self.open(&submodule, &login, self.layout) {
                Ok(inner) => inner,
                Err(error) if error.is::<Outage>() => return Err(error),
                Err(error) => return Err(submodules::not_fetched(&submodule, vouched, &login, &error).into()),
            };
            lfs::fetch(&inner, &inner.commit)?;
            self.add(inner, depth + 1, vouchers, checkout)?;
        }
        Ok(())
    }

    fn open(&self, submodule: &Submodule, login: &Login, layout: Layout) -> Result<Part> {
        let anonymous = matches!(login, Login::Anonymous);
        let token = if let Login::Token(token) = login { Some(token.clone()) } else { None };
        let remote = Remote::new(submodule.repo.clone(), token);
        let git = match layout {
            // Kept apart, so that a pull request cannot get from the cache what it may not fetch.
            Layout::Mirrors if anonymous => Git::mirror(&self.mirrors.join("public"), &remote.repo)?,
            Layout::Mirrors => Git::mirror(&self.mirrors.join("private"), &remote.repo)?,
            Layout::InPlace => Git::checkout_in(&self.git.dir.join(&submodule.path))?,
        };
        let read = || {
            if !git.has(&submodule.commit) {
                git.fetch_with(&remote, &[&submodule.commit], FetchOptions { tags: true, anonymous })?;
            }
            Part::read(submodule.path.clone(), git.clone(), remote.clone(), anonymous, submodule.commit.clone())
        };
        match layout {
            Layout::Mirrors => git.mending(read),
            Layout::InPlace => read(),
        }
    }
}

/// Checks `commit` out in a repository that has a working tree. LFS files stay pointers for now.
pub fn switch(git: &Git, commit: &CommitSha) -> Result<()> {
    git.end_sparse_checkout()?;
    let mut command = git.command();
    command.env("GIT_LFS_SKIP_SMUDGE", "1");
    stdout(command.args(["checkout", "--quiet", "--no-recurse-submodules", "--detach", commit.as_str()])).map(drop)
}

impl Checkout {
    /// For [`Layout::InPlace`]: checks out each submodule, and replaces the LFS pointers.
    pub fn complete_in_place(&self) -> Result<()> {
        for part in &self.parts {
            switch(&part.git, &part.commit)?;
            lfs::replace_pointers(part)?;
        }
        Ok(())
    }
}
