//! What a pull request's approvals count for. One that was given on an earlier commit is compared with the head.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, RepoName, StackRef,
    config::{Config, Settings},
    gates::{Facts, PullRequest, PullState},
    rules::{approval, approval::Subject, loosening},
};
use stackturn_project::{Query, survey::Survey};

use crate::{Engine, context::sources::Access};

#[derive(Default)]
pub struct Approvals {
    facts: Facts,
    head: Option<CommitSha>,
    earlier: Vec<Comparison>,
}

/// The head against a commit that someone has approved.
struct Comparison {
    approved: CommitSha,
    survey: Survey,
    config_then: Config,
    config_now: Config,
}

impl Approvals {
    /// Reads only what `stacks` require.
    pub async fn load(engine: &Engine, repo: &RepoName, pull: &PullRequest, stacks: &[&Settings]) -> Result<Self> {
        let (forge, name) = engine.github(repo).await?;
        let facts = stackturn_github::facts(forge, &name, pull, stacks).await?;
        Box::pin(Self::compare(engine, repo, pull, facts, None)).await
    }

    /// For a merged pull request, `before` is the branch's commit from before any of its changes, if that is known.
    pub async fn compare(
        engine: &Engine,
        repo: &RepoName,
        pull: &PullRequest,
        facts: Facts,
        before: Option<&CommitSha>,
    ) -> Result<Self> {
        let mut commits: Vec<_> = facts.approvals.iter().map(|approval| approval.commit.clone()).collect();
        commits.retain(|commit| *commit != pull.head);
        commits.sort();
        commits.dedup();
        let mut approvals = Self { facts, head: Some(pull.head.clone()), earlier: Vec::new() };
        if commits.is_empty() {
            return Ok(approvals);
        }
        let access = engine.access(repo).await?;
        let mut base = before.cloned();
        // A merged one's branch has all of its changes by now, and would make every commit look the same.
        if pull.state != PullState::Merged {
            base = Some(engine.sources.branch_tip(&access, &pull.base_branch).await?);
        }
        for commit in commits {
            match Comparison::load(engine, &access, commit, &pull.head, &base).await.map_err(Fault::from) {
                Ok(comparison) => approvals.earlier.extend(comparison),
                // It conflicts with the base, or is gone.
                Err(Fault::User(_)) => {}
                Err(Fault::Transient(error)) => return Err(error),
            }
        }
        Ok(approvals)
    }

    /// With only the approvals that count for the stack.
    pub fn for_stack(&self, stack: &StackRef, subject: Subject) -> Facts {
        let mut same = Vec::from_iter(&self.head);
        same.extend(self.earlier.iter().filter(|earlier| earlier.is_same(stack)).map(|earlier| &earlier.approved));
        approval::counting(&self.facts, &same, subject)
    }
}

impl Comparison {
    async fn load(
        engine: &Engine,
        access: &Access,
        approved: CommitSha,
        head: &CommitSha,
        base: &Option<CommitSha>,
    ) -> Result<Option<Self>> {
        let repos = &engine.sources.repos;
        let query = |head| Query { base: base.clone(), ..Query::at(head, &access.trusted) };
        let Some(then) = repos.survey(&access.remote, &query(&approved)).await?.commit else { return Ok(None) };
        let survey = repos.survey(&access.remote, &Query { since: vec![then.clone()], ..query(head) }).await?;
        let Some(now) = &survey.commit else { return Ok(None) };
        let config_then = repos.config(&access.remote, &then).await?;
        let config_now = repos.config(&access.remote, now).await?;
        Ok(Some(Self { approved, survey, config_then, config_now }))
    }

    fn is_same(&self, stack: &StackRef) -> bool {
        // By name, so that a move to another folder is a change too.
        let has_changed = self.survey.stacks.iter().any(|found| found.stack.id == stack.id && found.reason().is_some());
        let is_removed = self.survey.removed.iter().any(|found| found.stack.id == stack.id);
        let (Ok(then), Ok(now)) = (self.config_then.settings(stack), self.config_now.settings(stack)) else {
            return false;
        };
        let has_same_gates = loosening::changes(&then, &now, Default::default()).is_empty();
        !has_changed && !is_removed && has_same_gates && self.survey.errors.is_empty()
    }
}
