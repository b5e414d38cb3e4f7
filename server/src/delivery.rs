//! Promotions, rollbacks, resumes and verifications that are asked for through the API or the dashboard.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Fault, Problem, RunId, StackId,
    audit::{Action, Entry},
    run::{Actor, Cause, Op, Run, Wish},
    stack_record::StackRecord,
};
use stackturn_engine::{
    Access, Engine,
    services::{
        after,
        delivery::{
            plans::{Planned, Request},
            verifications,
        },
        post::wake_run,
        runs::{self, Draft},
        stack_index, stacks,
    },
};
use stackturn_lock::random_id;
use stackturn_project::survey::{Stack, Survey};

use crate::run_view::RunView;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveryRequest {
    /// `project/stack`, a stack's or a project's name, or a glob.
    pub stack: String,
    /// `owner/name`, or a repository's URL. Default: all.
    pub repo: Option<String>,
    /// For a promotion or a rollback: a commit's id, or at least its first seven digits.
    pub commit: Option<String>,
    /// For a rollback.
    pub reason: Option<String>,
    /// Who asks, for the audit trail.
    pub by: Option<String>,
}

/// What has come of a request, for one stack.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub repo: String,
    pub stack: StackId,
    /// The preview to accept, or the run that verifies.
    pub run: Option<RunView>,
    /// What was done with no run.
    pub done: Option<String>,
    pub refusal: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// The previews whose changes are to be deployed.
    pub runs: Vec<RunId>,
    /// Allows their guarded changes, and overrules their objections and `after`.
    #[serde(default)]
    pub confirm: bool,
    /// Who asks, for the audit trail.
    pub by: Option<String>,
}

pub enum Begun {
    Run(Box<Run>),
    /// With what to say.
    Done(String),
}

pub(crate) fn find<'a>(all: &'a Survey, record: &StackRecord) -> Result<&'a Stack, Problem> {
    let found = all.stacks.iter().find(|stack| stack.identity() == record.stack);
    found.ok_or_else(|| Problem::new("The default branch does not have the stack", "Check its name."))
}

pub(crate) async fn read(engine: &Engine, record: &StackRecord) -> Result<(Access, Survey)> {
    if !stack_index::may_be_read(&engine.records, record).await? {
        bail!(Problem::new(
            "The server knows this stack only from a laptop's report",
            "Run `stackturn submit preview` for it once, so that the server reads its repository."
        ));
    }
    let access = engine.access_to(&record.repo).await?;
    let all = stacks::on_default_branch(engine, &access).await?;
    Ok((access, all))
}

/// Starts the preview of `wish`, or with none a verification.
pub async fn begin(
    engine: &Engine,
    record: &StackRecord,
    wish: Option<Wish>,
    commit: Option<&str>,
    actor: Actor,
) -> Result<Begun> {
    let commit = commit.map(str::to_lowercase);
    if commit.as_ref().is_some_and(|start| start.len() < 7 || !start.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        bail!(Problem::usage("That is not a commit's id", "Give at least seven hex digits."));
    }
    let (access, all) = read(engine, record).await?;
    let key = &random_id();
    let draft = match wish {
        None => verifications::draft(engine, &access, &record.stack, key, actor).await?,
        Some(wish) => {
            let request = Request {
                access: &access,
                all: &all,
                stack: find(&all, record)?,
                wish,
                commit: commit.as_deref(),
                key,
                actor,
            };
            match request.plan(engine).await? {
                Planned::Deploy(plan) => plan.preview(),
                Planned::OnlyResume(pause) => return request.resume(engine, &pause).await.map(Begun::Done),
            }
        }
    };
    Ok(Begun::Run(Box::new(runs::launch(engine, draft.run).await?)))
}

/// One stack's refusal does not stop the others.
pub async fn ask(
    engine: &Engine,
    records: &[StackRecord],
    wish: Option<Wish>,
    wanted: &DeliveryRequest,
    actor: &Actor,
) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for record in records {
        let mut answer =
            Answer { repo: record.repo.key(), stack: record.stack.id.clone(), run: None, done: None, refusal: None };
        let refusal = Entry {
            repo: Some(record.repo.key()),
            stack: Some(record.stack.id.to_string()),
            op: Some(if wish.is_some() { Op::Up } else { Op::Verify }),
            ..engine.entry_by(Action::Refusal, actor)
        };
        let begun = Box::pin(begin(engine, record, wish.clone(), wanted.commit.as_deref(), actor.clone())).await;
        match engine.audit_refusal(begun, refusal).await.map_err(Fault::from) {
            Ok(Begun::Run(run)) => answer.run = Some(RunView::from(&*run)),
            Ok(Begun::Done(sentence)) => answer.done = Some(sentence),
            Err(Fault::User(problem)) => answer.refusal = Some(problem.sentence()),
            Err(Fault::Transient(error)) => return Err(error),
        }
        answers.push(answer);
    }
    Ok(answers)
}

async fn accepted(engine: &Engine, preview: &Run, confirms: bool, actor: Actor) -> Result<Draft> {
    let id = &preview.stack.id;
    let Cause::Offer(offer) = &preview.cause else {
        let hint = "Only the preview of a promotion, a rollback or a resume can be accepted.";
        bail!(Problem::usage(format!("run `{}` offers nothing", preview.id), hint));
    };
    let record = engine.records.stack_record(&preview.source.repo, &preview.stack).await?;
    let (access, all) = read(engine, &record).await?;
    let commit = Some(preview.source.head.as_str());
    let key = &format!("yes to {} by {actor}", preview.id);
    let request = Request {
        access: &access,
        all: &all,
        stack: find(&all, &record)?,
        wish: offer.wish.clone(),
        commit,
        key,
        actor,
    };
    let outdated = || {
        Problem::new(format!("run `{}` does not show what `{id}` would get now", preview.id), "Ask for a new preview.")
    };
    let (Planned::Deploy(plan), Some(report)) = (request.plan(engine).await?, engine.records.report(preview).await?)
    else {
        bail!(outdated())
    };
    if !plan.is_shown_by(preview) {
        bail!(outdated());
    }
    let cause = format!("the deploy of `{id}` has guarded changes, or has not passed its gates");
    Ok(plan
        .accept(preview, &report, confirms)
        .ok_or_else(|| Problem::new(cause, "To go ahead anyway, add `--confirm`."))?)
}

/// Deploys what the previews have shown: all of them, or none.
pub async fn accept(
    engine: &Engine,
    previews: &[Run],
    confirms: bool,
    overrules_order: bool,
    actor: &Actor,
) -> Result<Vec<Run>> {
    let together: Vec<_> = previews.iter().map(|preview| preview.stack.id.clone()).collect();
    let mut drafts = Vec::new();
    for preview in previews {
        let mut draft = Box::pin(accepted(engine, preview, confirms, actor.clone())).await?;
        if let Some(why) = after::refusal(&mut draft, &together, overrules_order) {
            bail!(Problem::new(format!("`{}` was not deployed", preview.stack.id), why));
        }
        drafts.push(draft);
    }
    // The tasks come first, since nothing else would come back for a run that a crash has left unstarted.
    for draft in &drafts {
        wake_run(engine, &draft.run.id).await?;
    }
    let ids = runs::store_together(&engine.records, drafts).await?;
    for id in &ids {
        runs::start(engine, id).await?;
    }
    engine.records.runs(ids).await
}

/// [`accept`], with its refusal in the audit trail.
pub async fn accept_by_api(engine: &Engine, previews: &[Run], wanted: &Acceptance, actor: Actor) -> Result<Vec<Run>> {
    let Some(first) = previews.first() else {
        bail!(Problem::usage("no run is named", "Give the ids of previews in `runs`."))
    };
    let refusal = Entry { op: Some(Op::Up), ..engine.entry_by(Action::Refusal, &actor).about(first) };
    engine.audit_refusal(accept(engine, previews, wanted.confirm, wanted.confirm, &actor).await, refusal).await
}
