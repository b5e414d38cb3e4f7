//! Stores each notification before it is sent.

use anyhow::Result;
use stackturn_core::{
    changes::Counts,
    config::{
        Settings,
        receiver::{Event, Receiver},
    },
    digest, notice,
    notice::Notice,
    rules::outbox::Pace,
    run::{Actor, Op, Outcome, Repo, Run},
    stack_record::StackRecord,
    stale::Stale,
    text::quoted,
};

use crate::{
    Engine, Subject,
    db::{
        drift::DriftRecord,
        outbox::{Outbox, partition},
    },
};

/// Tells the receivers that want `event` of a run that has ended. Repeating it before they are told changes nothing.
pub async fn tell(engine: &Engine, run: &Run, event: Event) -> Result<()> {
    tell_with(engine, run, event, None).await
}

/// The same for a drift check. It names the resources, and links to the issue.
pub async fn tell_of_drift(engine: &Engine, run: &Run, event: Event, drift: &DriftRecord) -> Result<()> {
    tell_with(engine, run, event, Some(drift)).await
}

async fn tell_with(engine: &Engine, run: &Run, event: Event, drift: Option<&DriftRecord>) -> Result<()> {
    let receivers: Vec<_> = run.settings.notify.iter().filter(|receiver| receiver.wants(event)).collect();
    let Some(ending) = run.ending().filter(|_| !receivers.is_empty()) else { return Ok(()) };
    let repo = &run.source.repo;
    let mut name = repo.key();
    let mut link = engine.settings.run_link(&run.id);
    if let Some(key) = &repo.github {
        name = engine.records.present_name(key).await?.to_string();
        let page = run.pulls.first().map_or(format!("commit/{}", run.source.head), |number| format!("pull/{number}"));
        link.get_or_insert(format!("{}/{name}/{page}", engine.settings.github_url));
        if let Some(number) = drift.and_then(|drift| drift.issue.number) {
            link = Some(format!("{}/{name}/issues/{number}", engine.settings.github_url));
        }
    }
    let mut summary = notice::summary(event, &ending.message, &ending.counts);
    if let Some(drift) = drift.filter(|drift| !drift.state.names().is_empty()) {
        summary = format!("{}: {summary}", stackturn_core::text::clip(&quoted(&drift.state.names()), 200));
    }
    let notice = Notice {
        id: format!("{}-{}", run.id, ending.outcome),
        event,
        at: run.ended.unwrap_or(run.created),
        repo: name,
        stack: run.stack.id.clone(),
        op: run.op(),
        outcome: ending.outcome,
        actor: run.actor.to_string(),
        commit: run.source.head.clone(),
        pull: run.pulls.first().copied(),
        summary,
        link,
    };
    for receiver in receivers {
        queue(engine, repo, receiver, &notice).await?;
    }
    Ok(())
}

pub async fn tell_of_stale(engine: &Engine, record: &StackRecord, stale: &Stale, settings: &Settings) -> Result<()> {
    let receivers: Vec<_> = settings.notify.iter().filter(|receiver| receiver.wants(Event::Stale)).collect();
    if receivers.is_empty() {
        return Ok(());
    }
    let repo = &record.repo;
    let commit = match &record.last_deploy {
        Some(deploy) => deploy.commit.clone(),
        None => engine.access_to(repo).await?.trusted,
    };
    let notice = Notice {
        id: format!("{}-stale-{}", stale.by, &digest([StackRecord::id(repo, &record.stack)])[..12]),
        event: Event::Stale,
        at: stale.since,
        repo: match &repo.github {
            Some(key) => engine.records.present_name(key).await?.to_string(),
            None => repo.key(),
        },
        stack: record.stack.id.clone(),
        op: Op::Up,
        outcome: Outcome::Skipped,
        actor: Actor::stackturn().to_string(),
        commit,
        pull: None,
        summary: notice::summary(Event::Stale, &stale.sentence(&record.stack.id), &Counts::default()),
        link: engine.settings.job_link.clone().or(engine.settings.link("/")),
    };
    for receiver in receivers {
        queue(engine, repo, receiver, &notice).await?;
    }
    Ok(())
}

pub async fn queue(engine: &Engine, repo: &Repo, receiver: &Receiver, notice: &Notice) -> Result<()> {
    let store = &engine.records.store;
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
    // A job sends them all at its end, so that many stacks share a message.
    if engine.job().is_some() {
        return Ok(());
    }
    engine.tasks.post(&Subject::Outbox(id), None).await
}
