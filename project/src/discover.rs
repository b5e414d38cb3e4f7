//! Finds the Pulumi projects in a tree, and the stacks that have a file.

use stackturn_core::{StackRef, config::Settings, short_stack_name};
use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, de};
use stackturn_core::{
    Problem, StackId,
    config::{self, Config, LockBlock},
    yaml,
};

use crate::{Tree, paths};

/// In the order in which Pulumi prefers them.
pub const PROJECT_FILES: [&str; 3] = ["Pulumi.json", "Pulumi.yaml", "Pulumi.yml"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Project {
    pub name: String,
    pub dir: String,
    pub file: String,
    pub runtime: String,
    pub options: RuntimeOptions,
    /// The program's folder or entry file, from the repository's root.
    pub main: String,
    pub stack_dir: String,
    pub backend: Option<String>,
    pub lock: Option<LockBlock>,
    /// It has `packages:`, whose SDKs `pulumi install` generates.
    pub has_packages: bool,
    pub required_pulumi: Option<String>,
    /// It has `options: {refresh: always}`.
    pub always_refreshes: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct RuntimeOptions {
    pub typescript: Option<bool>,
    pub tsconfig: Option<String>,
    pub packagemanager: Option<String>,
    pub virtualenv: Option<String>,
    pub toolchain: Option<String>,
    pub binary: Option<String>,
    pub nodeargs: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProjectFile {
    name: String,
    runtime: Option<Runtime>,
    main: Option<String>,
    stack_config_dir: Option<String>,
    backend: Option<Backend>,
    lock: Option<RawLock>,
    packages: Option<BTreeMap<String, de::IgnoredAny>>,
    required_pulumi_version: Option<String>,
    config: Option<ConfigKey>,
    options: Option<ProjectOptions>,
}

#[derive(Deserialize)]
struct ProjectOptions {
    refresh: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ConfigKey {
    /// The old name of `stackConfigDir`.
    Folder(String),
    Values(de::IgnoredAny),
}

#[derive(Deserialize)]
struct PluginFile {
    runtime: Runtime,
}

#[derive(Deserialize)]
struct Backend {
    url: Option<String>,
}

#[derive(Deserialize)]
struct RawLock {
    region: Option<String>,
    table: Option<String>,
    key: Option<LockKey>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LockKey {
    Name,
    Qualified,
}

#[derive(Default)]
struct Runtime(RuntimeMap);

#[derive(Default, Deserialize)]
struct RuntimeMap {
    name: String,
    options: Option<RuntimeOptions>,
}

impl<'de> Deserialize<'de> for Runtime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = RuntimeMap;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a runtime's name, or {name, options}")
            }

            fn visit_str<E>(self, name: &str) -> Result<RuntimeMap, E> {
                Ok(RuntimeMap { name: name.to_owned(), options: None })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<RuntimeMap, A::Error> {
                RuntimeMap::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

impl RawLock {
    fn check(self, file: &str) -> Result<LockBlock, Problem> {
        let required = |value: Option<String>, key: &str| {
            let hint = "Write `lock: {region: eu-west-1, table: my-locks}`, or remove the block.";
            value
                .filter(|value| !value.is_empty())
                .ok_or_else(|| Problem::usage(format!("`{file}`: the `lock` block has no `{key}`"), hint))
        };
        let qualified = self.key == Some(LockKey::Qualified);
        Ok(LockBlock { region: required(self.region, "region")?, table: required(self.table, "table")?, qualified })
    }
}

impl Project {
    /// `None` for a template, whose name is still a placeholder.
    pub fn parse(file: &str, text: &str) -> Result<Option<Self>, Problem> {
        let raw: ProjectFile = match yaml::parse(file, text) {
            // `name: ${PROJECT}` goes with other placeholders, which need not be valid YAML.
            Err(_) if text.contains("${PROJECT}") => return Ok(None),
            other => other?,
        };
        if raw.name.contains("${") {
            return Ok(None);
        }
        if StackId::new(&raw.name, "stack").is_err() {
            let cause = format!("`{file}`: `{}` is not a project name", raw.name);
            return Err(Problem::usage(cause, "Use letters, digits, `-`, `_` and `.`."));
        }
        let dir = paths::parent(file);
        let inside = |key: &str, value: Option<String>| {
            let outside = || {
                Problem::usage(
                    format!("`{file}`: `{key}` leads out of the repository"),
                    "Give a relative path inside it.",
                )
            };
            paths::resolve(dir, value.as_deref().unwrap_or(".")).ok_or_else(outside)
        };
        let Runtime(runtime) = raw.runtime.unwrap_or_default();
        let stack_dir = match raw.config {
            Some(ConfigKey::Folder(folder)) => raw.stack_config_dir.or(Some(folder)),
            _ => raw.stack_config_dir,
        };
        Ok(Some(Self {
            name: raw.name,
            dir: dir.to_owned(),
            file: file.to_owned(),
            runtime: runtime.name,
            options: runtime.options.unwrap_or_default(),
            main: inside("main", raw.main)?,
            stack_dir: inside("stackConfigDir", stack_dir)?,
            backend: raw.backend.and_then(|backend| backend.url),
            lock: raw.lock.map(|lock| lock.check(file)).transpose()?,
            has_packages: raw.packages.is_some_and(|packages| !packages.is_empty()),
            required_pulumi: raw.required_pulumi_version,
            always_refreshes: raw.options.is_some_and(|options| options.refresh.as_deref() == Some("always")),
        }))
    }

    /// The project whose file is in `dir`.
    pub fn at(tree: &Tree, dir: &str) -> Result<Option<Self>, Problem> {
        let file = PROJECT_FILES.iter().map(|name| paths::join(dir, name)).find(|file| tree.has(file));
        let Some(file) = file else { return Ok(None) };
        let Some(mut project) = Self::parse(&file, &tree.read(&file)?)? else { return Ok(None) };
        for (key, path) in [("main", &mut project.main), ("stackConfigDir", &mut project.stack_dir)] {
            let cause = || format!("`{file}`: `{key}` is a link that leads out of the repository, or to itself");
            *path = tree.real_path(path).ok_or_else(|| Problem::usage(cause(), "Point it at a folder inside."))?;
        }
        Ok(Some(project))
    }

    /// What the tree's own `stackturn.yaml` says of `stack`, which may have its organisation before it.
    pub fn settings(&self, tree: &Tree, stack: &str) -> Result<Settings, Problem> {
        // Pulumi says what is wrong with such a name.
        let Ok(id) = StackId::new(&self.name, short_stack_name(stack)) else { return Ok(Settings::default()) };
        read_config(tree)?.settings(&StackRef { id, dir: self.dir.clone() })
    }

    /// The source of a local plugin, which is a program with no stacks.
    pub(crate) fn plugin_at(tree: &Tree, dir: &str) -> Option<Self> {
        let names = ["PulumiPlugin.json", "PulumiPlugin.yaml", "PulumiPlugin.yml"];
        let file = names.iter().map(|name| paths::join(dir, name)).find(|file| tree.has(file))?;
        let PluginFile { runtime: Runtime(runtime) } = yaml::parse(&file, &tree.read(&file).ok()?).ok()?;
        Some(Self {
            dir: dir.to_owned(),
            main: dir.to_owned(),
            stack_dir: dir.to_owned(),
            file,
            runtime: runtime.name,
            options: runtime.options.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Stack files take the project file's extension.
    pub fn extension(&self) -> &str {
        self.file.rsplit('.').next().unwrap_or("yaml")
    }

    pub fn stack_file(&self, stack: &str) -> String {
        paths::join(&self.stack_dir, &format!("Pulumi.{stack}.{}", self.extension()))
    }

    /// The stack whose file `path` is, if it is one.
    pub fn stack_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        let name = paths::within(&self.stack_dir, path)?.strip_prefix("Pulumi.")?;
        let stack = name.strip_suffix(self.extension())?.strip_suffix('.')?;
        // `Pulumi.dev.deploy.yaml` holds Pulumi Deployments' settings.
        (!stack.ends_with(".deploy") && StackId::new(&self.name, stack).is_ok()).then_some(stack)
    }

    /// The folder that the program runs in.
    pub fn program_dir<'a>(&'a self, tree: &Tree) -> &'a str {
        if tree.is_submodule(&self.main) {
            return &self.main;
        }
        let is_file = tree.has(&self.main) || (!tree.is_dir(&self.main) && paths::file_name(&self.main).contains('.'));
        if is_file { paths::parent(&self.main) } else { &self.main }
    }
}

/// The runtime that a policy pack's `file` names.
pub(crate) fn policy_runtime(tree: &Tree, file: &str) -> Result<(String, RuntimeOptions), Problem> {
    let PluginFile { runtime: Runtime(runtime) } = yaml::parse(file, &tree.read(file)?)?;
    Ok((runtime.name, runtime.options.unwrap_or_default()))
}

#[derive(Default)]
pub struct Discovery {
    pub projects: Vec<Project>,
    /// Project files that could not be read, by folder.
    pub broken: Vec<(String, Problem)>,
}

pub fn discover(tree: &Tree, config: &Config) -> Discovery {
    let is_project = |path: &&str| {
        PROJECT_FILES.contains(&paths::file_name(path)) && !path.split('/').any(|part| part == "node_modules")
    };
    let mut dirs: Vec<_> =
        tree.under("").filter(is_project).filter(|path| !config.ignores(path)).map(paths::parent).collect();
    dirs.sort_unstable();
    dirs.dedup();
    let mut found = Discovery::default();
    for dir in dirs {
        match Project::at(tree, dir) {
            Ok(project) => found.projects.extend(project),
            Err(problem) => found.broken.push((dir.to_owned(), problem)),
        }
    }
    found
}

pub fn read_config(tree: &Tree) -> Result<Config, Problem> {
    let file = config::FILE_NAMES.iter().find(|name| tree.has(name));
    file.map_or(Ok(Config::default()), |file| Config::parse(file, &tree.read(file)?))
}
