//! `command: auto` and `command: plan`: a job hosts the engine for one event.
//!
//! The engine gets a store in memory, which [`crate::records`] fills from GitHub, and one worker. Once it is idle,
//! the job says what it has done. Runs never outlive the job, so a deploy's job trusts no other job's decision.

mod duties;
mod events;
mod results;
mod reviews;
mod routing;
mod session;
mod status;
mod status_log;

use std::sync::Arc;

use anyhow::Result;
use stackturn_core::{command::Verb, run::Cause};

use crate::{
    context::{Context, Trigger},
    finish::Finish,
};
use results::Teller;
use session::Session;

pub async fn run(context: &Arc<Context>, trigger: &Trigger) -> Result<Finish> {
    if context.verbs.takes(Verb::Review) {
        return Box::pin(reviews::run(context, trigger)).await;
    }
    if let Some(finish) = routing::answer_or_pass_on(context, trigger).await? {
        return Ok(finish);
    }
    let session = Session::new(context, trigger, None);
    let finish = Box::pin(work(&session)).await;
    session.engine.send_notifications().await?;
    finish
}

async fn work(session: &Arc<Session>) -> Result<Finish> {
    let mut teller = Teller::new(session);
    let skipped_command = match events::post(session).await {
        Ok(skipped_command) => skipped_command,
        Err(error) => {
            teller.apologise().await;
            return Err(error);
        }
    };

    while let Some(run) = session.next_run().await? {
        if run.cause == Cause::Base {
            Box::pin(teller.tell_early()).await?;
        }
        teller.begin().await?;
        session.attempt(&run).await?;
    }
    let mut finish = Box::pin(teller.tell()).await?;
    session.context.machine.show(&finish.comment)?;
    finish.skipped_command = finish.skipped_command.or(skipped_command);
    Ok(finish)
}
