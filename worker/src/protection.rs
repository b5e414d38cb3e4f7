//! On ECS, a worker that has a run asks not to be scaled in or replaced.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::sync::{Mutex, watch};

/// ECS's most. Protection is lifted as soon as the worker is idle, and ends with the task in any case.
const MINUTES: u32 = 2880;

pub struct Protection {
    /// ECS gives each task this address in `ECS_AGENT_URI`.
    agent: String,
    runs: Mutex<usize>,
    last_refusal: watch::Sender<Option<Instant>>,
}

impl Protection {
    pub fn new(agent: String) -> Self {
        Self { agent, runs: Mutex::new(0), last_refusal: watch::Sender::default() }
    }

    /// ECS refuses a worker that it is about to stop.
    pub fn was_refused_within(&self, time: Duration) -> bool {
        self.last_refusal.borrow().is_some_and(|refused| refused.elapsed() < time)
    }

    pub async fn is_busy(&self) -> bool {
        *self.runs.lock().await > 0
    }

    /// Each call needs its [`Self::leave`], whatever it returns.
    pub async fn enter(&self) -> Result<()> {
        let mut runs = self.runs.lock().await;
        *runs += 1;
        let result = self.set(json!({"ProtectionEnabled": true, "ExpiresInMinutes": MINUTES})).await;
        self.last_refusal.send_replace(result.is_err().then(Instant::now));
        result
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
