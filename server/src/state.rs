//! Edits of the state, snapshots and secrets, for the API and the dashboard.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem, RunId, Secret,
    audit::{Action, Entry},
    run::{Actor, Edit, Op, Run, RunKind},
    stack_record::StackRecord,
};
use stackturn_engine::{
    Engine,
    services::{
        runs,
        state::{
            self, Request,
            secrets::{self, Encryption},
        },
    },
};
use stackturn_lock::random_id;
use stackturn_store::Sealer;

use crate::delivery::{find, read};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneStack {
    /// `project/stack`, or any other name that means one stack.
    pub stack: String,
    /// `owner/name`, or a repository's URL.
    pub repo: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRehearsal {
    pub of: OneStack,
    pub edit: Edit,
    /// Who asks, for the audit trail.
    pub by: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEdit {
    /// The runs that the rehearsal has given, in their order.
    pub rehearsals: Vec<RunId>,
    /// Who asks, for the audit trail.
    pub by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub of: OneStack,
    pub value: String,
    /// Who asks.
    pub by: Option<String>,
}

/// One run for each stack that the edit changes.
pub async fn rehearse(engine: &Engine, record: &StackRecord, new: &NewRehearsal, actor: Actor) -> Result<Vec<Run>> {
    let (access, all) = read(engine, record).await?;
    let (wanted, stacks) = state::with_stacks(&all, find(&all, record)?, new.edit.clone())?;
    let request = Request { access: &access, wanted, stacks, key: &random_id(), actor, pull: None };
    let mut started = Vec::new();
    for draft in request.rehearsals(engine, None).await? {
        started.push(runs::launch(engine, draft.run).await?);
    }
    Ok(started)
}

pub async fn edit(engine: &Engine, rehearsals: &[Run], actor: Actor) -> Result<Run> {
    let not_shown =
        || Problem::usage("those runs have not rehearsed one edit", "Ask for a new rehearsal, and wait for its end.");
    let first = rehearsals.first().ok_or_else(not_shown)?;
    let RunKind::Rehearsal(shown) = &first.kind else { bail!(not_shown()) };
    let record = engine.records.stack_record(&first.source.repo, &first.stack).await?;
    let (access, all) = read(engine, &record).await?;
    let (wanted, stacks) = state::with_stacks(&all, find(&all, &record)?, shown.edit.clone())?;
    let key = &format!("yes to {}", first.id);
    let request = Request { access: &access, wanted, stacks, key, actor, pull: None };
    if !request.is_shown_by(engine, rehearsals).await? {
        bail!(not_shown());
    }
    let refusal = Entry { op: Some(Op::State), ..engine.entry_by(Action::Refusal, &request.actor).about(first) };
    let draft = engine.audit_refusal(request.confirmed(engine, &first.id, None).await, refusal).await?;
    runs::launch(engine, draft.run).await
}

pub async fn encrypt(
    engine: &Engine,
    record: &StackRecord,
    value: &Secret,
    sealer: &Sealer,
    actor: Actor,
) -> Result<Run> {
    let (access, all) = read(engine, record).await?;
    secrets::start(engine, &access, find(&all, record)?, Encryption { value, sealer, key: random_id(), actor }).await
}
