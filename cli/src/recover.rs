//! `stackturn recover`.

use std::{path::PathBuf, time::SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    StackId, Timestamp,
    run::{Options, Outcome, RecoveryPlan, RunKind},
};
use stackturn_pipeline::deploy::{Deploy, Observer};

use crate::{
    args::Recover,
    backend,
    local::Local,
    terminal,
    terminal::{note, print},
};

/// A run that is watched from a terminal.
pub struct AtTerminal {
    pub state_copies: Option<PathBuf>,
    pub log: stackturn_pipeline::runner::Log,
}

#[async_trait]
impl Observer for AtTerminal {
    fn waiting(&self, text: &str) {
        (self.log)(&format!("Waiting: {text}"));
    }

    async fn save_state(&self, _: Option<&StackId>, state: Vec<u8>) -> Result<String> {
        let dir = self.state_copies.as_ref().context("stacks are not recovered here")?;
        std::fs::create_dir_all(dir)?;
        let path = dir.join(format!("{}-{}.json", Timestamp::from(SystemTime::now()).0, std::process::id()));
        backend::save_private(&path, &state).map(|_| format!("`{}`", path.display()))
    }
}

pub async fn run(arguments: Recover) -> Result<u8> {
    let (stop, _) = terminal::on_signals()?;
    let mut local = Local::open(&arguments.place, Local::to_stderr(), stop.clone())?;
    let identity = local.identify().await?;
    local.pulumi.stack.clone_from(&identity.qualified);
    let state_copies = backend::private_dir(arguments.locking.data_dir.as_deref())?.join("recovered");
    let deploy = Deploy {
        kind: &RunKind::Recover(RecoveryPlan {
            confirm: arguments.decisions.confirm,
            adopt: arguments.decisions.adopt,
            ..RecoveryPlan::default()
        }),
        pulumi: &local.pulumi,
        observer: &AtTerminal { state_copies: Some(state_copies), log: Local::to_stderr() },
        lock: &local.lock(&identity, &arguments.locking).await?,
        holder: stackturn_pipeline::holder(None, format!("recover of {}", identity.qualified)),
        clock: &SystemTime::now,
        patience: arguments.lock_timeout,
        cancel: &stop,
        review: None,
        options: &Options::default(),
    };
    let conclusion = deploy.run().await?;
    for error in &conclusion.report.errors {
        note(format_args!("error: {error}"));
    }
    if !conclusion.report.errors.iter().any(|error| error.starts_with(conclusion.message.trim_end_matches('…'))) {
        print(&conclusion.message)?;
    }
    Ok(u8::from(conclusion.outcome != Outcome::Succeeded))
}
