//! What a run does.

use serde::{Deserialize, Serialize};

use super::{ConfirmedEdit, Destination, Op, OpenMove, Outcome, StackEdit};
use crate::{CommitSha, RunId, Timestamp, planned::ReaderPlan};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    Preview,
    /// Counts what a stack has, in place of a preview, when a pull request deletes its files.
    CountResources,
    /// Reads a stack's state, for the stacks that it reads and the resources that it has.
    FindReads,
    /// Previews a stack on a copy of the states, in which those that it reads have their planned outputs. It is only advice.
    ReaderPreview(ReaderPlan),
    DriftCheck,
    Deploy(Consent),
    /// Deploys a branch only to take back what a pull request has deployed and given up.
    Undo(Consent),
    /// Puts drifted resources back.
    Repair(Repair),
    Refresh(Consent),
    Destroy(Consent),
    /// Destroys a stack, and then takes it off the backend.
    DestroyAndRemove(Consent),
    /// Takes a stack off the backend if it has no resources.
    RemoveIfEmpty,
    ReviewDeploy(ReviewRun),
    Teardown(ReviewRun),
    Recover(RecoveryPlan),
    /// A laptop's `pulumi state`, `pulumi import` or their like, which changes the state and no resource.
    StateEdit,
    /// Makes an edit on a copy of the state, and previews the run's stack on that.
    Rehearsal(StackEdit),
    Edit(Box<ConfirmedEdit>),
    /// Encrypts the one value of [`super::Options::secret_config`].
    Encrypt,
    /// Runs `hooks.verify` again for the stack's last deploy.
    Verify {
        deploy: RunId,
    },
    /// Runs `hooks.on_failure`, and nothing else.
    FailureHook(FailedRun),
}

/// What the person behind a state change had seen, and agreed to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Consent {
    /// The run whose change set was reviewed. With none, any change may deploy.
    pub reviewed: Option<RunId>,
    /// The run whose guarded changes were confirmed.
    pub confirmed: Option<RunId>,
    /// The command had `--confirm`, whether or not there was anything to confirm.
    pub has_confirm_flag: bool,
    /// From when a comment has shown the run that was reviewed or confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown_since: Option<Timestamp>,
    /// No approval covers this destroy yet, so it only shows what it would delete.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_shows: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repair {
    /// No person asked for it.
    pub is_automatic: bool,
    /// The resources whose guarded changes were confirmed.
    pub confirmed: Vec<String>,
    /// A resource is created again, so those that hold its id must follow.
    pub with_dependents: bool,
    /// A refresh, or a repair that failed, has written the drift into the state, which therefore differs from the code.
    pub follows_failure: bool,
    /// A mark of each drifted resource's real values, as the check showed them.
    pub seen: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReviewRun {
    /// The message in the stack's history which shows that it was created for this pull request.
    pub mark: String,
    /// An earlier run found the name free, and went on to create the stack.
    pub may_exist: bool,
    /// The resources that outlive a teardown are on record.
    pub knows_retained: bool,
    /// [`crate::report::Report::backend`] of its last deploy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// A teardown has failed before.
    pub is_retry: bool,
    /// Someone has asked for the teardown with `--confirm`.
    pub is_confirmed: bool,
    /// The names of its template and of itself, without the project's.
    pub names: (String, String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecoveryPlan {
    /// Forget the pending creates that are not adopted, and clear a Pulumi lock of unknown origin.
    pub confirm: bool,
    /// Pairs of URN and id.
    pub adopt: Vec<(String, String)>,
    /// The form asks for this apart from `confirm`, which then only forgets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub clears_lock: bool,
    /// Its messages then name the form's boxes, and not the flags.
    pub is_from_form: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_move: Option<Box<OpenMove>>,
}

/// What `hooks.on_failure` is told.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedRun {
    pub op: Op,
    pub outcome: Outcome,
    pub message: String,
    pub actor: String,
    pub commit: CommitSha,
    pub link: Option<String>,
}

impl RunKind {
    /// What a person means by `op`. `None` for those that no worker can be asked for.
    pub fn asked_as(op: Op, consent: Consent, adopt: Vec<(String, String)>) -> Option<Self> {
        match op {
            Op::Preview => Some(Self::Preview),
            Op::Drift => Some(Self::DriftCheck),
            Op::Up => Some(Self::Deploy(consent)),
            Op::Refresh => Some(Self::Refresh(consent)),
            Op::Destroy => Some(Self::Destroy(consent)),
            Op::Recover => Some(Self::Recover(RecoveryPlan {
                confirm: consent.has_confirm_flag,
                adopt,
                ..RecoveryPlan::default()
            })),
            Op::State | Op::Secret | Op::Hook | Op::Verify => None,
        }
    }

    /// The word by which commands, comments and the API know it.
    pub fn op(&self) -> Op {
        match self {
            Self::Preview | Self::CountResources | Self::FindReads | Self::Rehearsal(_) | Self::ReaderPreview(_) => {
                Op::Preview
            }
            Self::DriftCheck => Op::Drift,
            Self::Deploy(_) | Self::Undo(_) | Self::Repair(_) | Self::ReviewDeploy(_) => Op::Up,
            Self::Refresh(_) => Op::Refresh,
            Self::Destroy(_) | Self::DestroyAndRemove(_) | Self::RemoveIfEmpty | Self::Teardown(_) => Op::Destroy,
            Self::Recover(_) => Op::Recover,
            Self::StateEdit | Self::Edit(_) => Op::State,
            Self::Encrypt => Op::Secret,
            Self::Verify { .. } => Op::Verify,
            Self::FailureHook(_) => Op::Hook,
        }
    }

    /// False where the state or a hook is all that the run needs.
    pub fn needs_program(&self) -> bool {
        !matches!(
            self,
            Self::CountResources
                | Self::FindReads
                | Self::RemoveIfEmpty
                | Self::FailureHook(_)
                | Self::Edit(_)
                | Self::Encrypt
        )
    }

    /// The other stack that a move changes.
    pub fn destination(&self) -> Option<&Destination> {
        let Self::Edit(edit) = self else { return None };
        edit.destination.as_ref()
    }

    /// Whether it takes a stack whose files are gone off the backend.
    pub fn is_removal(&self) -> bool {
        matches!(self, Self::DestroyAndRemove(_) | Self::RemoveIfEmpty)
    }

    /// Whether it ends with `hooks.verify`.
    pub fn is_verified(&self) -> bool {
        matches!(self, Self::Deploy(_) | Self::Undo(_) | Self::Verify { .. })
    }

    pub fn is_undo(&self) -> bool {
        matches!(self, Self::Undo(_))
    }

    pub fn consent(&self) -> Option<&Consent> {
        match self {
            Self::Deploy(consent)
            | Self::Undo(consent)
            | Self::Refresh(consent)
            | Self::Destroy(consent)
            | Self::DestroyAndRemove(consent) => Some(consent),
            _ => None,
        }
    }

    pub fn reviewed(&self) -> Option<&RunId> {
        if let Self::Edit(edit) = self {
            return Some(&edit.rehearsal);
        }
        self.consent()?.reviewed.as_ref()
    }

    pub fn confirmed(&self) -> Option<&RunId> {
        self.consent()?.confirmed.as_ref()
    }

    /// Whether someone has overruled a safeguard for it, or has meant to.
    pub fn has_confirmation(&self) -> bool {
        match self {
            Self::Repair(repair) => !repair.confirmed.is_empty(),
            Self::ReviewDeploy(review) | Self::Teardown(review) => review.is_confirmed,
            Self::Recover(plan) => plan.confirm,
            _ => self.consent().is_some_and(|consent| consent.has_confirm_flag || consent.confirmed.is_some()),
        }
    }

    pub fn repair(&self) -> Option<&Repair> {
        if let Self::Repair(repair) = self { Some(repair) } else { None }
    }

    pub fn is_automatic_repair(&self) -> bool {
        self.repair().is_some_and(|repair| repair.is_automatic)
    }

    /// Set for the deploy and the teardown of a review stack.
    pub fn review(&self) -> Option<&ReviewRun> {
        match self {
            Self::ReviewDeploy(review) | Self::Teardown(review) => Some(review),
            _ => None,
        }
    }
}
