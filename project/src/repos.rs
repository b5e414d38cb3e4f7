//! Repositories as those who decide see them: git's objects, read without a checkout.

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{CommitSha, Fault, Problem, StackRef, config, config::Config};

use crate::{
    Range, Tree,
    git::{Git, Outage, Remote, missing_branch},
    history, paths,
    renames::{self, Side},
    survey::{Difference, Survey, survey, survey_against},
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

impl Query {
    /// One commit as it stands, compared with nothing.
    pub fn at(commit: &CommitSha, trusted: &CommitSha) -> Self {
        Self { head: commit.clone(), base: None, trusted: trusted.clone(), since: Vec::new() }
    }
}

/// A [`Problem`] from these is the repository's fault, such as a conflict. Other errors may pass.
#[async_trait]
pub trait Repos: Send + Sync {
    async fn resolve(&self, remote: &Remote, reference: &str) -> Result<Option<CommitSha>>;

    async fn tip(&self, remote: &Remote, branch: &str) -> Result<CommitSha> {
        Ok(self.resolve(remote, &format!("refs/heads/{branch}")).await?.ok_or_else(|| missing_branch(branch))?)
    }

    /// The commit of a tag, annotated or not.
    async fn tag(&self, remote: &Remote, name: &str) -> Result<Option<CommitSha>> {
        match self.resolve(remote, &format!("refs/tags/{name}^{{}}")).await? {
            Some(commit) => Ok(Some(commit)),
            None => self.resolve(remote, &format!("refs/tags/{name}")).await,
        }
    }

    async fn config(&self, remote: &Remote, commit: &CommitSha) -> Result<Config>;

    /// `None` if the commit's `stackturn.yaml` is at fault.
    async fn readable_config(&self, remote: &Remote, commit: &CommitSha) -> Result<Option<Config>> {
        match self.config(remote, commit).await.map_err(Fault::from) {
            Ok(config) => Ok(Some(config)),
            Err(Fault::User(_)) => Ok(None),
            Err(Fault::Transient(error)) => Err(error),
        }
    }

    async fn survey(&self, remote: &Remote, query: &Query) -> Result<Survey>;

    /// Whether `ancestor` is in the history of `commit`.
    async fn includes(&self, remote: &Remote, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool>;

    /// The last hundred commits up to `tip` that have changed `stackturn.yaml`, newest first.
    async fn config_changes(&self, remote: &Remote, tip: &CommitSha) -> Result<Vec<CommitSha>>;
    /// Its first parent.
    async fn parent(&self, remote: &Remote, commit: &CommitSha) -> Result<CommitSha>;

    /// Whether `commit` has `tip` behind it. False also when a forced push has taken `commit` away for good.
    async fn is_ahead(&self, remote: &Remote, commit: &CommitSha, tip: &CommitSha) -> Result<bool> {
        Ok(!self.includes(remote, tip, commit).await? && self.includes(remote, commit, tip).await.unwrap_or(false))
    }

    /// The last hundred commits that a push has put on its branch, oldest first. For a new or rewritten branch, its tip.
    async fn pushed(&self, remote: &Remote, before: Option<&CommitSha>, after: &CommitSha) -> Result<Vec<CommitSha>>;

    /// The commits in `range` that affect the stack, oldest first. `None` if the history between them cannot be read.
    async fn commits_affecting(
        &self,
        remote: &Remote,
        stack: &StackRef,
        range: &Range,
    ) -> Result<Option<Vec<CommitSha>>>;
}

#[derive(Clone)]
pub enum GitRepos {
    /// A folder with a bare mirror of each repository.
    Mirrors(PathBuf),
    /// The one repository of a job.
    Checkout(PathBuf),
}

impl GitRepos {
    async fn with<T: Send + 'static>(
        &self,
        remote: &Remote,
        work: impl Fn(&Git, &Remote) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.clone();
        let remote = remote.clone();
        let work = move || match place {
            Self::Mirrors(root) => {
                let git = Git::mirror(&root, &remote.repo)?;
                git.mending(|| work(&git, &remote))
            }
            Self::Checkout(dir) => work(&Git::checkout_in(&dir)?, &remote),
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
            Ok(remote.config(&Tree::commit(git, commit.as_str())?)?)
        })
        .await
    }

    async fn survey(&self, remote: &Remote, query: &Query) -> Result<Survey> {
        let query = query.clone();
        self.with(remote, move |git, remote| survey_commits(git, remote, &query)).await
    }

    async fn includes(&self, remote: &Remote, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool> {
        let commit = commit.clone();
        let ancestor = ancestor.clone();
        self.with(remote, move |git, remote| {
            git.fetch(remote, &[&commit]).map(|()| git.is_ancestor(&ancestor, &commit))
        })
        .await
    }

    async fn config_changes(&self, remote: &Remote, tip: &CommitSha) -> Result<Vec<CommitSha>> {
        let tip = tip.clone();
        self.with(remote, move |git, remote| history::config_changes(git, remote, &tip)).await
    }

    async fn parent(&self, remote: &Remote, commit: &CommitSha) -> Result<CommitSha> {
        let commit = commit.clone();
        self.with(remote, move |git, remote| {
            git.fetch(remote, &[&commit])?;
            Ok(git.run(["rev-parse", &format!("{commit}^")])?.parse()?)
        })
        .await
    }

    async fn pushed(&self, remote: &Remote, before: Option<&CommitSha>, after: &CommitSha) -> Result<Vec<CommitSha>> {
        let before = before.cloned();
        let after = after.clone();
        self.with(remote, move |git, remote| history::pushed(git, remote, before.as_ref(), &after)).await
    }

    async fn commits_affecting(
        &self,
        remote: &Remote,
        stack: &StackRef,
        range: &Range,
    ) -> Result<Option<Vec<CommitSha>>> {
        let stack = stack.clone();
        let range = range.clone();
        self.with(remote, move |git, remote| history::commits_affecting(git, remote, &stack, &range)).await
    }
}

/// Answers `query` in `git`, fetching what it lacks.
fn survey_commits(git: &Git, remote: &Remote, query: &Query) -> Result<Survey> {
    git.fetch(remote, &[&query.head, &query.trusted].into_iter().chain(&query.base).collect::<Vec<_>>())?;
    let commit = query.base.as_ref().map_or(Ok(query.head.clone()), |base| git.merge(base, &query.head))?;
    let tree = Tree::commit(git, commit.as_str())?;
    let other = (commit != query.trusted).then(|| Tree::commit(git, query.trusted.as_str())).transpose()?;
    let mut notes = Vec::new();
    let config = match (remote.config(other.as_ref().unwrap_or(&tree)), &other) {
        (Ok(config), _) => config,
        // Nothing may run under unknown settings, but the pull request that mends them must be able to pass.
        (Err(problem), Some(_)) if query.base.is_some() && remote.config(&tree).is_ok() => {
            notes.push(format!(
                "Nothing is previewed until this pull request fixes the default branch. {}",
                problem.sentence()
            ));
            return Ok(Survey { commit: Some(commit), notes, has_no_settings: true, ..Survey::default() });
        }
        (Err(problem), _) => {
            return Err(Problem { cause: format!("On the default branch, {}", problem.cause), ..problem }.into());
        }
    };
    let mut differences = Vec::new();
    let mut errors = Vec::new();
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
            old_config = Some(remote.config_or_empty(&Tree::commit(git, since.as_str())?));
        } else if reconfigures && query.base.is_some() {
            match remote.config(&tree) {
                Ok(_) => notes.push(
                    "`stackturn.yaml` is valid. The change to it takes effect once it is on the default branch.".into(),
                ),
                Err(problem) => errors.push(problem.sentence()),
            }
        }
        differences.push(Difference::Files { changed, old_config });
    }
    let mut survey = survey_against(&tree, other.as_ref(), &config, &differences)?;
    if let (Some(trusted), Some(_), Some(Difference::Files { changed, .. })) =
        (&other, &query.base, differences.first())
    {
        check_rules(&mut survey, remote, &tree, trusted, &config, changed)?;
        if query.since.first() == query.base.as_ref() {
            add_pack_changes(&mut survey, changed);
        }
    }
    if let (Some(since), Some(Difference::Files { changed, .. })) = (query.since.first(), differences.first())
        && may_change_stacks(changed)
    {
        let earlier_tree = Tree::commit(git, since.as_str())?;
        let trusted = other.as_ref().unwrap_or(&tree);
        let earlier = survey_against(&earlier_tree, Some(trusted), &config, &[])?;
        let next_config = other.as_ref().map(|_| remote.config(&tree).unwrap_or(config.clone()));
        let judges_own_change = query.base.is_some() || *since == query.trusted;
        if judges_own_change && let (Ok(old_config), Some(next_config)) = (remote.config(&earlier_tree), &next_config) {
            survey.drop_undeclared(&old_config, next_config);
        }
        let is_broken = !survey.errors.is_empty();
        let before = Side { tree: &earlier_tree, stacks: &earlier.stacks };
        let renames = renames::find(&before, &Side { tree: &tree, stacks: &survey.stacks });
        survey.compare_with(earlier, next_config.as_ref(), is_broken)?;
        survey.mark_renamed(&renames);
    }
    survey.notes.extend(notes);
    survey.errors.extend(errors);
    Ok(Survey { commit: Some(commit), ..survey })
}

fn may_change_stacks(changed: &[String]) -> bool {
    config::is_among(changed) || changed.iter().any(|path| paths::file_name(path).starts_with("Pulumi."))
}

/// A change to a policy pack is previewed with the stacks that use it, but its merge deploys none of them.
fn add_pack_changes(found: &mut Survey, changed: &[String]) {
    for stack in &mut found.stacks {
        if stack.reason().is_none() && stack.settings.policy.is_among(changed) {
            stack.reasons[0] = Some("its policy pack changed".into());
            stack.has_only_pack_change = true;
        }
    }
}

/// Tells a pull request of the rules that would stop matching once it is merged. Others' idle rules are not its concern.
fn check_rules(
    found: &mut Survey,
    remote: &Remote,
    tree: &Tree,
    trusted: &Tree,
    config: &Config,
    changed: &[String],
) -> Result<()> {
    if !may_change_stacks(changed) {
        return Ok(());
    }
    // One that cannot be read has been reported already.
    let Ok(next_config) = remote.config(tree) else { return Ok(()) };
    let known = survey(trusted, config, &[])?;
    let next = survey(tree, &next_config, &[])?;
    // A pull request is judged by the chains that it would leave, so that it can mend one.
    let known_problems = known.chain_problems();
    found.errors.retain(|error| !known_problems.contains(error));
    found.errors.extend(next.chain_problems().into_iter().filter(|problem| !known_problems.contains(problem)));
    found.notes.extend(next.warnings.into_iter().filter(|warning| !known.warnings.contains(warning)));
    for stack in found.stacks.iter().filter(|stack| stack.home != stack.stack.dir) {
        if next_config.has_dir_rule(&stack.identity()) && !next_config.has_dir_rule(&stack.stack) {
            found.errors.push(format!(
                "Once merged, `{}` in `{}` would lose the rule that has `dir: {}`. Change that rule in this pull request too.",
                stack.stack.id,
                paths::shown(&stack.stack.dir),
                paths::shown(&stack.home)
            ));
        }
    }
    Ok(())
}
