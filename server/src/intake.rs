//! Storing a verified webhook.

use anyhow::Result;
use stackturn_core::digest;
use stackturn_engine::{
    context::Engine,
    messages::{Message, Subject},
    services::names,
};
use stackturn_github::webhook::{Event, Origin};

/// False for a repository outside the allow-list. Only after `Ok` may GitHub be told that the event arrived.
pub async fn accept(engine: &Engine, delivery: &str, from: Origin, event: Event) -> Result<bool> {
    if !engine.settings.allows(from.full_name.as_str()) {
        return Ok(false);
    }
    let repo = match from.id {
        Some(id) => names::key_of(engine, id, &from.full_name).await?,
        None => from.full_name,
    };
    // The id is not signed, so the content takes part too.
    let id = digest([delivery, repo.as_str(), &serde_json::to_string(&event)?])[..32].to_owned();
    // Only a re-run differs from an equal event before it. The others merge in their subject's inbox.
    let distinct = if matches!(event, Event::Rerun { .. }) { id.clone() } else { String::new() };
    engine.tasks.post(&Subject::Delivery(id, repo), Some(Message::Event(event, distinct))).await?;
    Ok(true)
}
