//! `stackturn state`.

use anyhow::{Result, bail};
use reqwest::Method;
use stackturn_core::{
    Problem,
    changes::kind_and_name,
    diff::{Detail, tree},
    run::{Edit, Outcome},
    stack_record::Snapshot,
};
use stackturn_server::{
    http::api::RunView,
    state::{NewEdit, NewRehearsal, OneStack},
};

use crate::{
    args::{self, Editing, StateAction},
    client::{Client, repo_for_server},
    delivery::{agrees, finish},
    terminal::{note, print, print_json},
};

pub fn one_stack(of: &args::OneStack) -> OneStack {
    OneStack { stack: of.stack.clone(), repo: of.repo.as_deref().map(repo_for_server) }
}

pub async fn run(action: StateAction) -> Result<u8> {
    let (editing, edit) = match action {
        StateAction::Protect(given) => (given.editing, Edit::Protect(given.resources)),
        StateAction::Unprotect(given) => (given.editing, Edit::Unprotect(given.resources)),
        StateAction::Delete(given) => (given.editing, Edit::Delete(given.resources)),
        StateAction::Taint(given) => (given.editing, Edit::Taint(given.resources)),
        StateAction::Rename { editing, resource, name } => (editing, Edit::Rename { resource, name }),
        StateAction::Move { editing, to, resources } => (editing, Edit::Move { resources, to }),
        StateAction::Restore { editing, snapshot } => (editing, Edit::Restore { snapshot }),
        StateAction::History(of) => return history(&of).await,
        StateAction::Export { of, snapshot } => {
            let client = Client::new(&of.server)?;
            let request = client.request(Method::GET, &format!("/state/snapshots/{snapshot}")).query(&one_stack(&of));
            return print_json(&client.send::<serde_json::Value>(request).await?).map(|()| 0);
        }
    };
    rehearse_and_edit(&editing, edit).await
}

async fn history(of: &args::OneStack) -> Result<u8> {
    let client = Client::new(&of.server)?;
    let snapshots: Vec<Snapshot> =
        client.send(client.request(Method::GET, "/state/snapshots").query(&one_stack(of))).await?;
    if of.server.json {
        return print_json(&snapshots).map(|()| 0);
    }
    if snapshots.is_empty() {
        note("It has no snapshot. One is taken before each edit and each `recover`.");
    }
    for snapshot in snapshots {
        print(format!("{}  {}  before `{}` by {}", snapshot.id, snapshot.at, snapshot.before, snapshot.by))?;
    }
    Ok(0)
}

async fn rehearse_and_edit(editing: &Editing, edit: Edit) -> Result<u8> {
    let client = Client::new(&editing.of.server)?;
    let by = Some(stackturn_pipeline::account());
    let new = NewRehearsal { of: one_stack(&editing.of), edit, by: by.clone() };
    let rehearsals: Vec<RunView> = client.send(client.request(Method::POST, "/state/rehearsals").json(&new)).await?;
    for started in &rehearsals {
        note(format_args!("{}: rehearsing on a copy of the state (run {})", started.stack, started.id));
        let (run, report) = client.ended(started).await?;
        let detail = run.detail.unwrap_or_default();
        let Some(edit) = &report.edit else {
            bail!(Problem::new("nothing was changed, because the rehearsal has failed", detail))
        };
        for step in edit.steps.iter().filter(|step| step.stack == run.stack) {
            let (kind, name) = kind_and_name(&step.urn);
            note(format_args!("  {name} ({kind}) {}", step.effect.words()));
        }
        if run.outcome == Some(Outcome::Succeeded) {
            note(
                format!("The next preview: {}\n{}", report.describe(), tree(&report, Detail::Values(200), usize::MAX))
                    .trim_end(),
            );
        } else {
            note(format_args!("warning: {detail}"));
        }
    }
    if !editing.yes && !agrees("Make this edit?")? {
        note("Nothing was changed.");
        return Ok(1);
    }
    let new = NewEdit { rehearsals: rehearsals.into_iter().map(|run| run.id).collect(), by };
    let run = client.send(client.request(Method::POST, "/state/edits").json(&new)).await?;
    Ok(u8::from(finish(&client, vec![run], editing.wait, editing.of.server.json).await?))
}
