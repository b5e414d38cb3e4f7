//! What to run before Pulumi: a frozen install from the nearest lock file, then the build.

mod reuse;
mod typescript;

pub use reuse::Reuse;
use stackturn_core::config::{Settings, StepSetting};
pub use typescript::TypeScript;

use crate::{
    Tree,
    discover::Project,
    inputs::{Manifests, node, python},
    paths,
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub install: Vec<Step>,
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
    /// Whether an install that an earlier attempt has made could serve.
    pub fn may_restore_install(&self) -> bool {
        !self.install.is_empty() && self.reuse != Reuse::Never
    }

    /// Leaves out installs that an earlier step of a CI job has done, perhaps with credentials that only it had.
    pub fn keep_installed(&mut self, root: &std::path::Path) {
        self.install.retain(|step| !root.join(&step.dir).join("node_modules").exists());
    }
}

impl Step {
    fn new(dir: &str, command: &[&str]) -> Self {
        Self { dir: dir.to_owned(), command: command.iter().map(|word| (*word).to_owned()).collect() }
    }

    pub fn shell(dir: &str, script: &str) -> Self {
        Self::new(dir, &["sh", "-ec", script])
    }

    /// The command as a person would have typed it.
    pub fn shown(&self) -> String {
        match &self.command.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["sh", "-ec", script] => (*script).to_owned(),
            ["node", _, tsc, "--build", project, ..] if tsc.ends_with("/tsc") => format!("tsc --build {project}"),
            ["node", _, tsc, _, project, ..] if tsc.ends_with("/tsc") => format!("tsc --noEmit --project {project}"),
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
    let (install, reuse) = match &settings.install {
        StepSetting::Skip => (Vec::new(), Reuse::SameCommit),
        StepSetting::Shell(script) => (vec![Step::shell(&project.dir, script)], Reuse::Never),
        StepSetting::Detect => detect_install(&manifests, project, dir),
    };
    let build = match (&settings.build, project.runtime.as_str()) {
        (StepSetting::Shell(script), _) => Some(Build::Command(Step::shell(&project.dir, script))),
        (StepSetting::Detect, "nodejs") => typescript::detect(&manifests, project).map(Build::TypeScript),
        (StepSetting::Detect, "go") if project.options.binary.is_none() => Some(Build::Go { dir: dir.to_owned() }),
        _ => None,
    };
    Plan { install, reuse, build }
}

fn detect_install(manifests: &Manifests, project: &Project, dir: &str) -> (Vec<Step>, Reuse) {
    let nothing = Some((Vec::new(), Reuse::SameCommit));
    let detected = match project.runtime.as_str() {
        // The SDKs that `packages:` generates are among the dependencies, so only Pulumi knows the order.
        _ if project.has_packages => None,
        "nodejs" | "bun" if manifests.tree.nearest(dir, &["package.json"]).is_none() => nothing,
        "nodejs" | "bun" => node_install(manifests, project, dir),
        "go" if project.options.binary.is_some() => nothing,
        "go" => {
            // Lists what the program imports, which downloads exactly those modules and refuses to edit `go.mod`.
            let list = Step::new(dir, &["go", "list", "-deps", "-f", "{{if false}}{{end}}", "."]);
            Some((vec![list], Reuse::SameCommit))
        }
        "python" => python_install(manifests.tree, project, dir),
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
    let manager = manifest.and_then(|manifest| Some(manifest["packageManager"].as_str()?.to_owned()));
    let modern_yarn =
        tree.has(&paths::join(root, ".yarnrc.yml")) || manager.is_some_and(|manager| !manager.starts_with("yarn@1."));
    let command: &[&str] = match paths::file_name(&lock) {
        "pnpm-lock.yaml" => &["pnpm", "install", "--frozen-lockfile", "--config.confirmModulesPurge=false"],
        "yarn.lock" if modern_yarn => &["yarn", "install", "--immutable"],
        "yarn.lock" => &["yarn", "install", "--frozen-lockfile", "--non-interactive"],
        "bun.lock" | "bun.lockb" => &["bun", "install", "--frozen-lockfile"],
        _ => &["npm", "ci", "--no-audit", "--no-fund"],
    };
    Some((vec![Step::new(root, command)], reuse::of_node_install(manifests, &lock)))
}

fn python_install(tree: &Tree, project: &Project, dir: &str) -> Option<(Vec<Step>, Reuse)> {
    let names: &[&str] = match project.options.toolchain.as_deref() {
        Some("uv") => &["uv.lock"],
        Some("poetry") => &["poetry.lock"],
        Some("pip") => &["requirements.txt"],
        _ => &python::LOCK_FILES,
    };
    let lock = tree.nearest(dir, names)?;
    let root = paths::parent(&lock);
    let steps = match paths::file_name(&lock) {
        "uv.lock" => vec![Step::new(dir, &["uv", "sync", "--locked"])],
        "poetry.lock" => vec![Step::new(root, &["poetry", "install", "--no-interaction", "--no-root"])],
        _ => {
            let venv = pip_environment(project)?;
            let python =
                format!("{}{venv}/bin/python", "../".repeat(root.split('/').filter(|part| !part.is_empty()).count()));
            let pip = [
                &format!("./{python}"),
                "-m",
                "pip",
                "install",
                "--disable-pip-version-check",
                "-r",
                "requirements.txt",
            ];
            vec![Step::new("", &["python3", "-m", "venv", "--clear", &format!("./{venv}")]), Step::new(root, &pip)]
        }
    };
    Some((steps, reuse::of_python_install(tree, &lock)))
}

/// Where pip's packages go: the project's `virtualenv`, or `.venv` beside it.
pub fn pip_environment(project: &Project) -> Option<String> {
    let venv = paths::resolve(&project.dir, project.options.virtualenv.as_deref().unwrap_or(".venv"))?;
    paths::within(&venv, &project.dir).is_none().then_some(venv)
}
