//! Each stack's history of deploys. It never expires.

use anyhow::Result;
use stackturn_core::{
    RunId, StackRef,
    deploys::PastDeploy,
    record,
    run::{Outcome, Repo},
    stack_record::StackRecord,
    verification::Verification,
};
use stackturn_store::{Item, Range};

use super::Records;

/// How many deploys promotions and rollbacks look back.
pub const RECENT: usize = 50;

fn partition(repo: &Repo, stack: &StackRef) -> String {
    format!("deploys {}", StackRecord::id(repo, stack))
}

fn decode(item: &Item) -> Result<PastDeploy> {
    record::decode(item.body.as_bytes())
}

impl Records {
    /// The keys count the deploys, since the clocks of workers may differ.
    async fn newest_deploy_items(&self, repo: &Repo, stack: &StackRef, limit: usize) -> Result<Vec<Item>> {
        self.store.table.list(&partition(repo, stack), Range { after: None, descending: true, limit }).await
    }

    /// Newest first.
    pub async fn deploys(&self, repo: &Repo, stack: &StackRef, limit: usize) -> Result<Vec<PastDeploy>> {
        let stored = self.newest_deploy_items(repo, stack, limit).await?;
        let mut deploys = stored.iter().map(decode).collect::<Result<Vec<_>>>()?;
        let Some(recall) = &self.recall else {
            if deploys.is_empty() {
                deploys.extend(self.deploy_from_before(repo, stack).await?);
            }
            return Ok(deploys);
        };
        // GitHub may not list what this job has just recorded.
        let mut recalled = recall.deploys(&stack.id).await?;
        for past in &mut recalled {
            if let Some(place) = deploys.iter().position(|own| own.run == past.run) {
                *past = deploys.remove(place);
            }
        }
        deploys.extend(recalled);
        deploys.truncate(limit);
        Ok(deploys)
    }

    /// The last deploy of a stack that an earlier version of Stackturn has deployed.
    async fn deploy_from_before(&self, repo: &Repo, stack: &StackRef) -> Result<Option<PastDeploy>> {
        let stack_record = self.stack_record(repo, stack).await?;
        let Some(last) = &stack_record.last_deploy else { return Ok(None) };
        let is_whole = match self.run(&last.run).await? {
            Some(run) => {
                run.outcome() == Some(Outcome::Succeeded) && !run.options.is_partial() && !run.options.has_config()
            }
            None => stack_record.is_at_last_deploy,
        };
        Ok(Some(PastDeploy::from_record(last, is_whole)))
    }

    /// Call it before the run leaves its queue. Repeating it adds nothing.
    pub async fn add_deploy(&self, repo: &Repo, stack: &StackRef, deploy: &PastDeploy) -> Result<()> {
        // A worker that was taken for lost can correct the outcome.
        let correct = |stored: &mut PastDeploy| {
            if stored.outcome == Outcome::Interrupted {
                stored.clone_from(deploy);
            }
        };
        if self.recall.is_none()
            && self.newest_deploy_items(repo, stack, 1).await?.is_empty()
            && let Some(earlier) = self.deploy_from_before(repo, stack).await?
        {
            self.put_deploy(repo, stack, &earlier, |_| ()).await?;
        }
        self.put_deploy(repo, stack, deploy, correct).await
    }

    pub async fn set_verification(&self, repo: &Repo, stack: &StackRef, run: &RunId, new: Verification) -> Result<()> {
        let deploys = self.deploys(repo, stack, RECENT).await?;
        let Some(deploy) = deploys.into_iter().find(|deploy| deploy.run == *run) else { return Ok(()) };
        let deploy = PastDeploy { verification: Some(new), ..deploy };
        self.put_deploy(repo, stack, &deploy, |stored| stored.verification = Some(new)).await
    }

    /// Adds `deploy`, or else edits the entry that its run has already.
    async fn put_deploy(
        &self,
        repo: &Repo,
        stack: &StackRef,
        deploy: &PastDeploy,
        edit: impl Fn(&mut PastDeploy),
    ) -> Result<()> {
        let partition = partition(repo, stack);
        loop {
            let items = self.newest_deploy_items(repo, stack, RECENT).await?;
            let count: u64 = items.first().map_or(Ok(0), |newest| newest.key.parse())?;
            let mut key = format!("{:010}", count + 1);
            let mut stamp = None;
            let mut wanted = deploy.clone();
            for item in &items {
                let stored = decode(item)?;
                if stored.run == deploy.run {
                    key.clone_from(&item.key);
                    stamp = Some(item.stamp.as_str());
                    wanted = stored.clone();
                    edit(&mut wanted);
                    if wanted == stored {
                        return Ok(());
                    }
                }
            }
            if self.store.table.swap(&partition, &key, stamp, Some(&record::encode(&wanted))).await? {
                return Ok(());
            }
        }
    }
}
