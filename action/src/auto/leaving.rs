//! What a pull request leaves behind: a change that it never merged, or a stack that it has destroyed and removed.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault,
    command::Verb,
    gates::{Intent, PullRequest, PullState},
    render::text::prose,
    rules::{
        lifecycle::{self, ABANDONED, Life, REMOVED_HERE, Undoing},
        recheck::{self as rule, refused},
    },
    run::{Ending, Op, Removal},
};
use stackturn_github::{Deployment, DeploymentPayload, DeploymentState};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};
use tokio::time::Instant;

use super::{
    Context, Decision, Item, Work, execute,
    history::{History, MergeStacks},
    work::{Audience, Deploy},
};
use crate::{Finish, StepResult, comment::Memory};

/// For the `closed` event. Its job never has a deploy's credentials, unless it is the workflow's only one.
pub(super) async fn after_close(context: &Context<'_>, number: u64) -> Result<Decision> {
    context.machine.print("The pull request is not open.");
    let nothing = Decision::Done(Finish::nothing(StepResult::Skipped));
    let pull = context.forge.pull(&context.repo, number).await?;
    let mut deployed = Memory::read(context.forge, &context.repo, number).await?.deployed();
    deployed.retain(|id| context.filter.covers(id));
    if pull.state != PullState::Closed || deployed.is_empty() {
        return Ok(nothing);
    }
    let default_branch = context.trusted().await?.branch;
    let (query, survey) = context.survey_branch(&pull.base_branch).await?;
    let mut work = undoing_work(&pull, &survey, query);
    let mut sentences = Vec::new();
    for id in &deployed {
        let Some(stack) = survey.stacks.iter().find(|stack| stack.stack.id == *id) else {
            sentences.push(lifecycle::abandoned(id, false, Undoing::Never));
            continue;
        };
        let history = History::read(context, stack).await?;
        if !history.0.is_empty() && history.changed_by() != Some(number) {
            continue;
        }
        mark(context, stack, &history).await;
        let mut undoing = Undoing::Later(&pull.base_branch);
        if !stack.settings.deploys_on_merge_into(&pull.base_branch, &default_branch) {
            undoing = Undoing::ByNextDeploy;
        } else if context.verbs.takes(Verb::Run(Op::Up)) {
            undoing = Undoing::Now(&pull.base_branch);
            work.items.push(undoing_item(stack, &history));
        }
        sentences.push(lifecycle::abandoned(id, false, undoing));
    }
    if !sentences.is_empty() {
        let paragraphs: Vec<_> = sentences.iter().take(15).map(|sentence| prose(sentence)).collect();
        context.forge.add_comment(&context.repo, number, &paragraphs.join("\n\n")).await?;
    }
    Ok(if work.items.is_empty() { nothing } else { Decision::Work(Box::new(work)) })
}

/// Turns the stack's environment red on GitHub, where the job may write Deployments.
async fn mark(context: &Context<'_>, stack: &Stack, history: &History) {
    let Some(last) = history.0.first().filter(|last| !last.payload.abandoned) else { return };
    let payload =
        DeploymentPayload { run: context.run.clone(), abandoned: true, succeeded: false, ..last.payload.clone() };
    let deployment = Deployment {
        commit: last.commit.clone(),
        environment: stack.stack.id.to_string(),
        state: DeploymentState::Failure,
        payload,
        link: Some(context.link.clone()),
        transient: None,
    };
    if let Err(error) = context.forge.record_deployment(&context.repo, &deployment, false).await {
        context
            .machine
            .print(&format!("{} is not marked, which takes `deployments: write`: {error:#}", stack.stack.id));
    }
}

fn undoing_work(pull: &PullRequest, survey: &Survey, query: Query) -> Work {
    let deploy =
        Deploy { op: Op::Up, actor: pull.author.clone(), branch: pull.base_branch.clone(), tip: query.head.clone() };
    Work {
        deploy: Some(deploy),
        pull: Some(pull.clone()),
        audience: Audience::Reply(pull.number),
        ..Work::on(survey, query)
    }
}

fn undoing_item(stack: &Stack, history: &History) -> Item {
    let mut item = Item::new(stack, ABANDONED);
    item.gates.start = history.gate_start(None);
    item.options.is_undo = true;
    item
}

/// On a schedule: deploys the branch again for each stack that still has the change of a closed pull request.
pub(super) async fn undo_abandoned(context: &Context<'_>, all: &mut MergeStacks, finish: &mut Finish) -> Result<()> {
    let MergeStacks { default_branch, stacks } = all;
    for (stack, history) in stacks {
        let Some(number) = history.changed_by() else { continue };
        let pull = context.forge.pull(&context.repo, number).await?;
        if pull.state != PullState::Closed || !stack.settings.deploys_on_merge_into(&pull.base_branch, default_branch) {
            continue;
        }
        if !context.verbs.takes(Verb::Run(Op::Up)) {
            finish.skipped_command = Some(Verb::Run(Op::Up));
            return Ok(());
        }
        let (query, survey) = context.survey_branch(&pull.base_branch).await?;
        let Some(found) = survey.stacks.iter().find(|found| found.identity() == stack.identity()) else { continue };
        let work = Work { items: vec![undoing_item(found, history)], ..undoing_work(&pull, &survey, query) };
        finish.add(execute(context, work).await?);
        *history = History::read(context, stack).await?;
    }
    Ok(())
}

/// After a push from one commit to another: takes those stacks off the backend that it has removed, and that a pull
/// request has destroyed.
pub(super) async fn remove_emptied(
    context: &Context<'_>,
    branch: &str,
    (before, after): (&CommitSha, &CommitSha),
    actor: &str,
    finish: &mut Finish,
) -> Result<()> {
    let trusted = context.trusted().await?;
    // The push may have removed their rules too.
    let settings_at = if branch == trusted.branch { before } else { &trusted.tip };
    let query = Query { since: vec![before.clone()], ..Query::at(after, settings_at) };
    let removed = match context.survey(&query).await.map_err(Fault::from) {
        Ok(survey) => survey.removed,
        Err(Fault::User(_)) => Vec::new(),
        Err(Fault::Transient(error)) => return Err(error),
    };
    for stack in removed.iter().filter(|stack| context.filter.covers(&stack.stack.id)) {
        let history = History::read(context, stack).await?;
        let Some(destroy) = history.0.first().filter(|last| last.payload.destroyed) else { continue };
        if stack.settings.deploy_branch(&trusted.branch) != branch {
            continue;
        }
        // The code that the destroy ran has passed the stack's gates.
        let query = destroy.query(settings_at);
        let survey = context.survey(&query).await?;
        let Some(found) = survey.stacks.iter().find(|found| found.stack.id == stack.stack.id) else { continue };
        let mut item = Item::new(&Stack { life: Life::Removed, ..found.clone() }, REMOVED_HERE);
        item.options.removal = Some(Removal::IfEmpty);
        let commits = context.repos.pushed(&context.remote, Some(before), after).await?;
        let work = Work {
            deploy: Some(Deploy {
                op: Op::Destroy,
                actor: actor.to_owned(),
                branch: branch.to_owned(),
                tip: after.clone(),
            }),
            items: vec![item],
            head: Some(after.clone()),
            audience: Audience::Merged { commits, named_by: Instant::now() },
            ..Work::on(&survey, query)
        };
        finish.add(execute(context, work).await?);
    }
    Ok(())
}

/// Under the lock, for a stack that a merge has removed. Its settings from before the merge count, and so do those
/// that the default branch still has for its name.
pub(super) async fn recheck(
    context: &Context<'_>,
    work: &Work,
    deploy: &Deploy,
    item: &Item,
) -> Result<Option<Ending>> {
    let (query, survey) = context.survey_branch(&deploy.branch).await?;
    if survey.has(&item.stack.stack.id) {
        return Ok(Some(refused(&lifecycle::is_back(&deploy.branch))));
    }
    let present = context.repos.config(&context.remote, &query.trusted).await?.settings(&item.stack.identity())?;
    let Some(pull) = &work.pull else {
        return Ok(rule::submission_refusal(&present, &present).map(|why| refused(&why)));
    };
    let closed = context.closed_gates(&deploy.actor, pull, Intent::Maintain, &[&item.stack.settings, &present]).await?;
    Ok(closed.into_iter().flatten().next().map(|why| refused(&why)))
}
