//! The job's checkout, which its stacks use one after another.

use anyhow::Result;
use stackturn_core::{CommitSha, run::Repo};
use stackturn_pipeline::{Layers, Sharing};
use stackturn_project::{
    checkout::{self, Layout, Login, Request, Unreviewed},
    git::FetchOptions,
};
use stackturn_workspace::{Assembly, RepoCache, Turn, Workspaces};

use super::{Site, Work};

/// Lets a job undo each build in its checkout, so that no stack finds what another has built.
pub(super) struct Baseline {
    pub layers: Layers,
    /// The folder that holds the copies.
    _turn: Turn,
}

impl Work {
    /// `None` for the deploy of a branch.
    fn unreviewed(&self) -> Option<Unreviewed> {
        let query = self.query.clone()?;
        if self.change.is_some() && query.base.is_none() {
            return None;
        }
        let deploy_branches = self.items.iter().filter_map(|item| item.stack.settings.branch.clone()).collect();
        Some(Unreviewed { base: query.base, trusted: query.trusted, deploy_branches })
    }
}

impl Site<'_> {
    /// Checks out the whole commit, with its submodules and LFS files.
    pub(super) async fn check_out(&self, work: &Work, commit: &CommitSha) -> Result<()> {
        let commit = commit.clone();
        let unreviewed = work.unreviewed();
        let mirrors = self.job.host.private_dir.join("submodules").join(self.repo.as_str());
        self.git(move |git, remote| {
            git.fetch_with(remote, &[], FetchOptions { tags: true, anonymous: false })?;
            checkout::switch(git, &commit)?;
            let login = |submodule: &Repo| match remote.token.clone() {
                Some(token) if submodule.github.is_some() => Ok(Login::Token(token)),
                _ => Ok(Login::Machine),
            };
            let layout = Layout::InPlace;
            let request =
                Request { git, remote, commit: &commit, unreviewed, login: &login, mirrors: &mirrors, layout };
            request.fetch()?.complete_in_place()
        })
        .await
    }

    /// A folder for secret files and the like. Its path is the same in every job, and it goes when it is dropped.
    pub(super) async fn private_folder(&self, name: &str) -> Result<Turn> {
        let workspaces = Workspaces::open(&self.job.host.private_dir.join("workspaces"))?;
        workspaces.remove_abandoned()?;
        let id = Workspaces::id(&[&self.job.workspace.to_string_lossy(), name]);
        let turn = workspaces.demand_turn(&id).await?;
        turn.begin()?;
        Ok(turn)
    }

    /// `None` for a single stack, which has the checkout to itself.
    pub(super) async fn baseline(&self, work: &Work) -> Result<Option<Baseline>> {
        let Some(commit) = work.commit.clone().filter(|_| work.items.len() > 1) else { return Ok(None) };
        let turn = self.private_folder("baseline").await?;
        let cache = RepoCache::open(&turn.folder())?;
        let data = self.job.host.private_dir.canonicalize()?;
        let layers = self.git(move |git, _| {
            let assembly = Assembly::of_job(git.dir.clone(), data, cache.clone(), commit.clone())?;
            Ok(Layers::new(assembly, cache, git.clone(), commit, Sharing::Nothing))
        });
        Ok(Some(Baseline { layers: layers.await?, _turn: turn }))
    }
}
