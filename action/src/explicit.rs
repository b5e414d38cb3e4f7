//! `command: up` and its like, as pulumi/actions has them: one stack, no gates and no guard. Added to that are the
//! build and the lock.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use stackturn_core::{
    Problem,
    config::Settings,
    guard::Guard,
    redact::MASK,
    render::{Comment, Row, Status},
    run::{Op, Options, Outcome},
};
use stackturn_pipeline::{
    build::Builder,
    deploy::{self, Conclusion, Deploy, Observer},
    pulumi::{Pulumi, succeeded},
    runner::{Call, words},
};
use stackturn_project::{Tree, discover::Project, local::find_project, plan::plan};

use crate::{
    Finish, Job,
    comment::{Post, Shown},
};

/// Each input, Pulumi's flag for it, and the initials of the commands that take it.
const SWITCHES: [(&str, &str, &str); 11] = [
    ("expect-no-changes", "--expect-no-changes", "upr"),
    ("diff", "--diff", "up"),
    ("exclude-dependents", "--exclude-dependents", "uprd"),
    ("target-dependents", "--target-dependents", "uprd"),
    ("refresh", "--refresh", "upd"),
    ("exclude-protected", "--exclude-protected", "d"),
    ("suppress-outputs", "--suppress-outputs", "uprd"),
    ("suppress-progress", "--suppress-progress", "uprd"),
    ("continue-on-error", "--continue-on-error", "ud"),
    ("log-flow", "--logflow", "uprd"),
    ("debug", "--debug", "uprd"),
];
const VALUES: [(&str, &str, &str); 6] = [
    ("parallel", "--parallel", "uprd"),
    ("message", "--message", "uprd"),
    ("plan", "--plan", "u"),
    ("plan", "--save-plan", "p"),
    ("log-verbosity", "--verbose", "uprd"),
    ("color", "--color", "uprd"),
];
const LISTS: [(&str, &str, &str); 5] = [
    ("replace", "--replace", "up"),
    ("exclude", "--exclude", "uprd"),
    ("target", "--target", "uprd"),
    ("policyPacks", "--policy-pack", "up"),
    ("policyPackConfigs", "--policy-pack-config", "up"),
];

#[derive(Deserialize)]
struct ConfigValue {
    value: String,
    #[serde(default)]
    secret: bool,
}

fn arguments(job: &Job, op: Op) -> Result<Vec<String>> {
    let (inputs, applies, mut arguments) =
        (&job.inputs, |entry: &&(&str, &str, &str)| entry.2.contains(&op.name()[..1]), Vec::new());
    for (input, flag, _) in SWITCHES.iter().filter(applies) {
        arguments.extend(inputs.flag(input)?.then(|| (*flag).to_owned()));
    }
    arguments.extend(
        VALUES.iter().filter(applies).filter_map(|(input, flag, _)| Some(format!("{flag}={}", inputs.text(input)?))),
    );
    arguments.extend(
        LISTS
            .iter()
            .filter(applies)
            .flat_map(|(input, flag, _)| inputs.list(input).into_iter().map(move |item| format!("{flag}={item}"))),
    );
    arguments.extend(inputs.text("log-verbosity").map(|_| "--logtostderr".into()));
    Ok(arguments)
}

pub async fn run(job: &Job, command: &str) -> Result<Finish> {
    let needed = || {
        Problem::usage(
            format!("`command: {command}` needs `stack-name`"),
            "Add it, or leave `command` out to have the stacks found.",
        )
    };
    let (stack, dir) = (
        job.inputs.text("stack-name").ok_or_else(needed)?,
        job.workspace.join(job.inputs.text("work-dir").unwrap_or(".")),
    );
    let Some(op) = Op::ALL.iter().copied().find(|op| op.name() == command.replace("update", "up")) else {
        let pulumi = Pulumi::new(job.runner(dir, job.host.cancel.clone())?, "", stack);
        return Ok(Finish { outputs: outputs(job, &pulumi).await?, ..Finish::nothing("succeeded") });
    };
    let (root, project) = find_project(Some(&dir))?;
    let mut pulumi = Pulumi::new(job.runner(root, job.host.cancel.clone())?, &project.dir, stack);
    pulumi.arguments = arguments(job, op)?;
    pulumi.runner.colours = job.inputs.text("color") == Some("always");
    pulumi.create = job.inputs.flag("upsert")?.then(|| {
        job.inputs
            .text("secrets-provider")
            .map(|provider| format!("--secrets-provider={provider}"))
            .into_iter()
            .collect()
    });
    let mut conclusion =
        operate(job, op, &project, &mut pulumi).await.unwrap_or_else(|error| Conclusion::from_error(&error));
    let removed = op == Op::Destroy && conclusion.outcome == Outcome::Succeeded && job.inputs.flag("remove")?;
    pulumi.create = None;
    // After a failure they are still worth having, and their absence is not the news.
    let outputs = match removed {
        true => BTreeMap::new(),
        false => outputs(job, &pulumi)
            .await
            .or_else(|error| if conclusion.outcome == Outcome::Succeeded { Err(error) } else { Ok(BTreeMap::new()) })?,
    };
    if job.inputs.flag("suppress-outputs")? {
        conclusion.report.output_changes.iter_mut().for_each(|output| (output.old, output.new) = (None, None));
    }
    let ((status, state), name) =
        (Status::of(op, conclusion.outcome), format!("{}/{}", project.name, stack.rsplit('/').next().unwrap_or(stack)));
    let notes = (conclusion.report.errors.is_empty() && !conclusion.message.is_empty())
        .then_some(conclusion.message)
        .into_iter()
        .collect();
    let pull = &job.event["pull_request"];
    let row = Row { name, status, state, reason: String::new(), link: None, report: Some(Arc::new(conclusion.report)) };
    let comment = Comment {
        rows: vec![row],
        notes,
        commit: pull["head"]["sha"].as_str().and_then(|sha| sha.parse().ok()),
        link: Some(job.run_link()),
        ..Comment::default()
    };

    let asked = job
        .inputs
        .text("comment-on-pr-number")
        .map(|number| number.parse().context("`comment-on-pr-number` is not a number"))
        .transpose()?;
    let mut in_summary = job.inputs.flag("comment-on-summary")?;
    if let Some(number) = asked.or(pull["number"].as_u64().filter(|_| job.inputs.flag("comment-on-pr") == Ok(true))) {
        let name = job.inputs.flag_or("edit-pr-comment", true)?.then(|| format!("{op} {} {stack}", project.dir));
        let comment =
            Comment { commit: comment.commit.clone().filter(|_| pull["number"] == number), ..comment.clone() };
        in_summary |=
            !job.post(Post { number, name, comment: &comment, shown: &Shown::default(), only_news: false }).await?;
    }
    job.show(&comment, in_summary)?;
    Ok(Finish { comment, result: conclusion.outcome.to_string(), outputs })
}

async fn operate(job: &Job, op: Op, project: &Project, pulumi: &mut Pulumi) -> Result<Conclusion> {
    let config: BTreeMap<String, ConfigValue> = job.inputs.yaml("config-map").map_err(|problem| Problem {
        cause: "the input `config-map` is not valid".into(),
        hint: "Write each entry as `KEY: {value: TEXT, secret: false}`.".into(),
        ..problem
    })?;
    for entry in config.values().filter(|entry| entry.secret) {
        mask(job, &entry.value.as_str().into());
        pulumi.runner.mask(&entry.value);
    }
    // Later steps count on the login.
    if let Some(url) = job.inputs.text("cloud-url") {
        let login = Call { command: words(["pulumi", "login", "--non-interactive", "--", url]), ..pulumi.call(&[]) };
        succeeded(pulumi.runner.run(login).await?)
            .err()
            .into_iter()
            .for_each(|error| job.workflow.command("warning", &format!("The login failed: {error}")));
    }
    if job.inputs.flag_or("build", true)? {
        let mut plan = plan(&Tree::disk(&pulumi.runner.root)?, project, &Settings::default());
        plan.keep_installed(&pulumi.runner.root);
        // Workflows from pulumi/actions install Python's packages into the runner's own Python.
        plan.install.retain(|_| project.runtime != "python");
        let mut builder = Builder::new(&mut pulumi.runner, job.host.private_dir.join("tsc"));
        builder.install(&plan).await?;
        builder.build(&plan, "").await?;
    }
    for (key, entry) in &config {
        pulumi.set_config(key, &entry.value, entry.secret).await?;
    }
    job.workflow.forget_printed();
    if op == Op::Preview {
        return Ok(deploy::preview(pulumi, &Guard::new(&[])).await);
    }
    let identity = pulumi.identify(project.backend.as_deref()).await?;
    let (lock, warning) = identity.lock(&job.tables, project.lock.as_ref()).await?;
    warning.into_iter().for_each(|warning| {
        job.workflow.command("warning", &warning.replace("`STACKTURN_LOCK_TABLE`", "the input `lock-table`"))
    });
    let deploy = Deploy {
        op,
        engine: pulumi,
        observer: &Step { job, remove: (op == Op::Destroy && job.inputs.flag("remove")?).then_some(pulumi) },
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
    deploy.run().await
}

struct Step<'a> {
    job: &'a Job,
    /// The stack to remove after a successful run, while the lock is still held.
    remove: Option<&'a Pulumi>,
}

#[async_trait]
impl Observer for Step<'_> {
    fn waiting(&self, note: &str) {
        self.job.workflow.print(&format!("Waiting: {note}"));
    }

    async fn record(&self, conclusion: &Conclusion) {
        if let Some(pulumi) = self.remove.filter(|_| conclusion.outcome == Outcome::Succeeded)
            && let Err(error) = pulumi.ask(&["stack", "rm", "--yes"]).await
        {
            self.job.workflow.command("error", &format!("The stack was destroyed but not removed: {error}"));
        }
    }
}

/// The stack's outputs with their secrets, each of which the runner has been told to mask.
async fn outputs(job: &Job, pulumi: &Pulumi) -> Result<BTreeMap<String, Value>> {
    let (hidden, shown) = tokio::try_join!(
        pulumi.ask(&["stack", "output", "--json"]),
        pulumi.ask(&["stack", "output", "--json", "--show-secrets"])
    )?;
    let (hidden, shown): (Value, Value) = (serde_json::from_slice(&hidden)?, serde_json::from_slice(&shown)?);
    mask_differences(job, &hidden, &shown);
    Ok(serde_json::from_value(shown)?)
}

fn mask_differences(job: &Job, hidden: &Value, shown: &Value) {
    match shown {
        _ if hidden == MASK => mask(job, shown),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| mask_differences(job, &hidden[index], item))
        }
        Value::Object(map) => map.iter().for_each(|(key, item)| mask_differences(job, &hidden[key], item)),
        _ if hidden != shown => mask(job, shown),
        _ => {}
    }
}

/// Every leaf, line by line and as it reads inside JSON.
fn mask(job: &Job, secret: &Value) {
    match secret {
        Value::Array(items) => items.iter().for_each(|item| mask(job, item)),
        Value::Object(map) => map.values().for_each(|item| mask(job, item)),
        Value::String(text) => {
            let quoted = secret.to_string();
            let forms: std::collections::BTreeSet<_> =
                text.lines().chain([&quoted[1..quoted.len() - 1]]).filter(|form| !form.trim().is_empty()).collect();
            forms.into_iter().for_each(|form| job.workflow.command("add-mask", form));
        }
        Value::Number(number) => job.workflow.command("add-mask", &number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}
