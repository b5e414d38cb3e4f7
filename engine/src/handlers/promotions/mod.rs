//! A repository's stacks that deploy by promotion or on a tag: what each waits for, and starting those that follow by
//! themselves. It keeps nothing in memory, so a restart loses no soak.

mod tags;

use stackturn_core::{StackId, StackRef};
use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    Fault,
    rules::freeze,
    run::{Actor, Repo},
    stack_record::{StackRecord, Upcoming},
    text::quoted,
};
use stackturn_github::webhook::Event;
use stackturn_project::survey::{Stack, Survey};
use stackturn_tasks::Next;

use crate::{
    Access, Engine, Message, Trouble,
    services::{
        delivery::{
            chain::{Candidate, Chain},
            endings, promotions,
        },
        in_force,
        post::wake_run,
        runs::{self, Draft},
        stacks,
    },
};

/// Nothing tells of the end of a freeze or a claim. A promotion that was refused is tried again after this long, too.
const LOOK_AGAIN: Duration = Duration::from_secs(120);

/// One round's findings.
#[derive(Default)]
struct Round {
    drafts: Vec<Draft>,
    look_again: Option<Duration>,
}

impl Round {
    fn look_again_within(&mut self, time: Duration) {
        self.look_again = Some(self.look_again.map_or(time, |other| other.min(time)));
    }
}

pub(crate) async fn reconcile(engine: &Engine, repo: &Repo, inbox: &[Message]) -> Result<Next> {
    match look(engine, repo, inbox).await.map_err(Fault::from) {
        // A job's schedule takes the place of waiting.
        Ok(look_again) => Ok(look_again.filter(|_| engine.job().is_none()).map_or(Next::Done, Next::After)),
        // The push that mends it brings us back.
        Err(Fault::User(problem)) => {
            engine.report(Trouble::Warning, &format!("Nothing is promoted in {}. {}", repo.key(), problem.sentence()));
            Ok(Next::Done)
        }
        Err(Fault::Transient(error)) => Err(error),
    }
}

async fn look(engine: &Engine, repo: &Repo, inbox: &[Message]) -> Result<Option<Duration>> {
    let access = engine.access_to(repo).await?;
    let all = stacks::on_default_branch(engine, &access).await?;
    for record in engine.records.stack_records(repo, "").await? {
        let is_promoted =
            all.stacks.iter().any(|stack| stack.identity() == record.stack && stack.settings.deploy.is_promoted());
        if record.shows_promotion() && !is_promoted {
            note(engine, &access, &record.stack, None, Vec::new()).await?;
        }
    }
    let mut round = Round::default();
    for stack in all.stacks.iter().filter(|stack| stack.settings.deploy.is_promoted() && engine.covers(&stack.stack.id))
    {
        let seen = Box::pin(look_at(engine, &access, &all, stack, inbox, &mut round)).await;
        if let Err(fault) = seen.map_err(Fault::from) {
            let why = match fault {
                Fault::User(problem) => problem.sentence(),
                Fault::Transient(error) => return Err(error),
            };
            engine.report(Trouble::Warning, &format!("`{}` takes no promotion. {why}", stack.stack.id));
            let upcoming = Upcoming { commit: None, why, is_ready: false };
            note(engine, &access, &stack.identity(), Some(upcoming), Vec::new()).await?;
        }
    }
    // The tasks come first, since nothing else would come back for a run that a crash has left unstarted.
    for draft in &round.drafts {
        wake_run(engine, &draft.run.id).await?;
    }
    for id in runs::store_together(&engine.records, round.drafts).await? {
        runs::start(engine, &id).await?;
    }
    Ok(round.look_again)
}

async fn look_at(
    engine: &Engine,
    access: &Access,
    all: &Survey,
    stack: &Stack,
    inbox: &[Message],
    round: &mut Round,
) -> Result<()> {
    let settings = Box::pin(in_force::rules(engine, access, &stack.identity(), &stack.settings)).await?.settings;
    if !settings.deploy.is_promoted() {
        return Ok(());
    }
    let mut chain = Chain::load(engine, access, all, stack, settings).await?;
    let mut has_new_tag = false;
    for message in inbox {
        if let Message::Event(event @ Event::Tag { .. }, _) = message {
            has_new_tag |= tags::take(engine, &mut chain, event).await?;
        }
    }
    let next = chain.next().await?;
    if let Some(end) = next.soak_ends {
        round.look_again_within(end.since(engine.clock.now()).max(Duration::from_secs(1)));
    }
    let mut upcoming = next.blocked.map(|(commit, why)| Upcoming { commit: Some(commit), why, is_ready: false });
    if let Some(candidate) = next.eligible {
        let commit = Some(candidate.commit.clone());
        let is_ready = chain.record.pause.is_none() && chain.record.queue.is_empty();
        let why = match hindrance(engine, &chain, &candidate, round).await? {
            Some(why) => {
                if has_new_tag && engine.job().is_some() {
                    engine.report(
                        Trouble::Failure,
                        &format!("`{}` was not deployed. {why} Then run this job again.", stack.stack.id),
                    );
                }
                why
            }
            None => {
                start(engine, &chain, candidate, round).await?;
                "It is being deployed.".into()
            }
        };
        upcoming = Some(Upcoming { commit, why, is_ready });
    }
    if chain.record.upcoming != upcoming || chain.record.upstream != chain.upstream_ids() {
        // They read the record, so a crash in between leaves only their comments behind until the next change.
        note(engine, access, &stack.identity(), upcoming, chain.upstream_ids()).await?;
        endings::tell_pulls(engine, &access.remote.repo, chain.waiting_pulls().await?).await?;
    }
    Ok(())
}

async fn note(
    engine: &Engine,
    access: &Access,
    stack: &StackRef,
    upcoming: Option<Upcoming>,
    upstream: Vec<StackId>,
) -> Result<()> {
    let note = |record: &mut StackRecord| {
        record.upcoming.clone_from(&upcoming);
        record.upstream.clone_from(&upstream);
    };
    engine.records.edit_stack_record(&access.remote.repo, stack, note).await
}

/// Why an eligible commit does not deploy by itself now.
async fn hindrance(
    engine: &Engine,
    chain: &Chain<'_>,
    candidate: &Candidate,
    round: &mut Round,
) -> Result<Option<String>> {
    let record = &chain.record;
    let id = &record.stack.id;
    if let Some(pause) = &record.pause {
        return Ok(Some(pause.refusal(id)));
    }
    // The end of that run brings us back.
    if !record.queue.is_empty() {
        return Ok(Some("A run is changing the stack.".into()));
    }
    if let Some(stopped) = &candidate.stopped {
        let next = format!("To see it and try again, comment `/pulumi promote {id}`.");
        return Ok(Some(format!("Its deploy {}. {} {next}", stopped.outcome.words(), stopped.message)));
    }
    if !chain.settings.follows_by_itself() {
        return Ok(Some(format!("It is ready to promote. To see what it changes, comment `/pulumi promote {id}`.")));
    }
    if !candidate.undeployed_firsts.is_empty() {
        return Ok(Some(format!(
            "It comes after {}, whose deploy has not succeeded.",
            quoted(&candidate.undeployed_firsts)
        )));
    }
    round.look_again_within(LOOK_AGAIN);
    let freezes = engine.records.freezes().await?.of(&record.repo, id, &chain.settings);
    if let Some(freeze) = freeze::binding(&freezes, engine.clock.now(), None) {
        return Ok(Some(freeze.refusal()));
    }
    Ok(engine.records.claim_on(record).await?.map(|number| format!("Pull request #{number} has claimed the stack.")))
}

async fn start(engine: &Engine, chain: &Chain<'_>, candidate: Candidate, round: &mut Round) -> Result<()> {
    // Within one such period, and within one job, a second look finds the same run.
    let period = if engine.job().is_some() { 0 } else { u128::from(engine.clock.now().0) / LOOK_AGAIN.as_millis() };
    let tag = candidate.tag.as_ref().map_or("", |tag| &tag.name);
    let key = format!("promotion {} {tag} {period}", candidate.commit);
    let actor = candidate.tag.as_ref().map_or(Actor::stackturn(), |tag| Actor::Event(tag.by.clone()));
    round.drafts.push(promotions::draft(engine, chain, candidate, &key, actor).await?);
    Ok(())
}
