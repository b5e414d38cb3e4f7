//! What to run before Pulumi: a frozen install from the nearest lock file, then the build.

mod python;
mod reuse;
mod typescript;

pub use reuse::Reuse;
use stackturn_core::{
    config::{Settings, StepSetting},
    tools::{Tool, Wish},
};
pub use typescript::{Check, TypeScript};

use crate::{
    Tree,
    discover::Project,
    inputs::{Manifests, node},
    paths, tools,
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub tools: Vec<Wish>,
    pub install: Vec<Step>,
    /// The Python environment that the install makes.
    pub venv: Option<String>,
    /// Who else may use what the install leaves.
    pub reuse: Reuse,
    pub build: Option<Build>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub dir: String,
    pub command: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Build {
    Command(Step),
    TypeScript(TypeScript),
    Go { dir: String },
}

impl Build {
    /// The same for as long as the same things are built, whatever their sources are.
    pub fn name(&self) -> String {
        match self {
            Self::TypeScript(plan) => format!("{} {:?} {:?}", plan.dir, plan.build, plan.check),
            other => format!("{other:?}"),
        }
    }

    /// False if it only checks.
    pub fn emits(&self) -> bool {
        !matches!(self, Self::TypeScript(plan) if plan.build.is_empty())
    }
}

impl Plan {
    pub fn type_check(&self) -> Option<&Check> {
        match &self.build {
            Some(Build::TypeScript(plan)) => plan.check.as_ref(),
            _ => None,
        }
    }

    /// uv downloads the Python that a version file names.
    pub fn gets_by_itself(&self, wish: &Wish) -> bool {
        wish.tool == Tool::Python && wish.file.is_some() && self.install.iter().any(|step| step.program() == "uv")
    }

    pub fn has_steps(&self) -> bool {
        !self.install.is_empty() || self.build.is_some()
    }

    /// Whether an install that an earlier attempt has made could serve.
    pub fn may_restore_install(&self) -> bool {
        !self.install.is_empty() && self.reuse != Reuse::Never
    }

    /// Leaves out detected installs that an earlier step of a CI job has done, perhaps with credentials that only it had.
    pub fn keep_installed(&mut self, root: &std::path::Path) {
        self.install.retain(|step| step.program() == "sh" || !root.join(&step.dir).join("node_modules").exists());
    }
}

impl Step {
    fn new(dir: &str, command: &[&str]) -> Self {
        Self { dir: dir.to_owned(), command: command.iter().map(|word| (*word).to_owned()).collect() }
    }

    pub fn shell(dir: &str, script: &str) -> Self {
        Self::new(dir, &["sh", "-ec", script])
    }

    pub fn program(&self) -> &str {
        &self.command[if self.command[0] == "env" { 2 } else { 0 }]
    }

    /// The command as a person would have typed it.
    pub fn shown(&self) -> String {
        match &self.command.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["sh", "-ec", script] => (*script).to_owned(),
            ["node", _, tsc, "--build", project, ..] if tsc.ends_with("/tsc") => format!("tsc --build {project}"),
            ["node", _, "--eval", _, "type-check", ..] => "type check".into(),
            ["env", _, command @ ..] => command.join(" "),
            ["go", "list", ..] => "go list -deps".into(),
            ["go", "build", jobs, ..] if jobs.starts_with("-p=") => format!("go build {jobs}"),
            ["go", "build", ..] => "go build".into(),
            words => words.join(" "),
        }
    }
}

pub fn plan(tree: &Tree, project: &Project, settings: &Settings) -> Plan {
    let manifests = Manifests::new(tree);
    let dir = project.program_dir(tree);
    let (mut install, reuse) = match &settings.install {
        StepSetting::Skip => (Vec::new(), Reuse::SameCommit),
        StepSetting::Shell(script) => (vec![Step::shell(&project.dir, script)], Reuse::Never),
        StepSetting::Detect => detect_install(&manifests, project, dir),
    };
    let build = match (&settings.build, project.runtime.as_str()) {
        (StepSetting::Shell(script), _) => Some(Build::Command(Step::shell(&project.dir, script))),
        (StepSetting::Detect, "nodejs") => typescript::detect(&manifests, project).map(Build::TypeScript),
        (StepSetting::Detect, "go") if project.options.binary.is_none() => Some(Build::Go { dir: dir.to_owned() }),
        // Pulumi's .NET host runs this before each operation, and then finds nothing left to do.
        (StepSetting::Detect, "dotnet") if project.options.binary.is_none() => {
            let mut step = Step::new(dir, &["dotnet", "build", "-nologo"]);
            if project.main.ends_with("proj") && tree.has(&project.main) {
                step.command.push(format!("./{}", paths::file_name(&project.main)));
            }
            Some(Build::Command(step))
        }
        _ => None,
    };
    // Go's build downloads what it needs.
    if matches!(build, Some(Build::Go { .. })) && settings.install == StepSetting::Detect && !project.has_packages {
        install.clear();
    }
    let is_ours = project.runtime == "python" && settings.install == StepSetting::Detect;
    let venv = if is_ours { python::environment(tree, project) } else { None };
    Plan { tools: tools::wishes(&manifests, project, settings), install, venv, reuse, build }
}

fn detect_install(manifests: &Manifests, project: &Project, dir: &str) -> (Vec<Step>, Reuse) {
    let nothing = Some((Vec::new(), Reuse::SameCommit));
    let detected = match project.runtime.as_str() {
        "python" => python::install(manifests, project),
        // The SDKs that `packages:` generates are among the dependencies, so only Pulumi knows the order.
        _ if project.has_packages => None,
        "nodejs" | "bun" if manifests.tree.nearest(dir, &["package.json"]).is_none() => nothing,
        "nodejs" | "bun" => node_install(manifests, project, dir),
        "go" | "java" if project.options.binary.is_some() => nothing,
        "dotnet" => nothing,
        "go" => {
            // Lists what the program imports, which downloads exactly those modules and refuses to edit `go.mod`.
            let list = Step::new(dir, &["go", "list", "-deps", "-f", "{{if false}}{{end}}", "."]);
            Some((vec![list], Reuse::SameCommit))
        }
        _ => None,
    };
    let by_pulumi = vec![Step::new(&project.dir, &["pulumi", "install"])];
    detected.unwrap_or_else(|| (by_pulumi, reuse::of_pulumi_install(manifests, dir)))
}

fn node_install(manifests: &Manifests, project: &Project, dir: &str) -> Option<(Vec<Step>, Reuse)> {
    let tree = manifests.tree;
    let preferred: &[&str] = match project.options.packagemanager.as_deref() {
        Some("npm") => &["npm-shrinkwrap.json", "package-lock.json"],
        Some("yarn") => &["yarn.lock"],
        Some("pnpm") => &["pnpm-lock.yaml"],
        _ => &[],
    };
    let lock = tree.nearest(dir, preferred).or_else(|| tree.nearest(dir, &node::LOCK_FILES))?;
    let root = paths::parent(&lock);
    let manifest = manifests.get(&paths::join(root, "package.json"));
    let own_package = tree.nearest(dir, &["package.json"]).is_some_and(|file| paths::parent(&file) != root);
    let is_workspace = tree.has(&paths::join(root, "pnpm-workspace.yaml"))
        || manifest.as_ref().is_some_and(|manifest| !manifest["workspaces"].is_null());
    if own_package && !is_workspace {
        // That lock file belongs to another package further up.
        return None;
    }
    Some((vec![frozen_install(manifests, &lock)], reuse::of_node_install(manifests, &lock)))
}

/// For the policy pack in `dir`, which is installed apart from the rest of the repository. The step's `dir` is empty.
pub fn pack_install(tree: &Tree, dir: &str) -> Option<Step> {
    let own = |names: &[&str]| names.iter().map(|name| paths::join(dir, name)).find(|path| tree.has(path));
    if let Some(lock) = own(&node::LOCK_FILES) {
        return Some(Step { dir: String::new(), ..frozen_install(&Manifests::new(tree), &lock) });
    }
    own(&["package.json", "requirements.txt", "pyproject.toml"]).map(|_| Step::new("", &["pulumi", "install"]))
}

fn frozen_install(manifests: &Manifests, lock: &str) -> Step {
    let tree = manifests.tree;
    let root = paths::parent(lock);
    let manifest = manifests.get(&paths::join(root, "package.json"));
    let manager = manifest.and_then(|manifest| Some(manifest["packageManager"].as_str()?.to_owned()));
    let modern_yarn =
        tree.has(&paths::join(root, ".yarnrc.yml")) || manager.is_some_and(|manager| !manager.starts_with("yarn@1."));
    let command: &[&str] = match paths::file_name(lock) {
        "pnpm-lock.yaml" => &["pnpm", "install", "--frozen-lockfile", "--config.confirmModulesPurge=false"],
        "yarn.lock" if modern_yarn => &["yarn", "install", "--immutable"],
        "yarn.lock" => &["yarn", "install", "--frozen-lockfile", "--non-interactive"],
        "bun.lock" | "bun.lockb" => &["bun", "install", "--frozen-lockfile"],
        _ => &["npm", "ci", "--no-audit", "--no-fund"],
    };
    Step::new(root, command)
}
