//! `tsc`, as the project installed it, and the type check of a ts-node program.

use std::path::{Path, PathBuf};

use anyhow::Result;
use stackturn_core::Problem;
use stackturn_project::{
    paths,
    plan::{Check, Step, TypeScript},
};

use super::{Builder, StepFailed};
use crate::runner::{Runner, words};

/// Set to `true`, it turns Pulumi's own type check off.
pub const TRANSPILE_ONLY: &str = "PULUMI_NODEJS_TRANSPILE_ONLY";
/// Large declarations, such as AWS's, fill Node's small young heap over and over, and collecting it takes both cores.
const LARGER_HEAP: &str = "--max-semi-space-size=128";
const CHECK_SCRIPT: &str = include_str!("type-check.js");
const SDK_PARTS_SCRIPT: &str = include_str!("sdk-parts.js");
/// How that script ends when Pulumi would refuse the program.
const REFUSED: i32 = 2;

/// What a type check that found no error is worth.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// It covered all that Pulumi's would, so that one can be turned off.
    Whole,
    Partial,
}

/// False if the user has decided about Pulumi's check, or there is no SDK to check with.
pub fn can_check(runner: &Runner, check: &Check) -> bool {
    let has_sdk = runner.root.join(&check.dir).ancestors().any(|dir| dir.join("node_modules/@pulumi/pulumi").exists());
    has_sdk && !runner.env.contains_key(TRANSPILE_ONLY)
}

fn tsc(compiler: &Path, arguments: &[&str]) -> Step {
    let mut command = words(["node", LARGER_HEAP, &compiler.display().to_string()]);
    command.extend(arguments.iter().map(|word| (*word).to_owned()));
    command.extend(words(["--pretty", "false"]));
    Step { dir: String::new(), command }
}

impl Builder<'_> {
    fn compiler(&self, plan: &TypeScript) -> Result<PathBuf, Problem> {
        let start = self.runner.root.join(&plan.dir);
        let mut places = start.ancestors().map(|dir| dir.join("node_modules/typescript/bin/tsc"));
        places.find(|tsc| tsc.exists()).ok_or_else(|| {
            Problem::new(
                format!("TypeScript is not installed for `{}`", paths::shown(&plan.dir)),
                "Add `typescript` to its devDependencies and install them, or set `build` in `stackturn.yaml`.",
            )
        })
    }

    pub(super) async fn compile_typescript(&mut self, plan: &TypeScript) -> Result<()> {
        if plan.build.is_empty() {
            return Ok(());
        }
        let compiler = self.compiler(plan)?;
        if !self.is_clean {
            for (out, sources) in &plan.outputs {
                remove_orphans(&self.runner.root, out, sources);
            }
        }
        for project in &plan.build {
            self.step(&tsc(&compiler, &["--build", &format!("./{project}")]), Vec::new()).await?;
        }
        Ok(())
    }

    pub(crate) async fn check_types(&mut self, check: &Check) -> Result<Coverage> {
        let (sdk_parts, _) = self.runner.scratch_file("sdk-parts.cjs", SDK_PARTS_SCRIPT.as_bytes())?;
        let command = words(["node", LARGER_HEAP, "--eval", CHECK_SCRIPT, "type-check", &check.main, &sdk_parts]);
        let env = check.tsconfig.iter().map(|file| ("PULUMI_NODEJS_TSCONFIG_PATH", file.clone())).collect();
        match self.step(&Step { dir: check.dir.clone(), command }, env).await {
            Ok(()) => Ok(Coverage::Whole),
            Err(error) if error.downcast_ref::<StepFailed>().is_some_and(|step| step.code != REFUSED) => {
                Ok(Coverage::Partial)
            }
            Err(error) => Err(error),
        }
    }
}

/// `tsc` never deletes output, and another package can go on importing what a deleted source left behind. Only a
/// declaration with its `.js` beside it is taken for the compiler's work, and only if no file could be its source.
fn remove_orphans(root: &Path, out: &str, files: &[String]) {
    let mut folders: Vec<PathBuf> = vec![root.join(out)];
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.file_name() != "node_modules" {
                folders.push(path);
                continue;
            }
            let Some(stem) =
                path.strip_prefix(root.join(out)).ok().and_then(|path| path.to_str()?.strip_suffix(".d.ts"))
            else {
                continue;
            };
            let endings = ["ts", "tsx", "js", "jsx", "d.ts"].map(|extension| format!("/{stem}.{extension}"));
            let is_source = |file: &String| {
                paths::within(out, file).is_none() && endings.iter().any(|end| format!("/{file}").ends_with(end))
            };
            let output = |extension: &str| root.join(out).join(format!("{stem}.{extension}"));
            if output("js").exists() && !files.iter().any(is_source) {
                for extension in ["js", "js.map", "d.ts", "d.ts.map"] {
                    _ = std::fs::remove_file(output(extension));
                }
            }
        }
    }
}
