//! Which Deployments a job believes. Any writer can create one, and a writer's workflow is the same bot as ours. So a
//! deploy's job signs each with a key that only its environment has.

use std::collections::BTreeSet;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use stackturn_core::{
    CommitSha, Problem, Secret, Timestamp,
    config::DeployMode,
    digest,
    run::{Cause, Op, Run, RunKind},
};
use stackturn_github::{Deployment, DeploymentPayload, PastDeployment, Seal};

const SHORTEST_KEY: usize = 32;
pub const HOW: &str = "Put the output of `openssl rand -hex 32` into a secret of the environment `deploy`, and give it to \
                       this job as the input `record-key`.";

#[derive(Default)]
pub struct Trust {
    key: Option<Secret>,
    /// Deployments from before this need no seal. GitHub gives each its time, and lets no one edit one.
    unsealed_before: Option<Timestamp>,
}

/// Whether a forged record could give the run something that no writer may have. A Deployment names the code of a
/// repair, of its check and of a removal, and says where the gates start.
pub fn is_needed(run: &Run) -> bool {
    let settings = &run.settings;
    if settings.no_deployments || run.kind.review().is_some() {
        return false;
    }
    // It says what was verified, and what a rollback runs.
    if run.is_delivery() {
        return true;
    }
    let runs_recorded_code = matches!(run.cause, Cause::Drift { .. }) || run.kind == RunKind::RemoveIfEmpty;
    if runs_recorded_code {
        return settings.is_gated() || !matches!(settings.deploy, DeployMode::Comment | DeployMode::Both);
    }
    settings.is_gated() && matches!(run.op(), Op::Up | Op::Destroy)
}

impl Trust {
    /// From the inputs `record-key` and `records-sealed-since`.
    pub fn new(key: Option<&str>, sealed_since: Option<&str>, now: Timestamp) -> Result<Self, Problem> {
        if key.is_some_and(|key| key.len() < SHORTEST_KEY) {
            return Err(Problem::usage(format!("the input `record-key` has under {SHORTEST_KEY} characters"), HOW));
        }
        let unsealed_before = sealed_since.map(Timestamp::read).transpose()?;
        if unsealed_before.is_some_and(|time| time > now) {
            return Err(Problem::usage(
                "the input `records-sealed-since` is in the future",
                "Give the time at which `record-key` was added, in UTC.",
            ));
        }
        Ok(Self { key: key.map(Secret::new), unsealed_before })
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// It covers the repository, the environment and the commit, so it is worth nothing anywhere else.
    fn mac(
        &self,
        place: &Place,
        commit: &CommitSha,
        payload: &DeploymentPayload,
        sequence: u64,
    ) -> Option<Hmac<Sha256>> {
        let payload = serde_json::json!(DeploymentPayload { seal: None, ..payload.clone() }).to_string();
        let text = digest([
            &place.repository_id.to_string(),
            place.environment,
            commit.as_str(),
            &sequence.to_string(),
            &payload,
        ]);
        Some(Hmac::new_from_slice(self.key.as_ref()?.expose().as_bytes()).ok()?.chain_update(text))
    }

    pub fn sign(&self, repository_id: u64, deployment: &mut Deployment, sequence: u64) {
        let place = Place { repository_id, environment: &deployment.environment };
        let mac = self.mac(&place, &deployment.commit, &deployment.payload, sequence);
        deployment.payload.seal = mac.map(|mac| Seal { sequence, signature: hex::encode(mac.finalize().into_bytes()) });
    }

    fn is_sealed(&self, place: &Place, past: &PastDeployment) -> bool {
        let Some(seal) = &past.payload.seal else { return false };
        let Ok(signature) = hex::decode(&seal.signature) else { return false };
        self.mac(place, &past.commit, &past.payload, seal.sequence)
            .is_some_and(|mac| mac.verify_slice(&signature).is_ok())
    }

    /// Both lists are newest first. A job with no key can check none, so it believes them all, and [`is_needed`] keeps
    /// it from acting on them.
    pub fn believed(&self, place: &Place, listed: Vec<PastDeployment>) -> Vec<PastDeployment> {
        if self.key.is_none() {
            return listed;
        }
        let mut believed = Vec::new();
        let mut signatures = BTreeSet::new();
        for mut past in listed.into_iter().rev() {
            if self.is_sealed(place, &past) {
                // A copy must not put it ahead of another with the same number.
                if signatures.insert(past.payload.seal.as_ref().map(|seal| seal.signature.to_lowercase())) {
                    believed.push(past);
                }
            } else if self.unsealed_before.is_some_and(|time| past.created < time) {
                past.payload.seal = None;
                believed.push(past);
            }
        }
        believed.sort_by_key(sequence);
        believed.reverse();
        believed
    }
}

pub struct Place<'a> {
    pub repository_id: u64,
    pub environment: &'a str,
}

/// 0 for one that has no seal.
pub fn sequence(past: &PastDeployment) -> u64 {
    past.payload.seal.as_ref().map_or(0, |seal| seal.sequence)
}
