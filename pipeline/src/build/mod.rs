//! Installs and builds a program before Pulumi starts, and before any lock is taken.

mod go;
pub(crate) mod go_program;
mod memory;
mod typescript;

use std::sync::LazyLock;

use anyhow::Result;
pub use memory::{Memory, OutOfMemory};
use regex_lite::Regex;
use stackturn_core::{
    pools::{BuildMemory, Bytes},
    report::Annotation,
};
use stackturn_project::{
    paths,
    plan::{Build, Plan, Step},
};
pub use typescript::{Coverage, TRANSPILE_ONLY, can_check};

use crate::runner::{Call, Finished, Runner};

const OLD_BUN: &str = "Bun before 1.4 lists every folder above the program, which a confined program may not do. \
                       Use Bun 1.4 or later.";

/// An install, a build or a hook ended badly.
#[derive(Debug, thiserror::Error)]
#[error("`{command}` failed (exit code {code})")]
pub struct StepFailed {
    pub command: String,
    pub code: i32,
    pub output: String,
    pub annotations: Vec<Annotation>,
    /// They may be the cause.
    pub warnings: Vec<String>,
}

pub struct Builder<'a> {
    pub runner: &'a mut Runner,
    /// No earlier build has left anything in the checkout.
    pub is_clean: bool,
    pub memory: Option<&'a Memory>,
    /// Give up at once on a build that is not expected to fit, because a larger pool can take it.
    pub may_move: bool,
    pub used: Option<BuildMemory>,
}

impl<'a> Builder<'a> {
    pub fn new(runner: &'a mut Runner) -> Self {
        Self { runner, is_clean: false, memory: None, may_move: false, used: None }
    }

    pub async fn install(&mut self, plan: &Plan) -> Result<()> {
        self.prepare_go(plan);
        for step in &plan.install {
            self.step(step, Vec::new()).await?;
        }
        Ok(())
    }

    /// [`Self::compile`], and then the type check. Pulumi is spared doing either again.
    pub async fn build(&mut self, plan: &Plan) -> Result<()> {
        self.compile(plan).await?;
        if let Some(Build::Go { dir }) = &plan.build {
            go_program::hand_over(self.runner, dir, go_program::Sources::MayChange)?;
        }
        if let Some(check) = plan.type_check().filter(|check| can_check(self.runner, check))
            && self.check_types(check).await? == Coverage::Whole
        {
            self.runner.env.insert(TRANSPILE_ONLY.into(), "true".into());
        }
        Ok(())
    }

    pub async fn compile(&mut self, plan: &Plan) -> Result<()> {
        self.prepare_go(plan);
        match &plan.build {
            None => Ok(()),
            Some(Build::Command(step)) => self.step(step, Vec::new()).await,
            Some(Build::TypeScript(plan)) => self.compile_typescript(plan).await,
            Some(Build::Go { dir }) => go::build(self, dir).await,
        }
    }

    /// Pulumi may build the program again, with flags that differ between its releases. These two are the only ones
    /// that change what Go caches, so setting them for both builds makes Pulumi's find everything compiled.
    pub(crate) fn prepare_go(&mut self, plan: &Plan) {
        if matches!(plan.build, Some(Build::Go { .. }))
            && self.runner.env.get("GOFLAGS").is_none_or(|flags| !flags.contains("-trimpath"))
        {
            self.runner.add_go_flags("-trimpath -buildvcs=false");
        }
    }

    async fn step(&mut self, step: &Step, env: Vec<(&str, String)>) -> Result<()> {
        let shown = step.shown();
        self.runner.say(&format!("==> {shown}"));
        let memory_limit = self.memory.map(Memory::kill_above);
        let finished = self
            .runner
            .run(Call { command: step.command.clone(), dir: &step.dir, env, memory_limit, ..Call::default() })
            .await?;
        let used = self.used.get_or_insert_default();
        used.peak = used.peak.max(Bytes(finished.exit.peak));
        used.largest = used.largest.max(Bytes(finished.exit.largest));
        if finished.exit.code == 0 {
            return Ok(());
        }
        match memory::ran_out(&finished).filter(|_| !self.runner.cancel.is_cancelled()) {
            Some(out_of_memory) => Err(out_of_memory.into()),
            None => Err(StepFailed::new(self.runner, step, &finished).into()),
        }
    }
}

impl StepFailed {
    pub fn new(runner: &Runner, step: &Step, finished: &Finished) -> Self {
        // tsc's `file(line,column): error …`, and Go's `file:line:column: …`.
        static ERROR: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:(.+)\((\d+),\d+\): error (TS.*)|(\S.*\.go):(\d+):(?:\d+:)? (.*))$")
                .expect("the pattern is valid")
        });
        let annotation = |line: &str| {
            let found: Vec<_> = ERROR.captures(line)?.iter().skip(1).flatten().map(|part| part.as_str()).collect();
            let path = paths::resolve(&step.dir, found[0]).filter(|path| !path.contains("node_modules/"))?;
            Some(Annotation { path, line: found[1].parse().ok()?, message: found[2].to_owned() })
        };
        let mut warnings = runner.warnings.clone();
        if finished.output.lines().any(|line| line.contains("(CouldntReadCurrentDirectory)")) {
            warnings.push(OLD_BUN.into());
        }
        Self {
            command: runner.redact(&step.shown()),
            code: finished.exit.code,
            output: finished.output.text(),
            annotations: finished.output.lines().filter_map(annotation).take(50).collect(),
            warnings,
        }
    }
}
