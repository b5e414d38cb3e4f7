//! The runs behind drift: which code a check or a repair gets.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, StackRef,
    config::Settings,
    drift::DriftState,
    rules::{
        repair,
        repair::{Asker, SCHEDULE, Situation, Verdict},
        rollback,
    },
    run::{Actor, Cause, Op, Repo, Run, RunKind, Source},
    stack_record::StackRecord,
};
use stackturn_project::survey::Stack;

use super::{runs, runs::draft::Trigger, stacks};
use crate::{Engine, Message, Subject, context::sources::Access, db::drift::Alert};

#[derive(Clone, PartialEq)]
pub enum Occasion {
    Turn,
    /// The stack was changed while it had drifted.
    Change,
    AskedBy(Actor),
}

pub struct Code {
    pub source: Source,
    pub stack: Stack,
}

/// That of the stack's last deploy, under the present settings. `None` if there was none, or it cannot be read.
async fn deployed_code(engine: &Engine, access: &Access, stack_record: &StackRecord) -> Result<Option<Code>> {
    let Some(deploy) = &stack_record.last_deploy else { return Ok(None) };
    let source = Source { base: deploy.base.clone(), ..stacks::source_at(access, &deploy.commit) };
    match stacks::find(engine, access, &source, &stack_record.stack).await.map_err(Fault::from) {
        Ok(found) => Ok(found.map(|stack| Code { source, stack })),
        Err(Fault::User(_)) => Ok(None),
        Err(Fault::Transient(error)) => Err(error),
    }
}

async fn branch_code(engine: &Engine, access: &Access, identity: &StackRef) -> Result<Code> {
    let settings = stacks::present_settings(engine, access, identity).await?;
    let branch = settings.deploy_branch(&access.default_branch);
    let source = stacks::source_at(access, &engine.sources.branch_tip(access, branch).await?);
    let missing = || repair::no_code(&identity.id, branch);
    Ok(Code { stack: stacks::find(engine, access, &source, identity).await?.ok_or_else(missing)?, source })
}

/// The code that the stack has, as far as that is known.
pub async fn present_code(engine: &Engine, access: &Access, stack_record: &StackRecord) -> Result<Code> {
    match deployed_code(engine, access, stack_record).await? {
        Some(code) => Ok(code),
        None => branch_code(engine, access, &stack_record.stack).await,
    }
}

fn cause(stack_record: &StackRecord, is_scheduled: bool) -> Cause {
    Cause::Drift { deploy: stack_record.last_deploy.as_ref().map(|deploy| deploy.run.clone()), is_scheduled }
}

/// Whether the stack has been deployed since this check or repair was made.
pub fn is_outdated(run: &Run, stack_record: &StackRecord) -> bool {
    let present = stack_record.last_deploy.as_ref().map(|deploy| &deploy.run);
    matches!(&run.cause, Cause::Drift { deploy, .. } if deploy.as_ref() != present)
}

/// What a repair would run.
pub struct Repair {
    stack_record: StackRecord,
    code: Option<Code>,
    pub settings: Settings,
}

impl Repair {
    pub async fn load(engine: &Engine, repo: &Repo, stack: &StackRef) -> Result<Self> {
        let access = engine.access_to(repo).await?;
        let stack_record = engine.records.stack_record(repo, stack).await?;
        let code = deployed_code(engine, &access, &stack_record).await?;
        let settings = match &code {
            Some(code) => code.stack.settings.clone(),
            None => stacks::present_settings(engine, &access, stack).await?,
        };
        Ok(Self { stack_record, code, settings })
    }

    /// The run, not stored yet, if there is something to repair. A refusal is a problem whose hint says why.
    pub async fn draft(
        self,
        engine: &Engine,
        state: &DriftState,
        asker: Asker,
        key: &str,
        actor: Actor,
    ) -> Result<Option<Run>> {
        let claim = engine.records.claim_on(&self.stack_record).await?;
        let situation = Situation { claim, has_deployed_code: self.code.is_some() };
        let (repair, options, code) = match (repair::decide(state, &self.settings, situation, asker), self.code) {
            (Verdict::Repair(repair, options), Some(code)) => (repair, *options, code),
            (Verdict::Refuse(why), _) => bail!(repair::refused(why)),
            _ => return Ok(None),
        };
        let kind = RunKind::Repair(repair);
        let trigger = Trigger {
            options,
            ..Trigger::new(key.to_owned(), kind, code.source, cause(&self.stack_record, false), actor)
        };
        let run = runs::draft(engine, &trigger, &code.stack, "it has drifted").await?.run;
        if let Some(why) = rollback::paused(&run, &self.stack_record) {
            bail!(repair::refused(why));
        }
        Ok(Some(run))
    }
}

/// A check that is not stored yet.
pub async fn draft(
    engine: &Engine,
    access: &Access,
    identity: &StackRef,
    key: &str,
    occasion: Occasion,
) -> Result<Run> {
    let stack_record = engine.records.stack_record(&access.remote.repo, identity).await?;
    let code = present_code(engine, access, &stack_record).await?;
    let cause = cause(&stack_record, occasion == Occasion::Turn);
    let is_repeat = !matches!(occasion, Occasion::AskedBy(_));
    let schedule = Actor::Event(SCHEDULE.into());
    let (actor, reason) = match occasion {
        Occasion::Turn => (schedule, "its drift check was due"),
        Occasion::Change => (schedule, "it was changed while it had drifted"),
        Occasion::AskedBy(actor) => (actor, "it was asked for"),
    };
    let trigger = Trigger { is_repeat, ..Trigger::new(key.to_owned(), RunKind::DriftCheck, code.source, cause, actor) };
    Ok(runs::draft(engine, &trigger, &code.stack, reason).await?.run)
}

/// Passes a run's end on, if it says something of its stack's drift.
pub async fn run_has_ended(engine: &Engine, run: &Run) -> Result<()> {
    let repo = &run.source.repo;
    if let Cause::Drift { is_scheduled: true, .. } = run.cause {
        engine.tasks.post(&Subject::DriftScheduler, None).await?;
    }
    let is_notable = match run.cause {
        Cause::Drift { .. } => true,
        _ if run.reached_applying() || run.op() == Op::Recover => {
            engine.records.store.get::<Alert>(&StackRecord::id(repo, &run.stack)).await?.is_some()
        }
        _ => false,
    };
    if is_notable {
        engine
            .tasks
            .post(&Subject::Drift(repo.clone(), run.stack.clone()), Some(Message::Ended(run.id.clone())))
            .await?;
    }
    Ok(())
}
