//! On ECS, a worker that has a run asks not to be scaled in or replaced.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::sync::Mutex;

/// ECS's most. Protection is lifted as soon as the worker is idle, and ends with the task in any case.
const MINUTES: u32 = 2880;

pub struct Protection {
    /// ECS gives each task this address in `ECS_AGENT_URI`.
    agent: String,
    runs: Mutex<usize>,
}

impl Protection {
    pub fn new(agent: String) -> Self {
        Self { agent, runs: Mutex::new(0) }
    }

    /// Each call needs its [`Self::leave`], whatever it returns.
    pub async fn enter(&self) -> Result<()> {
        let mut runs = self.runs.lock().await;
        *runs += 1;
        self.set(json!({"ProtectionEnabled": true, "ExpiresInMinutes": MINUTES})).await
    }

    pub async fn leave(&self) -> Result<()> {
        let mut runs = self.runs.lock().await;
        *runs -= 1;
        if *runs == 0 { self.set(json!({"ProtectionEnabled": false})).await } else { Ok(()) }
    }

    async fn set(&self, state: serde_json::Value) -> Result<()> {
        let request =
            reqwest::Client::builder().no_proxy().build()?.put(format!("{}/task-protection/v1/state", self.agent));
        let reply: serde_json::Value =
            request.json(&state).timeout(Duration::from_secs(10)).send().await?.error_for_status()?.json().await?;
        anyhow::ensure!(reply["protection"].is_object(), "ECS refused: {reply}");
        Ok(())
    }
}
