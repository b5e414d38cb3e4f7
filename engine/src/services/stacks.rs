//! A commit's stacks, each under the name that its record and its claim have.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    CommitSha, StackId, StackRef,
    config::Settings,
    deploys::PastDeploy,
    rules::{identity, identity::Place},
    run::Source,
    stack_record::StackRecord,
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use super::stack_index;
use crate::{Engine, context::sources::Access};

/// `source` without the comparison that a survey makes.
pub fn query(source: &Source) -> Query {
    Query { head: source.head.clone(), base: source.base.clone(), trusted: source.trusted.clone(), since: Vec::new() }
}

/// One commit as it stands, under the present settings.
pub fn source_at(access: &Access, commit: &CommitSha) -> Source {
    Source { repo: access.remote.repo.clone(), head: commit.clone(), base: None, trusted: access.trusted.clone() }
}

/// The code of an earlier deploy, under the present settings.
pub fn source_of(access: &Access, deploy: &PastDeploy) -> Source {
    Source { base: deploy.base.clone(), ..source_at(access, &deploy.commit) }
}

pub async fn survey(engine: &Engine, access: &Access, query: &Query) -> Result<Survey> {
    let mut survey = engine.sources.repos.survey(&access.remote, query).await?;
    follow_moves(&mut survey.stacks, &engine.records.stack_records(&access.remote.repo, "").await?);
    Ok(survey)
}

pub async fn on_default_branch(engine: &Engine, access: &Access) -> Result<Survey> {
    survey(engine, access, &Query::at(&access.trusted, &access.trusted)).await
}

/// The same with the stacks that have been removed since the query's first commit.
pub async fn survey_with_removed(engine: &Engine, access: &Access, query: &Query) -> Result<Survey> {
    let mut survey = engine.sources.repos.survey(&access.remote, query).await?.with_removed();
    follow_moves(&mut survey.stacks, &engine.records.stack_records(&access.remote.repo, "").await?);
    Ok(survey)
}

/// Whether the branch's tip has a stack of this name.
pub async fn is_on_branch(engine: &Engine, access: &Access, branch: &str, id: &StackId) -> Result<bool> {
    let query = Query::at(&engine.sources.branch_tip(access, branch).await?, &access.trusted);
    Ok(engine.sources.repos.survey(&access.remote, &query).await?.has(id))
}

/// [`survey`] for a caller that needs only the stacks named `id`, which spares reading every record.
pub async fn survey_for(engine: &Engine, access: &Access, source: &Source, id: &StackId) -> Result<Survey> {
    let mut survey = engine.sources.repos.survey(&access.remote, &query(source)).await?;
    follow_moves(&mut survey.stacks, &engine.records.stack_records(&access.remote.repo, &format!("{id}@")).await?);
    Ok(survey)
}

/// Git shows a move only until it is merged. From then on, the record remembers the stack's first folder.
pub fn follow_moves(stacks: &mut [Stack], stack_records: &[StackRecord]) {
    let mut known: BTreeMap<&StackId, Vec<&str>> = BTreeMap::new();
    for stack_record in stack_records {
        known.entry(&stack_record.stack.id).or_default().push(&stack_record.stack.dir);
    }
    let mut present: BTreeMap<StackId, Vec<String>> = BTreeMap::new();
    for stack in stacks.iter() {
        present.entry(stack.stack.id.clone()).or_default().push(stack.home.clone());
    }
    for stack in stacks {
        let Some(known) = known.get(&stack.stack.id) else { continue };
        let present: Vec<_> = present[&stack.stack.id].iter().map(String::as_str).collect();
        if let Place::MovedFrom(dir) = identity::place(&stack.home, &present, known) {
            stack.home = dir.to_owned();
        }
    }
}

/// The stack whose record is named `identity`, as `source` has it.
pub async fn find(engine: &Engine, access: &Access, source: &Source, identity: &StackRef) -> Result<Option<Stack>> {
    let survey = survey_for(engine, access, source, &identity.id).await?;
    Ok(survey.stacks.into_iter().find(|stack| stack.identity() == *identity))
}

/// What the default branch says of a stack, which it need not have.
pub async fn present_settings(engine: &Engine, access: &Access, identity: &StackRef) -> Result<Settings> {
    match find(engine, access, &source_at(access, &access.trusted), identity).await? {
        Some(stack) => Ok(stack.settings),
        None => Ok(engine.sources.repos.config(&access.remote, &access.trusted).await?.settings(identity)?),
    }
}

/// [`present_settings`], for a stack whose repository may be one that only a laptop has named.
pub async fn settings_of(engine: &Engine, stack_record: &StackRecord) -> Result<Settings> {
    if !stack_index::may_be_read(&engine.records, stack_record).await? {
        return Ok(Settings::default());
    }
    present_settings(engine, &engine.access_to(&stack_record.repo).await?, &stack_record.stack).await
}
