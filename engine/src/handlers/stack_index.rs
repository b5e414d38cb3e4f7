//! Reads which stacks a repository's default branch has.

use anyhow::Result;
use stackturn_core::{Fault, run::Repo, stack_record::StackRecord, troubles::Troubles};
use stackturn_github::ApiError;
use stackturn_tasks::Next;

use crate::{
    Engine, Records,
    db::{
        run_lists::Filter,
        stack_index::{Listed, Part, ReadFrom, part_id},
    },
    services::{behind, post::wake_promotions, stacks},
};

pub(crate) async fn reconcile(engine: &Engine, repo: &Repo) -> Result<Next> {
    let records = &engine.records;
    let stack_records = records.stack_records(repo, "").await?;
    // The default branch may have taken their `deploy: promote` away.
    if stack_records.iter().any(StackRecord::shows_promotion) {
        wake_promotions(engine, repo).await?;
    }
    for stack_record in stack_records.iter().filter(|stack_record| stack_record.troubles.is_none()) {
        learn_troubles(records, stack_record).await?;
    }
    let why = match read(engine, repo).await.map_err(Fault::from) {
        Ok(()) => return Ok(Next::Done),
        Err(Fault::User(problem)) => problem.cause,
        // The next push or submission tries again.
        Err(Fault::Transient(error)) if repo.github.is_none() || ApiError::refusal(&error).is_some() => {
            format!("{error:#}")
        }
        Err(Fault::Transient(error)) => return Err(error),
    };
    tracing::warn!("the dashboard's list of the stacks in {} stays as it is: {why}", repo.key());
    records.store.create(&part_id(repo, 0), &Part { repo: repo.clone(), stacks: Vec::new() }).await?;
    Ok(Next::Done)
}

async fn read(engine: &Engine, repo: &Repo) -> Result<()> {
    let access = engine.access_to(repo).await?;
    let survey = stacks::on_default_branch(engine, &access).await?;
    if survey.stacks.iter().any(|stack| stack.settings.deploy.is_promoted()) {
        wake_promotions(engine, repo).await?;
    }
    let mut behind = Box::pin(behind::find(engine, &access, &survey)).await?;
    let mut listed = Vec::new();
    for stack in &survey.stacks {
        listed.push(Listed {
            stack: stack.identity(),
            freeze: stack.settings.freeze.clone(),
            behind: behind.remove(&stack.identity()),
        });
    }
    engine.records.store_index(&access.remote.repo, &listed).await?;
    engine.records.store.update(&repo.key(), |record| *record = Some(ReadFrom(access.trusted.clone()))).await
}

/// For a record of version 0.1.0, which did not remember how its stack's runs had ended.
async fn learn_troubles(records: &Records, stack_record: &StackRecord) -> Result<()> {
    let filter = Filter {
        repo: Some(stack_record.repo.key()),
        stack: Some(stack_record.stack.id.to_string()),
        limit: Some(100),
        ..Filter::default()
    };
    let mut runs = records.list_runs(&filter).await?.0;
    runs.retain(|run| run.stack == stack_record.stack && run.op().changes_state());
    runs.sort_by_key(|run| run.ended);
    let mut troubles = Troubles::default();
    for run in &runs {
        troubles.note(run, records.report(run).await?.as_ref());
    }
    records
        .edit_stack_record(&stack_record.repo, &stack_record.stack, |stack_record| {
            _ = stack_record.troubles.get_or_insert(troubles.clone())
        })
        .await
}
