//! Who may change a stack from a pull request, and when. Decided from a snapshot, so that the same rule runs when
//! the command arrives and again under the lock.

use serde::{Deserialize, Serialize};

use crate::{
    CommitSha, Timestamp,
    config::{DeployMode, Requirement, Settings, operator::IS_OPERATORS},
    text::quoted,
};

pub const DEPLOY_NEVER: &str = "It has `deploy: never`, so it is only ever previewed.";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub state: PullState,
    pub draft: bool,
    pub fork: bool,
    pub author: String,
    pub head: CommitSha,
    pub base_branch: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_by: Option<String>,
    /// The commit that its merge put at the tip of its base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_commit: Option<CommitSha>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

impl PullRequest {
    /// GitHub ignores the case of a label.
    pub fn has_label(&self, wanted: &str) -> bool {
        self.labels.iter().any(|label| label.to_lowercase() == wanted.to_lowercase())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Open,
    Closed,
    Merged,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stance {
    Approved,
    ChangesRequested,
    Dismissed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckState {
    Passed,
    Pending,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Review {
    pub by: String,
    pub stance: Stance,
    /// The head that it was given on. `None` if GitHub no longer has that commit.
    pub commit: Option<CommitSha>,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Approval {
    pub by: String,
    pub commit: CommitSha,
    #[serde(skip)]
    pub at: Timestamp,
}

/// What the gates need to know. Parts that no rule asks for may stay empty.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// The writers whose latest review approves.
    pub approvals: Vec<Approval>,
    /// Those whose latest review requests changes.
    pub objectors: Vec<String>,
    /// Why an approval was left out, as a sentence.
    pub uncounted: Option<String>,
    /// Every check but our own.
    pub checks: Vec<(String, CheckState)>,
}

impl Facts {
    pub fn approvers(&self) -> Vec<String> {
        self.approvals.iter().map(|approval| approval.by.clone()).collect()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Person {
    pub login: String,
    pub can_write: bool,
    /// The teams that were asked about and that they belong to, as `org/team`.
    pub teams: Vec<String>,
    /// Those whose members the token cannot read.
    pub unknown_teams: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// `up`, `refresh` or `destroy` with an open pull request's code.
    Deploy,
    /// `recover` or `unlock`: these must also work where only merges deploy.
    Maintain,
    /// Letting a held merge deploy go ahead. It is how an unmet `require` is overruled, so only `allow` applies.
    Release,
}

pub fn moved(reviewed: &CommitSha, head: &CommitSha) -> String {
    format!(
        "The pull request has moved from `{}` to `{}`. Review the new preview, then comment again.",
        reviewed.short(),
        head.short()
    )
}

/// Why `actor` may not act on a stack, if they may not.
pub fn actor_refusal(settings: &Settings, actor: &Person) -> Option<String> {
    if !actor.can_write {
        return Some(format!("`{}` has no write access to this repository.", actor.login));
    }
    for list in settings.allow_lists() {
        if let Some(why) = unlisted(list, "allow", actor) {
            return Some(if settings.enforced.allow.contains(list) { format!("{why} {IS_OPERATORS}") } else { why });
        }
    }
    None
}

/// Why `actor` is not known to be in `list`, which is the value of the stack's `key`.
pub fn unlisted(list: &[String], key: &str, actor: &Person) -> Option<String> {
    let is_them = |entry: &String| {
        let entry = entry.trim_start_matches('@');
        std::iter::once(&actor.login).chain(&actor.teams).any(|name| name.eq_ignore_ascii_case(entry))
    };
    if list.iter().any(is_them) {
        return None;
    }
    let is_unknown = |entry: &&String| actor.unknown_teams.iter().any(|team| team == entry.trim_start_matches('@'));
    let unknown: Vec<_> = list.iter().filter(is_unknown).collect();
    if unknown.is_empty() {
        return Some(format!("`{}` is not in its `{key}` list ({}).", actor.login, quoted(list)));
    }
    Some(format!(
        "The token cannot read {} of its `{key}` list, so `{}` is not known to be allowed. Check the team's name. It \
         takes a GitHub App's token with `members: read`, which a workflow's own token never has.",
        quoted(&unknown),
        actor.login
    ))
}

/// Every reason why `actor` may not act on a stack from this pull request now.
pub fn refusal(
    settings: &Settings,
    intent: Intent,
    pull: &PullRequest,
    actor: &Person,
    facts: &Facts,
) -> Option<String> {
    let mut reasons = Vec::from_iter(actor_refusal(settings, actor));
    reasons.extend(closed(settings, intent, pull, facts));
    if let Some((last, earlier)) = reasons.split_last_mut()
        && last == IS_OPERATORS
        && earlier[0].ends_with(IS_OPERATORS)
    {
        earlier[0].truncate(earlier[0].len() - IS_OPERATORS.len() - 1);
        *last = "Those are the operator's rules.".into();
    }
    (!reasons.is_empty()).then(|| reasons.join(" "))
}

/// The stack's gates, by the names that `stackturn.yaml` has for them.
pub fn names(settings: &Settings) -> Vec<String> {
    let mut names = Vec::new();
    if settings.allow.is_some() {
        names.push("allow".into());
    }
    for (requirement, name) in [(Requirement::Approved, "approved"), (Requirement::Checks, "checks")] {
        if settings.require.contains(&requirement) {
            names.push(name.into());
        }
    }
    names
}

/// The gates that are closed whoever asks, each as a sentence.
pub fn closed(settings: &Settings, intent: Intent, pull: &PullRequest, facts: &Facts) -> Vec<String> {
    let mut closed = Vec::new();
    match (settings.deploy, intent) {
        (DeployMode::Never, _) => return vec![DEPLOY_NEVER.into()],
        (DeployMode::Merge, Intent::Deploy) => return vec!["It deploys on merge (`deploy: merge`).".into()],
        (DeployMode::Promote, Intent::Deploy) => {
            return vec!["It takes only merged commits, by promotion (`deploy: promote`).".into()];
        }
        (DeployMode::Tag, Intent::Deploy) => return vec!["It deploys on a tag (`deploy: tag`).".into()],
        (_, Intent::Release) => return Vec::new(),
        _ => {}
    }
    if intent == Intent::Deploy {
        if pull.state != PullState::Open {
            closed.push("The pull request is not open.".into());
        }
        if pull.draft {
            closed.push("The pull request is a draft.".into());
        }
        if let Some(branch) = settings.branch.as_ref().filter(|branch| **branch != pull.base_branch) {
            closed.push(format!("It deploys only from pull requests into `{branch}`."));
        }
    }
    closed.extend(unmet_sentences(settings, facts));
    closed
}

/// A part of `require` that a pull request does not meet. Those with names have the people or the checks.
#[derive(Debug, PartialEq, Eq)]
pub enum Unmet {
    ChangesRequested(String),
    NoApproval,
    ChecksFailed(String),
    ChecksRunning(String),
}

impl Unmet {
    fn sentence(&self) -> String {
        match self {
            Self::ChangesRequested(people) => format!("Changes were requested by {people}."),
            Self::NoApproval => "The pull request needs an approval from someone with write access.".into(),
            Self::ChecksFailed(checks) => format!("Checks have failed: {checks}."),
            Self::ChecksRunning(checks) => format!("Checks are still running: {checks}."),
        }
    }

    /// The end of "It was merged …".
    pub fn at_merge(&self) -> String {
        match self {
            Self::ChangesRequested(people) => format!("although {people} had requested changes"),
            Self::NoApproval => "without an approval".into(),
            Self::ChecksFailed(checks) => format!("with checks that have failed ({checks})"),
            Self::ChecksRunning(checks) => format!("with checks that are still running ({checks})"),
        }
    }

    fn requirement(&self) -> Requirement {
        match self {
            Self::ChangesRequested(_) | Self::NoApproval => Requirement::Approved,
            Self::ChecksFailed(_) | Self::ChecksRunning(_) => Requirement::Checks,
        }
    }
}

pub fn unmet(settings: &Settings, facts: &Facts) -> Vec<Unmet> {
    let mut unmet = Vec::new();
    if !facts.objectors.is_empty() {
        unmet.push(Unmet::ChangesRequested(quoted(&facts.objectors)));
    } else if facts.approvals.is_empty() {
        unmet.push(Unmet::NoApproval);
    }
    let checks = |state: CheckState| {
        let names: Vec<_> = facts.checks.iter().filter(|check| check.1 == state).map(|check| &check.0).collect();
        (!names.is_empty()).then(|| quoted(&names))
    };
    unmet.extend(checks(CheckState::Failed).map(Unmet::ChecksFailed));
    unmet.extend(checks(CheckState::Pending).map(Unmet::ChecksRunning));
    unmet.retain(|one| settings.require.contains(&one.requirement()));
    unmet
}

/// The sentences that follow those about `unmet`.
pub fn remarks(unmet: &[Unmet], settings: &Settings, facts: &Facts) -> Vec<String> {
    let mut remarks = Vec::new();
    if unmet.contains(&Unmet::NoApproval) {
        remarks.extend(facts.uncounted.clone());
    }
    if unmet.iter().any(|one| settings.enforced.require.contains(&one.requirement())) {
        remarks.push(IS_OPERATORS.to_owned());
    }
    remarks
}

pub fn unmet_sentences(settings: &Settings, facts: &Facts) -> Vec<String> {
    let unmet = unmet(settings, facts);
    unmet.iter().map(Unmet::sentence).chain(remarks(&unmet, settings, facts)).collect()
}

/// Who passes the stack's `allow`, as the subject of a sentence. `None` if every writer does.
pub fn who_may(settings: &Settings) -> Option<String> {
    let lists: Vec<_> = settings.allow_lists().into_iter().map(|list| format!("({})", quoted(list))).collect();
    (!lists.is_empty()).then(|| format!("someone in `allow` {}", lists.join(" and ")))
}
