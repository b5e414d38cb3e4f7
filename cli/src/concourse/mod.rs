//! A Concourse resource type: JSON on stdin and stdout, and logs on stderr.

mod history;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use history::{History, Update};
use serde::Deserialize;
use serde_json::{Value, json};
use stackturn_core::{
    Problem, StackId,
    config::Settings,
    events::values::stack_outputs,
    run::{Op, Options, Outcome},
};
use stackturn_pipeline::{
    build::Builder,
    deploy::{Conclusion, Deploy, Observer},
    environment,
    pulumi::Pulumi,
    runner::{Runner, private_dir},
};
use stackturn_project::{Tree, local::find_project, plan::plan};

use crate::{
    args::{Concourse, ConcourseStep, Locking},
    local::Local,
    terminal::{self, note, print},
    wrapper::unsettled,
};

#[derive(Deserialize)]
struct Request {
    source: Source,
    version: Option<BTreeMap<String, String>>,
    params: Option<Params>,
}

#[derive(Deserialize)]
pub struct Source {
    organization: Option<String>,
    project: String,
    stack: String,
    token: Option<String>,
    backend: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    sources: Option<PathBuf>,
    runtime: Option<PathBuf>,
    config: BTreeMap<String, Value>,
    secret_config: BTreeMap<String, Value>,
    env: BTreeMap<String, Value>,
    build: Option<bool>,
}

/// YAML makes numbers and booleans of what a pipeline's author meant as text.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Source {
    fn backend(&self) -> String {
        self.backend.clone().or(self.env.get("PULUMI_BACKEND_URL").map(text)).unwrap_or("https://api.pulumi.com".into())
    }

    fn cloud(&self) -> Option<String> {
        Some(self.backend().trim_end_matches('/').replace("://app.", "://api.")).filter(|url| url.starts_with("http"))
    }

    fn qualified(&self) -> String {
        let organization = self.organization.as_deref().filter(|_| self.cloud().is_some());
        format!("{}/{}/{}", organization.unwrap_or("organization"), self.project, self.stack)
    }

    fn check(&self) -> Result<(), Problem> {
        StackId::new(&self.project, &self.stack)?;
        match self.organization.as_ref().zip(self.token.as_ref()) {
            None if self.cloud().is_some() => Err(Problem::usage(
                "`source` names no backend",
                "Give `organization` and `token` for Pulumi Cloud, or `backend`.",
            )),
            _ => StackId::new(self.organization.as_deref().unwrap_or("organization"), "stack").map(drop),
        }
    }

    fn runner(&self, root: PathBuf, more: &BTreeMap<String, Value>) -> Result<Runner> {
        let mut env = environment::own();
        env.extend(self.env.iter().chain(more).map(|(name, value)| (name.clone(), text(value))));
        env.extend(self.token.iter().map(|token| ("PULUMI_ACCESS_TOKEN".into(), token.clone())));
        env.insert("PULUMI_BACKEND_URL".into(), self.backend());
        let runner = Runner::new(std::env::current_exe()?, root, env, Local::to_stderr(), terminal::on_signals()?.0)?;
        runner.mask_environment();
        Ok(runner)
    }
}

fn version(update: &Update) -> Value {
    json!({"update": update.number.to_string()})
}

fn reply(update: &Update) -> Value {
    let facts = [
        ("message", &update.message),
        ("commit", &update.commit),
        ("changes", &update.changes),
        ("started", &update.started.as_str().into()),
    ];
    let metadata = facts
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| json!({"name": name, "value": text(value)}));
    json!({"version": version(update), "metadata": metadata.collect::<Vec<_>>()})
}

pub async fn run(arguments: Concourse) -> Result<u8> {
    let malformed = |error: serde_json::Error| {
        // Serde quotes a value of the wrong type, and that could be the token.
        let why = if error.to_string().starts_with("missing field") {
            error.to_string()
        } else {
            format!("column {} is not as expected", error.column())
        };
        Problem::usage(format!("cannot read the request: {why}"), "`source` needs `project` and `stack`, as text.")
    };
    let Request { source, version: given, params } = serde_json::from_reader(std::io::stdin()).map_err(malformed)?;
    source.check()?;
    let not_ours = || Problem::usage("the version is not one of this resource's", "It is `{\"update\": \"NUMBER\"}`.");
    let from = given
        .filter(|given| !given.is_empty())
        .map(|given| given.get("update").and_then(|number| number.parse().ok()).ok_or_else(not_ours))
        .transpose()?;
    // Pulumi reads a self-managed history only from inside a project.
    let empty = private_dir()?;
    std::fs::write(empty.path().join("Pulumi.json"), json!({"name": source.project, "runtime": "nodejs"}).to_string())?;
    let reader = Pulumi::new(source.runner(empty.path().into(), &BTreeMap::new())?, "", &source.stack);
    let history = History { source: &source, pulumi: &reader };
    let answer = match &arguments.step {
        ConcourseStep::Check => history.deploys(from).await?.iter().map(version).collect(),
        ConcourseStep::In { dir } => fetch(&history, from.ok_or_else(not_ours)?, dir).await?,
        ConcourseStep::Out { dir } => put(&history, &arguments, &params.unwrap_or_default(), dir).await?,
    };
    print(answer).map(|()| 0)
}

async fn fetch(history: &History<'_>, number: u64, dir: &Path) -> Result<Value> {
    let deploys = history.deploys(Some(number)).await?;
    let missing = || {
        Problem::new(
            format!("the stack has no successful deploy {number}"),
            "Check the resource again for its versions.",
        )
    };
    let update = deploys.iter().find(|update| update.number == number).ok_or_else(missing)?;
    if deploys.len() > 1 && history.source.cloud().is_none() {
        note("warning: the stack has been deployed again since, and these are its present outputs");
    }
    let outputs = stack_outputs(&history.state(number).await?);
    std::fs::create_dir_all(dir.join("outputs"))?;
    std::fs::write(dir.join("version"), number.to_string())?;
    std::fs::write(dir.join("update.json"), serde_json::to_string_pretty(update)?)?;
    std::fs::write(dir.join("outputs.json"), format!("{outputs:#}"))?;
    // A name that is no plain file name is in outputs.json only.
    for (name, value) in
        outputs.as_object().into_iter().flatten().filter(|(name, _)| StackId::new("file", name).is_ok())
    {
        std::fs::write(dir.join("outputs").join(name), text(value))?;
    }
    Ok(reply(update))
}

async fn put(history: &History<'_>, arguments: &Concourse, params: &Params, dir: &Path) -> Result<Value> {
    let (source, dir) =
        (history.source, dir.canonicalize().with_context(|| format!("cannot enter {}", dir.display()))?);
    let sources = params
        .sources
        .as_ref()
        .ok_or_else(|| Problem::usage("`params` has no `sources`", "Give the folder of the Pulumi project."))?;
    let (root, project) = find_project(Some(&dir.join(sources)))?;
    if project.name != source.project {
        bail!(Problem::usage(
            format!("`sources` holds the project `{}`, not `{}`", project.name, source.project),
            "Correct one of the two."
        ));
    }
    let mut runner = source.runner(root, &params.env)?;
    if let Some(image) = &params.runtime {
        let first = ["bin", "usr/bin", "usr/local/bin"]
            .map(|bin| dir.join(image).join("rootfs").join(bin).display().to_string());
        runner.env.insert(
            "PATH".into(),
            format!("{}:{}", first.join(":"), runner.env.get("PATH").map_or("", String::as_str)),
        );
    }
    params.secret_config.values().for_each(|value| runner.mask(&text(value)));
    if params.build != Some(false) {
        let (mut plan, cache) =
            (plan(&Tree::disk(&runner.root)?, &project, &Settings::default()), runner.scratch_dir("tsc")?);
        plan.keep_installed(&runner.root);
        let mut builder = Builder::new(&mut runner, cache);
        builder.install(&plan).await?;
        builder.build(&plan, "").await?;
    }
    let mut pulumi = Pulumi::new(runner, &project.dir, &source.qualified());
    pulumi.create = Some(Vec::new());
    let identity = pulumi.identify(None).await?;
    for (secret, values) in [(false, &params.config), (true, &params.secret_config)] {
        for (key, value) in values {
            pulumi.set_config(key, &text(value), secret).await?;
        }
    }
    // A pipeline sets variables through `source`, not on the resource's container.
    let lock_table = pulumi.runner.env.get("STACKTURN_LOCK_TABLE").cloned().or(arguments.locking.lock_table.clone());
    let locking = Locking { lock_table, ..arguments.locking.clone() };
    let (lock, warning) =
        identity.lock(&locking.own_tables()?.signed_in_with(&pulumi.runner.env), project.lock.as_ref()).await?;
    warning.into_iter().for_each(|warning| note(format_args!("warning: {warning}")));
    let observer = Put { history, made: OnceLock::new() };
    let deploy = Deploy {
        op: Op::Up,
        engine: &pulumi,
        observer: &observer,
        lock: &lock,
        holder: stackturn_pipeline::holder(Some("concourse"), format!("up of {}", identity.qualified)),
        clock: &SystemTime::now,
        patience: arguments.lock_timeout,
        cancel: &pulumi.runner.cancel,
        review: None,
        options: &Options::default(),
    };
    match deploy.run().await? {
        Conclusion { outcome: Outcome::Succeeded, .. } => Ok(reply(
            observer.made.into_inner().context("no version")??.last().context("the history lacks the deploy")?,
        )),
        Conclusion { report, .. } if !report.pending.is_empty() => Err(unsettled(&report.pending).into()),
        Conclusion { message, .. } => bail!("the deploy failed: {message}"),
    }
}

struct Put<'a> {
    history: &'a History<'a>,
    made: OnceLock<Result<Vec<Update>>>,
}

#[async_trait]
impl Observer for Put<'_> {
    fn waiting(&self, text: &str) {
        note(format_args!("Waiting: {text}"));
    }

    /// Under the lock, the latest deploy can only be ours.
    async fn record(&self, _: &Conclusion) {
        let _ = self.made.set(self.history.deploys(None).await);
    }
}
