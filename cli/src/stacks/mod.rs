//! `stackturn stacks`.

mod details;

use anyhow::Result;
use details::{Describer, Details};
use serde::Serialize;
use stackturn_core::{
    Problem,
    config::{self, Config},
};
use stackturn_project::{
    Tree,
    discover::read_config,
    git::Git,
    local, paths,
    survey::{Difference, Survey, survey},
};

use crate::{
    args::Stacks,
    terminal::{note, print_json, print_table},
};

#[derive(Serialize)]
struct Line<'a> {
    project: &'a str,
    stack: Option<&'a str>,
    dir: &'a str,
    runtime: &'a str,
    pool: String,
    pool_reason: Option<String>,
    reason: String,
    #[serde(flatten)]
    details: Option<Details>,
}

/// The commit at which this branch left `reference`.
fn fork_point(git: &Git, reference: &str) -> Result<String, Problem> {
    let hint = "Give a branch, tag or commit of this git repository. In a shallow clone, fetch more history first.";
    git.run(["merge-base", "--end-of-options", reference, "HEAD"])
        .map_err(|_| Problem::usage(format!("cannot compare with `{reference}`"), hint))
}

/// What has changed since `fork`, as a pull request would see it.
fn difference(git: &Git, fork: &str) -> Result<Difference> {
    let changed = git.changed(fork, None)?;
    let old_tree = config::is_among(&changed).then(|| Tree::commit(git, fork)).transpose()?;
    Ok(Difference::Files { changed, old_config: old_tree.map(|tree| read_config(&tree).unwrap_or_default()) })
}

/// Notes each stack that `fork` had, and that is gone now.
fn note_removed(git: &Git, fork: &str, config: &Config, found: &mut Survey) -> Result<()> {
    let earlier = survey(&Tree::commit(git, fork)?, config, &[])?;
    found.compare_with(earlier, None, !found.errors.is_empty())?;
    for stack in &found.removed {
        found.notes.push(format!(
            "The files of `{0}` were deleted. Nothing is destroyed for that: comment `/pulumi destroy {0} --confirm` on \
             the pull request.",
            stack.stack.id
        ));
    }
    Ok(())
}

fn print_settings(config: &Config, survey: &Survey, only_affected: bool) -> Result<()> {
    let mut rows = Vec::new();
    for stack in survey.stacks.iter().filter(|stack| !only_affected || stack.reason().is_some()) {
        let values = config::effective(&stack.settings, None);
        for (key, origins) in config.origins(&stack.identity())? {
            rows.push([
                stack.stack.id.to_string(),
                key.clone(),
                origins.join(" and ").replace('`', ""),
                values[&key].to_string(),
            ]);
        }
    }
    print_table(["STACK", "KEY", "FROM", "VALUE"], rows)
}

pub async fn run(arguments: &Stacks) -> Result<u8> {
    let root = local::checkout_root(&local::start_dir(arguments.cwd.as_deref())?);
    let git = Git { dir: root.clone() };
    let fork = arguments.since.as_ref().map(|reference| fork_point(&git, reference)).transpose()?;
    let (tree, difference) = std::thread::scope(|scope| {
        let difference = scope.spawn(|| fork.as_ref().map(|fork| difference(&git, fork)).transpose());
        (Tree::disk(&root), difference.join().expect("comparing does not panic"))
    });
    let tree = tree?;
    let rules = crate::local::operator_rules(&root, arguments.rules.as_ref()).await?;
    let config = read_config(&tree)?.under(&rules);
    let mut difference = difference?;
    if let Some(Difference::Files { old_config, .. }) = &mut difference {
        *old_config = old_config.take().map(|old| old.under(&rules));
    }
    let mut survey = survey(&tree, &config, difference.as_slice())?;
    if let (Some(fork), Some(Difference::Files { changed, .. })) = (&fork, &difference)
        && changed.iter().any(|path| paths::file_name(path).starts_with("Pulumi.") && !tree.has(path))
    {
        note_removed(&git, fork, &config, &mut survey)?;
    }
    let describer = arguments.json.then(|| Describer::new(&tree, &config)).transpose()?;
    let reason = |found: Option<&str>, otherwise: String| {
        if arguments.since.is_some() { found.map(str::to_owned) } else { Some(otherwise) }
    };
    let pools = &arguments.pools.pools;
    let mut lines = Vec::new();
    for stack in &survey.stacks {
        let Some(reason) = reason(stack.reason(), stack.known_from.clone()) else { continue };
        let id = &stack.stack.id;
        let placement = pools.place(stack.settings.pool.as_deref(), None, stack.guess.clone());
        if pools.all().len() > 1
            && let Err(problem) = pools.get(&placement.pool)
        {
            note(format_args!("warning: {id}: {}", problem.sentence()));
        }
        if let Some(problem) = pools.shortfall(stack.settings.pool.as_deref(), stack.guess.as_ref()) {
            note(format_args!("warning: {id}: {}", problem.sentence()));
        }
        if let Some(why) = &stack.settings.enforced.refusal {
            note(format_args!("warning: {id}: {why}"));
        }
        let dir = paths::shown(&stack.stack.dir);
        let pool = placement.pool;
        let pool_reason = placement.reason;
        lines.push(Line {
            project: id.project(),
            stack: Some(id.stack()),
            dir,
            runtime: &stack.runtime,
            pool,
            pool_reason,
            reason,
            details: describer.as_ref().and_then(|describer| describer.describe(stack, &config)),
        });
    }
    for found in &survey.stackless {
        let Some(reason) = reason(found.reason.as_deref(), "it has no known stack".into()) else { continue };
        let project = &found.project;
        let pool = pools.place(None, None, None).pool;
        lines.push(Line {
            project: &project.name,
            stack: None,
            dir: paths::shown(&project.dir),
            runtime: &project.runtime,
            pool,
            pool_reason: None,
            reason,
            details: None,
        });
    }
    lines.sort_by_key(|line| (line.dir, line.stack));
    let row = |line: &Line| {
        let pool = line.pool_reason.as_ref().map_or(line.pool.clone(), |why| format!("{} ({why})", line.pool));
        [
            format!("{}/{}", line.project, line.stack.unwrap_or("?")),
            line.dir.into(),
            line.runtime.into(),
            pool,
            line.reason.clone(),
        ]
    };
    match (lines.is_empty(), &arguments.since) {
        _ if arguments.json => print_json(&lines)?,
        _ if arguments.settings => print_settings(&config, &survey, arguments.since.is_some())?,
        (true, Some(reference)) => note(format_args!("No stack is affected since {reference}.")),
        (true, None) => note(format_args!("There is no Pulumi project in {}.", root.display())),
        (false, _) => print_table(["STACK", "FOLDER", "RUNTIME", "POOL", "WHY"], lines.iter().map(row).collect())?,
    }
    for warning in survey.notes.iter().chain(&survey.warnings) {
        note(format_args!("warning: {warning}"));
    }
    for error in &survey.errors {
        note(format_args!("error: {error}"));
    }
    Ok(if survey.errors.is_empty() { 0 } else { 2 })
}
