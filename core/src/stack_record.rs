//! A stack's state-changing runs in order, and what is remembered about the stack between them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    CommitSha, RunId, StackId, StackRef, Timestamp,
    config::LockBlock,
    pools::Learned,
    record::Record,
    report::Report,
    run::{Cause, Op, OpenMove, Options, Outcome, Phase, Repo, Run, RunKind},
    stale::Stale,
    troubles::{Mark, Troubles},
    verification::Verification,
};

/// Keeps the record far below DynamoDB's item limit.
pub const MAX_QUEUE: usize = 1000;
const MAX_SNAPSHOTS: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackRecord {
    pub repo: Repo,
    pub stack: StackRef,
    /// Only the first may run.
    pub queue: Vec<RunId>,
    pub newest_merge: Option<Merge>,
    /// The last merge deploy that succeeded.
    pub last_merge: Option<Merge>,
    /// Up to this commit of the deploy branch, the stack's gates have been passed or overruled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cleared: Option<Cleared>,
    /// Up to this commit of the default branch, each change to the stack's rules has passed the gates or been released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules_at: Option<CommitSha>,
    /// Something else has changed the stack since `last_merge`.
    pub touched: bool,
    pub last_deploy: Option<Deploy>,
    /// `last_deploy` covered the whole stack, and no later run has moved the state away from its code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_at_last_deploy: bool,
    /// The pull request whose change the stack has, until a deploy from elsewhere replaces it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_by: Option<PullChange>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// For `deploy: tag`: the newest tag that it has been given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tagged: Option<Tagged>,
    /// For `deploy: promote` and `deploy: tag`: what is next, as of the last look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upcoming: Option<Upcoming>,
    /// The stacks further up its chain, as of the same look.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<StackId>,
    /// The promotion of another stack may be waiting for its deploys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leads_on: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_move: Option<OpenMove>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<Stale>,
    /// When it last agreed with the outputs that it reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs_at: Option<Timestamp>,
    /// The last run that the guard held.
    pub held: Option<RunId>,
    /// Open pull requests whose previews a deploy outdates.
    pub watchers: BTreeSet<u64>,
    /// The stacks that it reads through StackReferences.
    pub reads: BTreeSet<StackId>,
    pub memory: Option<Learned>,
    /// The project's `lock` block and the row's id, as of the last run.
    pub lock: Option<(Option<LockBlock>, String)>,
    /// `None` in a record of version 0.1.0, until its runs have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "standing")]
    pub troubles: Option<Troubles>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merge {
    pub sequence: u64,
    pub run: RunId,
    pub commit: CommitSha,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleared {
    /// That of the merge deploy which cleared it, or 0 for the commit before the first.
    pub sequence: u64,
    pub commit: CommitSha,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Deploy {
    pub run: RunId,
    pub commit: CommitSha,
    /// For a pull request: the commit that `commit` was merged into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<CommitSha>,
    pub actor: String,
    pub at: Timestamp,
    /// Null if `hooks.verify` has not run for it.
    #[serde(default)]
    pub verification: Option<Verification>,
}

/// The state as it was before an edit or a `recover`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Snapshot {
    /// That of the run which took it.
    pub id: RunId,
    pub at: Timestamp,
    pub by: String,
    /// What that run did.
    pub before: String,
}

/// After a rollback, nothing deploys until a person resumes the stack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pause {
    /// The rollback.
    pub run: RunId,
    pub by: String,
    pub reason: String,
    /// When the rollback was asked for.
    pub at: Timestamp,
}

impl Pause {
    /// `None` for any run but a rollback.
    pub fn of(run: &Run) -> Option<Self> {
        let Cause::Rollback { reason, .. } = &run.cause else { return None };
        Some(Self { run: run.id.clone(), by: run.actor.to_string(), reason: reason.clone(), at: run.created })
    }

    pub fn sentence(&self) -> String {
        format!("It is paused, because `{}` has rolled it back. {}", self.by, self.reason).trim_end().to_owned()
    }

    pub fn refusal(&self, id: &StackId) -> String {
        format!("{} To end that, comment `/pulumi resume {id}`.", self.sentence())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tagged {
    pub name: String,
    pub commit: CommitSha,
    /// Who has pushed it.
    pub by: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Upcoming {
    /// Null if the stack's settings are at fault.
    pub commit: Option<CommitSha>,
    /// What it waits for, in sentences.
    pub why: String,
    /// A person can promote it now.
    pub is_ready: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullChange {
    pub number: u64,
    /// Set if its last change was a `destroy` of the whole stack.
    pub destroy: Option<RunId>,
    /// It was closed or unlocked, so no merge will bring the change.
    pub is_abandoned: bool,
}

impl Record for StackRecord {
    const KIND: &'static str = "lane";
    const LISTED: bool = true;
}

impl Merge {
    pub fn of(run: &Run) -> Option<Self> {
        let Cause::Merge { sequence, .. } = run.cause else { return None };
        Some(Self { sequence, run: run.id.clone(), commit: run.source.head.clone() })
    }
}

impl StackRecord {
    pub fn id(repo: &Repo, stack: &StackRef) -> String {
        format!("{} {}", repo.key(), stack.key())
    }

    pub fn new(repo: &Repo, stack: &StackRef) -> Self {
        Self {
            repo: repo.clone(),
            stack: stack.clone(),
            queue: Vec::new(),
            newest_merge: None,
            last_merge: None,
            cleared: None,
            rules_at: None,
            touched: false,
            last_deploy: None,
            is_at_last_deploy: false,
            changed_by: None,
            pause: None,
            tagged: None,
            upcoming: None,
            upstream: Vec::new(),
            leads_on: false,
            open_move: None,
            snapshots: Vec::new(),
            stale: None,
            inputs_at: None,
            held: None,
            watchers: BTreeSet::new(),
            reads: BTreeSet::new(),
            memory: None,
            lock: None,
            troubles: Some(Troubles::default()),
        }
    }

    /// False when the queue is full.
    pub fn enter(&mut self, run: &RunId) -> bool {
        if !self.queue.contains(run) && self.queue.len() < MAX_QUEUE {
            self.queue.push(run.clone());
        }
        self.queue.contains(run)
    }

    /// Notes a merge deploy, unless one at least as new is known.
    pub fn offer(&mut self, merge: Merge) {
        if self.newest_merge.as_ref().is_none_or(|newest| newest.sequence < merge.sequence) {
            self.newest_merge = Some(merge);
        }
    }

    /// The newer merge deploy that makes `run` needless, if there is one.
    pub fn superseding(&self, run: &Run) -> Option<&Merge> {
        let own = Merge::of(run)?;
        self.newest_merge.as_ref().filter(|newest| newest.sequence >= own.sequence && newest.run != own.run)
    }

    /// Whether its newest merge deploy has not succeeded.
    pub fn is_behind_its_branch(&self) -> bool {
        self.newest_merge != self.last_merge
    }

    pub fn shows_promotion(&self) -> bool {
        self.upcoming.is_some() || !self.upstream.is_empty()
    }

    pub fn has_failed_verification(&self) -> bool {
        self.last_deploy.as_ref().is_some_and(|deploy| Verification::has_failed(deploy.verification))
    }

    /// The commit after which merges must still pass the gates.
    pub fn cleared(&self) -> Option<&CommitSha> {
        match &self.cleared {
            Some(cleared) => Some(&cleared.commit),
            None => self.last_merge.as_ref().map(|merge| &merge.commit),
        }
    }

    /// The gates start to count after `commit`, unless they already have a start.
    pub fn start_gates_after(&mut self, commit: &CommitSha) {
        if self.cleared().is_none() {
            self.cleared = Some(Cleared { sequence: 0, commit: commit.clone() });
        }
    }

    /// Notes that this merge deploy has passed the gates, or was released.
    pub fn clear(&mut self, merge: Merge) {
        if self.cleared.as_ref().is_none_or(|cleared| cleared.sequence < merge.sequence) {
            self.cleared = Some(Cleared { sequence: merge.sequence, commit: merge.commit });
        }
    }

    /// Remembers the stacks that a run's program reads, by the names that its StackReferences gave.
    pub fn add_reads<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) {
        for name in names {
            self.reads.extend(self.stack.id.referenced(name));
        }
    }

    /// Call it after [`Self::leave`]. An older read is forgotten only when no code that may still have it waits to be
    /// deployed: forgetting too early would let this stack deploy ahead of one that it needs.
    pub fn settle_reads(&mut self, run: &RunId, options: &Options, names: &BTreeSet<String>) {
        let is_latest_deploy = self.last_deploy.as_ref().is_some_and(|deploy| deploy.run == *run);
        if is_latest_deploy && !options.is_partial() && !self.is_behind_its_branch() {
            self.reads.clear();
        }
        self.add_reads(names);
    }

    /// For a review stack: its pull request.
    pub fn review_of(&self) -> Option<u64> {
        self.troubles.as_ref()?.review_of
    }

    /// Set while the stack stands as a `destroy` has left it.
    pub fn destroyed(&self) -> Option<&Mark> {
        self.troubles.as_ref()?.destroyed.as_ref()
    }

    /// The run that has left the stack in trouble.
    pub fn trouble(&self) -> Option<&Mark> {
        let troubles = self.troubles.as_ref()?;
        troubles.unsettled.as_ref().or(troubles.stopped.as_ref())
    }

    /// What [`Self::trouble`] means now.
    pub fn trouble_sentence(&self) -> Option<String> {
        let mark = self.trouble()?;
        // Version 0.2.0 left the message as it was.
        let is_recovered = mark.outcome == Outcome::Interrupted
            && self.troubles.as_ref()?.unsettled.is_none()
            && self.review_of().is_none();
        Some(if is_recovered { mark.after_recovery().sentence() } else { mark.sentence() })
    }

    /// A review stack's record is needed only while the stack exists.
    pub fn is_unused(&self) -> bool {
        self.queue.is_empty() && self.last_deploy.is_none()
    }

    fn note_change(&mut self, run: &Run) {
        let is_whole = run.outcome().is_some_and(Outcome::has_done_its_work) && !run.options.is_partial();
        if let Cause::Pull { number } = run.cause {
            let destroy = (is_whole && run.op() == Op::Destroy).then(|| run.id.clone());
            self.changed_by = Some(PullChange { number, destroy, is_abandoned: false });
        } else if is_whole && !matches!(run.cause, Cause::Redeploy { .. } | Cause::Follow { .. }) {
            self.changed_by = None;
        }
        let removes_stack = run.kind.review().is_some() || run.kind.is_removal();
        if is_whole && run.op() == Op::Destroy && removes_stack {
            self.last_deploy = None;
        }
    }

    pub fn add_snapshot(&mut self, run: &Run) {
        let before = if let RunKind::Edit(edit) = &run.kind { edit.wanted.as_typed() } else { run.op().to_string() };
        let at = run.ended.unwrap_or(run.created);
        self.snapshots.retain(|snapshot| snapshot.id != run.id);
        self.snapshots.insert(
            0,
            Snapshot { id: run.id.clone(), at, by: run.actor.to_string(), before: crate::text::clip(&before, 120) },
        );
        self.snapshots.truncate(MAX_SNAPSHOTS);
    }

    /// A change from a laptop never becomes `last_deploy`, since a repair would run its unreviewed code.
    pub fn note_outside_change(&mut self) {
        self.touched = true;
        self.is_at_last_deploy = false;
    }

    /// Call it before [`Self::leave`]. A run's end may be handled again after a crash, and must then not undo a later one's.
    pub fn note_troubles(&mut self, run: &Run, report: Option<&Report>) {
        let had_no_place = run.timeline.is_empty() || run.cause == Cause::Laptop;
        let is_notable = self.queue.contains(&run.id)
            || self.troubles.as_ref().is_some_and(|troubles| troubles.rests_on(&run.id))
            || (had_no_place && !run.announced && self.superseding(run).is_none());
        if is_notable && run.op().changes_state() && run.op() != Op::Verify {
            self.troubles.get_or_insert_default().note(run, report);
        }
    }

    /// Takes an ended run out of the queue and remembers what it did. Repeating it changes nothing.
    pub fn leave(&mut self, run: &Run, report: Option<&Report>) {
        let Some(place) = self.queue.iter().position(|id| *id == run.id) else { return };
        self.queue.remove(place);
        self.lock = run.lock_key.clone().map(|id| (run.lock.clone(), id)).or(self.lock.take());
        if let RunKind::Verify { deploy } = &run.kind {
            if let Some(last) = self.last_deploy.as_mut().filter(|last| last.run == *deploy) {
                last.verification = Verification::of(run).or(last.verification);
            }
            return;
        }
        // A repair leaves the stack at the code that it had, unless it stops part-way.
        if run.kind.repair().is_some() && (run.outcome() == Some(Outcome::Succeeded) || !run.reached_applying()) {
            return;
        }
        if run.reached_applying() {
            self.touched = true;
            self.is_at_last_deploy = false;
            self.pause = Pause::of(run).or(self.pause.take());
        }
        if matches!(run.cause, Cause::Promotion { .. }) && run.reached_applying() {
            let sequence = self.cleared.as_ref().map_or(0, |cleared| cleared.sequence);
            self.cleared = Some(Cleared { sequence, commit: run.source.head.clone() });
        }
        if let Some(merge) = Merge::of(run)
            && run.reached_applying()
        {
            self.clear(merge);
        }
        if run.reached_applying() && matches!(run.op(), Op::Up | Op::Destroy) {
            self.note_change(run);
        }
        let is_live = run.outcome().is_some_and(Outcome::has_done_its_work)
            || report.is_some_and(|report| report.has_failed_after_up);
        if matches!(run.op(), Op::Up | Op::Destroy)
            && is_live
            && !run.options.is_partial()
            && let Some(began) = run.began(Phase::Applying)
        {
            self.note_inputs_read(began);
        }
        if run.op() == Op::Up && is_live && run.kind.repair().is_none() {
            self.last_deploy = Some(Deploy {
                run: run.id.clone(),
                commit: run.source.head.clone(),
                base: run.source.base.clone(),
                actor: run.actor.to_string(),
                at: run.ended.unwrap_or_default(),
                verification: Verification::of(run),
            });
        }
        match (run.op(), run.outcome()) {
            (Op::Up, Some(Outcome::Succeeded | Outcome::Unverified)) => {
                self.is_at_last_deploy = !run.options.is_partial() && !run.options.has_config();
                self.held = None;
                if let Some(merge) = Merge::of(run) {
                    self.last_merge = Some(merge);
                    self.touched = false;
                }
            }
            (_, Some(Outcome::Held)) => self.held = Some(run.id.clone()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The projects that a stack reads after a run that read `new`, when `old` was known before.
    fn reads_after(change: impl Fn(&mut StackRecord, &mut Options)) -> String {
        let stack = StackRef { id: StackId::new("app", "dev").unwrap(), dir: String::new() };
        let mut stack_record = StackRecord::new(&Repo { url: String::new(), github: None }, &stack);
        let run = RunId::derive(&["run"]);
        let commit: CommitSha = "1".repeat(40).parse().unwrap();
        stack_record.last_deploy = Some(Deploy {
            verification: None,
            run: run.clone(),
            commit,
            base: None,
            actor: String::new(),
            at: Timestamp::default(),
        });
        stack_record.add_reads(&["organization/old/dev".to_owned()]);
        let mut options = Options::default();
        change(&mut stack_record, &mut options);
        stack_record.settle_reads(&run, &options, &["organization/new/dev".to_owned()].into());
        stack_record.reads.iter().map(StackId::project).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_read_is_forgotten_only_after_a_whole_deploy_with_no_merge_waiting() {
        assert_eq!(reads_after(|_, _| {}), "new");
        assert_eq!(reads_after(|stack_record, _| stack_record.last_deploy = None), "new old");
        assert_eq!(reads_after(|_, options| options.targets.push("urn".into())), "new old");
        let waiting = Merge { sequence: 1, run: RunId::derive(&["merge"]), commit: "2".repeat(40).parse().unwrap() };
        assert_eq!(reads_after(|stack_record, _| stack_record.offer(waiting.clone())), "new old");
    }
}
