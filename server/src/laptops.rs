//! What the wrapper and watch mode ask before they change a stack, and report afterwards.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, Problem, StackId, StackRef,
    audit::{Action, Entry, Via},
    changes::Counts,
    config::Settings,
    rules::freeze,
    run::{Actor, Cause, Consent, Ending, Life, Op, Outcome, Phase, Repo, Run, RunKind, Source},
    stack_record::{Pause, StackRecord},
    text::{clip, one_line},
    tokens::Token,
};
use stackturn_engine::{
    context::Engine,
    services::{runs, runs::draft::Trigger, stacks},
};
use stackturn_project::survey::Stack;

use crate::submit::github_name;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LocalStack {
    /// The URL of the checkout's remote, or its path if it has none.
    pub repo: String,
    pub stack: StackId,
    /// The project's folder in the checkout.
    pub dir: String,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Objections {
    /// The open pull request that has deployed the stack.
    pub claim: Option<u64>,
    /// How long it is frozen, and why.
    pub freeze: Option<String>,
    /// Set while it is paused after a rollback.
    #[serde(default)]
    pub pause: Option<Pause>,
    /// A sentence, while a move of resources to or from it has not finished.
    #[serde(default)]
    pub open_move: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LocalChange {
    #[serde(flatten)]
    pub place: LocalStack,
    /// Reporting the same key again records nothing more.
    pub key: String,
    /// `up`, `destroy`, `refresh`, or `state` for all else that changes the state.
    pub op: Op,
    /// `succeeded`, `failed` or `interrupted`.
    pub outcome: Outcome,
    pub actor: String,
    pub commit: CommitSha,
    pub counts: Counts,
    pub detail: String,
}

/// The stack's record, under the names that the server has for it and its repository.
pub(crate) async fn record_of(engine: &Engine, local: &LocalStack) -> Result<StackRecord> {
    let mut repo = Repo { url: local.repo.clone(), github: github_name(engine, &local.repo) };
    engine.settings.check_listed(&repo.key())?;
    if let Some(name) = &repo.github {
        repo.github = Some(engine.records.key_for_filter(name.as_str()).await?.parse()?);
    }
    let stack_records = engine.records.stack_records(&repo, &format!("{}@", local.stack)).await?;
    let stack_record = match &stack_records[..] {
        // The checkout may be from before or after a move of the project's folder.
        [only] => only.clone(),
        _ => engine.records.stack_record(&repo, &StackRef { id: local.stack.clone(), dir: local.dir.clone() }).await?,
    };
    Ok(StackRecord { repo, ..stack_record })
}

pub(crate) async fn objections(engine: &Engine, stack_record: StackRecord) -> Result<Objections> {
    let settings = stacks::settings_of(engine, &stack_record).await?;
    let freezes = engine.records.freezes().await?.of(&stack_record.repo, &stack_record.stack.id, &settings);
    let freeze = freeze::binding(&freezes, engine.clock.now(), None).map(|freeze| freeze.term());
    Ok(Objections {
        claim: engine.records.claim_on(&stack_record).await?,
        freeze,
        pause: stack_record.pause,
        open_move: stack_record.open_move.map(|open| open.sentence()),
    })
}

/// `claimed` is a name that no one has checked.
fn actor(claimed: &str, token: Option<&Token>) -> Actor {
    token.map_or_else(|| Actor::Laptop(one_line(&clip(claimed, 100)).replace('`', "'")), Token::actor)
}

/// Stores the change as a run that has ended, so that all follows from it that follows from any other.
pub(crate) async fn record(
    engine: &Engine,
    stack_record: StackRecord,
    change: &LocalChange,
    token: Option<&Token>,
) -> Result<Run> {
    let has_ended = matches!(change.outcome, Outcome::Succeeded | Outcome::Failed | Outcome::Interrupted);
    if !change.op.changes_state() || change.op == Op::Verify || !has_ended {
        return Err(Problem::usage("that is not the end of a state change", "See `/api/v1/openapi.json`.").into());
    }
    // The record matters more than the notifications, which are all that the settings are needed for.
    let settings = stacks::settings_of(engine, &stack_record).await.unwrap_or_else(|error| {
        tracing::warn!("no one is notified of a laptop's change to {}: {error:#}", stack_record.stack.id);
        Settings::default()
    });
    let stack = Stack {
        home: stack_record.stack.dir.clone(),
        stack: stack_record.stack,
        runtime: String::new(),
        known_from: String::new(),
        settings: Settings { notify: settings.notify, ..Settings::default() },
        lock: None,
        guess: None,
        reasons: Vec::new(),
        has_only_pack_change: false,
        life: Life::Kept,
    };
    let kind = RunKind::asked_as(change.op, Consent::default(), Vec::new()).unwrap_or(RunKind::StateEdit);
    let source =
        Source { repo: stack_record.repo, head: change.commit.clone(), base: None, trusted: change.commit.clone() };
    let actor = actor(&change.actor, token);
    let trigger = Trigger::new(format!("laptop {}", change.key), kind, source, Cause::Laptop, actor);
    let mut run = runs::draft(engine, &trigger, &stack, "it was run on a laptop").await?.run;
    run.timeline.push((Phase::Applying, run.created));
    let ending = Ending::new(change.outcome, one_line(&clip(&change.detail, 1000)));
    run.end(Ending { counts: change.counts.clone(), ..ending }, run.created);
    engine.records.index(&run).await?;
    runs::launch(engine, run).await
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LocalUnlock {
    /// The id of the lock's row.
    pub lock: String,
    /// Whom it was taken from.
    pub holder: String,
    pub actor: String,
}

pub(crate) async fn record_unlock(engine: &Engine, unlock: &LocalUnlock, token: Option<&Token>) -> Result<Entry> {
    let text = |given: &str, limit| one_line(&clip(given, limit)).replace('`', "'");
    let mut entry = Entry { via: Via::Laptop, ..engine.entry_by(Action::Unlock, &actor(&unlock.actor, token)) };
    entry.detail = format!("It took the lock `{}` from {}.", text(&unlock.lock, 500), text(&unlock.holder, 500));
    let records = engine.records.store.list::<StackRecord>("").await?;
    let has_lock = |record: &StackRecord| record.lock.as_ref().is_some_and(|(_, id)| *id == unlock.lock);
    if let Some((_, record)) = records.iter().find(|(_, record)| has_lock(record)) {
        entry.repo = Some(record.repo.key());
        entry.stack = Some(record.stack.id.to_string());
    }
    engine.records.audit(&entry).await?;
    Ok(entry)
}
