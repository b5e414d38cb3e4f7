//! `command: up` and its like, as pulumi/actions has them: one stack, no gates and no guard. Added to that are the
//! build and the lock.

mod flags;
mod outputs;

use stackturn_core::config::StepSetting;
use stackturn_core::{config::ConfigValues, yaml::Written};
use std::{collections::BTreeMap, sync::OnceLock, time::SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use stackturn_core::{
    Problem,
    guard::Guard,
    render::{Comment, Row},
    report::Report,
    run::{Consent, Op, Options, Outcome, RunKind},
    short_stack_name,
};
use stackturn_pipeline::{
    build::Builder,
    deploy,
    deploy::{Conclusion, Deploy, Observer},
    pulumi::{Creation, Pulumi, succeeded},
    runner::{Call, words},
};
use stackturn_project::{Tree, discover::Project, local::find_project, plan::plan};

use crate::{Finish, Job, StepResult, post, post::Post};
use outputs::{Masks, outputs};

#[derive(Deserialize)]
struct ConfigValue {
    value: Written,
    #[serde(default)]
    secret: bool,
}

/// Where the result goes. It is read before anything runs, so that a bad input cannot lose the report of a deploy.
struct Audience {
    pull: Option<u64>,
    edit: bool,
    summary: bool,
}

impl Audience {
    fn read(job: &Job) -> Result<Self, Problem> {
        let wrong = |text| {
            Problem::usage(format!("the input `comment-on-pr-number` is `{text}`"), "Write a pull request's number.")
        };
        let asked =
            job.inputs.text("comment-on-pr-number").map(|text| text.parse().map_err(|_| wrong(text))).transpose()?;
        let own = job.inputs.flag("comment-on-pr")?.then(|| job.event["pull_request"]["number"].as_u64()).flatten();
        Ok(Self {
            // A reusable workflow passes 0 for a number that it was not given.
            pull: asked.filter(|number| *number != 0).or(own),
            edit: job.inputs.flag_or("edit-pr-comment", true)?,
            summary: job.inputs.flag("comment-on-summary")?,
        })
    }

    /// `name` tells this step's comment from those of other steps.
    async fn tell(&self, job: &Job, name: String, comment: &Comment) -> Result<()> {
        let mut in_summary = self.summary;
        if let Some(number) = self.pull {
            let commit = comment.commit.clone().filter(|_| job.event["pull_request"]["number"] == number);
            let name = if self.edit { name } else { stackturn_lock::random_id() };
            let comment = &Comment { commit, ..comment.clone() };
            let (github, repo) = job.github()?;
            let body = post::plain_body(&name, comment);
            let head = comment.commit.as_ref().filter(|_| self.edit);
            let posted =
                post::post(&github, &repo, &Post { number, name: &name, body: &body, head, may_add: true }).await;
            in_summary |= !matches!(posted, Ok(true));
            match posted {
                Ok(true) => {}
                Ok(false) => job.workflow.command("notice", post::CANNOT_COMMENT),
                Err(error)
                    if comment.rows.iter().any(|row| row.report.as_ref().is_some_and(|report| report.applied)) =>
                {
                    job.workflow.command("warning", &post::not_written(&error));
                }
                Err(error) => return Err(error),
            }
        }
        job.show(comment, in_summary)
    }
}

pub async fn run(job: &Job, command: &str) -> Result<Finish> {
    let needed = || {
        Problem::usage(
            format!("`command: {command}` needs `stack-name`"),
            "Add it, or leave `command` out to have the stacks found.",
        )
    };
    let stack = job.inputs.text("stack-name").ok_or_else(needed)?;
    let dir = job.workspace.join(job.inputs.text("work-dir").unwrap_or("."));
    let Some(op) = Op::named(&command.replace("update", "up")) else {
        let project = find_project(Some(&dir)).ok().map(|(_, project)| project);
        let mut pulumi = Pulumi::new(job.runner(dir, job.host.cancel.clone())?, "", stack);
        log_in(job, project.as_ref(), &mut pulumi).await?;
        return Ok(Finish { outputs: outputs(job, &pulumi).await?, ..Finish::default() });
    };
    let audience = Audience::read(job)?;
    let remove = job.inputs.flag("remove")? && op == Op::Destroy;
    let (root, project) = find_project(Some(&dir))?;
    let mut pulumi = Pulumi::new(job.runner(root, job.host.cancel.clone())?, &project.dir, stack);
    pulumi.arguments = flags::arguments(&job.inputs, op)?;
    pulumi.runner.colours = job.inputs.text("color") == Some("always");
    let provider = job.inputs.text("secrets-provider");
    pulumi.create = job.inputs.flag("upsert")?.then(|| Creation::upsert(&project, stack, provider));

    let Conclusion { outcome, message, mut report } =
        operate(job, op, remove, &project, &mut pulumi).await.unwrap_or_else(|error| Conclusion::from_error(&error));
    pulumi.create = None;
    let outputs = match outcome {
        Outcome::Succeeded if remove => BTreeMap::new(),
        Outcome::Succeeded => outputs(job, &pulumi).await?,
        // After a failure they are still worth having, and their absence is not the news.
        _ => outputs(job, &pulumi).await.unwrap_or_default(),
    };
    if job.inputs.flag("suppress-outputs")? {
        for output in &mut report.output_changes {
            output.old = None;
            output.new = None;
        }
    }
    let name = format!("{}/{}", project.name, short_stack_name(stack));
    let comment = Comment {
        notes: (report.errors.is_empty() && !message.is_empty()).then_some(message).into_iter().collect(),
        rows: vec![Row::ended(name, op, outcome, report)],
        commit: job.event["pull_request"]["head"]["sha"].as_str().and_then(|sha| sha.parse().ok()),
        link: Some(job.run_link()),
        ..Comment::default()
    };
    audience.tell(job, format!("{op} {} {stack}", project.dir), &comment).await?;
    Ok(Finish { comment, result: StepResult::Ended(outcome), outputs, ..Finish::default() })
}

/// Later steps count on the login.
async fn log_in(job: &Job, project: Option<&Project>, pulumi: &mut Pulumi) -> Result<()> {
    let url = job.inputs.text("cloud-url");
    let own_backend = project.and_then(|project| project.backend.as_deref());
    // As for Pulumi, the project file's backend comes before a login, and only the variable comes before that.
    if let (Some(url), Some(own)) = (url, own_backend)
        && url != own
        && !job.env.contains_key("PULUMI_BACKEND_URL")
    {
        job.workflow.command("warning", "The project file's `backend` is used, and not the input `cloud-url`.");
        pulumi.runner.env.remove("PULUMI_BACKEND_URL");
    }
    if url.is_none() && job.variable("PULUMI_ACCESS_TOKEN").is_empty() {
        return Ok(());
    }
    let mut command = words(["pulumi", "login", "--non-interactive", "--"]);
    command.extend(url.map(str::to_owned));
    if let Err(error) = succeeded(pulumi.runner.run(Call { command, ..pulumi.call(&[]) }).await?) {
        job.workflow.command("warning", &format!("The login failed: {error}"));
    }
    Ok(())
}

async fn operate(job: &Job, op: Op, remove: bool, project: &Project, pulumi: &mut Pulumi) -> Result<Conclusion> {
    let config: BTreeMap<String, ConfigValue> = job.inputs.yaml("config-map").map_err(|problem| Problem {
        cause: "the input `config-map` is not valid".into(),
        hint: "Write each entry as `KEY: {value: TEXT, secret: false}`.".into(),
        ..problem
    })?;
    let mut plain = ConfigValues::default();
    let mut secrets = ConfigValues::default();
    let mut masks = Masks::default();
    for (key, entry) in &config {
        let value = entry.value.value(job.inputs.text("config-map").unwrap_or_default());
        if entry.secret {
            masks.add(&value);
            secrets.insert(key, value)?;
        } else {
            plain.insert(key, value)?;
        }
    }
    masks.send(job);
    masks.give_to(&pulumi.runner);
    let tree = Tree::disk(&pulumi.runner.root)?;
    let settings = project.settings(&tree, &pulumi.stack)?;
    pulumi.runner.add_missing_variables(&settings.env);
    pulumi.run_program = settings.run_program;
    log_in(job, Some(project), pulumi).await?;
    if job.inputs.flag_or("build", true)? {
        let mut plan = plan(&tree, project, &settings);
        plan.keep_installed(&pulumi.runner.root);
        // Workflows from pulumi/actions install Python's packages into the runner's own Python.
        plan.install.retain(|_| project.runtime != "python" || settings.install != StepSetting::Detect);
        let mut builder = Builder::new(&mut pulumi.runner);
        builder.install(&plan).await?;
        builder.build(&plan).await?;
    }
    // Later steps count on the selection.
    pulumi.ask(&["stack", "select"]).await?;
    for (values, secret) in [(&settings.config, false), (&plain, false), (&secrets, true)] {
        pulumi.set_config(&project.name, values, secret).await?;
    }
    job.workflow.forget_printed();
    if op == Op::Preview {
        return Ok(deploy::preview(pulumi, &Guard::new(&[])).await);
    }
    let identity = pulumi.identify(project.backend.as_deref()).await?;
    let lock = job.lock(&identity, project.lock.as_ref()).await?;
    let step = Step { job, remove: remove.then_some(pulumi), not_removed: OnceLock::new() };
    let kind = RunKind::asked_as(op, Consent::default(), Vec::new()).context("no command runs a hook")?;
    let deploy = Deploy {
        kind: &kind,
        pulumi,
        observer: &step,
        lock: &lock,
        holder: stackturn_pipeline::holder(
            Some(job.variable("GITHUB_ACTOR")),
            format!("{op} of {}, {}", identity.qualified, job.run_link()),
        ),
        clock: &SystemTime::now,
        patience: job.inputs.lock_timeout()?,
        cancel: &job.host.cancel,
        review: None,
        options: &Options::default(),
    };
    let conclusion = deploy.run().await?;
    Ok(match step.not_removed.into_inner() {
        Some(error) => Conclusion::new(Outcome::Failed, "", Report { errors: vec![error], ..conclusion.report }),
        None => conclusion,
    })
}

struct Step<'a> {
    job: &'a Job,
    /// The stack to remove after a successful run, while the lock is still held.
    remove: Option<&'a Pulumi>,
    not_removed: OnceLock<String>,
}

#[async_trait]
impl Observer for Step<'_> {
    fn waiting(&self, note: &str) {
        self.job.workflow.print(&format!("Waiting: {note}"));
    }

    async fn record(&self, conclusion: &Conclusion) {
        if let Some(pulumi) = self.remove
            && conclusion.outcome == Outcome::Succeeded
            && let Err(error) = pulumi.ask(&["stack", "rm", "--yes"]).await
        {
            let _ = self.not_removed.set(format!("`destroy` succeeded, but the stack was not removed: {error}"));
        }
    }
}
