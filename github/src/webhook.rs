//! Signatures, and the few facts that we take from a payload. Most events are only a prompt to read the present
//! state, since they come late, twice and out of order.

use anyhow::{Context, Result};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use stackturn_core::{CommitSha, RepoName, Secret, Timestamp, command, render::drift};

use crate::CHECK_NAME;

/// GitHub sends nothing larger.
pub const MAX_BODY: usize = 25 * 1024 * 1024;

/// Those that we have a use for.
pub const EVENTS: [&str; 8] = [
    "check_run",
    "check_suite",
    "issue_comment",
    "merge_group",
    "pull_request",
    "pull_request_review",
    "push",
    "status",
];

/// Checks `X-Hub-Signature-256` against the raw bytes, in constant time.
pub fn verify(secret: &Secret, body: &[u8], signature: &str) -> bool {
    let Some(Ok(claimed)) = signature.strip_prefix("sha256=").map(hex::decode) else { return false };
    Hmac::<Sha256>::new_from_slice(secret.expose().as_bytes())
        .is_ok_and(|mac| mac.chain_update(body).verify_slice(&claimed).is_ok())
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Its head, base, state or labels may have changed.
    Pull {
        number: u64,
    },
    /// A review or someone else's check may have opened or closed a gate.
    Gates {
        numbers: Vec<u64>,
        /// GitHub names no pull request for a commit status, or for a check on a fork's commit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        commit: Option<CommitSha>,
    },
    Command {
        number: u64,
        #[serde(rename = "said")]
        comment: CommandComment,
    },
    /// On what looks like a drift issue.
    IssueCommand {
        number: u64,
        #[serde(rename = "said")]
        comment: CommandComment,
    },
    Rerun {
        numbers: Vec<u64>,
        commit: CommitSha,
        by: String,
    },
    Push {
        branch: String,
        before: Option<CommitSha>,
        after: CommitSha,
        by: String,
    },
    /// It was created or moved.
    Tag {
        name: String,
        /// `None` if GitHub has not said.
        commit: Option<CommitSha>,
        is_new: bool,
        by: String,
    },
    MergeGroup {
        head: CommitSha,
        base: CommitSha,
        wanted: bool,
    },
}

/// A command, as its signed `created` payload has it. Later edits do not count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandComment {
    pub comment: u64,
    pub author: String,
    pub at: Timestamp,
    pub lines: Vec<String>,
}

#[derive(Deserialize)]
struct Payload {
    action: Option<String>,
    repository: Option<Origin>,
    sender: Option<User>,
    pull_request: Option<Numbered>,
    issue: Option<Issue>,
    comment: Option<IssueComment>,
    check_run: Option<CheckPart>,
    check_suite: Option<CheckPart>,
    merge_group: Option<MergeGroup>,
    #[serde(rename = "ref")]
    reference: Option<String>,
    before: Option<String>,
    after: Option<String>,
    head_commit: Option<HeadCommit>,
    /// These two are a commit status's.
    sha: Option<String>,
    context: Option<String>,
}

/// The repository that a webhook is from.
#[derive(Debug, Clone, Deserialize)]
pub struct Origin {
    pub id: Option<u64>,
    pub full_name: RepoName,
}

#[derive(Deserialize)]
struct HeadCommit {
    id: CommitSha,
}

#[derive(Deserialize)]
struct Numbered {
    number: u64,
}

#[derive(Deserialize)]
struct User {
    login: String,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Issue {
    number: u64,
    pull_request: Option<serde::de::IgnoredAny>,
    body: Option<String>,
}

#[derive(Deserialize)]
struct IssueComment {
    id: u64,
    body: Option<String>,
    created_at: String,
    user: Option<User>,
}

#[derive(Deserialize)]
struct CheckPart {
    name: Option<String>,
    head_sha: CommitSha,
    external_id: Option<String>,
    pull_requests: Option<Vec<Numbered>>,
}

#[derive(Deserialize)]
struct MergeGroup {
    head_sha: CommitSha,
    base_sha: CommitSha,
}

/// `None` for an event or action that we have no use for. An error is a payload that GitHub would not send.
pub fn parse(name: &str, body: &[u8]) -> Result<Option<(Origin, Event)>> {
    if !EVENTS.contains(&name) {
        return serde_json::from_slice::<serde::de::IgnoredAny>(body).map(|_| None).context("the body is not JSON");
    }
    let mut payload: Payload =
        serde_json::from_slice(body).with_context(|| format!("the body is not a `{name}` payload"))?;
    let repo = payload.repository.take();
    let Some(event) = payload.event(name)? else { return Ok(None) };
    Ok(Some((repo.context("the payload names no repository")?, event)))
}

impl Payload {
    fn event(self, name: &str) -> Result<Option<Event>> {
        let by = self.sender.map(|sender| sender.login).unwrap_or_default();
        let number = self.pull_request.map(|pull| pull.number).context("the payload has no pull request");
        Ok(match (name, self.action.as_deref().unwrap_or_default()) {
            (
                "pull_request",
                "opened" | "synchronize" | "reopened" | "closed" | "edited" | "ready_for_review" | "converted_to_draft"
                | "labeled" | "unlabeled",
            ) => Some(Event::Pull { number: number? }),
            ("pull_request_review", "submitted" | "dismissed") => {
                Some(Event::Gates { numbers: vec![number?], commit: None })
            }
            ("status", _) => {
                let commit = self.sha.context("the payload has no commit")?.parse()?;
                let is_ours = self.context.is_some_and(|context| context == CHECK_NAME);
                (!is_ours).then_some(Event::Gates { numbers: Vec::new(), commit: Some(commit) })
            }
            ("issue_comment", "created") => {
                let (issue, comment) = self.issue.zip(self.comment).context("the payload has no comment")?;
                let lines = command::find(comment.body.as_deref().unwrap_or_default());
                let person = comment.user.filter(|user| user.kind.as_deref() != Some("Bot"));
                let at = Timestamp::parse(&comment.created_at).context("the comment has no time")?;
                let command_comment =
                    person.map(|user| CommandComment { comment: comment.id, author: user.login, at, lines });
                let Some(command_comment) = command_comment.filter(|command_comment| !command_comment.lines.is_empty())
                else {
                    return Ok(None);
                };
                if issue.pull_request.is_some() {
                    Some(Event::Command { number: issue.number, comment: command_comment })
                } else if issue.body.is_some_and(|body| body.contains(drift::MARKER)) {
                    Some(Event::IssueCommand { number: issue.number, comment: command_comment })
                } else {
                    None
                }
            }
            ("check_run" | "check_suite", action @ ("rerequested" | "completed")) => {
                let check = self.check_run.or(self.check_suite).context("the payload has no check")?;
                // A fork's check lists no pull request, so ours carries the number.
                let own = check.external_id.and_then(|id| id.strip_prefix("pull-")?.parse().ok());
                let listed = check.pull_requests.into_iter().flatten().map(|pull| pull.number);
                let numbers: Vec<u64> = own.map_or_else(|| listed.collect(), |number| vec![number]);
                match action {
                    "rerequested" => Some(Event::Rerun { numbers, commit: check.head_sha, by }),
                    _ if check.name.is_none_or(|name| name == CHECK_NAME) => None,
                    _ if numbers.is_empty() => Some(Event::Gates { numbers, commit: Some(check.head_sha) }),
                    _ => Some(Event::Gates { numbers, commit: None }),
                }
            }
            ("merge_group", action @ ("checks_requested" | "destroyed")) => {
                let group = self.merge_group.context("the payload has no merge group")?;
                Some(Event::MergeGroup { head: group.head_sha, base: group.base_sha, wanted: action != "destroyed" })
            }
            ("push", _) => {
                let commit = |sha: Option<String>| {
                    sha.filter(|sha| sha.bytes().any(|digit| digit != b'0')).map(CommitSha::try_from).transpose()
                };
                let reference = self.reference.context("the payload has no ref")?;
                let before = commit(self.before)?;
                let after = commit(self.after)?;
                // For an annotated tag, `after` is the tag itself.
                if let Some(name) = reference.strip_prefix("refs/tags/").filter(|_| after.is_some()) {
                    let commit = self.head_commit.map(|head| head.id);
                    return Ok(Some(Event::Tag { name: name.to_owned(), commit, is_new: before.is_none(), by }));
                }
                let pushed = reference.strip_prefix("refs/heads/").zip(after);
                pushed.map(|(branch, after)| Event::Push { branch: branch.to_owned(), before, after, by })
            }
            _ => None,
        })
    }
}
