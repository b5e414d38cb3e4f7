//! What git says of a stack: its settings, and whether its deploy branch is ahead of it.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{CommitSha, Problem, config::Settings, stack_record::StackRecord};
use stackturn_engine::{
    context::{Engine, sources::Access},
    services::{stack_index, stacks},
};
use stackturn_project::{Query, survey::Stack};

use crate::http::dashboard::{
    links::Links,
    parts::{Tone, badge, sentence, stack_path},
};

pub enum Branch {
    Unread,
    /// With why.
    Unreadable(String),
    Read(Box<Tip>),
}

pub struct Tip {
    name: String,
    commit: CommitSha,
    settings: Settings,
    origins: BTreeMap<String, Vec<String>>,
    /// As the tip has it, compared with the last deploy.
    stack: Option<Stack>,
}

async fn find(engine: &Engine, access: &Access, stack_record: &StackRecord, tip: &CommitSha) -> Result<Option<Stack>> {
    let since = Vec::from_iter(stack_record.last_deploy.as_ref().map(|deploy| deploy.commit.clone()));
    let mut survey =
        engine.sources.repos.survey(&access.remote, &Query { since, ..Query::at(tip, &access.trusted) }).await?;
    stacks::follow_moves(
        &mut survey.stacks,
        &engine.records.stack_records(&stack_record.repo, &format!("{}@", stack_record.stack.id)).await?,
    );
    Ok(survey.stacks.into_iter().find(|stack| stack.identity() == stack_record.stack))
}

async fn tip(engine: &Engine, stack_record: &StackRecord) -> Result<Tip> {
    if !stack_index::may_be_read(&engine.records, stack_record).await? {
        anyhow::bail!(Problem::new(
            "The server knows this stack only from a laptop's report",
            "Run `stackturn submit preview` for it once, so that the server reads its repository."
        ));
    }
    let access = engine.access_to(&stack_record.repo).await?;
    stack_index::keep_current(engine, &access).await?;
    let mut stack = find(engine, &access, stack_record, &access.trusted).await?;
    let config = engine.sources.repos.config(&access.remote, &access.trusted).await?;
    let settings = config.settings(&stack_record.stack)?;
    let origins = config.origins(&stack_record.stack)?;
    let name = settings.deploy_branch(&access.default_branch).to_owned();
    let commit = engine.sources.branch_tip(&access, &name).await?;
    if commit != access.trusted {
        stack = find(engine, &access, stack_record, &commit).await?;
    }
    Ok(Tip { name, commit, settings, origins, stack })
}

impl Branch {
    pub async fn read(engine: &Engine, stack_record: &StackRecord) -> Self {
        match tip(engine, stack_record).await {
            Ok(tip) => Self::Read(Box::new(tip)),
            Err(error) => Self::Unreadable(error.downcast_ref().map_or(error.to_string(), Problem::sentence)),
        }
    }

    pub fn settings(&self) -> Option<&Settings> {
        if let Self::Read(tip) = self { Some(&tip.settings) } else { None }
    }

    /// The rules that have set the key.
    pub fn origins(&self, key: &str) -> &[String] {
        let Self::Read(tip) = self else { return &[] };
        tip.origins.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn describe(&self, links: &Links, stack_record: &StackRecord) -> Markup {
        let tip = match self {
            Self::Read(tip) => tip,
            Self::Unreadable(why) => {
                return html! { p.notice.warning { "The repository cannot be read. " (sentence(why)) } };
            }
            Self::Unread => {
                let path = stack_path(&StackRecord::id(&stack_record.repo, &stack_record.stack)) + "&full=1";
                return html! { p.quiet { a href=(path) { "Read the branch, the settings and the actions" } } };
            }
        };
        let repo = &stack_record.repo.key();
        let branch = html! {
            @if tip.name == "HEAD" { "The default branch" } @else { code { (tip.name) } } ", at " (links.commit(repo, &tip.commit)) ","
        };
        let is_destroyed = stack_record.destroyed().is_some();
        html! { p { @match (&tip.stack, stack_record.last_deploy.as_ref().filter(|_| !is_destroyed)) {
            (None, _) => { (branch) " does not have this stack." }
            (Some(_), None) => { (branch) " has this stack." }
            (Some(stack), Some(deploy)) => @match stack.reason() {
                None => { (badge(Tone::Good, "up to date")) " " (branch) " has no further change for this stack." }
                Some(reason) => {
                    @let is_of_pull = deploy.base.is_some();
                    (badge(Tone::Warning, if is_of_pull { "branch differs" } else { "branch is ahead" })) " " (branch)
                    @if is_of_pull { " differs from the pull request's code: " } @else { " has changes that are not deployed: " }
                    (sentence(reason)) ". "
                    @if stack_record.repo.github.is_some() { (links.to(repo, &format!("/compare/{}..{}", deploy.commit, tip.commit), html! { "Compare" })) }
                }
            }
        } } }
    }
}
