//! A form that is sent twice, as by a double click or a reload, acts once. Both requests lead to the same page.

use std::time::Duration;

use axum::response::Redirect;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use stackturn_core::{Problem, Timestamp, digest, record::Record};
use stackturn_engine::context::Engine;
use stackturn_lock::random_id;

use super::{Fields, frame::HtmlError};

/// No session lasts as long, and so no form does.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const PAUSE: Duration = Duration::from_millis(200);
const MOST_PAUSES: u32 = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Sent {
    at: Timestamp,
    /// Where it has led. `None` while it is being acted on.
    location: Option<String>,
}

impl Record for Sent {
    const KIND: &'static str = "sent-form";
    const LISTED: bool = true;
}

pub fn field() -> Markup {
    html! { input type="hidden" name="once" value=(random_id()); }
}

/// `work` returns the path of the page to go to. If it fails, the form can be sent again.
pub async fn act(
    engine: &Engine,
    fields: &Fields,
    work: impl Future<Output = Result<String, HtmlError>>,
) -> Result<Redirect, HtmlError> {
    let store = &engine.records.store;
    let id = digest([fields.text("csrf"), &fields.get("once").map_or_else(random_id, str::to_owned)]);
    let at = engine.clock.now();
    for (other, sent) in store.list::<Sent>("").await? {
        if at.since(sent.at) > KEPT_FOR {
            store.remove::<Sent>(&other).await?;
        }
    }
    for _ in 0..MOST_PAUSES {
        if store.create(&id, &Sent { at, location: None }).await? {
            let result = work.await;
            let done = result.as_ref().ok().map(|location| Sent { at, location: Some(location.clone()) });
            store.update(&id, |sent| sent.clone_from(&done)).await?;
            return Ok(Redirect::to(&result?));
        }
        if let Some(location) = store.get::<Sent>(&id).await?.and_then(|sent| sent.location) {
            return Ok(Redirect::to(&location));
        }
        tokio::time::sleep(PAUSE).await;
    }
    let hint = "The server may have restarted while it was at work. Look at the stack's page before you try again.";
    Err(Problem::new("this form was sent before, and it is not known what came of it", hint).into())
}
