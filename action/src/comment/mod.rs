//! The Action's comments. GitHub cannot edit one conditionally, so jobs that may run side by side each keep their
//! own. The first line of each says which it is, and carries what later jobs must know of it.

mod post;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
pub use post::{CANNOT_COMMENT, Post, Posted, Written, not_written, patiently, post};
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, StackId, StackRef, Timestamp,
    changes::ChangeSet,
    digest,
    policy::FindingKey,
    record,
    report::Report,
    rules::{command, review, values::Values},
    run::{Flags, Outcome},
};
use stackturn_github::{ApiError, Forge};

const PREFIX: &str = "<!-- stackturn action ";
/// Shared by a comment's stacks. At 20 bytes each once encoded, they take under a third of it.
const MARKS: usize = 1000;
/// Also shared, in bytes.
const VALUES: usize = 8000;
const GUARDED_URNS: usize = 2000;
/// Also shared.
const FINDINGS: usize = 250;

/// What one comment shows.
#[derive(Default, Serialize, Deserialize)]
pub struct Shown {
    pub head: Option<CommitSha>,
    /// When it first showed these previews, if it has been amended since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// By [`StackRef::key`]. `None` for a preview that failed.
    pub stacks: BTreeMap<String, Option<Reviewed>>,
    /// What `/pulumi up` or `destroy` has changed, with the digest of the code if all of that was deployed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deployed: BTreeMap<StackId, Option<String>>,
    /// Merge deploys by [`StackRef::key`]. `None` for one that succeeded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub merges: BTreeMap<String, Option<Stopped>>,
    /// What a `destroy` that the guard held would delete, by [`StackRef::key`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub held_destroys: BTreeMap<String, Reviewed>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stopped {
    Held,
    Failed,
}

/// Comments of format 1 have only the first four fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reviewed {
    pub changes: ChangeSet,
    pub any: bool,
    pub guarded: bool,
    pub reads: Vec<String>,
    /// `None` if there were too many to keep.
    guarded_urns: Option<Vec<String>>,
    values: Option<Values>,
    code: Option<String>,
    /// A digest of its `--refresh` and `--replace`, if it had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    flags: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_uncreated: bool,
    /// Its mandatory policy findings, as far as they fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<FindingKey>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_findings: bool,
}

fn flags_digest(flags: &Flags) -> Option<String> {
    (!flags.is_empty()).then(|| digest([flags.as_typed()])[..16].to_owned())
}

impl Reviewed {
    /// `among` is how many stacks the comment has.
    pub fn of(report: &Report, flags: &Flags, code: Option<String>, among: usize) -> Self {
        let urns: Vec<_> = report.guarded().map(|change| change.urn.clone()).collect();
        let mut findings = report.mandatory_findings();
        let room = (FINDINGS / among).max(1);
        let has_more_findings = report.findings.iter().filter(|finding| finding.is_open()).count() > room;
        findings.truncate(room);
        Self {
            changes: ChangeSet::of(&report.changes).within(MARKS / among),
            any: report.has_changes(),
            guarded: !urns.is_empty(),
            reads: report.references.iter().take(10).cloned().collect(),
            guarded_urns: (urns.concat().len() <= GUARDED_URNS / among).then_some(urns),
            values: Some(Values::of(&report.changes).within(VALUES / among)),
            code,
            flags: flags_digest(flags),
            is_uncreated: report.is_uncreated,
            findings,
            has_more_findings,
        }
    }

    pub fn has_flags(&self, flags: &Flags) -> bool {
        self.flags == flags_digest(flags)
    }

    pub fn loses_data(&self, targets: &[String]) -> bool {
        self.guarded_urns.as_ref().map_or(self.guarded, |urns| command::loses_data(urns, targets))
    }

    /// `code` is the digest of what is about to deploy.
    pub fn for_review(&self, code: Option<&String>) -> review::Reviewed {
        review::Reviewed {
            changes: self.changes.clone(),
            values: self.values.clone().unwrap_or(Values::of(&[])),
            same_code: code.is_some() && self.code.as_ref() == code,
        }
    }
}

/// How a merge deploy stopped short, as a pull request was told.
pub enum Stop {
    Held { at: Timestamp, commit: CommitSha, shown: Option<Box<Reviewed>> },
    Failed,
}

/// What our comments on one pull request show, oldest edit first.
pub struct Memory(Vec<(Timestamp, Shown)>);

impl Memory {
    /// A token that may not read them finds none.
    pub async fn read(forge: &dyn Forge, repo: &RepoName, number: u64) -> Result<Self> {
        let comments = match forge.own_comments(repo, number).await {
            Err(error) if ApiError::is_forbidden(&error) => Vec::new(),
            other => other?,
        };
        let decode = |body: &str| -> Option<Shown> {
            record::decode(&BASE64_STANDARD.decode(body.strip_prefix(PREFIX)?.split(' ').nth(1)?).ok()?).ok()
        };
        let mut all = Vec::new();
        for comment in &comments {
            if let Some(shown) = decode(&comment.body) {
                all.push((shown.since.unwrap_or(comment.updated), shown));
            }
        }
        all.sort_by_key(|(updated, _)| *updated);
        Ok(Self(all))
    }

    /// The stack's newest preview of `head`, and when it appeared. The preview is `None` if it failed.
    pub fn preview(&self, head: &CommitSha, stack: &StackRef) -> Option<(Timestamp, Option<&Reviewed>)> {
        let mut of_head = self.0.iter().rev().filter(|(_, shown)| shown.head.as_ref() == Some(head));
        of_head.find_map(|(at, shown)| Some((*at, shown.stacks.get(&stack.key())?.as_ref())))
    }

    /// The names that the StackReferences of the stack's newest preview gave, whatever its head.
    pub fn reads(&self, stack: &StackRef) -> &[String] {
        let newest = self.0.iter().rev().find_map(|(_, shown)| shown.stacks.get(&stack.key())?.as_ref());
        newest.map_or(&[], |preview| &preview.reads)
    }

    /// The stack's newest held `destroy` at `head`, if it was shown by the time `at`.
    pub fn held_destroy(&self, head: &CommitSha, stack: &StackRef, at: Timestamp) -> Option<&Reviewed> {
        let mut in_time =
            self.0.iter().rev().filter(|(shown_at, shown)| *shown_at <= at && shown.head.as_ref() == Some(head));
        in_time.find_map(|(_, shown)| shown.held_destroys.get(&stack.key()))
    }

    /// How the stack's last merge deploy that this pull request was told of has ended.
    pub fn merge_deploy(&self, stack: &StackRef) -> Option<Outcome> {
        let stopped = self.0.iter().rev().find_map(|(_, shown)| shown.merges.get(&stack.key()))?;
        Some(match stopped {
            None => Outcome::Succeeded,
            Some(Stopped::Held) => Outcome::Held,
            Some(Stopped::Failed) => Outcome::Failed,
        })
    }

    pub fn deployed(&self) -> BTreeSet<StackId> {
        self.0.iter().flat_map(|(_, shown)| shown.deployed.keys().cloned()).collect()
    }

    pub fn deployed_code(&self, stack: &StackId) -> Option<&String> {
        self.0.iter().rev().find_map(|(_, shown)| shown.deployed.get(stack))?.as_ref()
    }

    /// `recorded` is the commit of the stack's newest merge deploy. By it, a hold is known in a comment of format 1.
    pub fn stop(&self, stack: &StackRef, recorded: Option<&CommitSha>) -> Option<Stop> {
        let key = stack.key();
        for (at, shown) in self.0.iter().rev() {
            let Some(commit) = &shown.head else { continue };
            let preview = shown.stacks.get(&key).cloned().flatten();
            let is_old_hold =
                Some(commit) == recorded && preview.as_ref().is_some_and(|old| old.guarded && old.values.is_none());
            match shown.merges.get(&key) {
                Some(None) => return None,
                Some(Some(Stopped::Failed)) => return Some(Stop::Failed),
                None if !is_old_hold => {}
                Some(Some(Stopped::Held)) | None => {
                    return Some(Stop::Held { at: *at, commit: commit.clone(), shown: preview.map(Box::new) });
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

    #[test]
    fn a_held_merge_deploy_in_a_comment_of_format_1_can_be_confirmed() {
        let old = format!(
            r#"{{"v":1,"data":{{"head":"{HEAD}","stacks":{{"app/dev@app":{{"changes":{{"marks":["m"]}},"any":true,"guarded":true,"reads":[]}}}}}}}}"#
        );
        let memory = Memory(vec![(Timestamp(1), record::decode(old.as_bytes()).unwrap())]);
        let stack = StackRef { id: "app/dev".parse().unwrap(), dir: "app".into() };
        let head: CommitSha = HEAD.parse().unwrap();
        let Some(Stop::Held { shown: Some(shown), .. }) = memory.stop(&stack, Some(&head)) else { panic!("no hold") };
        assert!(shown.loses_data(&["urn".into()]));
        assert!(memory.stop(&stack, None).is_none(), "without its Deployment, it is only a preview");
    }
}
