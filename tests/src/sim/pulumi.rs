//! Pulumi and its supervisor. Most of the checkers are here, at the moment when a stack is about to change.

use std::{sync::Mutex, time::Duration};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use stackturn_core::{
    CommitSha,
    changes::{Change, ChangeOp},
    report::Report,
    run::{Op, Options, Origin, Run},
};
use stackturn_lock::{Holder, Lock, Permit};
use stackturn_pipeline::{
    deploy::{Engine, Hook, Observer, Pass, StateSummary},
    pulumi::NativeLock,
};
use stackturn_worker::{Built, Job, Workshop};

use super::world::{Outside, Resources, Sabotage};

pub const LEASE: Duration = Duration::from_secs(30);

struct Program {
    outside: Outside,
    run: Run,
    stack: usize,
    /// The pull request's head when the state was first looked at, which is under the lock.
    head_then: Mutex<Option<CommitSha>>,
}

impl Outside {
    pub fn lock(&self, stack: usize) -> Lock {
        Lock { table: std::sync::Arc::new(self.clone()), id: stack.to_string(), lease: LEASE }
    }

    /// Changes a stack. Like the supervisor it goes on when its caller crashes or freezes, until the permit lapses.
    pub async fn write(&self, stack: usize, who: String, resources: Resources, permit: &Permit) -> Result<()> {
        let obeys = self.0.sabotage != Some(Sabotage::LeaseCheck);
        ensure!(permit.is_valid() || !obeys, "the lock was lost");
        self.note(format!("{who} writes {stack}"));
        let other = self.state().writers.insert(stack, who.clone());
        self.state().check(other.is_none(), || format!("promise 1: {who} and {other:?} both write {stack}"));
        let (outside, permit) = (self.clone(), permit.clone());
        let update = tokio::spawn(async move {
            let finished = tokio::select! {
                biased;
                () = permit.lapsed(), if obeys => false,
                () = outside.wait_up_to(60_000) => true,
            };
            if !finished {
                let kill_at = permit.term.borrow().kill_at;
                tokio::time::sleep_until(kill_at).await;
            }
            outside.state().writers.remove(&stack);
            outside.state().deployed.insert(stack, resources);
            finished
        });
        if update.await? { Ok(()) } else { bail!("it was killed") }
    }
}

#[async_trait]
impl Workshop for Outside {
    async fn build(&self, job: Job<'_>, _: &dyn Observer) -> Result<Built> {
        self.wait_up_to(10_000).await;
        let (run, stack) = (job.run.clone(), job.run.stack.id.stack().parse()?);
        let lock = run.op.changes_state().then(|| self.lock(stack));
        Ok(Built {
            engine: Box::new(Program { outside: self.clone(), run, stack, head_then: Mutex::default() }),
            lock,
            check: None,
            keep: Box::new(()),
        })
    }
}

impl Program {
    fn wanted(&self) -> Resources {
        let (state, source) = (self.outside.state(), &self.run.source);
        let commits = source.base.iter().chain([&source.head]).flat_map(|commit| state.history(commit));
        commits
            .filter(|commit| state.touches[commit].contains(&self.stack))
            .map(|commit| commit.short().to_owned())
            .collect()
    }

    fn difference(&self) -> Resources {
        let wanted = self.wanted();
        wanted.symmetric_difference(self.outside.state().deployed.entry(self.stack).or_default()).cloned().collect()
    }

    fn report(&self) -> Report {
        let wanted = self.wanted();
        let change = |urn: String| Change {
            op: if wanted.contains(&urn) { ChangeOp::Create } else { ChangeOp::Delete },
            urn,
            forced_by: vec![],
            properties: vec![],
            guarded: false,
        };
        Report { changes: self.difference().into_iter().map(change).collect(), ..Report::default() }
    }

    fn judge(&self) {
        let (run, difference, state) = (&self.run, self.difference(), &mut *self.outside.state());
        let id = &run.id;
        state
            .check(state.applied.iter().all(|(_, earlier)| earlier != id), || format!("promise 4: {id} deploys twice"));
        let place = |id| state.entered.iter().position(|entered| entered == id);
        let in_order = state.applied.iter().all(|(stack, earlier)| *stack != self.stack || place(earlier) <= place(id));
        state.check(in_order, || format!("lane order: {id} comes after a later run"));
        state.applied.push((self.stack, id.clone()));
        if let Origin::Merge { .. } = run.origin {
            let age = state.history(&run.source.head).len();
            let newest = state.merge_deployed.insert(self.stack, age);
            state.check(newest <= Some(age), || format!("merge order: {id} deploys an older commit"));
        }
        if let Some(reviewed) = &run.options.reviewed {
            let was_head = self.head_then.lock().unwrap().as_ref() == Some(&run.source.head);
            let was_shown =
                state.shown.get(&run.source.head).is_some_and(|shown| *shown <= state.commands[&run.actor].2);
            let was_reviewed = difference.is_subset(&state.previews[reviewed]);
            state.check(was_head && was_shown && was_reviewed, || {
                format!("promise 3: {id}: head {was_head}, shown {was_shown}, reviewed {was_reviewed}")
            });
        }
    }
}

#[async_trait]
impl Engine for Program {
    async fn inspect(&self) -> Result<StateSummary> {
        if let Origin::Pull { number } = self.run.origin {
            *self.head_then.lock().unwrap() = Some(self.outside.state().pulls[&number].head.clone());
        }
        Ok(StateSummary::default())
    }

    async fn native_locks(&self, _: &Permit) -> Result<Vec<NativeLock>> {
        Ok(Vec::new())
    }

    async fn preview(&self, _: Op, _: Option<&Permit>) -> Result<Pass> {
        let (difference, report) = (self.difference(), self.report());
        // An attempt that was given up for lost may still preview, and its report is the one not used.
        self.outside.state().previews.entry(self.run.id.clone()).or_default().extend(difference);
        self.outside.wait_up_to(8000).await;
        Ok(Pass::Done(report))
    }

    async fn apply(&self, _: Op, permit: &Permit) -> Result<Pass> {
        ensure!(permit.is_valid() || self.outside.0.sabotage == Some(Sabotage::LeaseCheck), "the lock was lost");
        let report = self.report();
        self.judge();
        self.outside
            .write(self.stack, self.run.id.to_string(), self.wanted(), permit)
            .await
            .map(|()| Pass::Done(report))
    }

    async fn hook(&self, _: Hook, _: &Permit) -> Result<()> {
        Ok(())
    }

    async fn recover(&self, _: &Options, _: &[Holder], _: &Permit, _: &dyn Observer) -> Result<(Pass, String)> {
        bail!("the simulation leaves nothing pending")
    }
}
