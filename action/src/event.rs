//! `command: auto` and `command: plan` in a real job: its event, its token and its checkout.

use std::time::SystemTime;

use anyhow::{Context as _, Result, bail};
use stackturn_core::{Problem, rules::select::Filter, run::Repo};
use stackturn_github::webhook::{self, Event};
use stackturn_project::{GitRepos, git::Remote};

use crate::{
    Finish, Job, StepResult,
    auto::{self, Context, Trigger, Verbs},
    machine::JobMachine,
    plan,
};

#[derive(PartialEq)]
pub enum Mode {
    Auto,
    Plan,
}

pub async fn run(job: &Job, mode: Mode) -> Result<Finish> {
    if mode == Mode::Plan {
        // An empty plan is a valid one, whatever becomes of this step.
        plan::output(job, &[])?;
    }
    let (github, repo) = job.github()?;
    let url = format!("{}/{repo}.git", job.variable("GITHUB_SERVER_URL"));
    let remote = Remote { repo: Repo { url, github: Some(repo.clone()) }, token: Some(job.token()) };
    let machine = JobMachine::new(job, job.workspace.clone(), remote.clone());
    let is_rerun = !matches!(job.variable("GITHUB_RUN_ATTEMPT"), "" | "1");
    let context = Context {
        forge: &github,
        repos: &GitRepos::Checkout(job.workspace.clone()),
        machine: &machine,
        clock: &SystemTime::now,
        repo,
        remote,
        filter: Filter::new(&job.inputs.list("stacks"))?,
        filter_text: job.inputs.text("stacks").unwrap_or_default().to_owned(),
        verbs: Verbs::new(&job.inputs.list("commands"))?,
        rerun_by: job.env.get("GITHUB_TRIGGERING_ACTOR").filter(|_| is_rerun).cloned(),
        run: format!("{}-{}", job.variable("GITHUB_RUN_ID"), job.variable("GITHUB_RUN_ATTEMPT")),
        link: job.run_link(),
        outbox: Default::default(),
    };
    let Some(trigger) = trigger(job)? else {
        job.workflow.print("This event asks for nothing.");
        return Ok(Finish::nothing(StepResult::Skipped));
    };
    if mode == Mode::Plan {
        return plan::run(job, &context, &trigger).await;
    }
    let finish = auto::run(&context, &trigger).await?;
    if let Some(cache) = job.cache.as_ref().filter(|cache| cache.may_save)
        && let Trigger::Push { before, .. } = &trigger
    {
        // Stacks that deploy by comment are built on the default branch for no other reason.
        let since = before.as_ref().filter(|_| !cache.is_cold);
        let filled = async { machine.fill_cache(auto::for_cache(&context, since).await?).await };
        if let Err(error) = filled.await {
            job.workflow.command("warning", &format!("The cache was not filled: {error:#}"));
        }
        job.ask_to_save_cache()?;
    }
    Ok(finish)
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
        Some((_, Event::Command { number, said })) => Some(Trigger::Command { number, said }),
        Some((_, Event::IssueCommand { number, said })) => Some(Trigger::IssueCommand { number, said }),
        Some((_, Event::Push { branch, before, after, by })) => Some(Trigger::Push { branch, before, after, by }),
        Some((_, Event::MergeGroup { head, base, wanted: true })) => Some(Trigger::MergeGroup { head, base }),
        _ => None,
    })
}
