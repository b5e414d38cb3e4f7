//! `put`: builds and deploys, under the lock.

use stackturn_core::config::ConfigValues;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use stackturn_core::{
    Problem,
    run::{Consent, Options, Outcome, RunKind},
};
use stackturn_pipeline::{
    build::Builder,
    deploy::{Conclusion, Deploy, Observer},
    pulumi::{Creation, Pulumi},
};
use stackturn_project::{Tree, local::find_project, plan::plan};

use super::{
    history::{History, Update},
    reply, text,
};
use crate::{
    args::{Concourse, Locking},
    terminal::note,
    wrapper::unsettled,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    sources: Option<PathBuf>,
    runtime: Option<PathBuf>,
    config: BTreeMap<String, Value>,
    secret_config: BTreeMap<String, Value>,
    env: BTreeMap<String, Value>,
    build: Option<bool>,
}

pub async fn put(history: &History<'_>, arguments: &Concourse, params: &Params, dir: &Path) -> Result<Value> {
    let source = history.source;
    let dir = dir.canonicalize().with_context(|| format!("cannot enter {}", dir.display()))?;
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
    for value in params.secret_config.values() {
        runner.mask(&text(value));
    }
    let tree = Tree::disk(&runner.root)?;
    let settings = project.settings(&tree, &source.qualified())?;
    runner.add_missing_variables(&settings.env);
    if params.build != Some(false) {
        let mut plan = plan(&tree, &project, &settings);
        plan.keep_installed(&runner.root);
        let mut builder = Builder::new(&mut runner);
        builder.install(&plan).await?;
        builder.build(&plan).await?;
    }
    let mut pulumi = Pulumi::new(runner, &project.dir, &source.qualified());
    pulumi.create = Some(Creation::upsert(&project, &pulumi.stack, None));
    let identity = pulumi.identify(None).await?;
    pulumi.set_config(&project.name, &settings.config, false).await?;
    for (secret, given) in [(false, &params.config), (true, &params.secret_config)] {
        // A map or a list goes in whole, as JSON.
        let texts = given.iter().map(|(key, value)| (key.clone(), text(value))).collect();
        pulumi.set_config(&project.name, &ConfigValues::of_texts(&texts), secret).await?;
    }
    // A pipeline sets variables through `source`, not on the resource's container.
    let lock_table = pulumi.runner.env.get("STACKTURN_LOCK_TABLE").cloned().or(arguments.locking.lock_table.clone());
    let locking = Locking { lock_table, ..arguments.locking.clone() };
    let (lock, warning) =
        identity.lock(&locking.own_tables()?.signed_in_with(&pulumi.runner.env), project.lock.as_ref()).await?;
    if let Some(warning) = warning {
        note(format_args!("warning: {warning}"));
    }
    let observer = Put { history, made: OnceLock::new() };
    let deploy = Deploy {
        kind: &RunKind::Deploy(Consent::default()),
        pulumi: &pulumi,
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
