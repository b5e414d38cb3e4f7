//! `stackturn locks`.

use anyhow::Result;
use stackturn_core::{Problem, ProblemKind};
use stackturn_lock::{Occupant, Released};

use crate::args::Server;
use crate::laptop;
use crate::{
    args::{LockAction, Locks},
    local::Local,
    terminal::{note, print, print_json, print_table},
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
        if arguments.json {
            print_json(&held)?;
        } else if held.is_empty() {
            note("No lock is held.");
        } else {
            print_table(["ID", "HOLDER", "FOR", "SINCE", "WAITING"], held.iter().map(row).collect())?;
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
    let occupant = lock.occupant().await?;
    match &occupant {
        Some(occupant @ Occupant::Lease(_)) => {
            note(format_args!("Revoking the lease of {occupant}, and waiting until it has stopped."))
        }
        Some(occupant) if force => note(format_args!("Deleting the row of {occupant}.")),
        _ => {}
    }
    let is_freed = lock.free(force).await? == Released::Freed;
    let url = arguments.server_url.filter(|url| !url.is_empty());
    if let (true, Some(occupant), Some(url)) = (is_freed, occupant, url) {
        let server = Server { url, token: arguments.server_token, data_dir: arguments.locking.data_dir, json: false };
        if let Err(error) = laptop::report_unlock(&server, &lock.id, &occupant.to_string()).await {
            note(format_args!("warning: the server has no record of this release: {error}"));
        }
    }
    print(format_args!("{} {}", lock.id, if is_freed { "is released" } else { "was not held" })).map(|()| 0)
}
