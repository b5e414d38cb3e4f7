//! A commit's stacks, each under the name that its lane and its claim have.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    CommitSha, StackId, StackRef,
    config::Settings,
    lane::Lane,
    rules::identity::{self, Place},
    run::Source,
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use crate::{Coordinator, catalogue, sources::Access};

/// `source` without the comparison that a survey makes.
pub(crate) fn query(source: &Source) -> Query {
    Query { head: source.head.clone(), base: source.base.clone(), trusted: source.trusted.clone(), since: Vec::new() }
}

/// One commit as it stands, under the present settings.
pub(crate) fn source_at(access: &Access, commit: &CommitSha) -> Source {
    Source { repo: access.remote.repo.clone(), head: commit.clone(), base: None, trusted: access.trusted.clone() }
}

pub(crate) async fn survey(server: &Coordinator, access: &Access, query: &Query) -> Result<Survey> {
    let mut survey = server.sources.repos.survey(&access.remote, query).await?;
    follow_moves(&mut survey.stacks, &server.records.lanes(&access.remote.repo, "").await?);
    Ok(survey)
}

/// The same with the stacks that have been removed since the query's first commit.
pub(crate) async fn survey_with_removed(server: &Coordinator, access: &Access, query: &Query) -> Result<Survey> {
    let mut survey = server.sources.repos.survey(&access.remote, query).await?.with_removed();
    follow_moves(&mut survey.stacks, &server.records.lanes(&access.remote.repo, "").await?);
    Ok(survey)
}

/// Whether the branch's tip has a stack of this name.
pub(crate) async fn is_on_branch(server: &Coordinator, access: &Access, branch: &str, id: &StackId) -> Result<bool> {
    let query = Query::at(&server.sources.branch_tip(access, branch).await?, &access.trusted);
    Ok(server.sources.repos.survey(&access.remote, &query).await?.has(id))
}

/// [`survey`] for a caller that needs only the stacks named `id`, which spares reading every lane.
pub(crate) async fn survey_for(server: &Coordinator, access: &Access, source: &Source, id: &StackId) -> Result<Survey> {
    let mut survey = server.sources.repos.survey(&access.remote, &query(source)).await?;
    follow_moves(&mut survey.stacks, &server.records.lanes(&access.remote.repo, &format!("{id}@")).await?);
    Ok(survey)
}

/// Git shows a move only until it is merged. From then on, the lane remembers the stack's first folder.
pub(crate) fn follow_moves(stacks: &mut [Stack], lanes: &[Lane]) {
    let mut known: BTreeMap<&StackId, Vec<&str>> = BTreeMap::new();
    for lane in lanes {
        known.entry(&lane.stack.id).or_default().push(&lane.stack.dir);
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

/// The stack whose lane is named `identity`, as `source` has it.
pub(crate) async fn find(
    server: &Coordinator,
    access: &Access,
    source: &Source,
    identity: &StackRef,
) -> Result<Option<Stack>> {
    let survey = survey_for(server, access, source, &identity.id).await?;
    Ok(survey.stacks.into_iter().find(|stack| stack.identity() == *identity))
}

/// What the default branch says of a stack, which it need not have.
pub(crate) async fn present_settings(server: &Coordinator, access: &Access, identity: &StackRef) -> Result<Settings> {
    match find(server, access, &source_at(access, &access.trusted), identity).await? {
        Some(stack) => Ok(stack.settings),
        None => Ok(server.sources.repos.config(&access.remote, &access.trusted).await?.settings(identity)?),
    }
}

/// [`present_settings`], for a stack whose repository may be one that only a laptop has named.
pub(crate) async fn settings_of(server: &Coordinator, lane: &Lane) -> Result<Settings> {
    if !catalogue::may_be_read(&server.records, lane).await? {
        return Ok(Settings::default());
    }
    present_settings(server, &server.access_to(&lane.repo).await?, &lane.stack).await
}
