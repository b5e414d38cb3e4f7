//! Pulumi and its supervisor. Some names and values of resources mean something:
//!
//! - a name that starts with `db` holds data, and `output` is the stack's output;
//! - the value `broken` fails the program, and `rejected` fails only when it is applied;
//! - `$PROJECT/STACK` reads that stack's live output, and `time` differs in every pass;
//! - in that, `PROJECT/own` is the project's stack with the reader's own name;
//! - a name that starts with `protected` or `retained` has that option, and `stuck` cannot be deleted;
//! - the value `import` has that option, and no preview sees that of `import late`;
//! - a change from or to a value that starts with `key` is a replacement;
//! - a stack with a policy pack may have no value that starts with `public`;
//! - the value `sick` fails `hooks.verify`, until it is `well` by hand;
//! - a resource that was set to `denied` by hand cannot be read.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use stackturn_core::{
    CommitSha, StackId,
    changes::{Change, ChangeOp, Counts, PropertyChange, kind_and_name},
    config::Settings,
    history::{Note, Refreshed, Update, UpdateKind},
    policy::{Finding, Level},
    report::{PendingOperation, Report, Tracked},
    run::{FailedRun, Life, Op, Options, RecoveryPlan, Run, RunKind},
};
use stackturn_lock::{Holder, Lock, Permit};
use stackturn_pipeline::{
    deploy::{Hook, Lifecycle, Observer, Pass, PulumiStack, References, StateSummary},
    pulumi::NativeLock,
};
use stackturn_worker::{Built, Job, RunPreparer};

use super::{
    deletes, git,
    git::Files,
    judge,
    judge::UnderLock,
    stages,
    world::{Outside, Sabotage},
};

/// No one may ever be told that this resource has drifted.
pub const HALF_WRITTEN: &str = "half-written";
pub const LEASE: Duration = Duration::from_secs(30);
/// The value of an imported resource that the state only reads now.
pub(super) const LET_GO: &str = "import, let go";

/// An entry of the history with no details.
pub(super) fn update(kind: UpdateKind) -> Update {
    Update { kind, succeeded: true, is_partial: false, message: String::new(), counts: Counts::default(), note: None }
}

pub struct Program {
    pub(super) outside: Outside,
    pub(super) stack: StackId,
    source: Files,
    has_packs: bool,
    has_verify_hook: bool,
    pub(super) kind: RunKind,
    pub(super) options: Options,
    /// The server's run, which is judged. The Action has none.
    run: Option<Run>,
    /// How things stood when the state was first looked at.
    under_lock: Mutex<UnderLock>,
}

impl Outside {
    pub fn lock(&self, stack: &str) -> Lock {
        Lock { table: std::sync::Arc::new(self.clone()), id: stack.to_owned(), lease: LEASE }
    }

    /// Changes a stack. Like the supervisor it goes on when its caller crashes or freezes, until the permit lapses.
    pub async fn write(
        &self,
        stack: &str,
        who: String,
        resources: Files,
        entry: Update,
        permit: &Permit,
    ) -> Result<()> {
        let obeys = self.0.sabotage != Some(Sabotage::LeaseCheck);
        ensure!(permit.is_valid() || !obeys, "the lock was lost");
        self.note(format!("{who} writes {stack}"));
        let other = self.state().writers.insert(stack.to_owned(), who.clone());
        self.state().check(other.is_none(), || format!("promise 1: {who} and {other:?} both write {stack}"));
        *self.state().writes.entry(stack.to_owned()).or_default() += 1;
        let outside = self.clone();
        let permit = permit.clone();
        let stack = stack.to_owned();
        let update = tokio::spawn(async move {
            let finished = tokio::select! {
                biased;
                () = permit.lapsed(), if obeys => false,
                () = outside.wait_up_to(60_000) => true,
            };
            if !finished {
                let kill_at = permit.term.borrow().kill_at;
                tokio::time::sleep_until(kill_at).await;
            }
            outside.state().writers.remove(&stack);
            *outside.state().writes.entry(stack.clone()).or_default() += 1;
            // Pulumi adds the entry last.
            if finished {
                outside.state().histories.entry(stack.clone()).or_default().push(entry);
            }
            outside.state().deployed.insert(stack, resources);
            finished
        });
        if update.await? { Ok(()) } else { bail!("it was killed") }
    }
}

#[async_trait]
impl RunPreparer for Outside {
    async fn build(&self, job: Job<'_>, _: &dyn Observer) -> Result<Built> {
        self.wait_up_to(10_000).await;
        let run = job.run;
        self.state().job_runs.push(run.clone());
        let commit = self.state().git.code(run.source.base.as_ref(), &run.source.head)?;
        let template = format!("{}/{}", run.stack.id.project(), run.settings.config_stack(&run.stack.id));
        let folder = self.state().git.files(&commit).get(&template).cloned();
        ensure!(folder.as_ref() == Some(&run.stack.dir), "there is no project in `{}`", run.stack.dir);
        let program = Program {
            run: Some(run.clone()),
            ..Program::new(self, &run.stack.id, &run.settings, &commit, &run.kind, &run.options)
        };
        let lock = run.op().changes_state().then(|| self.lock(run.stack.id.as_str()));
        Ok(Built { pulumi: Box::new(program), lock, other_lock: None, check: None, keep: Box::new(()) })
    }
}

impl Program {
    pub fn new(
        outside: &Outside,
        stack: &StackId,
        settings: &Settings,
        commit: &CommitSha,
        kind: &RunKind,
        options: &Options,
    ) -> Self {
        let mut state = outside.state();
        if kind.op().changes_state() && kind.review().is_none() {
            state.credentialed.push(commit.clone());
        }
        let template = format!("{}/{}", stack.project(), settings.config_stack(stack));
        let mut source = git::resources(state.git.files(commit), &template);
        for value in source.values_mut() {
            *value = value.replace("/own", &format!("/{}", stack.stack()));
        }
        Self {
            outside: outside.clone(),
            stack: stack.clone(),
            source,
            has_packs: !settings.policy.packs.is_empty(),
            has_verify_hook: settings.hooks.verify.is_some(),
            kind: kind.clone(),
            options: options.clone(),
            run: None,
            under_lock: Mutex::default(),
        }
    }

    pub fn read_stacks(&self) -> BTreeSet<String> {
        self.source.values().filter_map(|value| Some(format!("organization/{}", value.strip_prefix('$')?))).collect()
    }

    pub(super) fn live(&self, stack: &str) -> Files {
        self.outside.state().deployed.get(stack).cloned().unwrap_or_default()
    }

    /// A repair has targets. Those of other runs are not imitated.
    fn covers(&self, name: &str) -> bool {
        self.kind.repair().is_none() || self.options.targets.iter().any(|urn| urn.ends_with(&format!("::{name}")))
    }

    /// The state, with the resources that the run covers taken from `other`.
    fn state_with(&self, other: Files) -> Files {
        let mut resources = self.live(self.stack.as_str());
        resources.retain(|name, _| !self.covers(name));
        resources.extend(other.into_iter().filter(|(name, _)| self.covers(name)));
        resources
    }

    pub(super) fn urn(&self, name: &str) -> String {
        let kind = if name.starts_with("db") { "aws:rds/instance:Instance" } else { "test:index:Thing" };
        format!("urn:pulumi:{}::{}::{kind}::{name}", self.stack.stack(), self.stack.project())
    }

    fn real(&self) -> Files {
        self.outside.state().real(self.stack.as_str())
    }

    /// The error is the program's.
    fn wanted(&self, op: Op) -> Result<Files, String> {
        match op {
            Op::Destroy => return Ok(Files::new()),
            Op::Recover => return Ok(self.live(self.stack.as_str())),
            Op::Refresh | Op::Drift => return Ok(self.real()),
            Op::Preview | Op::Up | Op::State | Op::Secret | Op::Hook | Op::Verify => {}
        }
        self.evaluate(|upstream| self.live(upstream).remove("output"))
    }

    /// Runs the program. `output_of` is asked with a stack's name.
    pub(super) fn evaluate(&self, output_of: impl Fn(&str) -> Option<String>) -> Result<Files, String> {
        let mut wanted = self.source.clone();
        for (name, value) in &mut wanted {
            if value == "broken" {
                return Err(format!("`{name}` is broken"));
            } else if value == "time" {
                *value = format!("minute {}", self.outside.now().0 / 60_000 % 1000);
            } else if let Some(upstream) = value.strip_prefix('$') {
                *value = output_of(upstream).ok_or(format!("`{upstream}` has no output"))?;
            }
        }
        Ok(self.state_with(wanted))
    }

    fn sees_imports(&self) -> bool {
        self.outside.0.sabotage != Some(Sabotage::Imports)
    }

    /// From the state or, if it `refreshes`, from the real resources.
    pub(super) fn report(&self, op: Op, wanted: &Files, refreshes: bool) -> Report {
        let is_refresh = matches!(op, Op::Refresh | Op::Drift);
        let state = self.live(self.stack.as_str());
        let live = if refreshes { self.state_with(self.real()) } else { state.clone() };
        let mut report = Report { references: self.read_stacks(), ..Report::default() };
        for (name, value) in wanted.iter().filter(|(_, value)| self.has_packs && value.starts_with("public")) {
            report.findings.push(Finding {
                urn: self.urn(name),
                level: Level::Mandatory,
                pack: "house-rules".into(),
                rule: "nothing-public".into(),
                message: format!("Its value is {value}."),
                accepted_by: None,
                exception: None,
            });
        }
        let imported = wanted.iter().filter(|(name, value)| *value == "import" && !state.contains_key(*name));
        report.imports.extend(imported.map(|(name, _)| (self.urn(name), name.clone())));
        report.outputs.extend(wanted.get("output").map(|value| ("output".into(), value.as_str().into())));
        for name in live.keys().chain(wanted.keys()).collect::<BTreeSet<_>>() {
            let old = live.get(name);
            let new = wanted.get(name);
            let property = |path: &str| PropertyChange {
                path: path.into(),
                old: old.cloned().map(Into::into),
                new: new.cloned().map(Into::into),
            };
            let op = match (old, new) {
                _ if old == new => continue,
                _ if name == "output" => {
                    report.output_changes.push(property(name));
                    continue;
                }
                (None, Some(new)) if new == "import" && self.sees_imports() => ChangeOp::Import,
                (None, _) => ChangeOp::Create,
                (_, None) => ChangeOp::Delete,
                (Some(old), Some(new)) if !is_refresh && (old.starts_with("key") || new.starts_with("key")) => {
                    ChangeOp::Replace
                }
                _ => ChangeOp::Update,
            };
            report.changes.push(Change {
                properties: if op == ChangeOp::Delete { Vec::new() } else { vec![property("value")] },
                recreated: op == ChangeOp::Create && state.contains_key(name),
                ..Change::new(self.urn(name), op)
            });
        }
        report
    }

    async fn refresh(&self) -> Pass {
        let mut expected = self.live(self.stack.as_str());
        self.outside.wait_up_to(8000).await;
        let time = self.outside.state().preview_time;
        tokio::time::sleep(time).await;
        let mut real = self.real();
        if real.values().any(|value| value == "denied") {
            return self.failure("the cloud denied a read".into());
        }
        // What a deploy has changed meanwhile, or is changing, looks like drift.
        expected.retain(|name, value| self.live(self.stack.as_str()).get(name) != Some(value));
        if !expected.is_empty() || self.outside.state().writers.contains_key(self.stack.as_str()) {
            real.insert(HALF_WRITTEN.into(), "1".into());
        }
        Pass::Done(self.report(Op::Drift, &real, false))
    }

    pub(super) fn failure(&self, error: String) -> Pass {
        Pass::Failed(Report { references: self.read_stacks(), ..Report::failure(error) })
    }
}

#[async_trait]
impl PulumiStack for Program {
    fn lifecycle(&self) -> &dyn Lifecycle {
        self
    }

    fn references(&self) -> &dyn References {
        self
    }

    async fn inspect(&self) -> Result<StateSummary> {
        if let Some(run) = &self.run {
            *self.under_lock.lock().unwrap() = UnderLock::of(&mut self.outside.state(), run);
        }
        let state = self.outside.state();
        let stack = self.stack.as_str();
        let writes = state.writes.get(stack).copied().unwrap_or(0);
        let mut summary = StateSummary { digest: Some(writes.to_string()), ..StateSummary::default() };
        for (name, value) in state.deployed.get(stack).into_iter().flatten() {
            let tracked = Tracked {
                is_abstract: name == "output",
                is_protected: name.starts_with("protected"),
                is_retained: name.starts_with("retained"),
                is_imported: value.starts_with("import") && self.sees_imports(),
                is_external: value == LET_GO,
                ..Tracked::default()
            };
            summary.resources.insert(self.urn(name), tracked);
        }
        if self.kind.op() == Op::Drift && state.writers.contains_key(stack) {
            summary.pending.push(PendingOperation { action: "updating".into(), urn: String::new() });
        }
        Ok(summary)
    }

    async fn preview_code(&self, _: Option<&Permit>) -> Result<Pass> {
        Ok(self
            .wanted(Op::Up)
            .map_or_else(|error| self.failure(error), |wanted| Pass::Done(self.report(Op::Up, &wanted, false))))
    }

    async fn native_locks(&self, _: &Permit) -> Result<Vec<NativeLock>> {
        Ok(Vec::new())
    }

    async fn preview(&self, op: Op, _: Option<&Permit>) -> Result<Pass> {
        if op == Op::Drift {
            return Ok(self.refresh().await);
        }
        let mut report = match self.wanted(op) {
            Ok(wanted) => self.report(op, &wanted, self.options.flags.refresh),
            Err(error) => return Ok(self.failure(error)),
        };
        let exists = self.outside.state().deployed.contains_key(self.stack.as_str());
        report.is_uncreated = !exists && matches!(self.options.life, Life::New(_));
        if let Some(run) = self.run.as_ref().filter(|run| run.kind.repair().is_none()) {
            let mut state = self.outside.state();
            // An attempt that was given up for lost may still preview, and its report is the one not used.
            state
                .previews
                .entry(run.id.clone())
                .or_default()
                .extend(report.changes.iter().map(|change| change.urn.clone()));
            state.previewed.insert((run.source.head.clone(), self.stack.to_string()));
        }
        self.outside.wait_up_to(8000).await;
        let time = self.outside.state().preview_time;
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        Ok(Pass::Done(report))
    }

    async fn apply(&self, op: Op, accepted: &[Finding], note: Option<&Note>, permit: &Permit) -> Result<Pass> {
        ensure!(permit.is_valid() || self.outside.0.sabotage == Some(Sabotage::LeaseCheck), "the lock was lost");
        let mut wanted = match self.wanted(op) {
            Ok(wanted) => wanted,
            Err(error) => return Ok(self.failure(error)),
        };
        let rejected: Vec<_> = wanted.extract_if(.., |_, value| value == "rejected").collect();
        for (name, _) in &rejected {
            // An update that the cloud rejects leaves the resource as it was.
            wanted.extend(self.live(self.stack.as_str()).remove_entry(name));
        }
        let mut report = self.report(op, &wanted, self.options.flags.refresh);
        for finding in &mut report.findings {
            ensure!(
                op != Op::Up || accepted.iter().any(|ours| ours.urn == finding.urn),
                "a mandatory policy has stopped the update"
            );
            finding.level = Level::Advisory;
        }
        let mut imports = Vec::new();
        for change in
            report.changes.iter_mut().filter(|change| matches!(change.op, ChangeOp::Create | ChangeOp::Import))
        {
            let name = kind_and_name(&change.urn).1;
            if wanted[name].starts_with("import") {
                imports.push(name.to_owned());
                change.op = if self.sees_imports() { ChangeOp::Import } else { ChangeOp::Create };
            }
        }
        if let Some(run) = &self.run {
            let mut state = self.outside.state();
            stages::apply(&mut state, run, &self.source);
            deletes::apply(&mut state, run, &report.changes, &imports);
            judge::apply(&mut state, run, &report, &self.under_lock.lock().unwrap());
            judge::repair(&mut state, run, &report, &wanted, &self.under_lock.lock().unwrap());
        }
        if self.kind.review().is_some() {
            judge::review_change(&mut self.outside.state(), &self.stack);
        }
        let before = self.live(self.stack.as_str());
        let refreshes = op == Op::Refresh || self.options.flags.refresh;
        for name in before.keys().filter(|name| self.covers(name)) {
            if refreshes || before.get(name) != wanted.get(name) {
                self.outside.state().by_hand.remove(&format!("{}/{name}", self.stack));
            }
        }
        let who = self.run.as_ref().map_or("a job".into(), |run| run.id.to_string());
        let kind = match op {
            Op::Up => UpdateKind::Up,
            Op::Destroy => UpdateKind::Destroy,
            _ => UpdateKind::Refresh,
        };
        let entry = Update {
            succeeded: rejected.is_empty(),
            is_partial: !self.options.targets.is_empty(),
            counts: report.counts(),
            note: note.cloned(),
            ..update(kind)
        };
        self.outside.write(self.stack.as_str(), who, wanted, entry, permit).await?;
        report.errors.extend(rejected.iter().map(|(name, _)| format!("the cloud rejected `{name}`")));
        Ok(if rejected.is_empty() { Pass::Done(report) } else { Pass::Failed(report) })
    }

    async fn add_afterword(&self, refreshed: Option<Refreshed>, permit: &Permit) {
        if refreshed.is_some() && permit.is_valid() {
            let note = Some(Note::Afterword { refreshed, secrets: None });
            let entry = Update { is_partial: true, note, ..update(UpdateKind::Refresh) };
            self.outside.state().histories.entry(self.stack.to_string()).or_default().push(entry);
        }
    }

    async fn on_failure(&self, failed: &FailedRun) -> Result<()> {
        self.outside.state().failure_hooks.push(format!("{} {} {}", self.stack, failed.op, failed.outcome));
        Ok(())
    }

    fn has_verify_hook(&self) -> bool {
        self.has_verify_hook
    }

    async fn hook(&self, hook: Hook, _: &Permit) -> Result<()> {
        if hook == Hook::Verify {
            return stages::verify(&self.outside, self.stack.as_str(), &self.source);
        }
        let fails = matches!(hook, Hook::AfterUp) && self.source.values().any(|value| value == "fails after_up");
        ensure!(!fails, "the smoke test has failed");
        Ok(())
    }

    async fn recover(&self, _: &RecoveryPlan, _: &[Holder], _: &Permit, _: &dyn Observer) -> Result<(Pass, String)> {
        Ok((Pass::Done(Report::default()), "No operation was pending.".into()))
    }
}
