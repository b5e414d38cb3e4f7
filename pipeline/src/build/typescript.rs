//! `tsc`, as the project installed it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use stackturn_core::{Problem, digest};
use stackturn_project::{
    paths,
    plan::{Step, TypeScript},
};

use super::Builder;
use crate::runner::words;

fn tsc(compiler: &Path, arguments: &[&str]) -> Step {
    // Large declarations, such as AWS's, fill Node's small young heap over and over, and collecting it takes both cores.
    let mut command = words(["node", "--max-semi-space-size=128", &compiler.display().to_string()]);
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

    /// True if this is a ts-node program that we can check. Pulumi then skips its own check, so
    /// [`Self::check_types`] must follow. A project with no compiler is left to the one that Pulumi brings.
    pub(crate) fn takes_over_type_check(&mut self, plan: &TypeScript) -> bool {
        let takes_over = plan.check.is_some() && self.compiler(plan).is_ok();
        if takes_over {
            self.runner.env.insert("PULUMI_NODEJS_TRANSPILE_ONLY".into(), "true".into());
        }
        takes_over
    }

    pub(crate) async fn check_types(&mut self, plan: &TypeScript) -> Result<()> {
        let Some(project) = &plan.check else { return Ok(()) };
        let state = self.cache.join(format!("{}.tsbuildinfo", &digest([project])[..16])).display().to_string();
        let project = format!("./{project}");
        let arguments = ["--project", &project, "--noEmit", "--incremental", "--tsBuildInfoFile", &state];
        self.step(&tsc(&self.compiler(plan)?, &arguments), Vec::new()).await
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
                ["js", "js.map", "d.ts", "d.ts.map"]
                    .iter()
                    .for_each(|extension| drop(std::fs::remove_file(output(extension))));
            }
        }
    }
}
