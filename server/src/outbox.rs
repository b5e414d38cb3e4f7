//! Notifications. Each is stored before it is sent, and each receiver has a task of its own, so that a dead one
//! delays nothing else.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Timestamp, digest,
    notice::{self, Event, Format, Message, Notice, Receiver, Undelivered},
    record::Record,
    render::notices,
    rules::outbox::{Pace, is_too_old},
    run::{Repo, Run},
};
use stackturn_store::Range;
use stackturn_tasks::Next;

use crate::{Coordinator, Records, Subject};

#[async_trait]
pub trait Notifier: Send + Sync {
    /// The receiver's secrets are those of `repo`.
    async fn deliver(&self, repo: &Repo, receiver: &Receiver, message: &Message) -> Result<(), Undelivered>;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Outbox {
    repo: Repo,
    receiver: Receiver,
    pace: Pace,
    /// The keys of the notices in the message that is being tried, so that each try has the same id and body.
    in_flight: Vec<String>,
    last_error: Option<String>,
    dropped: u64,
}

impl Record for Outbox {
    const KIND: &'static str = "outbox";
    const LISTED: bool = true;
}

fn partition(outbox: &str) -> String {
    format!("notices#{outbox}")
}

impl Records {
    /// Oldest first, each after its key.
    async fn waiting_notices(&self, outbox: &str, limit: usize) -> Result<Vec<(String, Notice)>> {
        let mut waiting = Vec::new();
        for item in self.store.table.list(&partition(outbox), Range { after: None, descending: false, limit }).await? {
            waiting.push((item.key, stackturn_core::record::decode(item.body.as_bytes())?));
        }
        Ok(waiting)
    }
}

/// Tells the receivers that want `event` of a run that has ended. Repeating it before they are told changes nothing.
pub(crate) async fn tell(server: &Coordinator, run: &Run, event: Event) -> Result<()> {
    let receivers: Vec<_> = run.settings.notify.iter().filter(|receiver| receiver.wants(event)).collect();
    let Some(ending) = run.ending().filter(|_| !receivers.is_empty()) else { return Ok(()) };
    let repo = &run.source.repo;
    let mut name = repo.key();
    let mut link = server.settings.run_link(&run.id);
    if let Some(key) = &repo.github {
        name = server.records.present_name(key).await?.to_string();
        let page = run.pulls.first().map_or(format!("commit/{}", run.source.head), |number| format!("pull/{number}"));
        link.get_or_insert(format!("{}/{name}/{page}", server.settings.github_url));
    }
    let notice = Notice {
        id: format!("{}-{}", run.id, ending.outcome),
        event,
        at: run.ended.unwrap_or(run.created),
        repo: name,
        stack: run.stack.id.clone(),
        op: run.op,
        outcome: ending.outcome,
        actor: run.actor.clone(),
        commit: run.source.head.clone(),
        pull: run.pulls.first().copied(),
        summary: notice::summary(event, &ending.message, &ending.counts),
        link,
    };
    for receiver in receivers {
        queue(server, repo, receiver, &notice).await?;
    }
    Ok(())
}

async fn queue(server: &Coordinator, repo: &Repo, receiver: &Receiver, notice: &Notice) -> Result<()> {
    let store = &server.records.store;
    let place = format!("{} {:?} {:?}", receiver.to, receiver.format, receiver.sign);
    let id = digest([repo.key(), place])[..20].to_owned();
    let outbox = Outbox {
        repo: repo.clone(),
        receiver: receiver.clone(),
        pace: Pace::default(),
        in_flight: Vec::new(),
        last_error: None,
        dropped: 0,
    };
    store.create(&id, &outbox).await?;
    let key = format!("{}-{}", notice.at.sort_key(), notice.id);
    store.table.swap(&partition(&id), &key, None, Some(&stackturn_core::record::encode(notice))).await?;
    server.tasks.post(&Subject::Outbox(id), None).await
}

pub(crate) async fn send_next(server: &Coordinator, id: &str) -> Result<Next> {
    let records = &server.records;
    let Some(outbox) = records.store.get::<Outbox>(id).await? else { return Ok(Next::Done) };
    let format = outbox.receiver.format;
    let (keys, notices) = next_message(records, id, &outbox).await?;
    if notices.is_empty() {
        return Ok(Next::Done);
    }
    let wait = outbox.pace.due(format, &notices).since(server.clock.now());
    if !wait.is_zero() {
        return Ok(Next::After(wait));
    }
    records.store.edit(id, |outbox: &mut Outbox| outbox.in_flight.clone_from(&keys)).await?;
    let result =
        server.sources.notifier.deliver(&outbox.repo, &outbox.receiver, &notices::message(format, &notices)).await;

    let now = server.clock.now();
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

/// An address that has been sent notifications.
#[derive(Serialize, JsonSchema)]
pub struct ReceiverView {
    pub repo: String,
    /// The name of the secret that holds the address.
    pub to: String,
    pub format: Format,
    /// Notices that have not arrived yet, counted up to 1,000.
    pub waiting: usize,
    /// Tries that have failed since one last arrived.
    pub failures: u32,
    pub last_error: Option<String>,
    pub last_sent: Option<Timestamp>,
    /// Notices that were given up.
    pub dropped: u64,
}

pub async fn views(records: &Records) -> Result<Vec<ReceiverView>> {
    let mut views = Vec::new();
    for (id, outbox) in records.store.list::<Outbox>("").await? {
        views.push(ReceiverView {
            repo: outbox.repo.key(),
            to: outbox.receiver.to,
            format: outbox.receiver.format,
            waiting: records.waiting_notices(&id, 1000).await?.len(),
            failures: outbox.pace.failures,
            last_error: outbox.last_error,
            last_sent: outbox.pace.last_sent,
            dropped: outbox.dropped,
        });
    }
    Ok(views)
}
