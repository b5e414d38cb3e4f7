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

/// True if a ts-node program was checked, so that Pulumi need not check it again.
pub async fn build(builder: &mut Builder<'_>, plan: &TypeScript) -> Result<bool> {
    let start = builder.runner.root.join(&plan.dir);
    let Some(compiler) =
        start.ancestors().map(|dir| dir.join("node_modules/typescript/bin/tsc")).find(|tsc| tsc.exists())
    else {
        if plan.build.is_empty() {
            // Pulumi brings a compiler of its own for these, and checks with it.
            return Ok(false);
        }
        let cause = format!("TypeScript is not installed for `{}`", paths::shown(&plan.dir));
        return Err(Problem::new(
            cause,
            "Add `typescript` to its devDependencies and install them, or set `build` in `stackturn.yaml`.",
        )
        .into());
    };
    let tsc = |arguments: Vec<String>| {
        let command =
            [words(["node", &compiler.display().to_string()]), arguments, words(["--pretty", "false"])].concat();
        Step { dir: String::new(), command, inputs: None }
    };
    // A worker's checkout has been cleaned already, and its files may belong to another user.
    if builder.stamps.is_none() {
        for (out, sources) in &plan.outputs {
            remove_orphans(&builder.runner.root, out, sources);
        }
    }
    for project in &plan.build {
        builder.step(&tsc(words(["--build", &format!("./{project}")])), Vec::new()).await?;
    }
    let Some(project) = &plan.check else { return Ok(false) };
    let state = builder.cache.join(format!("{}.tsbuildinfo", &digest([project])[..16])).display().to_string();
    let arguments =
        words(["--project", &format!("./{project}"), "--noEmit", "--incremental", "--tsBuildInfoFile", &state]);
    builder.step(&tsc(arguments), Vec::new()).await.map(|()| true)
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
