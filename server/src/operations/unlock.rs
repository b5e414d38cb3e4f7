//! Taking a stack away from the pull request that has claimed it, and from whoever has its lock.

use anyhow::{Result, bail};
use stackturn_core::{
    audit::{Action, Via},
    run::{Ending, Outcome, Run},
    stack_record::StackRecord,
};
use stackturn_engine::{
    context::Engine,
    messages::Message,
    services::{
        claims,
        post::{reread_pull, tell_pull},
        runs,
    },
};
use stackturn_lock::{Holder, Occupant, Tables, random_id};

use super::{Operator, nothing_to_do};
use crate::overview;

pub struct Holds {
    pub claim: Option<u64>,
    pub lease: Option<Holder>,
    /// The first run of its queue.
    pub run: Option<Run>,
}

impl Holds {
    pub(super) async fn load(engine: &Engine, tables: &Tables, stack_record: &StackRecord) -> Result<Self> {
        let claim = engine.records.claim_on(stack_record).await?;
        let run = engine.records.run_if_any(stack_record.queue.first()).await?.filter(|run| run.ending().is_none());
        // The record learns its lock's name a little later than a first run does.
        let mut stack_record = stack_record.clone();
        if let Some(run) = &run {
            stack_record.lock = run.lock_key.clone().map(|id| (run.lock.clone(), id)).or(stack_record.lock);
        }
        let lease = match overview::occupant(tables, &stack_record).await? {
            Some(Occupant::Lease(holder)) => Some(holder),
            // Nothing can tell its owner to stop, so that takes `stackturn locks release --force`.
            Some(Occupant::Foreign { .. }) | None => None,
        };
        if claim.is_none() && lease.is_none() {
            bail!(nothing_to_do("The stack is neither claimed nor locked"));
        }
        Ok(Self { claim, lease, run })
    }

    /// The run that has the lock, as against one that waits for it.
    pub fn locking_run(&self) -> Option<&Run> {
        let lease = self.lease.as_ref()?;
        self.run.as_ref().filter(|run| lease.what.ends_with(run.id.as_str()))
    }

    /// Those that it affects, the claim's first.
    pub(super) fn pulls(&self) -> Vec<u64> {
        let mut pulls = Vec::from_iter(self.claim);
        pulls
            .extend(self.locking_run().iter().flat_map(|run| &run.pulls).filter(|number| Some(**number) != self.claim));
        pulls
    }

    pub(super) fn fingerprint(&self) -> String {
        let lease = self.lease.as_ref().map(|holder| (&holder.who, &holder.host, &holder.what, holder.since));
        format!("{:?} {lease:?} {:?}", self.claim, self.run.as_ref().map(|run| &run.id))
    }

    fn effects(&self) -> String {
        let mut sentences =
            Vec::from_iter(self.claim.map(|number| format!("That ends the claim of pull request #{number}.")));
        if let Some(run) = self.locking_run() {
            sentences.push(format!("It stops {}.", run.label()));
        } else if let Some(holder) = &self.lease {
            sentences.push(format!("It revokes the lease of {}.", Occupant::Lease(holder.clone())));
        }
        sentences.join(" ")
    }

    pub(super) async fn release(
        &self,
        engine: &Engine,
        tables: &Tables,
        stack_record: &StackRecord,
        by: &Operator,
    ) -> Result<()> {
        let who = by.name();
        let sentence = format!("`{who}` has unlocked `{}` in the dashboard. {}", stack_record.stack.id, self.effects());
        let mut entry = engine.new_entry(Action::Unlock, who, Via::Dashboard);
        entry.repo = Some(stack_record.repo.key());
        entry.stack = Some(stack_record.stack.id.to_string());
        entry.pulls = self.pulls();
        entry.detail = self.effects();
        engine.records.audit(&entry).await?;
        if let Some(repo) = &stack_record.repo.github {
            for number in self.pulls() {
                let notice = Message::Notice { key: random_id(), sentence: format!("🔓 {sentence}") };
                tell_pull(engine, repo, number, notice).await?;
            }
            if let Some(number) = self.claim {
                tell_pull(
                    engine,
                    repo,
                    number,
                    Message::Unlocked { stack: stack_record.stack.clone(), by: by.actor() },
                )
                .await?;
                claims::release(engine, repo, number, Some(std::slice::from_ref(&stack_record.stack))).await?;
                reread_pull(engine, repo, number).await?;
            }
        }
        if let Some(run) = self.locking_run() {
            // Its worker stops Pulumi in good order and then releases the lock, which a revoked lease leaves no time for.
            let ending = Ending::new(Outcome::Cancelled, format!("`{who}` stopped it, to unlock the stack."));
            runs::stop(engine, &run.id, ending).await?;
        } else if let (Some(holder), Some((block, id))) = (&self.lease, &stack_record.lock) {
            tables.lock(block.as_ref(), id.clone()).await?.free_from(holder).await?;
        }
        Ok(())
    }
}
