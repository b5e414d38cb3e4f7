//! `command: auto` and `command: plan` in a real job: its event, its token and its checkout.

use std::{sync::Arc, time::SystemTime};

use anyhow::{Context as _, Result, bail};
use stackturn_core::{CommitSha, Problem, render::Comment, rules::select::Filter, run::Source};
use stackturn_github::{webhook, webhook::Event};
use stackturn_project::{GitRepos, Query};

use crate::{
    Finish, Job, StepResult,
    commands::Verbs,
    context::{Context, Trigger},
    host,
    machine::JobMachine,
    plan,
    records::branch::DefaultBranch,
    seal::Trust,
};

#[derive(PartialEq)]
pub enum Mode {
    Auto,
    Plan,
}

pub async fn run(job: &Arc<Job>, mode: Mode) -> Result<Finish> {
    if mode == Mode::Plan {
        // An empty plan is a valid one, whatever becomes of this step.
        plan::output(job, &[])?;
    }
    let (github, repo) = job.github()?;
    let machine = Arc::new(JobMachine::new(job.clone()));
    let inputs = &job.inputs;
    let is_rerun = !matches!(job.variable("GITHUB_RUN_ATTEMPT"), "" | "1");
    let context = Arc::new(Context {
        forge: Arc::new(github),
        repos: Arc::new(GitRepos::Checkout(job.workspace.clone())),
        machine: machine.clone(),
        clock: Arc::new(SystemTime::now),
        repo,
        filter: Filter::new(&inputs.list("stacks"))?,
        filter_text: inputs.text("stacks").unwrap_or_default().to_owned(),
        verbs: Verbs::new(&inputs.list("commands"))?,
        trust: Trust::new(inputs.text("record-key"), inputs.text("records-sealed-since"), SystemTime::now().into())?,
        pools: inputs.text("pools").unwrap_or("standard=7G,high-memory=48G").parse()?,
        lock_timeout: inputs.lock_timeout()?,
        is_plan: mode == Mode::Plan,
        rerun_by: job.env.get("GITHUB_TRIGGERING_ACTOR").filter(|_| is_rerun).cloned(),
        id: stackturn_lock::random_id(),
        link: job.run_link(),
        cancel: job.host.cancel.clone(),
    });
    let Some(trigger) = trigger(job)? else {
        job.workflow.print("This event asks for nothing.");
        return Ok(Finish::nothing(StepResult::Skipped));
    };
    let finish = host::run(&context, &trigger).await?;
    if mode == Mode::Plan {
        plan::output_matrix(job, &context.pools, &finish)?;
        return Ok(Finish {
            comment: Comment::default(),
            skipped_command: finish.skipped_command,
            result: finish.result,
            ..Finish::default()
        });
    }
    if let Some(cache) = job.cache.as_ref().filter(|cache| cache.may_save)
        && let Trigger::Push { before, .. } = &trigger
    {
        if let Err(error) = fill_cache(&context, &machine, before.as_ref().filter(|_| !cache.is_cold)).await {
            context.warn(&format!("The cache was not filled: {error:#}"));
        }
        job.ask_to_save_cache()?;
    }
    Ok(finish)
}

/// Stacks that deploy by comment are built on the default branch for no other reason. With `since`, only those that
/// have changed since that commit are.
async fn fill_cache(context: &Context, machine: &JobMachine, since: Option<&CommitSha>) -> Result<()> {
    let DefaultBranch { remote, tip, .. } = DefaultBranch::read(context).await?;
    let query = Query { since: Vec::from_iter(since.cloned()), ..Query::at(&tip, &tip) };
    let mut survey = context.repos.survey(&remote, &query).await?;
    survey
        .stacks
        .retain(|stack| context.filter.covers(&stack.stack.id) && (since.is_none() || stack.reason().is_some()));
    machine.fill_cache(&Source { repo: remote.repo, head: tip.clone(), base: None, trusted: tip }, &survey).await;
    Ok(())
}

fn trigger(job: &Job) -> Result<Option<Trigger>> {
    let name = job.variable("GITHUB_EVENT_NAME");
    match name {
        "pull_request" => {
            let pull = &job.event["pull_request"];
            let number = pull["number"].as_u64().context("the event has no pull request")?;
            return Ok(Some(Trigger::Pull { number, head: pull["head"]["sha"].as_str().map(str::parse).transpose()? }));
        }
        "schedule" | "workflow_dispatch" => return Ok(Some(Trigger::Schedule)),
        "issue_comment" | "push" | "merge_group" => {}
        "pull_request_target" => bail!(Problem::usage(
            "a preview runs the pull request's code, and `pull_request_target` would give a fork your secrets",
            "Use `pull_request`.",
        )),
        _ => bail!(Problem::usage(
            format!("`command: auto` has nothing to do on `{name}`"),
            "Give `command` and `stack-name`."
        )),
    }
    Ok(match webhook::parse(name, job.event.to_string().as_bytes())? {
        Some((_, Event::Command { number, comment })) => Some(Trigger::Command { number, comment }),
        Some((_, Event::IssueCommand { number, comment })) => {
            let body = job.event["issue"]["body"].as_str().unwrap_or_default().to_owned();
            Some(Trigger::IssueCommand { number, comment, body })
        }
        Some((_, Event::Push { branch, before, after, by })) => Some(Trigger::Push { branch, before, after, by }),
        Some((_, tag @ Event::Tag { .. })) => Some(Trigger::Tag(tag)),
        Some((_, Event::MergeGroup { head, base, wanted: true })) => Some(Trigger::MergeGroup { head, base }),
        _ => None,
    })
}
