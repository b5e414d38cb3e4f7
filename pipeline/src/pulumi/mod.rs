//! The real Pulumi CLI, for one stack.

mod adopt;
mod config;
mod copy;
mod create;
mod drift;
mod edit;
mod empty_state;
mod history;
mod lifecycle;
mod native_lock;
mod operation;
mod policy;
mod recover;
mod references;
mod renamed;
mod run_program;
mod stack;
mod state;
mod stored_secrets;
mod template_secrets;

use crate::deploy::References;
use run_program::Operation;
use stackturn_core::StackId;
use stackturn_core::changes::ChangeOp;
use stackturn_core::config::RunProgram;
use stackturn_core::policy::Finding;
use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use serde_json::Value;
use stackturn_core::{
    config::Hooks,
    history::{Note, Refreshed},
    plugin::Plugin,
    run::{FailedRun, Flags, Op, RecoveryPlan},
};
use stackturn_lock::{Holder, Permit};
use stackturn_project::plan::Step;
use tokio::sync::{Mutex, watch};

use crate::{
    build::StepFailed,
    deploy::{Editor, Hook, Lifecycle, Observer, Pass, PulumiStack, StateSummary},
    runner::{Call, Finished, Runner, words},
};
use empty_state::EmptyState;

pub use create::Creation;
pub(crate) use lifecycle::Unmade;
pub use native_lock::NativeLock;
pub(crate) use policy::InstalledPack;
pub(crate) use renamed::Origin;
pub use stack::Identity;
pub(crate) use stored_secrets::{Knowledge, SecretsInState};

pub struct Pulumi {
    pub runner: Runner,
    /// The project's folder in the checkout.
    pub dir: String,
    /// As `--stack` takes it.
    pub stack: String,
    /// A copy of the stack file, so that no run edits the checkout.
    pub config_file: Option<String>,
    pub hooks: Hooks,
    /// The default branch's policy packs, and for a preview those that its commit has changed.
    pub(crate) packs: Vec<InstalledPack>,
    pub(crate) proposed_packs: Vec<InstalledPack>,
    /// For every operation.
    pub targets: Vec<String>,
    pub flags: Flags,
    pub run_program: RunProgram,
    /// The project file has `refresh: always`.
    pub always_refreshes: bool,
    /// Set once an operation has worked only with the program, so that the later ones agree with it.
    needs_program: AtomicBool,
    /// For the operation that was asked for, and not for the preview that checks it.
    pub arguments: Vec<String>,
    /// Create the stack if it is missing.
    pub create: Option<Creation>,
    /// Where a former name is looked for if the stack is missing.
    pub(crate) origin: Option<Origin>,
    /// Set for a review stack, which may not exist until its run has the lock.
    pub(crate) review: Option<Unmade>,
    /// The project's, such as `nodejs`.
    pub(crate) runtime: String,
    /// The project file's `backend.url`.
    pub(crate) project_backend: Option<String>,
    /// Set, to the stack, if its preview is to find out whether a secret output changes.
    pub(crate) compares_secrets: Option<StackId>,
    encrypted: Option<stackturn_core::stack_file::Encrypted>,
    /// Set while the backend is a scratch folder, as when a stack that the real one lacks is previewed.
    empty_state: Option<EmptyState>,
    pub(crate) stored_secrets: SecretsInState,
    /// Set while our own type check stands in for Pulumi's.
    pub skips_type_check: Arc<AtomicBool>,
    /// Held by an operation until its first event. Until then it may be creating the stack or the backend's own files,
    /// and a second Pulumi would find those half written.
    opening: Mutex<()>,
    /// The plugins of the providers that its operations have shown.
    pub plugins: watch::Sender<BTreeSet<Plugin>>,
}

impl Pulumi {
    pub fn new(runner: Runner, dir: &str, stack: &str) -> Self {
        let dir = dir.to_owned();
        let stack = stack.to_owned();
        Self {
            runner,
            dir,
            stack,
            config_file: None,
            hooks: Hooks::default(),
            packs: Vec::new(),
            proposed_packs: Vec::new(),
            targets: vec![],
            flags: Flags::default(),
            run_program: RunProgram::Never,
            always_refreshes: false,
            needs_program: AtomicBool::new(false),
            arguments: vec![],
            create: None,
            origin: None,
            review: None,
            runtime: String::new(),
            project_backend: None,
            compares_secrets: None,
            encrypted: None,
            empty_state: None,
            stored_secrets: SecretsInState::default(),
            skips_type_check: Arc::default(),
            opening: Mutex::new(()),
            plugins: watch::Sender::default(),
        }
    }

    /// `pulumi ARGUMENTS` for this stack. An empty `stack` means the selected one.
    pub fn call<'a>(&'a self, arguments: &[&str]) -> Call<'a> {
        let mut command = words(["pulumi", "--non-interactive", "--color=never"]);
        command.extend(arguments.iter().map(|word| (*word).to_owned()));
        let takes_stack = !matches!(arguments, ["whoami", ..] | ["stack", "ls", ..]);
        if takes_stack && !self.stack.is_empty() {
            command.push(format!("--stack={}", self.stack));
        }
        let env = vec![
            ("PULUMI_SKIP_UPDATE_CHECK", "true".into()),
            // Without it, a stack file that has no salt gets a new one on every run.
            ("PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER", "true".into()),
        ];
        Call { command, dir: &self.dir, env, capture: true, ..Call::default() }
    }

    fn flags_and(&self, op: Op, arguments: &[String]) -> Vec<String> {
        [&self.flags.arguments(op), arguments].concat()
    }

    async fn preview_as_asked(&self, permit: Option<&Permit>) -> Result<Pass> {
        let mut flags = self.flags_and(Op::Preview, &self.arguments);
        let Some(own) = &self.compares_secrets else { return self.preview_with_packs(&flags, permit).await };
        flags.push(format!("--save-plan={}", self.plan_file()?));
        let mut pass = self.preview_with_packs(&flags, permit).await?;
        if let Pass::Done(report) = &mut pass
            && let Err(error) = self.add_planned_secrets(own, report).await
        {
            report.warnings.push(format!("It is not known whether a secret output changes: {error:#}"));
        }
        Ok(pass)
    }

    /// Runs a command that must succeed, and returns its raw stdout. A missing stack is created if that is wanted.
    pub async fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut finished = self.runner.run(self.call(arguments)).await?;
        if self.created_missing_stack(&finished).await? {
            finished = self.runner.run(self.call(arguments)).await?;
        }
        succeeded(finished)
    }

    /// The stack's state. Reading it never creates the stack.
    pub async fn export(&self) -> Result<Value> {
        drop(self.opening.lock().await);
        self.state(None).await
    }

    /// Pulumi needs these to change or delete what the stack has now.
    pub async fn plugins_in_state(&self) -> Result<Vec<Plugin>> {
        Ok(list(&self.export().await?, "resources").filter_map(Plugin::of_provider).collect())
    }

    pub async fn run_hook(&self, script: &str, env: Vec<(&str, String)>, permit: Option<&Permit>) -> Result<()> {
        let step = Step::shell(&self.dir, script);
        self.runner.say(&format!("==> {}", step.shown()));
        let finished = self
            .runner
            .run(Call { command: step.command.clone(), dir: &self.dir, env, permit, ..Call::default() })
            .await?;
        if finished.exit.code == 0 { Ok(()) } else { Err(StepFailed::new(&self.runner, &step, &finished).into()) }
    }
}

/// Stderr from its first error on. Before that, Pulumi may say that it is logging in, or warn.
fn error_text(finished: &Finished) -> String {
    let stderr = finished.stderr.text();
    match stderr.find("\nerror: ") {
        Some(at) if !stderr.starts_with("error: ") => stderr[at + 1..].to_owned(),
        _ if stderr.starts_with("Logging in using") => stderr.lines().skip(1).collect::<Vec<_>>().join("\n"),
        _ => stderr,
    }
}

fn lacks_stack(finished: &Finished) -> bool {
    finished.exit.code != 0 && error_text(finished).starts_with("error: no stack named")
}

pub fn succeeded(finished: Finished) -> Result<Vec<u8>> {
    match (finished.exit.code, error_text(&finished)) {
        (0, _) => Ok(finished.stdout),
        (code, stderr) if stderr.is_empty() => Err(anyhow!("Pulumi exited with code {code} and no message")),
        (_, stderr) => Err(anyhow!("{}", stderr.trim_start_matches("error: "))),
    }
}

fn list<'a>(state: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    state["deployment"][name].as_array().into_iter().flatten()
}

#[async_trait]
impl PulumiStack for Pulumi {
    fn lifecycle(&self) -> &dyn Lifecycle {
        self
    }

    fn references(&self) -> &dyn References {
        self
    }

    fn editor(&self) -> Option<&dyn Editor> {
        Some(self)
    }

    async fn inspect(&self) -> Result<StateSummary> {
        Ok(state::summary(&self.export().await?, &self.runner.redactor.borrow()))
    }

    async fn native_locks(&self, permit: &Permit) -> Result<Vec<NativeLock>> {
        self.probe_lock(permit).await
    }

    async fn preview(&self, op: Op, permit: Option<&Permit>) -> Result<Pass> {
        match op {
            Op::Destroy => self.perform(Operation::Preview(op), &self.flags.arguments(op), permit).await,
            Op::Drift => self.preview_refresh().await,
            Op::Preview if self.empty_state.is_some() => self.preview_uncreated().await,
            Op::Preview => self.preview_as_asked(permit).await,
            _ => self.preview_with_packs(&self.flags.arguments(Op::Preview), permit).await,
        }
    }

    async fn preview_code(&self, permit: Option<&Permit>) -> Result<Pass> {
        // The project file can turn the refresh on.
        let mut pass = self.preview_with_packs(&words(["--refresh=false"]), permit).await?;
        if let Pass::Done(report) = &mut pass {
            // A provider's own new token is no change of the code's.
            report
                .changes
                .retain(|change| !(change.op == ChangeOp::Update && change.kind().starts_with("pulumi:providers:")));
        }
        Ok(pass)
    }

    async fn apply(&self, op: Op, accepted: &[Finding], note: Option<&Note>, permit: &Permit) -> Result<Pass> {
        let mut flags = self.with_packs(&self.packs, accepted, &self.flags_and(op, &self.arguments)).await?;
        flags.extend(note.map(history::note_flag));
        self.perform(Operation::Apply(op), &flags, Some(permit)).await
    }

    async fn add_afterword(&self, refreshed: Option<Refreshed>, permit: &Permit) {
        if let Err(error) = self.write_afterword(refreshed, permit).await {
            self.runner.say(&format!("warning: no note was added to the stack's history: {error:#}"));
        }
    }

    async fn on_failure(&self, failed: &FailedRun) -> Result<()> {
        let Some(script) = &self.hooks.on_failure else { return Ok(()) };
        let env = vec![
            ("STACKTURN_OUTCOME", failed.outcome.to_string()),
            ("STACKTURN_MESSAGE", failed.message.replace('\0', "")),
            ("STACKTURN_ACTOR", failed.actor.clone()),
            ("STACKTURN_COMMIT", failed.commit.to_string()),
            ("STACKTURN_LINK", failed.link.clone().unwrap_or_default()),
        ];
        self.run_hook(script, env, None).await
    }

    fn has_verify_hook(&self) -> bool {
        self.hooks.verify.is_some()
    }

    async fn hook(&self, hook: Hook, permit: &Permit) -> Result<()> {
        let script = match hook {
            Hook::BeforeUp => &self.hooks.before_up,
            Hook::AfterUp => &self.hooks.after_up,
            Hook::Verify => &self.hooks.verify,
        };
        let Some(script) = script else { return Ok(()) };
        let mut env = Vec::new();
        if hook == Hook::Verify {
            let outputs = self.ask(&["stack", "output", "--json"]).await?;
            env.push(("STACKTURN_OUTPUTS", self.runner.scratch_file("outputs.json", &outputs)?.0));
        }
        self.run_hook(script, env, Some(permit)).await
    }

    async fn recover(
        &self,
        plan: &RecoveryPlan,
        dead: &[Holder],
        permit: &Permit,
        observer: &dyn Observer,
    ) -> Result<(Pass, String)> {
        self.settle(plan, dead, permit, observer).await
    }
}
