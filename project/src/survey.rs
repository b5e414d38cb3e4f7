//! The stacks of one tree with their settings, and why each is affected. Every front door starts here.

use stackturn_core::config::{self, delivery};
use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    CommitSha, StackId, StackRef,
    config::{Config, LockBlock, Settings},
    pattern::Pattern,
    pools::Estimate,
    run::Life,
    text::plural,
};

use crate::{
    Query, Tree,
    affected::{Affected, Index},
    discover,
    discover::Project,
    inputs::{Manifests, gaps, submodules},
    memory,
    moves::Trusted,
    paths,
};

/// What a stack that has no file is known from.
pub(crate) const DECLARED: &str = "`stackturn.yaml` declares it";

#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// The commit that was read: for a pull request, the merge.
    pub commit: Option<CommitSha>,
    pub stacks: Vec<Stack>,
    /// Those that the first of the earlier commits has and this one lacks, as that commit has them.
    pub removed: Vec<Stack>,
    /// Projects with no known stack.
    pub stackless: Vec<Stackless>,
    /// Worth telling, like `errors`, only where the change has to do with it.
    pub notes: Vec<String>,
    pub errors: Vec<String>,
    /// About the configuration as a whole.
    pub warnings: Vec<String>,
    pub max_previews: usize,
    /// The default branch's `stackturn.yaml` cannot be read, so no stack is listed.
    pub has_no_settings: bool,
}

#[derive(Debug, Clone)]
pub struct Stack {
    /// With the folder that it has in this commit.
    pub stack: StackRef,
    /// The folder under which it is known, which differs after a move.
    pub home: String,
    pub runtime: String,
    pub known_from: String,
    pub settings: Settings,
    pub lock: Option<LockBlock>,
    pub guess: Option<Estimate>,
    /// For each difference that was asked about, why it affects this stack, if it does.
    pub reasons: Vec<Option<String>>,
    /// The first difference changes a policy pack that judges it, and nothing else of it.
    pub has_only_pack_change: bool,
    pub life: Life,
}

#[derive(Debug, Clone)]
pub struct Stackless {
    pub project: Project,
    pub reason: Option<String>,
}

/// What changed since some earlier commit.
pub enum Difference {
    Files {
        changed: Vec<String>,
        /// The earlier `stackturn.yaml`, where a change to it takes effect.
        old_config: Option<Config>,
    },
    /// It cannot be told, so every stack is affected, for this reason.
    Unknown(String),
}

impl Stack {
    /// The reason for the first difference.
    pub fn reason(&self) -> Option<&str> {
        self.reasons.first()?.as_deref()
    }

    /// Whether the first difference changes the stack itself.
    pub fn is_changed(&self) -> bool {
        self.reason().is_some() && !self.has_only_pack_change
    }

    /// The reason for the difference from `commit`, given the query that found this stack.
    pub fn reason_since(&self, query: &Query, commit: &CommitSha) -> Option<String> {
        self.reasons[query.since.iter().position(|since| since == commit)?].clone()
    }

    /// The name of its queue and its claim.
    pub fn identity(&self) -> StackRef {
        StackRef { id: self.stack.id.clone(), dir: self.home.clone() }
    }
}

impl Survey {
    /// Each stack's name and settings, as the rules for chains take them.
    pub fn chains(&self) -> Vec<(&StackId, &Settings)> {
        self.stacks.iter().map(|stack| (&stack.stack.id, &stack.settings)).collect()
    }

    pub fn chain_problems(&self) -> Vec<String> {
        let chains = self.chains();
        (0..chains.len()).filter_map(|place| delivery::chain_problem(place, &chains)).collect()
    }
}

pub fn survey(tree: &Tree, config: &Config, differences: &[Difference]) -> Result<Survey> {
    survey_against(tree, None, config, differences)
}

/// `trusted` is the default branch, where `tree` is another.
pub(crate) fn survey_against(
    tree: &Tree,
    trusted: Option<&Tree>,
    config: &Config,
    differences: &[Difference],
) -> Result<Survey> {
    let found = discover::discover(tree, config);
    let trusted = Trusted(trusted.map_or(Vec::new(), |trusted| discover::discover(trusted, config).projects));
    let manifests = Manifests::after_change(tree, differences.iter().flat_map(Difference::files));
    let inputs = if differences.is_empty() { Vec::new() } else { manifests.inputs(&found.projects)? };
    let index = Index::new(&found.projects, found.broken.iter().map(|(dir, _)| dir.as_str()), &inputs);
    let affected: Vec<_> = differences.iter().map(|difference| index.affected(difference.files(), config)).collect();
    let mut survey = Survey { max_previews: config.max_previews, ..Survey::default() };
    for (number, project) in found.projects.iter().enumerate() {
        let former_dir = match trusted.former_dir(project, &found.projects) {
            Ok(dir) => dir,
            Err(problem) => {
                survey.errors.push(problem.sentence());
                survey.errors.dedup();
                continue;
            }
        };
        let names = stack_names(tree, config, project, former_dir, found.projects.len());
        if names.is_empty() {
            let reason = affected.first().and_then(|affected| affected.projects.get(&number).cloned());
            if reason.is_some() || differences.is_empty() {
                survey.notes.push(no_stack(project));
            }
            survey.stackless.push(Stackless { project: project.clone(), reason });
        }
        let guess = memory::guess(&manifests, project);
        for name in names {
            let stack = StackRef { id: StackId::new(&project.name, &name)?, dir: project.dir.clone() };
            let mut home = former_dir;
            if home == project.dir {
                home = trusted.original_dir(project, &stack.id, config)?.unwrap_or(home);
            }
            let settings = config.settings(&StackRef { id: stack.id.clone(), dir: home.to_owned() })?;
            let reasons = differences
                .iter()
                .zip(&affected)
                .map(|(difference, affected)| difference.reason(tree, affected, number, &stack, &settings));
            let file = project.stack_file(&name);
            let known_from = if tree.has(&file) { format!("`{file}` exists") } else { DECLARED.into() };
            survey.stacks.push(Stack {
                reasons: reasons.collect(),
                stack,
                home: home.to_owned(),
                runtime: project.runtime.clone(),
                known_from,
                settings,
                lock: trusted.lock(project, home),
                guess: guess.clone(),
                has_only_pack_change: false,
                life: Life::Kept,
            });
        }
    }
    survey.warnings = config.idle_rules(&survey.stacks.iter().map(|stack| &stack.stack).collect::<Vec<_>>());
    if differences.first().is_none_or(|difference| config::is_among(difference.files())) {
        survey.errors.extend(survey.chain_problems());
    }
    for (dir, problem) in &found.broken {
        // Even an untouched one is worth a note: it might depend on what has changed.
        let touched =
            |difference: &Difference| difference.files().iter().any(|path| paths::within(dir, path).is_some());
        if differences.first().is_none_or(touched) {
            survey.errors.push(problem.sentence());
        } else {
            survey.notes.push(problem.sentence());
        }
    }
    if let Some(affected) = affected.first() {
        let unused = unused_source(affected, &survey.stacks);
        if !unused.is_empty()
            && let Some(gap) = gaps::first(tree, &found.projects, &inputs)?
        {
            survey.notes.push(may_be_missed(&unused, &gap));
        }
    }
    Ok(survey)
}

fn stack_names(tree: &Tree, config: &Config, project: &Project, home: &str, projects: usize) -> BTreeSet<String> {
    let files = tree
        .children(&project.stack_dir)
        .filter(|path| !config.ignores(path))
        .filter_map(|path| project.stack_of(path));
    let declared = config.declared().filter(|declared| {
        declared.dir.is_none_or(|dir| dir == home)
            && declared.project.map_or(declared.dir.is_some() || projects == 1, |name| name == project.name)
    });
    files.chain(declared.map(|declared| declared.stack)).map(str::to_owned).collect()
}

fn no_stack(project: &Project) -> String {
    let name = &project.name;
    let dir = paths::shown(&project.dir);
    let file = project.stack_file("STACK");
    format!(
        "The project `{name}` in `{dir}` has no known stack. Commit its `{file}`, or declare `stack: {name}/STACK` in `stackturn.yaml`."
    )
}

fn unused_source<'a>(affected: &'a Affected, stacks: &[Stack]) -> Vec<&'a String> {
    let mut unused: Vec<_> = affected.unused.iter().filter(|path| gaps::is_source(path)).collect();
    if !unused.is_empty() {
        let patterns: BTreeSet<_> = stacks.iter().flat_map(|stack| &stack.settings.paths).collect();
        for glob in patterns.into_iter().filter_map(|pattern| Pattern::path(pattern).ok()) {
            unused.retain(|path| !glob.covers(path));
        }
    }
    unused
}

fn may_be_missed(unused: &[&String], gap: &str) -> String {
    let mut files = format!("`{}`", unused[0]);
    if unused.len() > 1 {
        files += &format!(" or {}", plural(unused.len() - 1, "other changed source file"));
    }
    format!(
        "No stack is known to use {files}, but {gap}. In `stackturn.yaml`, list what a stack uses under its `paths`, \
         and what none uses under `ignore`."
    )
}

/// Whether the program would do the same under both.
fn deploys_alike(old: &Settings, new: &Settings) -> bool {
    old.config == new.config
        && old.env == new.env
        && old.backend == new.backend
        && old.org == new.org
        && old.secrets == new.secrets
        && old.create == new.create
        && old.tools == new.tools
}

impl Difference {
    fn files(&self) -> &[String] {
        if let Self::Files { changed, .. } = self { changed } else { &[] }
    }

    fn reason(
        &self,
        tree: &Tree,
        affected: &Affected,
        project: usize,
        stack: &StackRef,
        settings: &Settings,
    ) -> Option<String> {
        let (changed, old_config) = match self {
            Self::Unknown(reason) => return Some(reason.clone()),
            Self::Files { changed, old_config } => (changed, old_config),
        };
        let found = affected.stacks.get(&(project, stack.id.stack().to_owned())).or(affected.projects.get(&project));
        let in_paths = || {
            let globs: Vec<_> = settings.paths.iter().filter_map(|pattern| Pattern::path(pattern).ok()).collect();
            let path = globs.iter().find_map(|glob| changed.iter().find(|path| glob.covers(path)))?;
            Some(format!("`{path}` changed (it is in its `paths`)"))
        };
        let in_submodule = || {
            let may_match = |path: &str| settings.paths.iter().any(|pattern| submodules::overlaps(pattern, path));
            let path = changed.iter().find(|path| may_match(path) && tree.is_submodule(path))?;
            Some(format!("the submodule `{path}` changed (it may hold some of its `paths`)"))
        };
        let reconfigured = || {
            let old = old_config.as_ref()?.settings(stack).ok()?;
            (!deploys_alike(&old, settings)).then(|| "its settings in `stackturn.yaml` changed".to_owned())
        };
        found.cloned().or_else(in_paths).or_else(in_submodule).or_else(reconfigured)
    }
}
