//! A stack's successful deploys, from Pulumi Cloud's API or from a self-managed backend.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;
use stackturn_core::{Problem, ProblemKind, Timestamp};
use stackturn_pipeline::pulumi::Pulumi;

use super::Source;

const PAGE: usize = 50;

#[derive(Serialize)]
pub struct Update {
    pub number: u64,
    pub message: Value,
    pub started: String,
    pub commit: Value,
    pub changes: Value,
}

pub struct History<'a> {
    pub source: &'a Source,
    pub pulumi: &'a Pulumi,
}

fn started(entry: &Value) -> Timestamp {
    entry["startTime"]
        .as_u64()
        .map(|seconds| Timestamp(seconds * 1000))
        .or_else(|| Timestamp::parse(entry["startTime"].as_str()?))
        .unwrap_or_default()
}

fn deploy(number: u64, entry: &Value) -> Option<Update> {
    let message = entry["message"].clone();
    let commit = entry["environment"]["git.head"].clone();
    let changes = entry["resourceChanges"].clone();
    (entry["kind"] == "update" && entry["result"] == "succeeded").then(|| Update {
        number,
        message,
        started: started(entry).to_string(),
        commit,
        changes,
    })
}

impl History<'_> {
    /// Oldest first, from `from` on. With no `from`, or nothing that new, only the latest.
    pub async fn deploys(&self, from: Option<u64>) -> Result<Vec<Update>> {
        let mut all =
            if self.source.cloud().is_some() { self.in_cloud(from).await? } else { self.self_managed().await? };
        all.sort_by_key(|update| update.number);
        all.dedup_by_key(|update| update.number);
        let first = all.iter().position(|update| from.is_some_and(|from| update.number >= from));
        Ok(all.split_off(first.unwrap_or(all.len().saturating_sub(1))))
    }

    /// The state after `number`. A self-managed backend can give only the present one.
    pub async fn state(&self, number: u64) -> Result<Value> {
        if self.source.cloud().is_some() {
            self.get(&format!("export/{number}")).await
        } else {
            self.pulumi.export().await
        }
    }

    async fn get(&self, path: &str) -> Result<Value> {
        let url = format!("{}/api/stacks/{}/{path}", self.source.cloud().unwrap_or_default(), self.source.qualified());
        let request = reqwest::Client::new()
            .get(&url)
            .timeout(Duration::from_secs(30))
            .header("accept", "application/vnd.pulumi+9");
        let reply = request
            .header("authorization", format!("token {}", self.source.token.as_deref().unwrap_or_default()))
            .send()
            .await?;
        if !reply.status().is_success() {
            bail!(Problem::new(
                format!("Pulumi Cloud answered {} to {url}", reply.status()),
                "Check `organization`, `project`, `stack` and `token` in `source`."
            ));
        }
        Ok(reply.json().await?)
    }

    async fn in_cloud(&self, from: Option<u64>) -> Result<Vec<Update>> {
        let mut found = Vec::new();
        for page in 1..=2000 {
            let reply = self.get(&format!("updates?pageSize={PAGE}&page={page}")).await?;
            let entries = reply["updates"].as_array().map_or(&[][..], Vec::as_slice);
            // Some replies keep the entry under `info`.
            found.extend(
                entries
                    .iter()
                    .filter_map(|entry| deploy(entry["version"].as_u64()?, entry.get("info").unwrap_or(entry))),
            );
            let reached = entries
                .last()
                .and_then(|oldest| oldest["version"].as_u64())
                .is_some_and(|oldest| from.is_none_or(|from| oldest <= from));
            if entries.is_empty() || (reached && !found.is_empty()) {
                break;
            }
        }
        Ok(found)
    }

    /// These entries have no numbers. Counting them would shift when old ones are pruned, so a number is the second
    /// in which the update started, times 100, plus its place among that second's updates.
    async fn self_managed(&self) -> Result<Vec<Update>> {
        let listed = match self.pulumi.ask(&["stack", "history", "--json", "--page-size=0"]).await {
            // The first `put` creates it.
            Err(error) if Problem::kind_of(&error) == ProblemKind::Missing => return Ok(Vec::new()),
            other => serde_json::from_slice::<Vec<Value>>(&other?)?,
        };
        let mut number = 0;
        let numbered = listed.iter().rev().filter_map(|entry| {
            number = (started(entry).0 / 1000 * 100).max(number + 1);
            deploy(number, entry)
        });
        Ok(numbered.collect())
    }
}
