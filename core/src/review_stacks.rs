//! One pull request's review stacks, as the server's store and the Action's comment keep them.
//! [`crate::rules::review_stacks`] changes them.

use crate::run::Flags;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::run::Actor;
use crate::{
    CommitSha, StackId, Timestamp,
    config::Settings,
    digest,
    report::Leftover,
    run::{Op, Outcome, ReviewRun, kind::RunKind},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReviewStacks {
    pub stacks: Vec<ReviewStack>,
    /// See [`ReviewRun::mark`]. It is kept, since the repository's name can change.
    pub mark: String,
    /// What the templates were last read from.
    pub code: Option<Code>,
    /// The commit of a fork that someone with write access has named.
    pub vouched: Option<CommitSha>,
    /// Counts the runs that have ended.
    pub runs: u64,
}

/// A pull request's head on top of a base, under the settings of `trusted`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    pub head: CommitSha,
    pub base: CommitSha,
    pub trusted: CommitSha,
}

/// Every template that a pull request's code has.
pub struct Offer {
    pub code: Code,
    pub templates: Vec<Template>,
}

pub struct Template {
    pub id: StackId,
    pub rule: Rule,
    pub is_affected: bool,
}

/// The settings that must be known without reading the repository.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub ttl: Duration,
    pub label: Option<String>,
    pub max: usize,
    pub after: Vec<String>,
    /// A digest of where the state is kept.
    pub backend: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReviewStack {
    pub template: StackId,
    pub rule: Rule,
    pub relation: Relation,
    pub wish: Option<Wish>,
    /// The last command had `--confirm`, which counts for one run.
    pub is_confirmed: bool,
    /// Who gave that command. They are the actor of that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<Actor>,
    /// That command's options, which also count for one run.
    #[serde(default, skip_serializing_if = "Flags::is_empty")]
    pub flags: Flags,
    pub has_label: bool,
    /// The templates whose review stacks its program reads.
    pub reads: BTreeSet<StackId>,
    /// Set from just before the stack is created until its teardown is proved.
    pub live: Option<Live>,
    /// The pull request's head when the `ttl` passed.
    pub expired_at: Option<CommitSha>,
    pub deploy: Option<LastDeploy>,
    pub knows_retained: bool,
    pub failure: Option<FailedTeardown>,
    pub was_torn_down: bool,
    /// Resources that have left its state and live on.
    pub retained: Listed,
}

/// Between the pull request and a template.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Affected,
    Unaffected,
    TemplateGone,
}

/// What the last `/pulumi review` asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Up,
    Down,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Live {
    /// The last that was built and began to deploy. The teardown runs it.
    pub code: Code,
    /// [`Rule::backend`] at that time.
    pub backend: String,
    /// [`crate::report::Report::backend`] of its last deploy. The code and the machine have a say in that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_backend: Option<String>,
    /// A deploy of newer code has not found the stack, so that code may use another backend.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
    pub expires: Timestamp,
    pub is_warned: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastDeploy {
    pub head: CommitSha,
    /// Its place among [`ReviewStacks::runs`].
    pub run: u64,
    pub outcome: Outcome,
    /// The error, if it has one.
    pub message: String,
    /// As many as fit, and none that holds a secret.
    pub outputs: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedTeardown {
    pub tries: u32,
    pub next_try: Timestamp,
    /// Only a command starts another try.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_given_up: bool,
    pub message: String,
    pub left: Listed,
}

/// The first few of some resources. The run's log has them all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub first: Vec<Leftover>,
    pub has_more: bool,
}

/// One deploy or teardown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub template: StackId,
    pub op: Op,
    pub code: Code,
    /// [`Rule::backend`] for that code.
    pub backend: String,
}

impl Rule {
    /// `None` for a stack that is no template.
    pub fn of(settings: &Settings) -> Option<Self> {
        let review = settings.review.as_ref()?;
        let backend = settings.env.get("PULUMI_BACKEND_URL").or(settings.backend.as_ref());
        Some(Self {
            ttl: review.ttl,
            label: review.label.clone(),
            max: review.max,
            after: settings.after.clone(),
            backend: digest([backend, settings.org.as_ref()].map(|part| part.map_or("", String::as_str)))[..12].into(),
        })
    }

    /// How long before the end of the `ttl` the pull request is warned.
    pub fn notice(&self) -> Duration {
        (self.ttl / 4).min(Duration::from_secs(24 * 3600))
    }
}

impl Listed {
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    pub fn add(&mut self, leftovers: impl IntoIterator<Item = Leftover>) {
        const KEPT: usize = 20;
        for leftover in leftovers {
            if self.first.contains(&leftover) {
                continue;
            }
            if self.first.len() < KEPT {
                self.first.push(leftover);
            } else {
                self.has_more = true;
            }
        }
    }
}

impl ReviewStack {
    pub fn new(template: &Template) -> Self {
        Self {
            template: template.id.clone(),
            rule: template.rule.clone(),
            relation: if template.is_affected { Relation::Affected } else { Relation::Unaffected },
            wish: None,
            is_confirmed: false,
            asked_by: None,
            flags: Flags::default(),
            has_label: false,
            reads: BTreeSet::new(),
            live: None,
            expired_at: None,
            deploy: None,
            knows_retained: false,
            failure: None,
            was_torn_down: false,
            retained: Listed::default(),
        }
    }

    pub fn name(&self, pull: u64) -> String {
        self.template.for_pull(pull).map_or(self.template.to_string(), |id| id.to_string())
    }

    /// Whether anything of it may still exist.
    pub fn has_remains(&self) -> bool {
        self.live.is_some() || !self.retained.is_empty()
    }

    /// When something is next to be done about it, if nothing else happens.
    fn due(&self) -> Option<Timestamp> {
        let live = self.live.as_ref()?;
        Some(match &self.failure {
            Some(failure) if failure.is_given_up => return None,
            Some(failure) => failure.next_try,
            None if live.is_warned => live.expires,
            None => live.expires.minus(self.rule.notice()),
        })
    }
}

impl ReviewStacks {
    pub fn find(&self, template: &StackId) -> Option<&ReviewStack> {
        self.stacks.iter().find(|stack| stack.template == *template)
    }

    pub fn find_mut(&mut self, template: &StackId) -> Option<&mut ReviewStack> {
        self.stacks.iter_mut().find(|stack| stack.template == *template)
    }

    pub fn has_remains(&self) -> bool {
        self.stacks.iter().any(ReviewStack::has_remains)
    }

    pub fn due(&self) -> Option<Timestamp> {
        self.stacks.iter().filter_map(ReviewStack::due).min()
    }

    /// Whoever has asked for the step. Else a deploy is the author's, and a teardown is Stackturn's own doing.
    pub fn actor(&self, step: &Step, author: &str) -> Actor {
        match self.find(&step.template).and_then(|stack| stack.asked_by.clone()) {
            Some(actor) => actor,
            None if step.op == Op::Up => Actor::Event(author.to_owned()),
            None => Actor::stackturn(),
        }
    }

    pub fn flags(&self, step: &Step) -> Flags {
        let Some(stack) = self.find(&step.template) else { return Flags::default() };
        let mut flags = stack.flags.clone();
        // A resource that has gone by other means fails every plain destroy, and one that cannot be read every refresh.
        let tries = stack.failure.as_ref().map_or(0, |failure| failure.tries);
        if step.op == Op::Destroy && flags.is_empty() {
            flags.refresh = tries % 2 == 1;
        }
        flags
    }

    pub fn run_kind(&self, step: &Step, own: &StackId) -> RunKind {
        let names = (step.template.stack().to_owned(), own.stack().to_owned());
        let mut review = ReviewRun { mark: self.mark.clone(), names, ..ReviewRun::default() };
        if let Some(stack) = self.find(&step.template) {
            review.is_confirmed = stack.is_confirmed;
            review.may_exist = stack.live.is_some();
            review.backend = stack.live.as_ref().and_then(|live| live.found_backend.clone());
            review.knows_retained = stack.knows_retained;
            review.is_retry = stack.failure.is_some();
        }
        if step.op == Op::Destroy { RunKind::Teardown(review) } else { RunKind::ReviewDeploy(review) }
    }
}
