//! The audit trail: who did what to which stack, and who let them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CommitSha, RunId, Timestamp,
    changes::Counts,
    digest,
    gates::Approval,
    report::Report,
    run::{Cause, Op, Outcome, Run, cause::Actor},
    stack_record::Pause,
    text::quoted,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// A state change that was tried, whatever its outcome.
    Change,
    Refusal,
    Hold,
    Release,
    Confirmation,
    PolicyApproval,
    PolicyRevocation,
    Freeze,
    Unfreeze,
    Unlock,
    Cancel,
    /// Someone has asked for a review stack's teardown, or has given up on it.
    Teardown,
    /// Someone, or a failed verification, has asked for a rollback. Its deploy is a `change`.
    Rollback,
    Resume,
    /// `hooks.verify` was run again.
    Verification,
    /// The operator's rules have changed.
    Rules,
    /// A token was made or revoked.
    Token,
    /// The issuer has a new signing key.
    SigningKey,
}

impl Action {
    pub const ALL: [Self; 18] = [
        Self::Change,
        Self::Refusal,
        Self::Hold,
        Self::Release,
        Self::Confirmation,
        Self::PolicyApproval,
        Self::PolicyRevocation,
        Self::Freeze,
        Self::Unfreeze,
        Self::Unlock,
        Self::Cancel,
        Self::Teardown,
        Self::Rollback,
        Self::Resume,
        Self::Verification,
        Self::Rules,
        Self::Token,
        Self::SigningKey,
    ];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Comment,
    Merge,
    Api,
    Dashboard,
    Laptop,
    /// Stackturn itself, as for a review stack or a scheduled repair.
    Automatic,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditEntry")]
pub struct Entry {
    /// It derives from what happened, so that nothing is recorded twice.
    pub id: String,
    pub at: Timestamp,
    pub action: Action,
    pub actor: String,
    pub via: Via,
    /// The name and id of the personal or named token that was used.
    #[serde(default)]
    pub token: Option<String>,
    /// Null for a freeze of every repository.
    pub repo: Option<String>,
    /// `project/stack`, or for a freeze a glob. Null if a command was refused before its stacks were known.
    pub stack: Option<String>,
    pub op: Option<Op>,
    pub outcome: Option<Outcome>,
    pub commit: Option<CommitSha>,
    pub pulls: Vec<u64>,
    /// Who had approved the pull requests, where the stack's gates asked.
    pub approved_by: Vec<String>,
    /// Each of those approvals, with the commit that it was given on.
    #[serde(default)]
    pub approvals: Vec<Approval>,
    /// What would have stopped it for anyone else, or without `--confirm`: `after` and `freeze`.
    #[serde(default)]
    pub overruled: Vec<String>,
    pub released_by: Option<String>,
    /// Who had accepted its policy findings.
    pub accepted_by: Vec<String>,
    /// The gates that it had passed under the lock. Null if that is not known.
    pub gates: Option<Vec<String>>,
    pub counts: Counts,
    pub detail: String,
    pub run: Option<RunId>,
}

impl Entry {
    /// The same `cause` and time give the same entry.
    pub fn new(action: Action, cause: &str, at: Timestamp, actor: &str, via: Via) -> Self {
        Self {
            id: digest([&format!("{action:?}"), cause])[..20].to_owned(),
            at,
            action,
            actor: actor.to_owned(),
            via,
            token: None,
            repo: None,
            stack: None,
            op: None,
            outcome: None,
            commit: None,
            pulls: Vec::new(),
            approved_by: Vec::new(),
            approvals: Vec::new(),
            overruled: Vec::new(),
            released_by: None,
            accepted_by: Vec::new(),
            gates: None,
            counts: Counts::default(),
            detail: String::new(),
            run: None,
        }
    }

    /// The same, about what `run` is about.
    pub fn about(self, run: &Run) -> Self {
        Self {
            repo: Some(run.source.repo.key()),
            stack: Some(run.stack.id.to_string()),
            op: Some(run.op()),
            commit: Some(run.source.head.clone()),
            pulls: run.pulls.clone(),
            run: Some(run.id.clone()),
            ..self
        }
    }

    #[must_use]
    pub fn with_token_of(self, actor: &Actor) -> Self {
        Self { token: actor.token().cloned(), ..self }
    }

    /// Everyone who had a part in it.
    pub fn people(&self) -> impl Iterator<Item = &String> {
        [&self.actor].into_iter().chain(&self.approved_by).chain(&self.released_by).chain(&self.accepted_by)
    }
}

impl Via {
    pub fn of(actor: &Actor) -> Self {
        match actor {
            Actor::Commenter(_) => Self::Comment,
            Actor::DashboardUser(_) | Actor::DashboardToken => Self::Dashboard,
            Actor::PersonalToken { .. } | Actor::NamedToken { .. } | Actor::Api(_) => Self::Api,
            Actor::Laptop(_) => Self::Laptop,
            Actor::Event(_) => Self::Automatic,
        }
    }
}

fn via(run: &Run) -> Via {
    match Via::of(&run.actor) {
        _ if run.cause == Cause::Laptop => Via::Laptop,
        Via::Automatic if matches!(run.cause, Cause::Merge { .. }) && !run.kind.is_undo() => Via::Merge,
        other => other,
    }
}

/// What someone has overruled by asking for a run.
pub fn at_start(run: &Run) -> Vec<Entry> {
    let entry = |action| {
        Entry::new(action, run.id.as_str(), run.created, run.actor.name(), via(run))
            .about(run)
            .with_token_of(&run.actor)
    };
    let mut entries = Vec::new();
    // A repeat of a released deploy still names whoever released that.
    if run.cause.released_by().is_some_and(|name| name == run.actor.name()) {
        entries.push(entry(Action::Release));
    }
    if let Cause::Rollback { reason, .. } = &run.cause {
        entries.push(Entry { detail: reason.clone(), ..entry(Action::Rollback) });
    }
    if run.kind.has_confirmation() || !run.ahead_of.is_empty() || !run.accepts_harm_to.is_empty() {
        let mut sentences = Vec::from_iter(
            run.kind.confirmed().map(|shown| format!("It covers the guarded changes of run `{shown}`.")),
        );
        if !run.ahead_of.is_empty() {
            sentences.push(format!("It overrules `after`, and goes ahead of {}.", quoted(&run.ahead_of)));
        }
        if !run.accepts_harm_to.is_empty() {
            sentences.push(format!("It accepts the harm to {}.", quoted(&run.accepts_harm_to)));
        }
        entries.push(Entry { detail: sentences.join(" "), ..entry(Action::Confirmation) });
    }
    entries
}

fn gates(run: &Run) -> Option<Vec<String>> {
    let mut gates = run.passed.as_ref().filter(|_| run.reached_applying())?.gates.clone();
    if run.kind.reviewed().is_some() {
        gates.push("preview".into());
    }
    if run.op() == Op::Up && !run.settings.policy.packs.is_empty() {
        gates.push("policy".into());
    }
    Some(gates)
}

/// `None` for a run that has not ended, is no state change, or has only given way to a newer one.
pub fn at_end(run: &Run, report: Option<&Report>) -> Option<Entry> {
    let ending = run.ending().filter(|_| run.op().changes_state())?;
    let action = match ending.outcome {
        Outcome::Superseded => return None,
        // A teardown has only listed what it will retain.
        Outcome::Held if run.kind.review().is_some() => return None,
        Outcome::Held => Action::Hold,
        Outcome::Refused | Outcome::Changed | Outcome::Skipped => Action::Refusal,
        _ if run.op() == Op::Verify => Action::Verification,
        _ => Action::Change,
    };
    // A worker that was taken for lost can correct the outcome, which is then a second entry.
    let cause = format!("{} {}", run.id, ending.outcome);
    let mut entry = Entry::new(action, &cause, run.ended.unwrap_or(run.created), run.actor.name(), via(run))
        .about(run)
        .with_token_of(&run.actor);
    entry.outcome = Some(ending.outcome);
    entry.detail.clone_from(&ending.message);
    if run.kind.is_undo() {
        entry.detail = format!("It takes back a pull request's deploy. {}", ending.message).trim_end().to_owned();
    }
    if let Some(pause) = Pause::of(run).filter(|_| run.reached_applying()) {
        entry.detail = format!("{} {}", pause.sentence(), ending.message).trim_end().to_owned();
    }
    entry.gates = gates(run);
    if let Some(passed) = run.passed.as_ref().filter(|_| run.reached_applying()) {
        entry.approvals.clone_from(if passed.approvals.is_empty() { &run.approvals } else { &passed.approvals });
        entry.overruled.extend((!run.ahead_of.is_empty()).then(|| "after".to_owned()));
        entry.overruled.extend(passed.is_past_freeze.then(|| "freeze".to_owned()));
    }
    // An undo, or a recovery with no pull request, has had no approval to judge.
    if let Some(gates) = entry.gates.as_mut().filter(|_| {
        run.approved_by.is_empty() && run.passed.as_ref().is_some_and(|passed| passed.approved_by.is_empty())
    }) {
        gates.retain(|gate| gate != "approved");
    }
    entry.released_by = run.cause.released_by().cloned();
    entry.approved_by.clone_from(&run.approved_by);
    entry.approved_by.extend(run.passed.iter().flat_map(|passed| passed.approved_by.clone()));
    if run.reached_applying() || run.op() == Op::Recover {
        entry.counts = ending.counts.clone();
    }
    for finding in report.iter().flat_map(|report| &report.findings) {
        entry.accepted_by.extend(finding.accepted_by.clone());
    }
    entry.accepted_by.sort();
    entry.accepted_by.dedup();
    Some(entry)
}
