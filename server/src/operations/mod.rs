//! What people do in the dashboard. An operation is loaded once to be shown, and again to be done. It is done only if
//! both are the same, so nobody acts on a stack that has changed since they looked.

mod delivery;
mod gates;
mod perform;
mod preview;
mod recover;
mod unlock;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem, Secret, digest,
    drift::DriftState,
    rules::{repair, repair::Situation},
    run::{Actor, Run},
    stack_record::StackRecord,
};
use stackturn_core::{deploys::PastDeploy, report::Report, stack_record::Pause};
use stackturn_engine::{context::Engine, db::freezes::ServerFreeze, services::release::Stopped};
use stackturn_lock::Tables;
use stackturn_store::Sealer;

use crate::{
    review_stacks,
    review_stacks::{LIVE, ReviewStackView},
};

pub use perform::{Performed, perform};
pub use preview::Preview;
pub use recover::Recovery;
pub use unlock::Holds;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    /// The holder of `STACKTURN_TOKEN`, who sees everything and passes `allow` and `require`.
    Token,
    /// A GitHub login.
    Person(String),
}

impl Operator {
    pub fn login(&self) -> Option<&str> {
        match self {
            Self::Token => None,
            Self::Person(login) => Some(login),
        }
    }

    pub fn actor(&self) -> Actor {
        match self {
            Self::Token => Actor::DashboardToken,
            Self::Person(login) => Actor::DashboardUser(login.clone()),
        }
    }

    pub fn name(&self) -> &str {
        self.login().unwrap_or("the token's holder")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Cancel,
    Release,
    Recover,
    Repair,
    Check,
    Unlock,
    Freeze,
    Unfreeze,
    Teardown,
    Forget,
    Promote,
    Rollback,
    Resume,
    Verify,
    Redeploy,
    Encrypt,
    /// Deploys what the preview of one of those has shown.
    Accept,
}

impl Kind {
    pub const ALL: [Self; 17] = [
        Self::Cancel,
        Self::Release,
        Self::Recover,
        Self::Repair,
        Self::Check,
        Self::Unlock,
        Self::Freeze,
        Self::Unfreeze,
        Self::Teardown,
        Self::Forget,
        Self::Promote,
        Self::Rollback,
        Self::Resume,
        Self::Verify,
        Self::Redeploy,
        Self::Encrypt,
        Self::Accept,
    ];

    /// Whether it is about a run, and not about a stack.
    pub fn is_of_run(self) -> bool {
        matches!(self, Self::Cancel | Self::Accept)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Release => "release",
            Self::Recover => "recover",
            Self::Repair => "repair",
            Self::Check => "check",
            Self::Unlock => "unlock",
            Self::Freeze => "freeze",
            Self::Unfreeze => "unfreeze",
            Self::Teardown => "teardown",
            Self::Forget => "forget",
            Self::Promote => "promote",
            Self::Rollback => "rollback",
            Self::Resume => "resume",
            Self::Verify => "verify",
            Self::Redeploy => "redeploy",
            Self::Encrypt => "encrypt",
            Self::Accept => "accept",
        }
    }
}

/// What an operation is about.
#[derive(Clone)]
pub struct Target {
    pub stack_record: StackRecord,
    /// For `Cancel` and `Accept`.
    pub run: Option<Run>,
    /// For a review stack, whose template the record is.
    pub pull: Option<u64>,
}

/// What the form has said.
#[derive(Default)]
pub struct Answers {
    /// The value to encrypt, and what seals it for the worker.
    pub secret: Option<(Secret, Sealer)>,
    /// The [`Operation::fingerprint`] that its page had.
    pub seen: String,
    pub confirm: bool,
    /// The run that its page has shown the changes of.
    pub preview: Option<stackturn_core::RunId>,
    /// For each of [`Recovery::pending_creates`]: its id, or `None` to forget it.
    pub decisions: Vec<Option<String>>,
    pub reason: String,
    pub until: Option<String>,
    /// The commit that a rollback goes to.
    pub commit: Option<String>,
}

pub struct Operation {
    pub kind: Kind,
    pub stack_record: StackRecord,
    pub what: What,
}

pub enum What {
    Cancel(Box<Run>),
    Release(Box<Stopped>),
    Recover(Box<Recovery>),
    Repair(Box<DriftState>),
    Check,
    Unlock(Box<Holds>),
    Freeze,
    Unfreeze(ServerFreeze),
    Review(ReviewStackView),
    Promote,
    /// With the deploys that it can go back to, newest first.
    Rollback(Vec<PastDeploy>),
    Resume(Pause),
    Verify,
    Redeploy,
    Encrypt,
    Accept(Box<(Run, Report)>),
}

fn nothing_to_do(cause: impl Into<String>) -> Problem {
    Problem::new(cause, "The stack's page shows how things stand now.")
}

impl Operation {
    /// It fails with a [`Problem`] where there is nothing to do.
    pub async fn load(engine: &Engine, tables: &Tables, kind: Kind, target: Target) -> Result<Self> {
        let Target { stack_record, run, pull } = target;
        let what = match kind {
            Kind::Cancel => {
                let run = run.filter(|run| run.ending().is_none() && run.stop.is_none());
                What::Cancel(Box::new(run.ok_or_else(|| nothing_to_do("The run has ended, or is stopping already"))?))
            }
            Kind::Release => {
                let stopped = Stopped::of(engine, stack_record.clone()).await?;
                What::Release(Box::new(
                    stopped.ok_or_else(|| nothing_to_do("There is no held or failed merge deploy to repeat"))?,
                ))
            }
            Kind::Recover => What::Recover(Box::new(Recovery::load(engine, &stack_record).await?)),
            Kind::Repair => What::Repair(Box::new(repairable(engine, &stack_record).await?)),
            Kind::Check => What::Check,
            Kind::Promote if stack_record.upcoming.as_ref().is_some_and(|upcoming| upcoming.is_ready) => What::Promote,
            Kind::Promote => bail!(nothing_to_do("No commit is ready to be promoted now")),
            Kind::Rollback => What::Rollback(delivery::earlier_deploys(engine, &stack_record).await?),
            Kind::Resume => What::Resume(stack_record.pause.clone().ok_or_else(|| nothing_to_do("It is not paused"))?),
            Kind::Verify => What::Verify,
            Kind::Redeploy if stack_record.last_deploy.is_some() && stack_record.pause.is_none() => What::Redeploy,
            Kind::Redeploy => bail!(nothing_to_do("It has no deploy, or is paused")),
            Kind::Encrypt => What::Encrypt,
            Kind::Accept => What::Accept(Box::new(delivery::offered(engine, &stack_record, run).await?)),
            Kind::Unlock => What::Unlock(Box::new(Holds::load(engine, tables, &stack_record).await?)),
            Kind::Freeze | Kind::Unfreeze => match (kind, own_freeze(engine, &stack_record).await?) {
                (Kind::Freeze, None) => What::Freeze,
                (Kind::Unfreeze, Some(set)) => What::Unfreeze(set),
                (_, None) => bail!(nothing_to_do("This stack has no freeze of its own")),
                (_, Some(_)) => bail!(nothing_to_do("The stack has a freeze of its own already")),
            },
            Kind::Teardown | Kind::Forget => {
                let all = review_stacks::of_template(&engine.records, &stack_record.repo.key(), &stack_record.stack.id)
                    .await?;
                let found = all.into_iter().find(|view| Some(view.pull) == pull && fits(kind, view));
                What::Review(found.ok_or_else(|| nothing_to_do("Nothing of that review stack is left"))?)
            }
        };
        Ok(Self { kind, stack_record, what })
    }

    /// It changes with whatever the operation's page warns of.
    pub fn fingerprint(&self) -> String {
        let facts = match &self.what {
            What::Cancel(run) => format!("{} {}", run.id, run.reached_applying()),
            What::Release(stopped) => stopped.run.id.to_string(),
            What::Recover(recovery) => {
                format!("{:?} {:?}", recovery.cause.as_ref().map(|run| &run.id), recovery.pending)
            }
            What::Repair(state) => format!("{:?} {:?}", state.findings(), state.awaiting_confirm()),
            What::Unlock(holds) => holds.fingerprint(),
            What::Unfreeze(set) => format!("{set:?}"),
            What::Review(view) => format!("{} {:?}", view.status, view.leftovers),
            What::Resume(pause) => pause.run.to_string(),
            What::Accept(offered) => offered.0.id.to_string(),
            // A preview comes before any of these changes anything.
            What::Promote
            | What::Rollback(_)
            | What::Redeploy
            | What::Encrypt
            | What::Verify
            | What::Check
            | What::Freeze => String::new(),
        };
        digest([self.kind.name(), &facts])[..16].to_owned()
    }
}

/// Whether `Teardown` or `Forget` can be done to this review stack.
pub(crate) fn fits(kind: Kind, view: &ReviewStackView) -> bool {
    if kind == Kind::Teardown { view.commit.is_some() } else { view.status != LIVE }
}

async fn repairable(engine: &Engine, stack_record: &StackRecord) -> Result<DriftState> {
    let state = engine.records.drift_state(&StackRecord::id(&stack_record.repo, &stack_record.stack)).await?;
    if state.drift.is_none() {
        bail!(nothing_to_do("No drift is known"));
    }
    if engine
        .records
        .runs(stack_record.queue.clone())
        .await?
        .iter()
        .any(|run| run.kind.repair().is_some() && run.ending().is_none())
    {
        bail!(nothing_to_do("A repair is under way already"));
    }
    let situation = Situation {
        claim: engine.records.claim_on(stack_record).await?,
        has_deployed_code: stack_record.last_deploy.is_some(),
    };
    match repair::refusal(&Default::default(), situation, false) {
        Some(why) => bail!(repair::refused(why)),
        None => Ok(state),
    }
}

/// The server's freeze of this one stack in this one repository.
async fn own_freeze(engine: &Engine, stack_record: &StackRecord) -> Result<Option<ServerFreeze>> {
    let is_own =
        |set: &ServerFreeze| set.stacks == stack_record.stack.id.as_str() && set.repo == Some(stack_record.repo.key());
    let all = engine.records.freezes().await?.0;
    Ok(all.into_iter().find(|set| is_own(set) && !set.freeze.is_over(engine.clock.now())))
}
