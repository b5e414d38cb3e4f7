//! The coordinator's view of repositories: bare mirrors, read without a checkout.

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    CommitSha, Problem,
    config::{self, Config},
};

use crate::{
    Tree,
    discover::{discover, read_config},
    git::{Git, Outage, Remote},
    survey::{Difference, Survey, survey},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    pub head: CommitSha,
    /// For a pull request: merge `head` into this first.
    pub base: Option<CommitSha>,
    /// The default branch's commit, which has the say on settings and locks.
    pub trusted: CommitSha,
    /// The commits to compare with.
    pub since: Vec<CommitSha>,
}

/// A [`Problem`] from these is the repository's fault, such as a conflict. Other errors may pass.
#[async_trait]
pub trait Repos: Send + Sync {
    async fn resolve(&self, remote: &Remote, reference: &str) -> Result<Option<CommitSha>>;

    async fn config(&self, remote: &Remote, commit: &CommitSha) -> Result<Config>;

    async fn survey(&self, remote: &Remote, query: &Query) -> Result<Survey>;

    /// Whether `ancestor` is in the history of `commit`.
    async fn includes(&self, remote: &Remote, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool>;
}

pub struct GitRepos {
    pub root: PathBuf,
}

impl GitRepos {
    async fn with<T: Send + 'static>(
        &self,
        remote: &Remote,
        work: impl Fn(&Git, &Remote) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (root, remote) = (self.root.clone(), remote.clone());
        let work = move || {
            let git = Git::mirror(&root, &remote.repo)?;
            git.mending(|| work(&git, &remote))
        };
        tokio::task::spawn_blocking(work).await?
    }
}

#[async_trait]
impl Repos for GitRepos {
    async fn resolve(&self, remote: &Remote, reference: &str) -> Result<Option<CommitSha>> {
        let reference = reference.to_owned();
        self.with(remote, move |git, remote| git.resolve(remote, &reference)).await
    }

    async fn config(&self, remote: &Remote, commit: &CommitSha) -> Result<Config> {
        let commit = commit.clone();
        self.with(remote, move |git, remote| {
            git.fetch(remote, &[&commit])?;
            Ok(read_config(&Tree::commit(git, commit.as_str())?)?)
        })
        .await
    }

    async fn survey(&self, remote: &Remote, query: &Query) -> Result<Survey> {
        let query = query.clone();
        self.with(remote, move |git, remote| survey_commits(git, remote, &query)).await
    }

    async fn includes(&self, remote: &Remote, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool> {
        let (commit, ancestor) = (commit.clone(), ancestor.clone());
        self.with(remote, move |git, remote| {
            git.fetch(remote, &[&commit]).map(|()| git.is_ancestor(&ancestor, &commit))
        })
        .await
    }
}

/// Answers `query` in `git`, fetching what it lacks.
pub fn survey_commits(git: &Git, remote: &Remote, query: &Query) -> Result<Survey> {
    git.fetch(remote, &[&query.head, &query.trusted].into_iter().chain(&query.base).collect::<Vec<_>>())?;
    let commit = query.base.as_ref().map_or(Ok(query.head.clone()), |base| git.merge(base, &query.head))?;
    let tree = Tree::commit(git, commit.as_str())?;
    let other = (commit != query.trusted).then(|| Tree::commit(git, query.trusted.as_str())).transpose()?;
    let mut notes = Vec::new();
    let config = match (read_config(other.as_ref().unwrap_or(&tree)), &other) {
        (Ok(config), _) => config,
        // Nothing may run under unknown settings, but the pull request that mends them must be able to pass.
        (Err(problem), Some(_)) if query.base.is_some() && read_config(&tree).is_ok() => {
            notes.push(format!("Nothing is previewed until this mends the default branch. {}", problem.sentence()));
            return Ok(Survey { commit: Some(commit), notes, ..Survey::default() });
        }
        (Err(problem), _) => {
            return Err(Problem { cause: format!("On the default branch, {}", problem.cause), ..problem }.into());
        }
    };
    let (mut differences, mut errors) = (Vec::new(), Vec::new());
    for since in &query.since {
        if !git.has(since)
            && let Err(error) = git.fetch(remote, &[since])
        {
            if error.is::<Outage>() {
                return Err(error);
            }
            differences.push(Difference::Unknown(format!(
                "the earlier commit `{}` is gone, so any stack may have changed",
                since.short()
            )));
            continue;
        }
        let changed = git.changed(since.as_str(), Some(commit.as_str()))?;
        let reconfigures = config::is_among(&changed);
        let mut old_config = None;
        if reconfigures && other.is_none() {
            old_config = Some(read_config(&Tree::commit(git, since.as_str())?).unwrap_or_default());
        } else if reconfigures && query.base.is_some() {
            match read_config(&tree) {
                Ok(_) => notes.push(
                    "`stackturn.yaml` is valid. The change to it takes effect once it is on the default branch.".into(),
                ),
                Err(problem) => errors.push(problem.sentence()),
            }
        }
        differences.push(Difference::Files { changed, old_config });
    }
    let mut survey = survey(&tree, &config, &differences)?;
    if let Some(trusted) = &other {
        use_trusted_locks(&mut survey, trusted, &config);
    }
    survey.notes.extend(notes);
    survey.errors.extend(errors);
    Ok(Survey { commit: Some(commit), query: Some(query.clone()), ..survey })
}

/// A branch cannot dodge a lock by editing its block or by moving the project. Only a new project brings its own.
fn use_trusted_locks(survey: &mut Survey, trusted: &Tree, config: &Config) {
    let projects = discover(trusted, config).projects;
    for stack in &mut survey.stacks {
        let namesakes: Vec<_> = projects.iter().filter(|project| project.name == stack.stack.id.project()).collect();
        let same_place = |project: &&crate::discover::Project| project.dir == stack.stack.dir;
        if let Some(project) = namesakes
            .iter()
            .copied()
            .find(same_place)
            .or(namesakes.first().copied())
            .or_else(|| projects.iter().find(same_place))
        {
            stack.lock = project.lock.clone();
        }
    }
}
