//! A stack's deploys, as its history keeps them after their runs have expired.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CommitSha, RunId, Timestamp, precedents,
    report::Report,
    run::{Cause, Op, Outcome, Run, RunKind},
    stack_record::Deploy,
    text::clip,
    verification::{Verdict, Verification},
};

const MAX_MESSAGE: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeployCause {
    Comment,
    Merge,
    Undo,
    Promotion,
    Tag,
    Rollback,
    Redeploy,
    /// An output that it reads had changed.
    Follow,
    Submission,
    Laptop,
    /// It is from before the history was kept.
    Unknown,
}

impl DeployCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Comment => "comment",
            Self::Merge => "merge",
            Self::Undo => "undo",
            Self::Promotion => "promotion",
            Self::Tag => "tag",
            Self::Rollback => "rollback",
            Self::Submission => "submission",
            Self::Laptop => "laptop",
            Self::Redeploy => "redeploy",
            Self::Follow => "follow",
            Self::Unknown => "unknown",
        }
    }

    /// `None` for a run that brings no code.
    fn of(run: &Run) -> Option<Self> {
        match &run.cause {
            Cause::Pull { .. } | Cause::Removal { .. } => Some(Self::Comment),
            Cause::Merge { .. } if run.kind.is_undo() => Some(Self::Undo),
            Cause::Merge { .. } => Some(Self::Merge),
            Cause::Promotion { tag: Some(_), .. } => Some(Self::Tag),
            Cause::Promotion { tag: None, .. } => Some(Self::Promotion),
            Cause::Rollback { .. } => Some(Self::Rollback),
            Cause::Redeploy { .. } => Some(Self::Redeploy),
            Cause::Follow { .. } => Some(Self::Follow),
            Cause::Submit { .. } => Some(Self::Submission),
            Cause::Laptop => Some(Self::Laptop),
            Cause::MergeQueue
            | Cause::Drift { .. }
            | Cause::Base
            | Cause::Reading { .. }
            | Cause::Review { .. }
            | Cause::Failure { .. }
            | Cause::Offer(_)
            | Cause::Edit { .. }
            | Cause::Verification => None,
        }
    }
}

/// An `up` or a `destroy` that has changed the stack, or a promotion that has stopped short.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PastDeploy {
    pub run: RunId,
    pub op: Op,
    pub commit: CommitSha,
    /// For a pull request's code: the commit that `commit` was merged into.
    pub base: Option<CommitSha>,
    pub cause: DeployCause,
    pub tag: Option<String>,
    /// The pull requests that it has brought.
    pub pulls: Vec<u64>,
    pub actor: String,
    pub at: Timestamp,
    pub outcome: Outcome,
    /// How it has ended, or for a rollback why it was made.
    pub message: String,
    /// False if it has stopped before any change.
    pub has_applied: bool,
    /// It had no targets and no config of its own, and was not made on a laptop.
    pub is_whole: bool,
    pub verification: Option<Verification>,
    /// A digest of each thing that it has created, replaced or deleted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub steps: BTreeSet<String>,
}

impl PastDeploy {
    /// `None` for a run that has no place in the history.
    pub fn of(run: &Run, report: Option<&Report>) -> Option<Self> {
        let ending = run.ending().filter(|_| matches!(run.op(), Op::Up | Op::Destroy))?;
        let cause = DeployCause::of(run).filter(|_| run.kind != RunKind::RemoveIfEmpty)?;
        // The same code is not promoted by itself a second time.
        let was_tried = matches!(run.cause, Cause::Promotion { .. })
            && !matches!(ending.outcome, Outcome::Refused | Outcome::Superseded | Outcome::Skipped);
        if !run.reached_applying() && !was_tried {
            return None;
        }
        let mut deploy = Self {
            run: run.id.clone(),
            op: run.op(),
            commit: run.source.head.clone(),
            base: run.source.base.clone(),
            cause,
            tag: None,
            pulls: run.pulls.clone(),
            actor: run.actor.to_string(),
            at: run.ended.unwrap_or(run.created),
            outcome: ending.outcome,
            message: clip(&ending.message, MAX_MESSAGE),
            has_applied: run.reached_applying(),
            is_whole: !run.options.is_partial() && !run.options.has_config() && cause != DeployCause::Laptop,
            verification: Verification::of(run),
            steps: BTreeSet::new(),
        };
        if let Some(report) = report.filter(|report| report.applied) {
            deploy.steps = precedents::steps(&report.changes);
        }
        if let Cause::Promotion { tag, brings, .. } = &run.cause {
            deploy.tag.clone_from(tag);
            deploy.pulls.clone_from(brings);
        }
        if matches!(cause, DeployCause::Redeploy | DeployCause::Follow) {
            deploy.pulls.clear();
        }
        if let Cause::Rollback { reason, .. } = &run.cause {
            deploy.pulls.clear();
            deploy.message = clip(format!("{reason} {}", ending.message).trim(), MAX_MESSAGE);
        }
        Some(deploy)
    }

    /// For a deploy from before the history was kept.
    pub fn from_record(deploy: &Deploy, is_whole: bool) -> Self {
        Self {
            run: deploy.run.clone(),
            op: Op::Up,
            commit: deploy.commit.clone(),
            base: deploy.base.clone(),
            cause: DeployCause::Unknown,
            tag: None,
            pulls: Vec::new(),
            actor: deploy.actor.clone(),
            at: deploy.at,
            outcome: Outcome::Succeeded,
            message: String::new(),
            has_applied: true,
            is_whole,
            verification: None,
            steps: BTreeSet::new(),
        }
    }

    /// Whether the stack then ran all of its code.
    pub fn is_live(&self) -> bool {
        self.op == Op::Up && self.is_whole && self.outcome.has_done_its_work()
    }

    /// Since when it counts as verified. A stack with no `verify` hook only has to deploy.
    pub fn verified_since(&self, has_hook: bool) -> Option<Timestamp> {
        match self.verification {
            _ if !self.is_live() => None,
            Some(Verification { verdict: Verdict::Passed, at }) => Some(at),
            Some(Verification { verdict: Verdict::Failed, .. }) => None,
            None => (!has_hook).then_some(self.at),
        }
    }

    pub fn has_same_source(&self, other: &Self) -> bool {
        self.commit == other.commit && self.base == other.base
    }

    /// A word or two, such as `deployed` or `held`.
    pub fn result(&self) -> &'static str {
        match (self.op, self.outcome.has_done_its_work()) {
            (Op::Destroy, true) => "destroyed",
            (_, true) if self.is_whole || self.cause == DeployCause::Laptop => "deployed",
            (_, true) => "partly deployed",
            (_, false) => self.outcome.name(),
        }
    }
}

/// Those of `deploys`, which are newest first, that have changed the stack.
pub fn applied(deploys: &[PastDeploy]) -> Vec<&PastDeploy> {
    deploys.iter().filter(|deploy| deploy.has_applied).collect()
}

/// Since when the stack has had its present commit, verified and without a break.
pub fn soaking_since(deploys: &[PastDeploy]) -> Option<Timestamp> {
    let applied = applied(deploys);
    let present = applied.first()?;
    let stay = applied.iter().take_while(|deploy| deploy.has_same_source(present));
    stay.map_while(|deploy| deploy.verified_since(false)).last()
}

/// The runs of the deploys that a later rollback has gone back past.
pub fn rolled_back(deploys: &[PastDeploy]) -> BTreeSet<&RunId> {
    let mut undone = BTreeSet::new();
    let mut rollback: Option<&PastDeploy> = None;
    for deploy in applied(deploys) {
        rollback.take_if(|rollback| rollback.has_same_source(deploy));
        if rollback.is_some() {
            undone.insert(&deploy.run);
        } else if deploy.cause == DeployCause::Rollback {
            rollback = Some(deploy);
        }
    }
    undone
}

pub fn steps_of<'a>(deploys: impl IntoIterator<Item = &'a PastDeploy>) -> BTreeSet<String> {
    deploys.into_iter().flat_map(|deploy| deploy.steps.iter().cloned()).collect()
}

#[cfg(test)]
pub(crate) mod examples {
    use super::*;

    pub fn commit(letter: char) -> CommitSha {
        letter.to_string().repeat(40).parse().unwrap()
    }

    /// Oldest first, one every ten minutes. Each word is a commit's letter, and then `!` for a failed verification, `x`
    /// for a failed deploy, `<` for a rollback, `~` for a deploy with targets, or `?` for one with no verification.
    pub fn history(words: &str) -> Vec<PastDeploy> {
        let mut deploys = Vec::new();
        for (place, word) in words.split_whitespace().enumerate() {
            let at = Timestamp(place as u64 * 600_000);
            let run = RunId::derive(&[&place.to_string()]);
            let commit = commit(word.chars().next().unwrap());
            let last = Deploy { run, commit, base: None, actor: String::new(), at, verification: None };
            let mut deploy = PastDeploy::from_record(&last, !word.ends_with('~'));
            deploy.verification = Some(Verification { verdict: Verdict::Passed, at });
            match &word[1..] {
                "!" => deploy.verification = Some(Verification { verdict: Verdict::Failed, at }),
                "x" => deploy.outcome = Outcome::Failed,
                "<" => deploy.cause = DeployCause::Rollback,
                "?" => deploy.verification = None,
                _ => {}
            }
            deploys.insert(0, deploy);
        }
        deploys
    }
}
