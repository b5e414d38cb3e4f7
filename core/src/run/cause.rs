//! Why a run exists, and who is behind it.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{Offer, PullId};
use crate::RunId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Pull {
        number: u64,
    },
    Merge {
        branch: String,
        /// Counts the stack's merge deploys, so that the newest is known without git.
        sequence: u64,
        /// Who let it go ahead after it was held. A repeat of a released deploy keeps the name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        released_by: Option<String>,
    },
    MergeQueue,
    /// A commit that is verified upstream, or that has `tag`.
    Promotion {
        tag: Option<String>,
        /// The pull requests whose changes it brings.
        brings: Vec<u64>,
        /// Who let it go ahead although they had not all passed the gates.
        released_by: Option<String>,
    },
    Rollback {
        /// A sentence, or empty.
        reason: String,
        /// The run that had last changed the stack.
        from: RunId,
    },
    /// The preview that comes before a promotion, a rollback or a resume.
    Offer(Offer),
    Verification,
    /// The commit that the run `from` has deployed, once more.
    Redeploy {
        from: RunId,
    },
    /// The same by itself, because an output that it reads has changed. `wave` is that of the change.
    Follow {
        from: RunId,
        wave: BTreeSet<String>,
    },
    /// It finds out what the stack reads, or what other outputs do to it. `pull` waits for it, and may be another
    /// repository's.
    Reading {
        pull: Option<PullId>,
    },
    /// An edit of the state or its rehearsal, and the pull request on which it was asked for.
    Edit {
        pull: Option<u64>,
    },
    Submit {
        reference: String,
    },
    /// A drift check or a repair. `deploy` is the stack's last deploy at the time, if it had one.
    Drift {
        deploy: Option<RunId>,
        is_scheduled: bool,
    },
    /// A preview of a pull request's base, which shows what was pending without the pull request.
    Base,
    /// The deploy or the teardown of one of this pull request's review stacks.
    Review {
        number: u64,
    },
    /// The end of a stack whose files this pull request has taken off `branch`.
    Removal {
        number: u64,
        branch: String,
    },
    /// `hooks.on_failure` of a run whose code was reviewed or not.
    Failure {
        is_reviewed: bool,
    },
    /// A change that the wrapper or watch mode has reported. No worker ever has it.
    Laptop,
}

impl Cause {
    pub fn merge(branch: &str, sequence: u64) -> Self {
        Self::Merge { branch: branch.to_owned(), sequence, released_by: None }
    }

    pub fn pull(&self) -> Option<u64> {
        match self {
            Self::Pull { number } | Self::Review { number } | Self::Removal { number, .. } => Some(*number),
            _ => None,
        }
    }

    pub fn released_by(&self) -> Option<&String> {
        match self {
            Self::Merge { released_by, .. } | Self::Promotion { released_by, .. } => released_by.as_ref(),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    /// The GitHub user who asked for it in a comment.
    Commenter(String),
    /// The GitHub user who asked for it in the dashboard.
    DashboardUser(String),
    /// The holder of `STACKTURN_TOKEN`, in the dashboard.
    DashboardToken,
    /// The holder of that token, through the API, under a name that no one has checked.
    Api(String),
    /// A GitHub user, through the API. `token` is the name and id of the token that acts as them.
    PersonalToken { login: String, token: String },
    /// The holder of a token that the operator has limited to some stacks and operations.
    NamedToken { name: String, token: String },
    /// An account on someone's own machine.
    Laptop(String),
    /// No one asked for it. The name is that of whoever pushed or merged, or of the schedule.
    Event(String),
}

impl Actor {
    /// For what follows by itself from a close or from the time, where no person is known.
    pub fn stackturn() -> Self {
        Self::Event("stackturn".into())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Commenter(name)
            | Self::DashboardUser(name)
            | Self::Api(name)
            | Self::PersonalToken { login: name, .. }
            | Self::NamedToken { name, .. }
            | Self::Laptop(name)
            | Self::Event(name) => name,
            Self::DashboardToken => "the token's holder",
        }
    }

    pub fn token(&self) -> Option<&String> {
        match self {
            Self::PersonalToken { token, .. } | Self::NamedToken { token, .. } => Some(token),
            _ => None,
        }
    }

    /// The GitHub user who has asked, and whose rights therefore count.
    pub fn login(&self) -> Option<&str> {
        match self {
            Self::Commenter(login) | Self::DashboardUser(login) | Self::PersonalToken { login, .. } => Some(login),
            Self::NamedToken { .. } | Self::DashboardToken | Self::Api(_) | Self::Laptop(_) | Self::Event(_) => None,
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
