//! GitHub Deployments: which runs get one, and what we keep in it.

use stackturn_core::{RunId, deploys::PastDeploy, stack_record::Pause, verification::Verification};
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stackturn_core::{
    CommitSha, RepoName, StackId, Timestamp,
    config::Settings,
    policy::Accepted,
    render::review_stacks::web_address,
    run::{Op, Outcome},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deployment {
    pub commit: CommitSha,
    pub environment: String,
    pub state: DeploymentState,
    pub payload: DeploymentPayload,
    pub link: Option<String>,
    /// Set for a review stack.
    pub transient: Option<Transient>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transient {
    /// Where GitHub's "View deployment" leads.
    pub address: Option<String>,
    /// No later run has changed the stack, so this takes the place of the Deployment before it.
    pub is_newest: bool,
}

impl Transient {
    /// The address is the output `url`, or else the first output that is one.
    pub fn new(outputs: &BTreeMap<String, Value>, is_newest: bool) -> Self {
        let address =
            outputs.get("url").into_iter().chain(outputs.values()).find_map(|value| web_address(value.as_str()?));
        Self { address: address.map(str::to_owned), is_newest }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DeploymentState {
    Success,
    Failure,
    /// The stack was destroyed, or has been deployed again since.
    Inactive,
}

/// It is all that the Action remembers of a stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeploymentPayload {
    /// Tells this deployment from others of the same commit, so that repeating the call repeats nothing.
    pub run: String,
    pub from_merge: bool,
    /// The commit's code is what the stack then had.
    pub succeeded: bool,
    /// For a pull request: the commit that its head was merged into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<CommitSha>,
    /// The open pull request that asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull: Option<u64>,
    /// That pull request has given its change up, and no deploy undoes it yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
    /// For a merge deploy: the pull requests that were told of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pulls: Vec<u64>,
    /// The default branch's commit, from which its settings came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted: Option<CommitSha>,
    /// The stacks that it is known to read.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub reads: BTreeSet<StackId>,
    /// A merge deploy that takes back what a pull request has deployed and given up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undo: bool,
    /// It is no deploy, and only says where the stack's gates start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub starts_gates: bool,
    /// It deleted all of the stack's resources.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub destroyed: bool,
    /// It had `--target`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Pulumi has deployed it all, and only `hooks.after_up` has failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_after_up: bool,
    /// Up to this commit, the changes to the stack's rules have passed the gates or been released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules_at: Option<CommitSha>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// A merge deploy that is to be repeated once a freeze has ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// Only in the environment that keeps a stack's accepted policy findings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Accepted>,
    /// For a merge deploy: up to this commit, the stack's gates have been passed or overruled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleared: Option<CommitSha>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_by: Option<String>,
    /// Only from a job: its entry in the stack's history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<PastDeploy>,
    /// Set if it is no deploy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<StackNotice>,
    /// Only from a job that has the input `record-key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
}

/// Something that later jobs must know of a stack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StackNotice {
    Paused(Pause),
    Resumed,
    /// `hooks.verify` was run again for the deploy of this run.
    Verified(RunId, Verification),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// It counts the environment's sealed Deployments, so that a copy of an old one stays old.
    pub sequence: u64,
    pub signature: String,
}

/// A Deployment as GitHub lists it.
#[derive(Debug, Clone)]
pub struct PastDeployment {
    pub commit: CommitSha,
    /// By GitHub's clock.
    pub created: Timestamp,
    /// It is empty if something else has made the Deployment.
    pub payload: DeploymentPayload,
}

/// A run that has ended, as far as its Deployment goes.
pub struct Ended {
    pub op: Op,
    pub outcome: Outcome,
    pub from_merge: bool,
    /// It is a promotion that its history has, which it may although it has stopped short.
    pub is_promotion: bool,
    pub reached_applying: bool,
    /// It brings no new code, and the drift issue is its record.
    pub is_repair: bool,
}

impl Ended {
    /// `None` if it gets no Deployment.
    pub fn deployment_state(&self, settings: &Settings) -> Option<DeploymentState> {
        // A merge that never got to deploy may have no pull request to say so on.
        let stopped_short =
            matches!(self.outcome, Outcome::Failed | Outcome::Held | Outcome::Refused | Outcome::Skipped);
        let has_verified = self.op == Op::Verify && self.outcome.has_done_its_work();
        let is_notable =
            self.reached_applying || self.is_promotion || has_verified || (self.from_merge && stopped_short);
        if settings.no_deployments || self.is_repair || !is_notable {
            return None;
        }
        match (self.op, self.outcome) {
            (Op::Up | Op::Verify, Outcome::Succeeded) => Some(DeploymentState::Success),
            (Op::Destroy, Outcome::Succeeded) => Some(DeploymentState::Inactive),
            (Op::Up | Op::Destroy | Op::Verify, _) => Some(DeploymentState::Failure),
            (Op::Preview | Op::Refresh | Op::Recover | Op::Drift | Op::State | Op::Secret | Op::Hook, _) => None,
        }
    }

    pub fn has_deployed(&self) -> bool {
        self.op == Op::Up && self.outcome == Outcome::Succeeded
    }
}

/// What a `repository_dispatch` says of a deploy.
#[derive(Serialize)]
pub struct Dispatch<'a> {
    pub repository: &'a RepoName,
    pub stack: &'a str,
    pub commit: &'a CommitSha,
    pub run: &'a str,
    pub outputs: Option<&'a BTreeMap<String, Value>>,
}

impl Dispatch<'_> {
    /// GitHub refuses one of 64 kB. The largest outputs are then left out, and named in `omitted_outputs`.
    pub fn payload(&self) -> Value {
        const ROOM: usize = 60_000;
        let mut payload = json!(self);
        let mut outputs: Vec<_> = self.outputs.into_iter().flatten().collect();
        outputs.sort_by_cached_key(|(name, value)| name.len() + value.to_string().len());
        let mut size = payload.to_string().len();
        let mut omitted = Vec::new();
        while size > ROOM
            && let Some((name, value)) = outputs.pop()
        {
            size -= value.to_string().len();
            omitted.push(name);
        }
        if !omitted.is_empty() {
            payload["outputs"] = json!(outputs.into_iter().collect::<BTreeMap<_, _>>());
            // Thousands of names could fill it by themselves.
            omitted.truncate(100);
            payload["omitted_outputs"] = json!(omitted);
        }
        payload
    }
}

#[cfg(test)]
mod tests {
    use super::{DeploymentState::*, *};

    #[test]
    fn a_dispatch_that_is_too_large_loses_only_its_largest_outputs() {
        let outputs = [("kubeconfig".into(), json!("x".repeat(70_000))), ("url".into(), json!("web"))].into();
        let repository = "acme/infra".parse().unwrap();
        let commit = "a".repeat(40).parse().unwrap();
        let payload =
            Dispatch { repository: &repository, stack: "app/dev", commit: &commit, run: "1", outputs: Some(&outputs) }
                .payload();
        assert_eq!(
            [&payload["outputs"], &payload["omitted_outputs"]],
            [&json!({"url": "web"}), &json!(["kubeconfig"])]
        );
    }

    #[test]
    fn a_deployment_tells_of_what_changed_or_of_a_merge_that_did_not_deploy() {
        let cases = [
            (Op::Up, Outcome::Succeeded, false, true, Some(Success)),
            (Op::Up, Outcome::Failed, false, true, Some(Failure)),
            (Op::Up, Outcome::Failed, false, false, None),
            (Op::Up, Outcome::Held, true, false, Some(Failure)),
            (Op::Up, Outcome::Superseded, true, false, None),
            (Op::Destroy, Outcome::Succeeded, false, true, Some(Inactive)),
            (Op::Refresh, Outcome::Succeeded, false, true, None),
        ];
        for (op, outcome, from_merge, reached_applying, expected) in cases {
            let ended = Ended { is_promotion: false, op, outcome, from_merge, reached_applying, is_repair: false };
            assert_eq!(ended.deployment_state(&Settings::default()), expected, "{op} {outcome}");
            assert_eq!(ended.deployment_state(&Settings { no_deployments: true, ..Settings::default() }), None);
        }
    }
}
