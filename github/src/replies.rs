//! The parts of GitHub's replies that we read. A field that GitHub always sends is an error when it is missing, even
//! if it may be null.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use stackturn_core::{
    CommitSha, Timestamp,
    gates::{PullRequest, PullState},
};

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    let text = String::deserialize(deserializer)?;
    Timestamp::parse(&text).ok_or_else(|| D::Error::custom(format!("`{text}` is not a time")))
}

#[derive(Deserialize, PartialEq)]
pub struct Identified {
    pub id: u64,
}

#[derive(Deserialize)]
pub struct User {
    pub login: String,
}

#[derive(Deserialize)]
pub struct Viewer {
    pub viewer: User,
}

#[derive(Deserialize)]
pub struct Permission {
    pub permission: String,
}

#[derive(Deserialize)]
pub struct TeamMembership {
    pub state: String,
}

/// What a list gives of a pull request.
#[derive(Deserialize)]
pub struct OpenPull {
    number: u64,
    /// Plans that have no drafts leave it out.
    #[serde(default)]
    draft: bool,
    user: User,
    head: Side,
    base: Side,
    labels: Vec<Label>,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
pub struct Pull {
    #[serde(flatten)]
    listed: OpenPull,
    state: String,
    merged: bool,
    #[serde(deserialize_with = "Option::deserialize")]
    merged_by: Option<User>,
    /// While it is open, GitHub's trial merge.
    merge_commit_sha: Option<String>,
}

#[derive(Deserialize)]
pub struct Side {
    #[serde(rename = "ref")]
    pub branch: String,
    sha: String,
    /// A deleted fork has none.
    #[serde(deserialize_with = "Option::deserialize")]
    repo: Option<Identified>,
}

impl OpenPull {
    pub fn read(self) -> anyhow::Result<PullRequest> {
        Ok(PullRequest {
            number: self.number,
            state: PullState::Open,
            draft: self.draft,
            fork: self.head.repo != self.base.repo,
            author: self.user.login,
            head: self.head.sha.parse()?,
            base_branch: self.base.branch,
            merged_by: None,
            merge_commit: None,
            labels: self.labels.into_iter().map(|label| label.name).collect(),
        })
    }
}

impl Pull {
    pub fn read(self) -> anyhow::Result<PullRequest> {
        let state = match self.state.as_str() {
            "open" => PullState::Open,
            _ if self.merged => PullState::Merged,
            _ => PullState::Closed,
        };
        Ok(PullRequest {
            state,
            merged_by: self.merged_by.map(|user| user.login),
            merge_commit: self.merge_commit_sha.filter(|_| self.merged).and_then(|sha| sha.parse().ok()),
            ..self.listed.read()?
        })
    }
}

#[derive(Deserialize)]
pub struct ListedPull {
    pub number: u64,
    #[serde(deserialize_with = "Option::deserialize")]
    pub merged_at: Option<String>,
    pub merge_commit_sha: Option<String>,
    pub base: Side,
}

#[derive(Deserialize)]
pub struct Review {
    pub state: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub commit_id: Option<CommitSha>,
    /// One that is still being written has none.
    pub submitted_at: Option<String>,
    /// Its author's account may be gone.
    #[serde(deserialize_with = "Option::deserialize")]
    pub user: Option<User>,
}

#[derive(Deserialize)]
pub struct IssueComment {
    pub id: u64,
    pub body: String,
    #[serde(deserialize_with = "time")]
    pub updated_at: Timestamp,
    #[serde(deserialize_with = "Option::deserialize")]
    pub user: Option<Author>,
    pub performed_via_github_app: Option<Identified>,
}

#[derive(Deserialize)]
pub struct IssueReply {
    pub number: u64,
    pub body: Option<String>,
    pub pull_request: Option<serde::de::IgnoredAny>,
    #[serde(deserialize_with = "time")]
    pub updated_at: Timestamp,
    #[serde(deserialize_with = "Option::deserialize")]
    pub user: Option<Author>,
    pub performed_via_github_app: Option<Identified>,
}

impl From<IssueReply> for crate::Issue {
    fn from(issue: IssueReply) -> Self {
        Self { number: issue.number, body: issue.body.unwrap_or_default(), updated: issue.updated_at }
    }
}

#[derive(Deserialize)]
pub struct ListedRepository {
    #[serde(flatten)]
    pub repository: crate::Repository,
    pub archived: bool,
}

#[derive(Deserialize)]
pub struct GitTree {
    pub tree: Vec<TreeEntry>,
}

#[derive(Deserialize)]
pub struct TreeEntry {
    pub path: String,
}

#[derive(Deserialize)]
pub struct Author {
    pub login: String,
    #[serde(rename = "type")]
    pub kind: String,
}

impl From<IssueComment> for crate::Comment {
    fn from(comment: IssueComment) -> Self {
        Self { id: comment.id, body: comment.body, updated: comment.updated_at }
    }
}

#[derive(Deserialize)]
pub struct CheckRun {
    pub id: u64,
    pub name: String,
    pub status: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub conclusion: Option<String>,
    pub external_id: Option<String>,
    pub details_url: Option<String>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub check_suite: Option<Identified>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub app: Option<CheckApp>,
}

#[derive(Deserialize)]
pub struct CheckApp {
    pub id: u64,
    pub slug: Option<String>,
}

#[derive(Deserialize)]
pub struct CommitStatus {
    pub context: String,
    pub state: crate::StatusState,
    pub description: Option<String>,
    pub target_url: Option<String>,
}

#[derive(Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    pub workflow_id: u64,
    pub event: String,
    pub check_suite_id: Option<u64>,
    pub name: Option<String>,
    pub status: Option<String>,
    pub conclusion: Option<String>,
}

#[derive(Deserialize)]
pub struct ListedDeployment {
    pub id: u64,
    pub sha: CommitSha,
    pub created_at: String,
    /// Whatever its maker has put there.
    pub payload: Value,
}

#[derive(Deserialize)]
pub struct Delivery {
    pub id: u64,
    pub guid: String,
    pub redelivery: bool,
    pub status_code: u16,
    #[serde(deserialize_with = "time")]
    pub delivered_at: Timestamp,
}

/// What an App asks for, or what one of its installations has accepted.
#[derive(Deserialize)]
pub struct Grants {
    pub permissions: BTreeMap<String, String>,
    pub events: Vec<String>,
}

#[derive(Deserialize)]
pub struct Installation {
    pub id: u64,
    #[serde(flatten)]
    pub grants: Grants,
    /// Its settings page.
    pub html_url: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub suspended_at: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pull_request_that_lacks_a_field_is_an_error() {
        let side = json!({"ref": "main", "sha": "1".repeat(40), "repo": {"id": 1}});
        let whole = json!({
            "number": 1, "state": "open", "merged": false, "merged_by": null, "labels": [],
            "user": {"login": "writer"}, "head": side, "base": side,
        });
        assert!(!serde_json::from_value::<Pull>(whole.clone()).unwrap().read().unwrap().fork);
        for (parent, field) in
            [("", "state"), ("", "merged_by"), ("/user", "login"), ("/base", "ref"), ("/head", "repo")]
        {
            let mut pull = whole.clone();
            pull.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(field);
            let error = serde_json::from_value::<Pull>(pull).err().map(|error| error.to_string());
            assert_eq!(error, Some(format!("missing field `{field}`")));
        }
    }
}
