//! Fetching all of a run's commit, with the credentials that its code may use.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    CommitSha, Problem, RunId, Secret,
    config::identity::Provider,
    oidc::Grant,
    run::{Op, Repo, Run, SubmoduleGrant},
};
use stackturn_pipeline::{Preparation, identity::Issuer};
use stackturn_project::{
    Tree,
    checkout::{Checkout, Layout, Login, Request, Unreviewed},
    discover::Project,
    git::{FetchOptions, Git, Outage, Remote},
    packs::{PackCommit, fetch_elsewhere},
    plan::Plan,
};
use stackturn_queue::link::Link;
use stackturn_workspace::RepoCache;
use tokio::runtime::Handle;

use crate::Job;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Attempt,
    /// Building the default branch after the run has ended, when the server gives no more tokens for it.
    Seed,
}

#[derive(Clone)]
pub struct Credentials {
    token: Option<Secret>,
    link: Arc<dyn Link>,
    run: RunId,
    ticket: String,
    /// What the server has said of each submodule so far.
    logins: Arc<Mutex<HashMap<String, Login>>>,
}

pub struct Fetched {
    pub commit: CommitSha,
    pub checkout: Checkout,
    pub project: Project,
    pub program_dir: String,
    pub plan: Plan,
    pub packs: Vec<PackCommit>,
}

impl Credentials {
    pub fn of(job: &Job) -> Self {
        Self {
            token: job.token.clone(),
            link: job.link.clone(),
            run: job.run.id.clone(),
            ticket: job.ticket.to_owned(),
            logins: Arc::default(),
        }
    }

    fn login(&self, top: &Repo, submodule: &Repo, purpose: Purpose) -> Result<Login> {
        // Whoever may submit such a repository could have submitted its submodule too.
        if top.github.is_none() {
            return Ok(Login::Machine);
        }
        let mut logins = self.logins.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(login) = logins.get(&submodule.key()) {
            return Ok(login.clone());
        }
        if purpose == Purpose::Seed {
            return Ok(Login::Anonymous);
        }
        let grant = match Handle::current().block_on(self.link.submodule(&self.run, &self.ticket, submodule)) {
            Ok(grant) => grant,
            Err(error) if error.is::<Problem>() => return Err(error),
            Err(error) => return Err(Outage(format!("no token for `{}`: {error:#}", submodule.url)).into()),
        };
        let login = match grant {
            SubmoduleGrant::Token(token) => Login::Token(Secret::new(token)),
            SubmoduleGrant::Listed => Login::Machine,
            SubmoduleGrant::Nothing => Login::Anonymous,
        };
        logins.insert(submodule.key(), login.clone());
        Ok(login)
    }
}

#[async_trait]
impl Issuer for Credentials {
    async fn grant(&self, _: &[Provider]) -> Result<Grant> {
        self.link.identity(&self.run, &self.ticket).await
    }
}

/// Blocks.
pub fn fetch(git: &Git, cache: &RepoCache, run: &Run, credentials: &Credentials, purpose: Purpose) -> Result<Fetched> {
    let source = &run.source;
    let remote = Remote::new(source.repo.clone(), credentials.token.clone());
    let commit = match purpose {
        Purpose::Seed => source.trusted.clone(),
        Purpose::Attempt => {
            let commits: Vec<_> = [&source.head, &source.trusted].into_iter().chain(&source.base).collect();
            git.fetch_with(&remote, &commits, FetchOptions { tags: true, anonymous: false })?;
            match &source.base {
                Some(base) => git.merge(base, &source.head)?,
                None => source.head.clone(),
            }
        }
    };
    let tree = Tree::commit(git, commit.as_str())?;
    let (project, plan) = Preparation::read(&tree, &run.stack, &run.settings)?;
    let unreviewed = Unreviewed {
        base: source.base.clone(),
        trusted: source.trusted.clone(),
        deploy_branches: run.settings.branch.iter().cloned().collect(),
    };
    let request = Request {
        git,
        remote: &remote,
        commit: &commit,
        unreviewed: (purpose == Purpose::Attempt && !run.is_reviewed()).then_some(unreviewed),
        login: &|submodule| credentials.login(&source.repo, submodule, purpose),
        mirrors: &cache.submodules(),
        layout: Layout::Mirrors,
    };
    let checkout = request.fetch()?;
    let program_dir = project.program_dir(&tree).to_owned();
    let mut packs = Vec::new();
    if matches!(run.op(), Op::Preview | Op::Up) && (run.kind.needs_program() || purpose == Purpose::Seed) {
        packs = fetch_elsewhere(&run.settings.policy.packs, &source.repo, &cache.submodules(), request.login)?;
    }
    Ok(Fetched { commit, checkout, project, program_dir, plan, packs })
}
