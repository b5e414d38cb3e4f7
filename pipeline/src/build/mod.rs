//! Installs and builds a program before Pulumi starts, and before any lock is taken.

mod go;
mod memory;
mod typescript;

use std::{path::PathBuf, sync::LazyLock};

use anyhow::Result;
pub use memory::{Memory, OutOfMemory};
use regex_lite::Regex;
use stackturn_core::{
    digest,
    pools::{BuildMemory, Bytes},
    report::Annotation,
};
use stackturn_project::{
    paths,
    plan::{Build, Plan, Step},
};

use crate::runner::{Call, Finished, Runner};

/// An install, a build or a hook ended badly.
#[derive(Debug, thiserror::Error)]
#[error("`{command}` failed (exit code {code})")]
pub struct StepFailed {
    pub command: String,
    pub code: i32,
    pub output: String,
    pub annotations: Vec<Annotation>,
}

pub struct Builder<'a> {
    pub runner: &'a mut Runner,
    /// Where the compiler may keep its incremental state.
    pub cache: PathBuf,
    /// A folder that records finished steps, and the commit in the checkout. Without it every step runs.
    pub stamps: Option<(PathBuf, String)>,
    pub memory: Option<&'a Memory>,
    /// Give up at once on a build that is not expected to fit, because a larger pool can take it.
    pub may_move: bool,
    pub used: Option<BuildMemory>,
}

impl<'a> Builder<'a> {
    pub fn new(runner: &'a mut Runner, cache: PathBuf) -> Self {
        Self { runner, cache, stamps: None, memory: None, may_move: false, used: None }
    }

    pub async fn install(&mut self, plan: &Plan) -> Result<()> {
        self.prepare_go(plan);
        for step in &plan.install {
            let stamp = self.stamp(step);
            if stamp
                .as_ref()
                .is_some_and(|(file, value)| std::fs::read_to_string(file).is_ok_and(|found| found == *value))
            {
                continue;
            }
            // Removed first, so that an install that was cut short never passes for a finished one.
            if let Some((file, _)) = &stamp {
                let _ = std::fs::remove_file(file);
            }
            self.step(step, Vec::new()).await?;
            if let Some((file, value)) = stamp {
                std::fs::write(file, value)?;
            }
        }
        Ok(())
    }

    /// `variant` is whatever else a user's own build command could depend on.
    pub async fn build(&mut self, plan: &Plan, variant: &str) -> Result<()> {
        let Some(build) = &plan.build else { return Ok(()) };
        self.prepare_go(plan);
        let key = format!("{build:?}{}", if matches!(build, Build::Command(_)) { variant } else { "" });
        let stamp = self.stamps.as_ref().map(|(dir, commit)| (dir.join(digest([&key])), self.at_commit(commit)));
        let done = stamp.as_ref().and_then(|(file, value)| {
            std::fs::read_to_string(file).ok()?.strip_prefix(value.as_str()).map(|rest| rest == "checked")
        });
        let checked = match (done, build) {
            (Some(checked), _) => checked,
            (None, Build::Command(step)) => self.step(step, Vec::new()).await.map(|()| false)?,
            (None, Build::TypeScript(plan)) => typescript::build(self, plan).await?,
            (None, Build::Go { dir }) => go::build(self, dir).await.map(|()| false)?,
        };
        if checked {
            self.runner.env.insert("PULUMI_NODEJS_TRANSPILE_ONLY".into(), "true".into());
        }
        if let Some((file, value)) = stamp {
            std::fs::write(file, value + if checked { "checked" } else { "" })?;
        }
        Ok(())
    }

    /// Pulumi builds the program again, with flags that differ between its releases. These two are the only ones
    /// that change what Go caches, so setting them for both builds makes Pulumi's find everything compiled.
    fn prepare_go(&mut self, plan: &Plan) {
        if matches!(plan.build, Some(Build::Go { .. }))
            && self.runner.env.get("GOFLAGS").is_none_or(|flags| !flags.contains("-trimpath"))
        {
            self.runner.add_go_flags("-trimpath -buildvcs=false");
        }
    }

    /// A copy of the checkout starts with its stamps, but what was built for one place may hold absolute paths.
    fn at_commit(&self, commit: &str) -> String {
        digest([commit, &self.runner.root.display().to_string()])
    }

    fn stamp(&self, step: &Step) -> Option<(PathBuf, String)> {
        let (dir, commit) = self.stamps.as_ref()?;
        let name = digest(step.command.iter().chain([&step.dir]));
        Some((dir.join(name), step.inputs.clone().unwrap_or_else(|| self.at_commit(commit))))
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
        (used.peak, used.largest) =
            (used.peak.max(Bytes(finished.exit.peak)), used.largest.max(Bytes(finished.exit.largest)));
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
        Self {
            command: runner.redact(&step.shown()),
            code: finished.exit.code,
            output: finished.output.text(),
            annotations: finished.output.lines().filter_map(annotation).take(50).collect(),
        }
    }
}
