//! Cancel, unlock and recover: each asks first, checks who may, and is recorded.

use std::collections::HashMap;

use axum::{
    Form,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{Redirect, Response},
};
use maud::html;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    StackRef, Timestamp,
    audit::{self, Via},
    config::DeployMode,
    gates,
    lane::Lane,
    record::{self, Record},
    run::{Op, Repo},
};
use stackturn_store::Range;

use super::{HtmlError, Viewer, page, run::visible, sentence};
use crate::{
    Coordinator, Submission, claims,
    http::{App, Failure, Shared},
    runs, stacks,
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel,
    Unlock,
    Recover,
}

/// Kept for good: there are few.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub repo: Repo,
    pub what: String,
    pub at: Timestamp,
}

impl Record for Done {
    const KIND: &'static str = "action";
    const LISTED: bool = true;
}

pub async fn recent(server: &Coordinator) -> anyhow::Result<Vec<Done>> {
    let items = server.records.store.table.list(Done::KIND, Range { after: None, descending: true, limit: 10 }).await?;
    items.iter().map(|item| record::decode(item.body.as_bytes())).collect()
}

type Fields = HashMap<String, String>;

/// The lane of the run or stack that `id` names, once the viewer is known to be allowed to act on it.
async fn target(app: &App, viewer: &Viewer, action: Action, id: &str) -> Result<Lane, Failure> {
    let server = &app.server;
    let lane = if action == Action::Cancel {
        let run = visible(app, viewer, id).await?;
        server.records.lane(&run.source.repo, &run.stack).await?
    } else {
        let found = viewer
            .readable(app, server.records.store.get::<Lane>(id).await?.into_iter().collect(), |lane| &lane.repo)
            .await?
            .pop();
        found
            .ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "There is no such stack", "Choose one from the list."))?
    };
    match refusal(server, viewer, action, &lane.repo, &lane.stack).await? {
        Some(why) => {
            Err(Failure::new(StatusCode::FORBIDDEN, format!("You may not do that to `{}`", lane.stack.id), why))
        }
        None => Ok(lane),
    }
}

async fn refusal(
    server: &Coordinator,
    viewer: &Viewer,
    action: Action,
    repo: &Repo,
    stack: &StackRef,
) -> anyhow::Result<Option<String>> {
    let Some((login, name)) = viewer.login.as_ref().zip(repo.github.as_ref()) else { return Ok(None) };
    let access = server.access(name).await?;
    let settings = stacks::present_settings(server, &access, stack).await?;
    let (forge, name) = server.github(name).await?;
    let actor = stackturn_github::actor(forge, &name, login, &[&settings]).await?;
    let frozen = action != Action::Cancel && settings.deploy == DeployMode::Never;
    Ok(gates::actor_refusal(&settings, &actor).or(frozen.then(|| "It has `deploy: never`.".into())))
}

pub async fn confirm(
    State(app): Shared,
    viewer: Viewer,
    Path(action): Path<Action>,
    Query(fields): Query<Fields>,
) -> Result<Response, HtmlError> {
    let id = fields.get("id").map_or("", String::as_str);
    let lane = target(&app, &viewer, action, id).await?;
    let (verb, effect) = match action {
        Action::Cancel => ("Cancel", "If Pulumi is running, it finishes the steps in flight and starts no more."),
        Action::Unlock => (
            "Unlock",
            "This releases a pull request's claim, and revokes the lock's lease. A Pulumi that is running under it is stopped part-way.",
        ),
        Action::Recover => {
            ("Recover", "This saves a copy of the state, clears a dead holder's Pulumi lock and refreshes.")
        }
    };
    let content = html! {
        p { (sentence(effect)) }
        form method="post" {
            input type="hidden" name="id" value=(id);
            (viewer.csrf_field())
            @if action == Action::Recover {
                p { label { input type="checkbox" name="confirm"; " Also forget pending creates, and clear a Pulumi lock of unknown origin" } }
            }
            button { "Yes, " (verb.to_lowercase()) } " " a href="/" { "No, go back" }
        }
    };
    Ok(page(Some(&viewer), &format!("{verb} {}?", lane.stack.id), content))
}

pub async fn perform(
    State(app): Shared,
    viewer: Viewer,
    Path(action): Path<Action>,
    Form(fields): Form<Fields>,
) -> Result<Redirect, HtmlError> {
    viewer.check_csrf(&fields)?;
    let (server, id, who) = (&app.server, fields.get("id").map_or("", String::as_str), viewer.name());
    let (lane, at) = (target(&app, &viewer, action, id).await?, server.clock.now());
    let verb = match action {
        Action::Cancel => "cancel a run of",
        Action::Unlock => "unlock",
        Action::Recover => "recover",
    };
    let done = Done { repo: lane.repo.clone(), what: format!("`{who}` asked to {verb} `{}`.", lane.stack.id), at };
    server.records.store.create(&format!("{:013}-{}", at.0, stackturn_lock::random_id()), &done).await?;
    tracing::info!("{}", done.what);
    Ok(Redirect::to(&match action {
        Action::Cancel => {
            runs::cancel(server, &visible(&app, &viewer, id).await?, who, Via::Dashboard).await?;
            format!("/runs/{id}")
        }
        Action::Unlock => {
            let mut entry = server.new_entry(audit::Action::Unlock, who, Via::Dashboard);
            entry.repo = Some(lane.repo.key());
            entry.stack = Some(lane.stack.id.to_string());
            server.records.audit(&entry).await?;
            if let Some(repo) = &lane.repo.github
                && let Some(number) = server.records.claims(repo).await?.holder(&lane.stack)
            {
                claims::release(server, repo, number, Some(std::slice::from_ref(&lane.stack))).await?;
                crate::subjects::reread_pull(server, repo, number).await?;
            }
            if let Some((block, id)) = &lane.lock {
                app.tables.lock(block.as_ref(), id.clone()).await?.free(false).await?;
            }
            "/".into()
        }
        Action::Recover => {
            let StackRef { id: stack, dir } = lane.stack;
            // The lane has the URL from before any rename.
            let repo =
                if lane.repo.github.is_some() { server.access_to(&lane.repo).await?.remote.repo } else { lane.repo };
            let (repo, reference, confirm) = (repo.url, "HEAD".into(), fields.contains_key("confirm"));
            let wanted = Submission {
                op: Op::Recover,
                repo,
                reference,
                stack,
                dir: Some(dir),
                config: Default::default(),
                targets: vec![],
                confirm,
                adopt: vec![],
                key: None,
            };
            format!("/runs/{}", crate::submit(server, &wanted, who).await?.id)
        }
    }))
}
