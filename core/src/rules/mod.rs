//! What deploys, and when. The engine loads a snapshot, asks these functions and applies the answer.

pub mod access;
pub mod approval;
pub mod authorize;
pub mod check;
pub mod command;
pub mod deletes;
pub mod follow;
pub mod freeze;
pub mod identity;
pub mod lifecycle;
pub mod loosening;
pub mod merge;
pub mod noise;
pub mod operator;
pub mod outbox;
pub mod pending;
pub mod policy;
pub mod preview;
pub mod promotion;
pub mod recheck;
pub mod refreshes;
pub mod repair;
pub mod repeats;
pub mod replacements;
pub mod review;
pub mod review_stacks;
pub mod rollback;
pub mod run_program;
pub mod schedule;
pub mod select;
pub mod stuck;
pub mod teardown;
pub mod values;

/// Snapshots for the tables of cases.
#[cfg(test)]
pub(crate) mod examples {
    use serde_json::Value;

    use crate::{
        CommitSha, StackRef,
        changes::{Change, ChangeOp, Counts, PropertyChange},
        config::{Config, Settings},
        gates::{PullRequest, PullState},
        history::{Note, Update, UpdateKind},
    };

    /// The settings that one rule gives, such as `deploy: merge, allow: [lead]`.
    pub fn settings(rule: &str) -> Settings {
        let config = Config::parse("stackturn.yaml", &format!("stacks: [{{match: '*', {rule}}}]")).unwrap();
        config.settings(&StackRef { id: "app/dev".parse().unwrap(), dir: String::new() }).unwrap()
    }

    pub fn approval(by: &str) -> crate::gates::Approval {
        crate::gates::Approval { by: by.into(), commit: commit('1'), at: Default::default() }
    }

    pub fn commit(digit: char) -> CommitSha {
        digit.to_string().repeat(40).parse().unwrap()
    }

    pub fn pull() -> PullRequest {
        PullRequest {
            number: 1,
            state: PullState::Open,
            draft: false,
            fork: false,
            author: "author".into(),
            head: commit('1'),
            base_branch: "main".into(),
            merged_by: None,
            merge_commit: None,
            labels: Vec::new(),
        }
    }

    /// An entry of the history that has succeeded in making `changes`.
    pub fn update(kind: UpdateKind, changes: &[Change], note: Option<Note>) -> Update {
        let is_partial = note.as_ref().is_some_and(Note::is_partial);
        Update { kind, succeeded: true, is_partial, message: String::new(), counts: Counts::of(changes), note }
    }

    /// A change that sets the property `size` of the resource `name`.
    pub fn change(name: &str, op: ChangeOp, size: Value) -> Change {
        Change {
            properties: vec![PropertyChange { path: "size".into(), old: None, new: Some(size) }],
            guarded: op.is_destructive(),
            ..Change::new(format!("urn:pulumi:dev::app::test:Disk::{name}"), op)
        }
    }
}
