//! What keeps a run from going ahead in a workflow's job, which shares no store with the other jobs.

use anyhow::Result;
use stackturn_core::{
    config::Settings,
    freeze::Freeze,
    gates,
    rules::{freeze, recheck::refused},
    run::{Cause, Ending, Frozen, Outcome, Run},
};
use stackturn_github::webhook::Event;
use stackturn_project::Range;

use crate::{
    context::{
        Engine,
        host::{Duty, Job},
    },
    messages::{Message, Subject},
};

/// How the run ends, unless this job takes it.
pub async fn untaken(engine: &Engine, job: &dyn Job, run: &Run) -> Result<Option<Ending>> {
    match job.duty(run).await? {
        Duty::Take => Ok(rerun_refusal(engine, run, &run.settings).await?.map(|why| refused(&why))),
        Duty::Leave => {
            engine.records.edit_run(&run.id, |run| run.is_left = true).await?;
            Ok(Some(Ending::new(Outcome::Skipped, "Another job runs it.")))
        }
        Duty::Skip(why) => Ok(Some(Ending::new(Outcome::Skipped, why))),
        Duty::Refuse(why) => Ok(Some(refused(&why))),
    }
}

/// Whoever runs a command's job again needs the rights that its author needs.
pub async fn rerun_refusal(engine: &Engine, run: &Run, settings: &Settings) -> Result<Option<String>> {
    let (Some(login), Some(author), Some(key)) = (engine.rerun_by(), run.actor.login(), &run.source.repo.github) else {
        return Ok(None);
    };
    if login == author || !run.op().changes_state() {
        return Ok(None);
    }
    let (forge, name) = engine.github(key).await?;
    let actor = stackturn_github::actor(forge, &name, login, &[settings]).await?;
    let mut why = gates::actor_refusal(settings, &actor);
    if why.is_none() && freeze::applies_to(&run.kind) {
        let freeze = stackturn_github::binding_freeze(forge, &name, &settings.freeze, engine.clock.now(), Some(login));
        why = freeze.await?.map(|freeze| freeze.refusal());
    }
    Ok(why.map(|why| format!("`{login}` ran the job again. {why}")))
}

/// No job can wait for days. The merge deploy's Deployment says that it is frozen, and a later job takes it up.
pub async fn put_off(engine: &Engine, run: &Run, freeze: &Freeze) -> Result<Ending> {
    engine.records.edit_run(&run.id, |run| run.frozen = Some(Frozen::Now)).await?;
    Ok(refused(&format!("{} The first push or scheduled job after that deploys it.", freeze.refusal())))
}

/// A job does not hear of newer pushes, and one with `[skip ci]` has no job. So a merge deploy looks at its branch,
/// and the job starts over at the tip if that has changed the stack.
pub async fn overtaken(engine: &Engine, run: &Run) -> Result<Option<Ending>> {
    let (Cause::Merge { branch, .. }, Some(key), Some(_)) = (&run.cause, &run.source.repo.github, engine.job()) else {
        return Ok(None);
    };
    let access = engine.access(key).await?;
    let tip = engine.sources.branch_tip(&access, branch).await?;
    if tip == run.source.head {
        return Ok(None);
    }
    let range = Range { from: run.source.head.clone(), to: tip.clone(), trusted: access.trusted.clone() };
    let newer = engine.sources.repos.commits_affecting(&access.remote, &run.located(), &range).await?;
    if newer.is_some_and(|commits| commits.is_empty()) {
        return Ok(None);
    }
    let message = format!("`{branch}` has moved on to `{}`.", tip.short());
    let push = Event::Push { branch: branch.clone(), before: Some(range.from), after: tip, by: run.actor.to_string() };
    engine.tasks.post(&Subject::Branch(key.clone(), branch.clone()), Some(Message::Event(push, String::new()))).await?;
    Ok(Some(Ending::new(Outcome::Superseded, message)))
}
