//! What an event asks for: the stacks, the code, and whom to tell.

use stackturn_core::{
    CommitSha, digest,
    gates::{PullRequest, PullState},
    rules::preview::Decision,
    run::{Op, Options},
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};
use tokio::time::Instant;

use super::{drift::DriftJob, order::Elsewhere, reviews::Record, status::Checklist};
use crate::comment::Reviewed;

#[derive(Default)]
pub struct Work {
    /// `None` is a preview or a drift check.
    pub(crate) deploy: Option<Deploy>,
    /// Set for drift checks and repairs.
    pub(crate) drift: Option<DriftJob>,
    /// For a review stack: the record that must be on GitHub before anything changes.
    pub(crate) review: Option<Record>,
    pub items: Vec<Item>,
    /// `None` if the code could not be put together.
    pub code: Option<Code>,
    /// The commit that people know the code by.
    pub(crate) head: Option<CommitSha>,
    pub pull: Option<PullRequest>,
    pub(crate) audience: Audience,
    pub(crate) idle: Vec<Idle>,
    pub(crate) elsewhere: Vec<Elsewhere>,
    /// What the commit status on `head` covers, if it gets one.
    pub(crate) checklist: Option<Checklist>,
    pub(crate) notes: Vec<String>,
    /// Something was refused or could not be read, whatever becomes of the items.
    pub(crate) has_errors: bool,
}

#[derive(Clone)]
pub struct Code {
    pub query: Query,
    /// The commit to check out: for a pull request, the merge.
    pub commit: CommitSha,
}

#[derive(Clone, Default)]
pub(crate) enum Audience {
    #[default]
    Nobody,
    /// The pull request's comment of this name, which is added only for news.
    Comment { number: u64, name: String },
    /// A new comment, whatever it says.
    Reply(u64),
    /// A new comment on the pull requests that the push of these commits merged, if there is news. GitHub has until
    /// `named_by` to say which they are.
    Merged { commits: Vec<CommitSha>, named_by: Instant },
}

/// A state change, and what must still hold for it under the lock.
#[derive(Clone)]
pub(crate) struct Deploy {
    pub op: Op,
    pub actor: String,
    pub branch: String,
    /// The branch's tip that it includes.
    pub tip: CommitSha,
}

#[derive(Clone)]
pub struct Item {
    pub stack: Stack,
    pub reason: String,
    pub(crate) reviewed: Option<Reviewed>,
    pub(crate) confirmed: Option<Reviewed>,
    /// The names that the StackReferences of its pull request's preview gave.
    pub(crate) reads: Vec<String>,
    pub options: Options,
    /// For a merge deploy.
    pub(crate) gates: Gates,
    /// For a repair: the run of the deploy whose code it has.
    pub(crate) repairs: Option<String>,
    /// Its pull request has deployed it.
    pub(crate) is_deployed_here: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Gates {
    pub start: GateStart,
    pub approved_by: Vec<String>,
    pub released_by: Option<String>,
}

/// Which commits a merge deploy's gates must judge.
#[derive(Clone, Default, Debug, PartialEq)]
pub(crate) enum GateStart {
    After(CommitSha),
    /// The branch is new, so only its tip.
    Tip,
    #[default]
    Unknown,
}

impl GateStart {
    /// Up to this commit, the gates have been passed or overruled.
    pub fn cleared(&self) -> Option<CommitSha> {
        match self {
            Self::After(commit) => Some(commit.clone()),
            Self::Tip | Self::Unknown => None,
        }
    }
}

/// An affected stack that is not previewed.
#[derive(Clone)]
pub(crate) struct Idle {
    pub item: Item,
    pub decision: Decision,
}

impl Item {
    pub(crate) fn new(stack: &Stack, reason: &str) -> Self {
        Self {
            stack: stack.clone(),
            reason: reason.to_owned(),
            reviewed: None,
            confirmed: None,
            reads: Vec::new(),
            options: Options { life: stack.life, ..Options::default() },
            gates: Gates::default(),
            repairs: None,
            is_deployed_here: false,
        }
    }
}

impl Work {
    /// With no items yet.
    pub(crate) fn on(survey: &Survey, query: Query) -> Self {
        Self {
            head: Some(query.head.clone()),
            code: survey.commit.clone().map(|commit| Code { query, commit }),
            notes: [survey.errors.clone(), survey.notes.clone()].concat(),
            has_errors: !survey.errors.is_empty(),
            ..Self::default()
        }
    }

    pub fn op(&self) -> Op {
        match (&self.deploy, &self.drift) {
            (Some(deploy), _) => deploy.op,
            (None, Some(_)) => Op::Drift,
            (None, None) => Op::Preview,
        }
    }

    /// The code of its pull request's base, which alone has the stacks that the pull request removes.
    pub(crate) fn base_code(&self) -> Option<Code> {
        let query = &self.code.as_ref()?.query;
        let base = query.base.clone()?;
        Some(Code { query: Query::at(&base, &query.trusted), commit: base })
    }

    pub(crate) fn open_pull(&self) -> Option<&PullRequest> {
        self.pull.as_ref().filter(|pull| pull.state == PullState::Open)
    }

    pub fn is_merge_deploy(&self) -> bool {
        self.op() == Op::Up && self.open_pull().is_none() && self.drift.is_none() && self.review.is_none()
    }

    /// Equal for two runs of a stack only if they have the same code and the same settings.
    pub(crate) fn code_digest(&self, stack: &Stack) -> Option<String> {
        let Query { head, base, trusted, .. } = &self.code.as_ref()?.query;
        let base = base.as_ref().map_or("", CommitSha::as_str);
        Some(digest([head.as_str(), base, trusted.as_str(), &stack.stack.key()])[..16].to_owned())
    }
}
