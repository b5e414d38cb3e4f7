//! `stackturn locks` and `stackturn recover`.

use std::{path::PathBuf, time::SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    Problem, ProblemKind, Timestamp,
    run::{Op, Options, Outcome},
};
use stackturn_lock::{Occupant, Released};
use stackturn_pipeline::deploy::{Deploy, Observer};

use crate::{
    args::{LockAction, Locks, Recover},
    backend,
    local::Local,
    terminal::{self, note, print, print_json, print_table},
};

pub async fn run(arguments: Locks) -> Result<u8> {
    let tables = arguments.locking.tables()?;
    // Outside a project there is no `lock:` block, and the settings name the table.
    let block = match stackturn_project::local::find_project(arguments.place.cwd.as_deref()) {
        Ok((_, project)) => project.lock,
        Err(error) if arguments.place.cwd.is_some() || Problem::kind_of(&error) != ProblemKind::Missing => {
            return Err(error);
        }
        Err(_) => None,
    };
    let Some(LockAction::Release { id, force }) = arguments.action else {
        let held = stackturn_lock::list(&*tables.table(&tables.address(block.as_ref())).await?).await?;
        let row = |lock: &stackturn_lock::Held| match &lock.occupant {
            Occupant::Lease(holder) => [
                lock.id.clone(),
                format!("{}@{}", holder.who, holder.host),
                holder.what.clone(),
                holder.since.to_string(),
                lock.waiting.to_string(),
            ],
            Occupant::Foreign { owner } => [
                lock.id.clone(),
                owner.clone(),
                "unknown; it never expires".into(),
                "unknown".into(),
                lock.waiting.to_string(),
            ],
        };
        match held.is_empty() {
            _ if arguments.json => print_json(&held)?,
            true => note("No lock is held."),
            false => print_table(["ID", "HOLDER", "FOR", "SINCE", "WAITING"], held.iter().map(row).collect())?,
        }
        return Ok(0);
    };
    let lock = match id {
        Some(id) => tables.lock(block.as_ref(), id).await?,
        None => {
            let local = Local::open(&arguments.place, Local::to_stderr(), Default::default())?;
            local.lock(&local.identify().await?, &arguments.locking).await?
        }
    };
    match lock.occupant().await? {
        Some(occupant @ Occupant::Lease(_)) => {
            note(format_args!("Revoking the lease of {occupant}, and waiting until it has stopped."))
        }
        Some(occupant) if force => note(format_args!("Deleting the row of {occupant}.")),
        _ => {}
    }
    print(format_args!(
        "{} {}",
        lock.id,
        if lock.free(force).await? == Released::Freed { "is released" } else { "was not held" }
    ))
    .map(|()| 0)
}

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

    async fn save_state(&self, state: Vec<u8>) -> Result<String> {
        let dir = self.state_copies.as_ref().context("stacks are not recovered here")?;
        std::fs::create_dir_all(dir)?;
        let path = dir.join(format!("{}-{}.json", Timestamp::from(SystemTime::now()).0, std::process::id()));
        backend::save_private(&path, &state).map(|_| path.display().to_string())
    }
}

pub async fn recover(arguments: Recover) -> Result<u8> {
    let (stop, _) = terminal::on_signals()?;
    let mut local = Local::open(&arguments.place, Local::to_stderr(), stop.clone())?;
    let identity = local.identify().await?;
    local.pulumi.stack.clone_from(&identity.qualified);
    let state_copies = backend::private_dir(arguments.locking.data_dir.as_deref())?.join("recovered");
    let deploy = Deploy {
        op: Op::Recover,
        engine: &local.pulumi,
        observer: &AtTerminal { state_copies: Some(state_copies), log: Local::to_stderr() },
        lock: &local.lock(&identity, &arguments.locking).await?,
        holder: stackturn_pipeline::holder(None, format!("recover of {}", identity.qualified)),
        clock: &SystemTime::now,
        patience: arguments.lock_timeout,
        cancel: &stop,
        review: None,
        options: &Options {
            confirm: arguments.decisions.confirm,
            adopt: arguments.decisions.adopt,
            ..Options::default()
        },
    };
    let conclusion = deploy.run().await?;
    conclusion.report.errors.iter().for_each(|error| note(format_args!("error: {error}")));
    if !conclusion.report.errors.iter().any(|error| error.starts_with(conclusion.message.trim_end_matches('…'))) {
        print(&conclusion.message)?;
    }
    Ok(u8::from(conclusion.outcome != Outcome::Succeeded))
}
