//! What an event asks for: the stacks, the code, and whom to tell.

use std::collections::BTreeSet;

use stackturn_core::{
    CommitSha, Problem, digest,
    gates::{PullRequest, PullState},
    order::{self, Node, Order},
    rules::preview::Decision,
    run::{Op, Options},
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use crate::comment::Reviewed;

#[derive(Default)]
pub struct Work {
    /// `None` is a preview.
    pub(crate) deploy: Option<Deploy>,
    pub items: Vec<Item>,
    /// `None` if the code could not be put together.
    pub code: Option<Code>,
    /// The commit that people know the code by.
    pub(crate) head: Option<CommitSha>,
    pub pull: Option<PullRequest>,
    pub(crate) audience: Audience,
    pub(crate) targets: Vec<String>,
    pub(crate) idle: Vec<Idle>,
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
    /// A new comment on the pull requests that the push of this commit merged, if there is news.
    Merged(CommitSha),
}

/// What must still hold for a deploy under the lock.
#[derive(Clone)]
pub(crate) struct Deploy {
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
    /// For a merge deploy.
    pub(crate) gates: Gates,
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
            gates: Gates::default(),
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
        if self.deploy.is_some() { Op::Up } else { Op::Preview }
    }

    pub fn options(&self) -> Options {
        Options { targets: self.targets.clone(), ..Options::default() }
    }

    pub(crate) fn open_pull(&self) -> Option<&PullRequest> {
        self.pull.as_ref().filter(|pull| pull.state == PullState::Open)
    }

    pub fn is_merge_deploy(&self) -> bool {
        self.deploy.is_some() && self.open_pull().is_none()
    }

    /// Equal for two runs of a stack only if they have the same code and the same settings.
    pub(crate) fn code_digest(&self, stack: &Stack) -> Option<String> {
        let Query { head, base, trusted, .. } = &self.code.as_ref()?.query;
        let base = base.as_ref().map_or("", CommitSha::as_str);
        Some(digest([head.as_str(), base, trusted.as_str(), &stack.stack.key()])[..16].to_owned())
    }

    /// Takes out, in order, the stacks that get a job each, and leaves what the plan itself must report.
    pub(crate) fn hand_to_matrix(&mut self) -> Result<Vec<Item>, Problem> {
        let mut items: Vec<_> = self.order(&[])?.sequence.iter().map(|place| self.items[*place].clone()).collect();
        self.items.clear();
        if let Audience::Comment { name, .. } = &mut self.audience {
            name.push_str(" plan");
        }
        if items.is_empty() {
            return Ok(items);
        }
        // A plan that fails stops the whole matrix, so a stack that waits gets a job whose check says so.
        let waiting = self.idle.extract_if(.., |idle| matches!(idle.decision, Decision::Wait(_)));
        items.extend(waiting.map(|idle| idle.item));
        if matches!(self.audience, Audience::Reply(_)) && self.notes.is_empty() {
            self.audience = Audience::Nobody;
        }
        Ok(items)
    }

    /// `references` adds what each item's state says that it reads.
    pub(crate) fn order(&self, references: &[BTreeSet<String>]) -> Result<Order, Problem> {
        let mut reads = Vec::new();
        for (place, item) in self.items.iter().enumerate() {
            let mut names = references.get(place).cloned().unwrap_or_default();
            names.extend(item.reviewed.iter().flat_map(|reviewed| reviewed.reads.clone()));
            reads.push(names.iter().filter_map(|name| item.stack.stack.id.referenced(name)).collect());
        }
        let mut nodes = Vec::new();
        for (item, reads) in self.items.iter().zip(&reads) {
            let after: &[String] = if self.deploy.is_some() { &item.stack.settings.after } else { &[] };
            nodes.push(Node { id: &item.stack.stack.id, after, reads });
        }
        order::arrange(&nodes, false)
    }
}
