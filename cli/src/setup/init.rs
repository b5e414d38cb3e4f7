//! `stackturn init`: a first `stackturn.yaml` and workflow, from what the checkout holds.

use std::{collections::BTreeSet, io::Write, path::Path};

use anyhow::{Context, Result};
use stackturn_core::config::{self, Config};
use stackturn_project::{
    Tree, local, paths,
    survey::{Survey, survey},
};

use crate::{
    args::Init,
    terminal::{note, print},
};

const WORKFLOW: &str = include_str!("workflow.yml");

/// Whether one of the words in a stack's name says so.
fn is_production(name: &str) -> bool {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if previous.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    let has = |wanted: &[&str]| spaced.split(' ').any(|word| wanted.contains(&word));
    has(&["prod", "production", "prd", "live"]) && !has(&["non", "pre"])
}

fn config_text(found: &Survey) -> String {
    let mut text =
        "# Stackturn reads this file from the default branch. Later rules override earlier ones.\n".to_owned();
    text.extend(
        found
            .stacks
            .iter()
            .take(30)
            .map(|stack| format!("# Found {} in {:?}.\n", stack.stack.id, paths::shown(&stack.stack.dir))),
    );
    text += "stacks:\n  - match: \"*/*\"\n    deploy: comment # `/pulumi up`; or merge, both, never\n    # backend: s3://my-state\n";
    let names: BTreeSet<_> = found.stacks.iter().map(|stack| stack.stack.id.stack()).collect();
    for name in names.into_iter().filter(|name| is_production(name)) {
        text += &format!(
            "  - match: \"*/{name}\"\n    require: [approved] # add `checks` to wait for the other checks too\n    # deploy: merge\n    # allow: [\"@my-org/platform\"] # in the Action, a team takes an App's token\n"
        );
    }
    text.extend(found.stackless.iter().map(|bare| {
        format!(
            "  # This project has no stack file. Declare its stacks:\n  # - {{stack: {}/dev, create: true}}\n",
            bare.project.name
        )
    }));
    text
}

fn write_new(root: &Path, name: &str, text: &str) -> Result<()> {
    let path = root.join(name);
    std::fs::create_dir_all(path.parent().unwrap_or(root))?;
    match std::fs::File::create_new(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => print(format_args!("kept  {name}")),
        file => file
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {name}"))
            .and_then(|()| print(format_args!("wrote {name}"))),
    }
}

pub fn run(arguments: &Init) -> Result<u8> {
    let root = local::checkout_root(&local::start_dir(arguments.cwd.as_deref())?);
    let found = survey(&Tree::disk(&root)?, &Config::default(), &[])?;
    let name = config::FILE_NAMES.into_iter().find(|name| root.join(name).exists()).unwrap_or(config::FILE_NAMES[0]);
    write_new(&root, name, &config_text(&found))?;
    let default =
        stackturn_project::git::Git { dir: root.clone() }.run(["symbolic-ref", "--short", "refs/remotes/origin/HEAD"]);
    let branch =
        serde_json::json!(default.as_deref().map_or("main", |name| name.trim_start_matches("origin/"))).to_string();
    let action = format!("{}@v{}", arguments.action_repository, env!("CARGO_PKG_VERSION"));
    write_new(
        &root,
        ".github/workflows/stackturn.yml",
        &WORKFLOW.replace("ACTION", &action).replace("BRANCH", &branch),
    )?;
    for error in &found.errors {
        note(format_args!("warning: {error}"));
    }
    if found.stacks.is_empty() && found.stackless.is_empty() {
        note("warning: there is no Pulumi project here yet.");
    }
    if action.starts_with("OWNER/") {
        note("In the workflow, replace OWNER with the owner of the Stackturn repository that you use.");
    }
    note("In the repository's settings, create the environment `deploy` and limit it to your deploy branches.");
    note(
        "Give it the secret STACKTURN_RECORD_KEY: `openssl rand -hex 32 | gh secret set STACKTURN_RECORD_KEY --env deploy`.",
    );
    note("Then require the status `stackturn` in branch protection.");
    note("If you run the server, delete the workflow.");
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn production_is_known_by_any_of_its_names() {
        for name in ["prod", "Production", "app.Production", "eu-prod-2", "PROD", "prodEast", "usPrd", "prod1"] {
            assert!(is_production(name), "{name}");
        }
        for name in ["dev", "product", "nonprod", "pre-prod", "NonProd", "delivery"] {
            assert!(!is_production(name), "{name}");
        }
    }
}
