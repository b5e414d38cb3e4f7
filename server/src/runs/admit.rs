//! Into the lane, and to its front.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    claims::Waiter,
    lane::{Lane, MAX_QUEUE, Merge},
    run::{Ending, Outcome, Run, State},
};
use stackturn_github::webhook::Event;

use crate::{
    Coordinator,
    tasks::{Message, Subject},
};

/// The deadline on waiting for a claim or for another stack.
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

enum Block {
    Wait(String),
    End(Ending),
}

pub(crate) fn superseded_by(newer: &Merge) -> Ending {
    Ending::new(Outcome::Superseded, format!("The deploy of the newer commit `{}` includes it.", newer.commit.short()))
}

impl Coordinator {
    /// Moves a waiting run on, if nothing but the lock can block it any more.
    pub(super) async fn admit(&self, run: &Run) -> Result<Run> {
        if !run.is_started() {
            self.index(run).await?;
        }
        let mut block = self.blocker(run).await?;
        if block.is_none()
            && run.op.changes_state()
            && !self.edit_lane(&run.source.repo, &run.stack, |lane| lane.enter(&run.id)).await?
        {
            block = Some(Block::End(Ending::new(
                Outcome::Failed,
                format!("{MAX_QUEUE} runs are already queued for this stack."),
            )));
        }
        let now = self.clock.now();
        let admitted = self.edit_run(&run.id, |run| match (&run.state, &block) {
            (State::Waiting { .. }, None) if run.op.changes_state() => run.state = State::InLane { behind: None },
            (State::Waiting { .. }, None) => run.make_ready(now),
            (State::Waiting { .. }, Some(Block::End(ending))) => run.end(ending.clone(), now),
            (State::Waiting { .. }, Some(Block::Wait(on))) if now.since(run.created) > LONGEST_WAIT => {
                run.end(Ending::new(Outcome::Failed, format!("It waited a week {on}, and gave up.")), now);
            }
            (State::Waiting { .. }, Some(Block::Wait(on))) => run.state = State::Waiting { on: Some(on.clone()) },
            _ => {}
        });
        let admitted = admitted.await?;
        // Cancelled while we were putting it in the lane, perhaps after its own task had tidied up.
        if admitted.ending().is_some() && run.op.changes_state() {
            self.post(&Subject::Run(run.id.clone()), None).await?;
        }
        Ok(admitted)
    }

    async fn blocker(&self, run: &Run) -> Result<Option<Block>> {
        if let Some(merge) = Merge::of(run) {
            let lane = self.lane(&run.source.repo, &run.stack).await?;
            // A crash came between taking the place and noting it. Waiting now would hold up everyone behind.
            if lane.queue.contains(&run.id) {
                return Ok(None);
            }
            let older = lane.newest_merge.filter(|older| older.sequence < merge.sequence);
            let offer = |lane: &mut Lane| {
                lane.offer(merge.clone());
                lane.superseding(run).map(superseded_by)
            };
            if let Some(ending) = self.edit_lane(&run.source.repo, &run.stack, offer).await? {
                return Ok(Some(Block::End(ending)));
            }
            // It would find that out by itself on its turn, but it should not sit in the lane until then.
            if let Some(older) = older {
                self.post(&Subject::Run(older.run), None).await?;
            }
        }
        // Runs are started after those that they need. One that still is not belongs to a decision that was undone.
        for first in self.runs(run.after.clone()).await?.into_iter().filter(Run::is_started) {
            let name = &first.stack.id;
            match first.outcome() {
                Some(Outcome::Succeeded) => {}
                None => return Ok(Some(Block::Wait(format!("for `{name}`")))),
                Some(outcome) => {
                    return Ok(Some(Block::End(Ending::new(
                        Outcome::Skipped,
                        format!("It comes after `{name}`, whose {} ended as {outcome}.", first.op),
                    ))));
                }
            }
        }
        self.claim_block(run).await
    }

    /// A merge deploy waits while an open pull request has the stack.
    async fn claim_block(&self, run: &Run) -> Result<Option<Block>> {
        let Some(repo) = run.source.repo.github.as_ref().filter(|_| Merge::of(run).is_some()) else { return Ok(None) };
        let Some(number) =
            self.edit_claims(repo, |claims| claims.wait_for(&run.stack, Waiter::Run(run.id.clone()))).await?
        else {
            return Ok(None);
        };
        // The holder may have closed without our hearing of it.
        self.post(&Subject::Pull(repo.clone(), number), Some(Message::Event(Event::Pull { number }, String::new())))
            .await?;
        Ok(Some(Block::Wait(format!("for pull request #{number}, which has claimed the stack"))))
    }

    /// Makes a run ready once it is first in its lane. Whoever leaves the lane wakes the next.
    pub(super) async fn advance(&self, run: &Run) -> Result<Run> {
        let (lane, now) = (self.lane(&run.source.repo, &run.stack).await?, self.clock.now());
        let superseded = lane.superseding(run).map(superseded_by);
        let place = lane.queue.iter().position(|id| *id == run.id).unwrap_or(0);
        let ahead = if place > 0 { self.run(&lane.queue[place - 1]).await? } else { None };
        // A server that was frozen can put a run back in the lane after it has ended, and then crash.
        if let Some(ahead) = ahead.as_ref().filter(|ahead| ahead.ending().is_some()) {
            self.post(&Subject::Run(ahead.id.clone()), None).await?;
        }
        self.edit_run(&run.id, |run| match (&run.state, &superseded) {
            (State::InLane { .. }, Some(ending)) => run.end(ending.clone(), now),
            (State::InLane { .. }, None) if place == 0 => {
                // The runs before it may have shown what the build needs.
                run.placement = self.settings.pools.place(
                    run.settings.pool.as_deref(),
                    lane.memory.as_ref(),
                    run.placement.guess.clone(),
                );
                run.make_ready(now);
            }
            (State::InLane { .. }, None) => {
                run.state = State::InLane { behind: ahead.as_ref().map(|ahead| format!("behind {}", ahead.label())) }
            }
            _ => {}
        })
        .await
    }
}
