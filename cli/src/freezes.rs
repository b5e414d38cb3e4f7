//! `stackturn freeze` and `unfreeze`.

use anyhow::Result;
use reqwest::Method;
use stackturn_core::text::quoted;
use stackturn_server::freezes::{FreezeView, NewFreeze, Unfreeze};

use crate::{
    args,
    client::Client,
    terminal::{note, print, print_json, print_table},
};

pub async fn freeze(arguments: args::Freeze) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    let Some(reason) = arguments.reason else {
        return show(&client.get::<Vec<_>>("/freezes").await?, arguments.server.json);
    };
    let wanted = NewFreeze {
        stacks: arguments.stacks,
        repo: arguments.repo,
        reason,
        until: arguments.until.map(|until| until.to_string()),
        except: arguments.except,
        by: Some(stackturn_pipeline::account()),
    };
    let all: Vec<FreezeView> = client.send(client.request(Method::POST, "/freezes").json(&wanted)).await?;
    note(format!("The freeze of {} has begun.", quoted(&wanted.stacks)));
    show(&all, arguments.server.json)
}

pub async fn unfreeze(arguments: args::Unfreeze) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    let wanted = Unfreeze { stacks: arguments.stacks, repo: arguments.repo, by: Some(stackturn_pipeline::account()) };
    let left: Vec<FreezeView> = client.send(client.request(Method::POST, "/freezes/lift").json(&wanted)).await?;
    if !wanted.stacks.is_empty() {
        note(format!("The freeze of {} is lifted.", quoted(&wanted.stacks)));
    }
    show(&left, arguments.server.json)
}

fn show(all: &[FreezeView], json: bool) -> Result<u8> {
    if json {
        return print_json(&all).map(|()| 0);
    }
    if all.is_empty() {
        return print("The server has no freeze. Those in `stackturn.yaml` are not listed here.").map(|()| 0);
    }
    let mut rows = Vec::new();
    for FreezeView { freeze: set, covers } in all {
        rows.push([
            set.stacks.clone(),
            covers.to_string(),
            set.repo.clone().unwrap_or("all".into()),
            set.freeze.until.map_or("someone lifts it".into(), |until| until.to_string()),
            set.by.clone(),
            set.freeze.except.join(" "),
            set.freeze.reason.clone(),
        ]);
    }
    print_table(["FROZEN", "STACKS", "REPOSITORY", "UNTIL", "BY", "EXCEPT", "REASON"], rows).map(|()| 0)
}
