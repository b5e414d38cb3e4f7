//! What a pull request or a merge group previews.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, StackId,
    config::PreviewMode,
    gates::{PullRequest, PullState},
    rules::{
        preview::{self, ASKED_FOR, DEPLOYED_HERE, Decision, Situation},
        upstream,
    },
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use super::{
    Context, Item, Work,
    status::Checklist,
    work::{Audience, Idle},
};
use crate::comment::Memory;

/// An open pull request merged into its base as that stands now, and what our comments on it remember.
pub(super) struct MergedPull {
    pub pull: PullRequest,
    pub base: CommitSha,
    pub query: Query,
    pub survey: Survey,
    pub memory: Memory,
    /// The stacks that it has deployed.
    deployed: BTreeSet<StackId>,
}

impl MergedPull {
    pub async fn load(context: &Context<'_>, pull: &PullRequest) -> Result<Self> {
        let trusted = context.trusted().await?;
        let base = context.tip(&pull.base_branch).await?;
        let query = Query {
            head: pull.head.clone(),
            base: Some(base.clone()),
            trusted: trusted.tip,
            since: vec![base.clone()],
        };
        let survey = context.survey(&query).await?.with_removed();
        let memory = Memory::read(context.forge, &context.repo, pull.number).await?;
        Ok(Self { pull: pull.clone(), base, query, survey, deployed: memory.deployed(), memory })
    }

    /// Why the pull request affects the stack, if it does.
    pub fn reason<'a>(&self, stack: &'a Stack) -> Option<&'a str> {
        stack.reason().or(self.has_deployed(stack).then_some(DEPLOYED_HERE))
    }

    pub fn has_deployed(&self, stack: &Stack) -> bool {
        self.deployed.contains(&stack.stack.id)
    }

    /// Whether a comment has a preview of the stack at this head.
    pub fn is_previewed(&self, stack: &Stack) -> bool {
        self.memory.preview(&self.pull.head, &stack.stack).is_some()
    }

    pub fn checklist(&self) -> Checklist {
        Checklist::new(&self.survey, &self.pull.base_branch, |stack| self.reason(stack).is_some())
            .with_reviews(&self.survey, self.pull.number)
    }

    pub fn work(&self) -> Work {
        let mut work = Work { pull: Some(self.pull.clone()), ..Work::on(&self.survey, self.query.clone()) };
        work.checklist = Some(self.checklist());
        for id in &self.deployed {
            if self.survey.stacks.iter().all(|stack| stack.stack.id != *id) {
                work.notes.push(preview::deployed_and_dropped(id));
            }
        }
        work
    }
}

/// `None` if the pull request is not open.
pub(super) async fn for_pull(context: &Context<'_>, number: u64, head: Option<&CommitSha>) -> Result<Option<Work>> {
    let mut pull = context.forge.pull(&context.repo, number).await?;
    if pull.state != PullState::Open {
        return Ok(None);
    }
    if let Some(head) = head {
        pull.head = head.clone();
    }
    let mut work = match MergedPull::load(context, &pull).await.map_err(Fault::from) {
        Ok(merged) => previews(context, &merged),
        Err(Fault::Transient(error)) => return Err(error),
        Err(Fault::User(problem)) => Work {
            notes: vec![problem.sentence()],
            head: Some(pull.head.clone()),
            checklist: Some(Checklist::unreadable()),
            has_errors: true,
            ..Work::default()
        },
    };
    if pull.fork {
        work.notes.push(format!(
            "A fork's run has no secrets. For a preview with them, someone with write access comments `/pulumi preview --sha {}`.",
            pull.head
        ));
    }
    work.audience = Audience::Comment { number, name: format!("preview {}", context.filter_text) };
    work.pull = Some(pull);
    Ok(Some(work))
}

fn previews(context: &Context, merged: &MergedPull) -> Work {
    let mut work = merged.work();
    let mut affected = Vec::new();
    for stack in &merged.survey.stacks {
        if let Some(reason) = merged.reason(stack) {
            affected.push(Item { is_deployed_here: merged.has_deployed(stack), ..Item::new(stack, reason) });
        }
    }
    let situation = Situation {
        // GitHub itself keeps the secrets from a fork's run.
        untrusted_fork: false,
        automatic: affected.iter().filter(|item| item.stack.settings.preview == PreviewMode::Auto).count(),
        max_previews: merged.survey.max_previews,
    };
    for item in affected.into_iter().filter(|item| context.filter.covers(&item.stack.stack.id)) {
        // So running the job again, after `/pulumi preview`, gives its check a result.
        let is_asked = merged.is_previewed(&item.stack);
        match preview::decide(item.stack.settings.preview, is_asked, &situation) {
            Decision::Preview => work.items.push(item),
            decision => work.idle.push(Idle { item, decision }),
        }
    }
    work
}

pub(super) async fn for_merge_group(context: &Context<'_>, head: &CommitSha, base: &CommitSha) -> Result<Work> {
    let query =
        Query { head: head.clone(), base: None, trusted: context.trusted().await?.tip, since: vec![base.clone()] };
    let survey = context.survey(&query).await?;
    let mut work = Work::on(&survey, query);
    work.checklist = Some(Checklist::new(&survey, "", |stack| stack.reason().is_some()));
    for stack in survey.stacks.iter().filter(|stack| context.filter.covers(&stack.stack.id)) {
        let Some(reason) = stack.reason() else { continue };
        let item = Item::new(stack, reason);
        // No one can comment on a group, so every preview counts as asked for.
        match preview::decide(stack.settings.preview, true, &Situation::default()) {
            Decision::Preview => work.items.push(item),
            decision => work.idle.push(Idle { item, decision }),
        }
    }
    Ok(work)
}

/// After `/pulumi up` has changed the outputs of `upstream`: the previews of the same head that may have read them.
pub(super) async fn for_readers(
    context: &Context<'_>,
    deploy: &Work,
    pull: &PullRequest,
    upstream: &[&Item],
) -> Result<Work> {
    let merged = MergedPull::load(context, pull).await?;
    let mut work = Work { audience: Audience::Reply(pull.number), ..merged.work() };
    for stack in merged.survey.stacks.iter().filter(|stack| context.filter.covers(&stack.stack.id)) {
        let Some((_, preview)) = merged.memory.preview(&pull.head, &stack.stack) else { continue };
        // A preview that failed has not said what it reads.
        let may_read = |upstream: &&Item| {
            preview.is_none_or(|preview| upstream::reads(&stack.stack.id, &preview.reads, &upstream.stack.stack.id))
        };
        if upstream.iter().any(may_read) && deploy.items.iter().all(|item| item.stack.stack != stack.stack) {
            work.items.push(Item::new(stack, merged.reason(stack).unwrap_or(ASKED_FOR)));
        }
    }
    Ok(work)
}

/// One stack of each project, at the default branch's tip: all of them, or those that have changed `since` a commit.
pub(crate) async fn for_cache(context: &Context<'_>, since: Option<&CommitSha>) -> Result<Work> {
    let tip = context.trusted().await?.tip;
    let query = Query { head: tip.clone(), base: None, trusted: tip, since: since.into_iter().cloned().collect() };
    let survey = context.survey(&query).await?;
    let mut work = Work::on(&survey, query);
    for stack in &survey.stacks {
        let is_wanted = context.filter.covers(&stack.stack.id) && stack.settings.preview != PreviewMode::Never;
        let is_first = work.items.iter().all(|item| item.stack.stack.dir != stack.stack.dir);
        if is_wanted && is_first && (since.is_none() || stack.reason().is_some()) {
            work.items.push(Item::new(stack, "the cache lacks it"));
        }
    }
    work.items.truncate(survey.max_previews);
    Ok(work)
}
