//! A job's notifications. They go out together at its end, so that many stacks share a message.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use stackturn_core::{
    notice::{self, Event, Message, Notice, Receiver},
    render::notices,
};
use stackturn_pipeline::deploy::Conclusion;

use super::{Context, Item, Work};

const TRIES: u32 = 4;

#[derive(Default)]
pub struct Outbox(Mutex<Vec<(Receiver, Vec<Notice>)>>);

pub(super) fn tell(context: &Context<'_>, work: &Work, item: &Item, conclusion: &Conclusion, event: Event) {
    let Some(code) = &work.code else { return };
    let stack = &item.stack.stack.id;
    let notice = Notice {
        id: format!("{} {} {stack} {} {}", context.repo, context.run, work.op(), conclusion.outcome),
        event,
        at: context.clock.now(),
        repo: context.repo.to_string(),
        stack: stack.clone(),
        op: work.op(),
        outcome: conclusion.outcome,
        actor: work.deploy.as_ref().map_or("a workflow".into(), |deploy| deploy.actor.clone()),
        commit: code.query.head.clone(),
        pull: work.pull.as_ref().map(|pull| pull.number),
        summary: notice::summary(event, &conclusion.message, &conclusion.report.counts()),
        link: Some(context.link.clone()),
    };
    let mut outbox = context.outbox.0.lock().unwrap_or_else(PoisonError::into_inner);
    for receiver in item.stack.settings.notify.iter().filter(|receiver| receiver.wants(event)) {
        match outbox.iter_mut().find(|(known, _)| known.is_same_place(receiver)) {
            Some((_, notices)) if notices.contains(&notice) => {}
            Some((_, notices)) => notices.push(notice.clone()),
            None => outbox.push((receiver.clone(), vec![notice.clone()])),
        }
    }
}

/// What does not arrive is a warning. Failing the step would invite a second deploy.
pub(super) async fn send(context: &Context<'_>) {
    let outbox = std::mem::take(&mut *context.outbox.0.lock().unwrap_or_else(PoisonError::into_inner));
    let sends = outbox.iter().map(|(receiver, notices)| async move {
        for some in notices.chunks(notices::capacity(receiver.format)) {
            if let Err(why) = send_one(context, receiver, &notices::message(receiver.format, some)).await {
                return context.machine.warn(&format!("Not every notification has reached `{}`: {why}.", receiver.to));
            }
        }
    });
    futures::future::join_all(sends).await;
}

async fn send_one(context: &Context<'_>, receiver: &Receiver, message: &Message) -> Result<(), String> {
    let mut tries = 0;
    loop {
        tries += 1;
        let Err(failure) = context.machine.deliver(receiver, message).await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            return Ok(());
        };
        if failure.is_final() || tries == TRIES {
            return Err(failure.why);
        }
        let pause = failure.retry_after.unwrap_or(Duration::from_secs(1 << (tries - 1)));
        tokio::time::sleep(pause.min(Duration::from_secs(60))).await;
    }
}
