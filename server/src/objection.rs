//! What a worker asks the server while it has a run: tokens, and under the lock, whether to go ahead.

use anyhow::{Context, Result};
use stackturn_core::{
    RepoName, RunId, Secret,
    gates::{self, Intent},
    run::{Ending, Op, Origin, Outcome, Repo, Run, SubmoduleGrant},
};
use stackturn_github::{ApiError, webhook::Event};

use crate::{
    Coordinator, answerable,
    runs::superseded_by,
    tasks::{Message, Subject},
};

impl Coordinator {
    async fn attempted(&self, id: &RunId, ticket: &str) -> Result<(Run, RepoName)> {
        let mut run = self.run(id).await?.context("there is no such run")?;
        run.attempt(ticket).context("this is not the run's present attempt")?;
        let repo = run.source.repo.github.clone().context("the run's repository is not on GitHub")?;
        Ok((run, repo))
    }

    pub async fn token_for(&self, id: &RunId, ticket: &str) -> Result<Secret> {
        self.forge()?.read_token(&self.attempted(id, ticket).await?.1).await
    }

    /// The worker has checked that reviewed code names this submodule. The allow-list is ours to check.
    pub async fn submodule_grant(&self, id: &RunId, ticket: &str, submodule: &Repo) -> Result<SubmoduleGrant> {
        self.attempted(id, ticket).await?;
        let Some(name) = &submodule.github else {
            let is_listed = self.allows(&submodule.url) || self.allows(&submodule.key());
            return Ok(if is_listed { SubmoduleGrant::Listed } else { SubmoduleGrant::Nothing });
        };
        if !self.allows(name.as_str()) {
            return Ok(SubmoduleGrant::Nothing);
        }
        match self.forge()?.read_token(name).await {
            Ok(token) => Ok(SubmoduleGrant::Token(token.expose().to_owned())),
            // The App is not installed there, and need not be if the repository is public.
            Err(error) if ApiError::refusal(&error).is_some() => Ok(SubmoduleGrant::Nothing),
            Err(error) => Err(error),
        }
    }

    pub async fn objection(&self, id: &RunId, ticket: &str) -> Result<Option<Ending>> {
        let (run, repo) = self.attempted(id, ticket).await?;
        let lane = self.lane(&run.source.repo, &run.stack).await?;
        let holder = self.claims(&repo).await?.holder(&run.stack);
        let claimed = |number: u64| format!("Pull request #{number} has claimed the stack.");
        let refusal = match &run.origin {
            Origin::Merge { .. } if lane.superseding(&run).is_some() => {
                return Ok(lane.superseding(&run).map(superseded_by));
            }
            // A claim made after this run took its place belongs to a run behind it, unless that has got there first.
            Origin::Merge { .. } => {
                let last = self.runs(lane.last_deploy.iter().map(|deploy| deploy.run.clone()).collect()).await?.pop();
                holder
                    .filter(|number| last.is_some_and(|last| last.origin == Origin::Pull { number: *number }))
                    .map(claimed)
            }
            Origin::Submit { .. } | Origin::MergeQueue => holder.filter(|_| run.op != Op::Recover).map(claimed),
            Origin::Pull { number } => match holder {
                Some(other) if other != *number && run.op != Op::Recover => Some(claimed(other)),
                None if matches!(run.op, Op::Up | Op::Destroy) => {
                    Some("This pull request's claim on the stack was released.".into())
                }
                _ => answerable(self.pull_refusal(&run, &repo, *number).await)?
                    .unwrap_or_else(|problem| Some(problem.sentence())),
            },
        };
        Ok(refusal.map(|why| Ending::new(Outcome::Refused, format!("Nothing was changed. {why}"))))
    }

    async fn pull_refusal(&self, run: &Run, repo: &RepoName, number: u64) -> Result<Option<String>> {
        let forge = self.forge()?;
        let (pull, access) = tokio::try_join!(forge.pull(repo, number), self.access(repo))?;
        if run.source.base.is_some() && pull.head != run.source.head {
            // The push's own webhook may be late or lost.
            self.post(
                &Subject::Pull(repo.clone(), number),
                Some(Message::Event(Event::Pull { number }, String::new())),
            )
            .await?;
            return Ok(Some(gates::moved(&run.source.head, &pull.head)));
        }
        let settings = self.repos.config(&access.remote, &access.trusted).await?.settings(&run.stack)?;
        let intent = if run.op == Op::Recover { Intent::Maintain } else { Intent::Deploy };
        if let Some(why) =
            stackturn_github::closed_gates(forge, repo, &run.actor, &pull, intent, &[&settings]).await?.pop().flatten()
        {
            return Ok(Some(why));
        }
        let merged = self.lane(&run.source.repo, &run.stack).await?.last_merge.filter(|_| run.op == Op::Up);
        if let Some((merged, base)) = merged.zip(run.source.base.as_ref())
            && !self.repos.includes(&access.remote, base, &merged.commit).await?
        {
            let commit = merged.commit.short();
            return Ok(Some(format!(
                "The stack was deployed from the merge `{commit}`, which this run's base lacks, so it would undo that. Comment again."
            )));
        }
        Ok(None)
    }
}
