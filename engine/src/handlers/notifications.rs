//! Sends one receiver's notifications. Each receiver has a task of its own, so that a dead one delays nothing else.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{notice::Notice, render::notices, rules::outbox::is_too_old};
use stackturn_tasks::Next;

use crate::{
    Engine, Records,
    context::host::Trouble,
    db::outbox::{Outbox, partition},
};

/// How often a job tries to reach a receiver, and the longest that it waits in between.
const JOB_TRIES: u32 = 3;
const JOB_PAUSE: Duration = Duration::from_secs(60);

/// A job's runner is not kept for a chat's pace. What does not arrive is a warning, since failing the step would
/// invite a second deploy.
pub(crate) async fn send_all(engine: &Engine, id: &str) -> Result<()> {
    loop {
        let Some(outbox) = engine.records.store.get::<Outbox>(id).await? else { return Ok(()) };
        if outbox.pace.failures >= JOB_TRIES || outbox.dropped > 0 {
            let why = outbox.last_error.unwrap_or_default();
            engine.report(
                Trouble::Warning,
                &format!("Not every notification has reached `{}`: {why}.", outbox.receiver.to),
            );
            return Ok(());
        }
        tokio::time::sleep(outbox.pace.next_try.since(engine.clock.now()).min(JOB_PAUSE)).await;
        let Next::After(pause) = send_next(engine, id).await? else { return Ok(()) };
        tokio::time::sleep(pause).await;
    }
}

pub(crate) async fn send_next(engine: &Engine, id: &str) -> Result<Next> {
    let records = &engine.records;
    let Some(outbox) = records.store.get::<Outbox>(id).await? else { return Ok(Next::Done) };
    let format = outbox.receiver.format;
    let (keys, notices) = next_message(records, id, &outbox).await?;
    if notices.is_empty() {
        return Ok(Next::Done);
    }
    let wait = outbox.pace.due(format, &notices).since(engine.clock.now());
    if !wait.is_zero() && engine.job().is_none() {
        return Ok(Next::After(wait));
    }
    records.store.edit(id, |outbox: &mut Outbox| outbox.in_flight.clone_from(&keys)).await?;
    let result =
        engine.sources.notifier.deliver(&outbox.repo, &outbox.receiver, &notices::message(format, &notices)).await;

    let now = engine.clock.now();
    let mut after = outbox;
    after.in_flight.clone_from(&keys);
    let mut is_done = true;
    match result {
        Ok(()) => after.pace.note_sent(now),
        Err(failure) => {
            tracing::warn!(repo = after.repo.key(), "nothing reached `{}`: {}", after.receiver.to, failure.why);
            after.pace.note_failure(&failure, now);
            is_done = failure.is_final() || notices.iter().all(|notice| is_too_old(notice, now));
            after.dropped += if is_done { keys.len() as u64 } else { 0 };
            after.last_error = Some(failure.why);
        }
    }
    if is_done {
        for key in std::mem::take(&mut after.in_flight) {
            records.unlist(&partition(id), &key).await?;
        }
    }
    records.store.edit(id, |outbox: &mut Outbox| outbox.clone_from(&after)).await?;
    Ok(Next::After(Duration::from_millis(100)))
}

/// The notices of the message that was last tried, or else of a new one, with their keys.
async fn next_message(records: &Records, id: &str, outbox: &Outbox) -> Result<(Vec<String>, Vec<Notice>)> {
    let mut tried = Vec::new();
    for key in &outbox.in_flight {
        if let Some(item) = records.store.table.get(&partition(id), key).await? {
            tried.push((item.key, stackturn_core::record::decode(item.body.as_bytes())?));
        }
    }
    if tried.is_empty() {
        tried = records.waiting_notices(id, notices::capacity(outbox.receiver.format)).await?;
    }
    Ok(tried.into_iter().unzip())
}
