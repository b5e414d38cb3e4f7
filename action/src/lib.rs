//! The GitHub Action. `action.yml` only installs the binary and `exec`s it.
//!
//! There is no server here. With no `command`, a job is the [`host`] of the engine for one event, and what must be
//! remembered is in its [`records`] on GitHub.

mod aws_role;
mod cache;
mod checkout;
pub mod commands;
pub mod context;
mod event;
mod explicit;
mod finish;
pub mod host;
mod inputs;
mod install;
mod machine;
mod oidc;
mod plan;
mod post;
mod receivers;
pub mod records;
pub mod seal;
mod workflow;

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
use serde_json::Value;
use stackturn_core::{Problem, RepoName, Secret, changes::Counts, config::LockBlock, render::Comment, status::Status};
use stackturn_github::{Auth, GitHub};
use stackturn_lock::{Lock, Tables};
use stackturn_pipeline::{environment, pulumi::Identity, runner::Runner};
use stackturn_project::git::Git;
use tokio_util::sync::CancellationToken;

use cache::Cache;
use event::Mode;
use inputs::Inputs;
use workflow::Workflow;

pub use finish::{Finish, StepResult};

/// Variables through which a program could read our token, or set the outputs and variables of later steps.
const HIDDEN: [&str; 6] =
    [inputs::VARIABLE, "GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

/// What the binary's own settings bring.
pub struct Host {
    pub lock_table: Option<String>,
    pub lease: Duration,
    /// A folder that only we can enter.
    pub private_dir: PathBuf,
    /// Cancelled by the runner's first signal. Its second changes nothing, so Pulumi gets one SIGINT.
    pub cancel: CancellationToken,
}

struct Job {
    inputs: Inputs,
    workflow: Arc<Workflow>,
    env: BTreeMap<String, String>,
    /// The variables that hold the secrets of `notify`, which no program gets.
    receivers: BTreeMap<String, String>,
    event: Value,
    workspace: PathBuf,
    tables: Tables,
    host: Host,
    cache: Option<Cache>,
    /// `PATH` with the Pulumi that the job has installed, if it had to.
    path: OnceLock<String>,
}

pub async fn run(host: Host) -> Result<u8> {
    // Programs run as our user, and could otherwise read the token from our environment in /proc.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)?;
    let workflow = Arc::new(Workflow::start());
    let result = match Job::new(host, workflow.clone()) {
        Ok(job) => Arc::new(job).run().await,
        Err(error) => Err(error),
    };
    let finish = result.unwrap_or_else(|error| {
        workflow.command("error", &format!("{error:#}"));
        Finish::nothing(StepResult::FAILED)
    });
    let mut counts = Counts::default();
    let reports =
        || finish.comment.rows.iter().filter(|row| row.status != Status::Failed).filter_map(|row| row.report.as_ref());
    for report in reports() {
        counts.add(&report.counts());
    }
    workflow.output("result", &finish.result.to_string())?;
    workflow.output("changes", &serde_json::to_string(&counts)?)?;
    workflow.output("has-changes", &reports().any(|report| report.has_changes()).to_string())?;
    workflow.output("outputs", &serde_json::to_string(&finish.outputs)?)?;
    workflow.output("output", &workflow.printed())?;
    workflow.output("skipped-command", finish.skipped_command.map_or("", |verb| verb.name()))?;
    workflow.end();
    Ok(u8::from(!finish.result.is_green()))
}

impl Job {
    fn new(host: Host, workflow: Arc<Workflow>) -> Result<Self> {
        let mut env = environment::own();
        let inputs = Inputs::parse(env.get(inputs::VARIABLE).map_or("", String::as_str))?;
        env.retain(|name, _| !HIDDEN.contains(&name.as_str()));
        let receivers = env.extract_if(.., |name, _| name.starts_with(receivers::PREFIX)).collect();
        let event = env
            .get("GITHUB_EVENT_PATH")
            .and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok())
            .unwrap_or_default();
        let workspace = std::fs::canonicalize(env.get("GITHUB_WORKSPACE").map_or(".", String::as_str))?;
        let table = inputs.text("lock-table").map(str::to_owned).or(host.lock_table.clone());
        let tables = Tables::new(table, host.private_dir.join("locks.db"), host.lease);
        let path = OnceLock::new();
        let mut job = Self { inputs, workflow, env, receivers, event, workspace, tables, host, cache: None, path };
        aws_role::start_over_with_role(&job)?;
        // Opening creates the folder whose absence shows that nothing was restored, so it must happen only once.
        if job.inputs.flag("cache")? {
            job.cache = Cache::open(&job.env);
        }
        Ok(job)
    }

    async fn run(self: &Arc<Self>) -> Result<Finish> {
        let _renewal = aws_role::assume(self).await?;
        self.trust_workspace()?;
        match self.inputs.text("command").unwrap_or("auto") {
            "plan" => event::run(self, Mode::Plan).await,
            "auto" => event::run(self, Mode::Auto).await,
            "install" => install::pulumi(self).await.map(|()| Finish::default()),
            command @ ("up" | "update" | "preview" | "refresh" | "destroy" | "output") => {
                install::pulumi(self).await?;
                // An earlier step may have checked out anything.
                let head = Git { dir: self.workspace.clone() }.run(["rev-parse", "HEAD"]);
                let finish = explicit::run(self, command).await?;
                if command != "output" && head.is_ok_and(|head| head == self.variable("GITHUB_SHA")) {
                    self.ask_to_save_cache()?;
                }
                Ok(finish)
            }
            other => {
                let hint = "Use auto, plan, install, preview, up, refresh, destroy or output.";
                Err(Problem::usage(format!("`{other}` is not a command"), hint).into())
            }
        }
    }

    /// In a container the workspace is the runner's user's, so git refuses it to us and to the programs.
    fn trust_workspace(&self) -> Result<()> {
        if self.workspace.metadata()?.uid() == nix::unistd::geteuid().as_raw() {
            return Ok(());
        }
        let path = self.workspace.to_string_lossy();
        let add_once = ["config", "--global", "--replace-all", "--fixed-value", "safe.directory", &path, &path];
        // An explicit command can do without git.
        if let Err(error) = (Git { dir: "/".into() }).run(add_once) {
            self.workflow.print(&format!("The workspace was not added to git's `safe.directory`: {error}"));
        }
        Ok(())
    }

    fn ask_to_save_cache(&self) -> Result<()> {
        if self.cache.as_ref().is_some_and(Cache::is_worth_saving) {
            self.workflow.output("save-cache", "true")?;
        }
        Ok(())
    }

    fn temp(&self) -> PathBuf {
        self.env.get("RUNNER_TEMP").map_or_else(std::env::temp_dir, PathBuf::from)
    }

    fn variable(&self, name: &str) -> &str {
        self.env.get(name).map_or("", String::as_str)
    }

    fn token(&self) -> Secret {
        Secret::new(self.inputs.text("github-token").unwrap_or_default())
    }

    fn github(&self) -> Result<(GitHub, RepoName)> {
        let api = self.env.get("GITHUB_API_URL").map_or("https://api.github.com", String::as_str);
        let mut github = GitHub::new(api, Auth::Token(self.token()))?;
        github.workflow_run = Some(self.variable("GITHUB_RUN_ID").to_owned());
        Ok((github, self.variable("GITHUB_REPOSITORY").parse()?))
    }

    fn run_link(&self) -> String {
        format!(
            "{}/{}/actions/runs/{}",
            self.variable("GITHUB_SERVER_URL"),
            self.variable("GITHUB_REPOSITORY"),
            self.variable("GITHUB_RUN_ID")
        )
    }

    fn runner(&self, root: PathBuf, cancel: CancellationToken) -> Result<Runner> {
        let workflow = self.workflow.clone();
        let log = Arc::new(move |line: &str| workflow.print(line));
        let mut runner = Runner::new(std::env::current_exe()?, root, self.env.clone(), log, cancel)?;
        if let Some(path) = self.path.get() {
            runner.env.insert("PATH".into(), path.clone());
        }
        if let Some(cache) = &self.cache {
            cache.offer_to(&mut runner);
        }
        runner.mask_environment();
        runner.mask(self.token().expose());
        if let Some(key) = self.inputs.text("record-key") {
            runner.mask(key);
        }
        runner.env.extend(
            self.inputs
                .text("cloud-url")
                .filter(|_| !runner.env.contains_key("PULUMI_BACKEND_URL"))
                .map(|url| ("PULUMI_BACKEND_URL".into(), url.into())),
        );
        Ok(runner)
    }

    async fn lock(&self, identity: &Identity, block: Option<&LockBlock>) -> Result<Lock> {
        let (lock, warning) = identity.lock(&self.tables, block).await?;
        if let Some(warning) = warning {
            self.workflow.command("warning", &warning.replace("`STACKTURN_LOCK_TABLE`", "the input `lock-table`"));
        }
        Ok(lock)
    }

    /// Errors as annotations, and the comment as the step's summary.
    fn show(&self, comment: &Comment, in_summary: bool) -> Result<()> {
        for (row, report) in comment.rows.iter().filter_map(|row| Some((row, row.report.as_ref()?))) {
            for annotation in &report.annotations {
                self.workflow.annotate(annotation);
            }
            if let Some(error) = report.errors.first() {
                self.workflow.command("error", &format!("{}: {error}", row.name));
            }
        }
        if in_summary { self.workflow.summary(comment) } else { Ok(()) }
    }
}
