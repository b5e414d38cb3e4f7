//! Previews a pull request's base where that may not be deployed, to tell the pull request's changes from older ones.

use anyhow::Result;
use stackturn_core::{
    Fault, RunId,
    gates::PullState,
    rules::pending,
    run::{Actor, Cause, Outcome, Run, RunKind, Source},
    stack_record::StackRecord,
};
use stackturn_project::{Query, survey::Survey};

use super::PullRound;
use crate::{
    Engine,
    context::sources::Access,
    db::pull_request::Compared,
    services::{merges, runs, runs::draft::Trigger, stacks},
};

/// True if an entry has gained a preview of its base.
pub async fn preview_bases(round: &mut PullRound<'_>) -> Result<bool> {
    if round.record.pull.as_ref().is_none_or(|pull| pull.state != PullState::Open) {
        return Ok(false);
    }
    let engine = round.engine;
    let undecided = round.record.entries.iter().filter(|entry| !entry.is_compared());
    let previews = engine.records.runs(undecided.filter_map(|entry| entry.preview.clone()).collect()).await?;
    if previews.is_empty() {
        return Ok(false);
    }
    let claimed = engine.records.claims(round.repo).await?.held_by(round.number);
    let mut reader = Reader { engine, access: None, surveys: Vec::new() };
    let mut has_gained = false;
    for preview in previews {
        let base = match reader.base_preview(&preview, claimed.contains(&preview.stack)).await.map_err(Fault::from) {
            Ok(base) => base,
            Err(Fault::User(_)) => None,
            Err(Fault::Transient(error)) => return Err(error),
        };
        has_gained |= base.is_some();
        round.record.entry(&preview.located(), &preview.reason).compared =
            Some(Compared { preview: preview.id.clone(), base });
    }
    round.save().await?;
    Ok(has_gained)
}

/// Reads each commit once, however many stacks need it.
struct Reader<'a> {
    engine: &'a Engine,
    access: Option<Access>,
    surveys: Vec<(Query, Survey)>,
}

impl Reader<'_> {
    async fn survey(&mut self, source: &Source, query: Query) -> Result<&Survey> {
        if let Some(place) = self.surveys.iter().position(|(known, _)| *known == query) {
            return Ok(&self.surveys[place].1);
        }
        let access = match self.access.take() {
            Some(access) => access,
            None => self.engine.access_to(&source.repo).await?,
        };
        let survey = stacks::survey(self.engine, self.access.insert(access), &query).await?;
        self.surveys.push((query, survey));
        Ok(&self.surveys[self.surveys.len() - 1].1)
    }

    /// Whether nothing that affects the stack differs between `base` and its last deploy.
    async fn is_deployed(&mut self, base: &Source, stack_record: &StackRecord) -> Result<bool> {
        let Some(deploy) = stack_record.last_deploy.as_ref().filter(|_| stack_record.is_at_last_deploy) else {
            return Ok(false);
        };
        if deploy.commit == base.head && deploy.base.is_none() {
            return Ok(true);
        }
        let since = vec![base.head.clone()];
        let query = Query { head: deploy.commit.clone(), base: deploy.base.clone(), since, ..stacks::query(base) };
        match self.survey(base, query).await.map_err(Fault::from) {
            Ok(survey) => {
                Ok(survey.stacks.iter().any(|stack| stack.identity() == stack_record.stack && stack.reason().is_none()))
            }
            Err(Fault::User(_)) => Ok(false),
            Err(Fault::Transient(error)) => Err(error),
        }
    }

    async fn base_preview(&mut self, preview: &Run, has_deployed: bool) -> Result<Option<RunId>> {
        let engine = self.engine;
        let Some(commit) = preview.source.base.clone().filter(|_| preview.outcome() == Some(Outcome::Succeeded)) else {
            return Ok(None);
        };
        let report = engine.records.report(preview).await?.unwrap_or_default();
        if !pending::is_worth_comparing(&preview.settings, &preview.options, &report, has_deployed) {
            return Ok(None);
        }
        let source = Source { head: commit, base: None, ..preview.source.clone() };
        // What it reads may have changed since its deploy, in ways that no one has told us of.
        let record = engine.records.stack_record(&source.repo, &preview.stack).await?;
        if report.references.is_empty() && self.is_deployed(&source, &record).await? {
            return Ok(None);
        }
        let survey = self.survey(&source, stacks::query(&source)).await?;
        let Some(stack) = survey.stacks.iter().find(|stack| stack.identity() == preview.stack) else { return Ok(None) };
        let key = format!("base {} {} {:?}", source.head, source.trusted, report.state);
        let actor = Actor::Event(preview.actor.to_string());
        let trigger = Trigger { is_repeat: true, ..Trigger::new(key, RunKind::Preview, source, Cause::Base, actor) };
        let run = runs::draft(engine, &trigger, stack, "it shows what was pending before a pull request").await?.run;
        let id = run.id.clone();
        if engine.records.run(&id).await?.is_none() {
            runs::launch(engine, run).await?;
        }
        merges::add_pulls(engine, &id, &preview.pulls).await?;
        Ok(Some(id))
    }
}
