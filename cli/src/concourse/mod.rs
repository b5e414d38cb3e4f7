//! A Concourse resource type: JSON on stdin and stdout, and logs on stderr.

mod history;
mod put;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use history::{History, Update};
use put::{Params, put};
use serde::Deserialize;
use serde_json::{Value, json};
use stackturn_core::{Problem, StackId, events::values::stack_outputs};
use stackturn_pipeline::{
    environment,
    pulumi::Pulumi,
    runner::{Runner, private_dir},
};

use crate::{
    args::{Concourse, ConcourseStep},
    local::Local,
    terminal::{self, note, print},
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
