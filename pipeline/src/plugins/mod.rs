//! Provider plugins weigh up to a gigabyte, so a worker downloads each once, before any lock, and links it into the
//! attempts that need it.
//!
//! A pull request says which plugin it wants and from where, but the worker does the download, with none of that code
//! running, and keeps it under that address. So a pull request cannot pass its own plugin off as another.

mod declared;

use anyhow::Context;
use stackturn_core::tools::Tool;
use stackturn_workspace::children;
use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
pub use declared::declared;
use stackturn_core::{digest, plugin::Plugin};
use stackturn_workspace::{Cache, FileLock};

use crate::{
    download::Download,
    environment::find_program,
    isolation::Sandbox,
    pulumi::succeeded,
    runner::{Call, Runner, words},
};

pub const MIRROR_VARIABLE: &str = "PULUMI_PLUGIN_DOWNLOAD_URL_OVERRIDES";
/// What a stack can set for the download. The tokens lift rate limits and open private releases.
const DOWNLOAD_VARIABLES: [&str; 3] = [MIRROR_VARIABLE, "GITHUB_TOKEN", "GITLAB_TOKEN"];

/// Pulumi takes only a real folder for a plugin, so each thing inside is linked. An earlier one of that version goes.
const LINK: &str = r#"to="$PULUMI_HOME/plugins/${1##*/}"; rm -rf "$to" "$to.partial"; mkdir -p "$to"
for entry in "$1"/* "$1"/.[!.]*; do [ ! -e "$entry" ] || ln -s "$entry" "$to/"; done"#;

/// The languages whose hosts Pulumi downloads, at a version that it chooses itself.
const UNBUNDLED: [&str; 2] = ["java", "hcl"];

/// The plugins of one attempt.
pub struct Plugins<'a> {
    cache: &'a Cache,
    sandbox: Option<&'a Sandbox>,
    /// The attempt's variables from before its stack or its code had any say.
    worker_env: BTreeMap<String, String>,
    handled: Vec<Plugin>,
    /// They keep the linked plugins from being evicted.
    pub in_use: Vec<FileLock>,
}

/// Whether Pulumi would download plugins at all.
pub fn are_downloaded(runner: &Runner) -> bool {
    let setting = runner.env.get("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION");
    !setting.is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

/// Pulumi prefers these to any download.
fn is_on_path(runner: &Runner, plugin: &Plugin) -> bool {
    find_program(&runner.env, &format!("pulumi-resource-{}", plugin.name)).is_some()
}

impl<'a> Plugins<'a> {
    pub fn new(cache: &'a Cache, sandbox: Option<&'a Sandbox>, runner: &Runner) -> Self {
        Self { cache, sandbox, worker_env: runner.env.clone(), handled: Vec::new(), in_use: Vec::new() }
    }

    /// A plugin that cannot be had is left to Pulumi, which may not need it, and otherwise says what is wrong.
    pub async fn provide(&mut self, runner: &Runner, plugins: impl IntoIterator<Item = Plugin>) {
        for plugin in plugins {
            if self.handled.contains(&plugin) || is_on_path(runner, &plugin) {
                continue;
            }
            if let Err(error) = self.link(runner, &Wanted::provider(&plugin)).await {
                runner.say(&format!("warning: the plugin {plugin} is not in this worker's cache: {error:#}"));
            }
            self.handled.retain(|other| other.folder() != plugin.folder());
            self.handled.push(plugin);
        }
    }

    /// Call it before the install, which needs the host too.
    pub async fn provide_host(&mut self, runner: &Runner, runtime: &str) {
        let program = format!("pulumi-language-{runtime}");
        if !UNBUNDLED.contains(&runtime) || find_pulumis_program(&runner.env, &program).is_some() {
            return;
        }
        let version = crate::tools::present(runner, "", Tool::Pulumi).await;
        let wanted = Wanted {
            name: format!("the {runtime} host"),
            key: format!("language {runtime} for {version:?}"),
            arguments: words(["--", "language", runtime]),
        };
        if let Err(error) = self.link(runner, &wanted).await {
            runner.say(&format!("warning: {} is not in this worker's cache: {error:#}", wanted.name));
        }
    }

    async fn link(&mut self, runner: &Runner, wanted: &Wanted) -> Result<()> {
        let mirror = runner.env.get(MIRROR_VARIABLE).map_or("", String::as_str);
        let folder = self.cache.download(&digest([&wanted.key, mirror])[..32]);
        let home = folder.home.clone();
        let download = Download { folder, kept: "plugins", sandbox: self.sandbox, machine_env: &self.worker_env };
        let in_use = download.once(runner, |installer| install(runner, installer, wanted)).await?;
        self.in_use.push(in_use);
        // The program's own user makes the links, since its code may have rearranged its folders.
        let command = words(["sh", "-ec", LINK, "sh", &installed(&home)?]);
        let env = vec![("PATH", self.worker_env.get("PATH").cloned().unwrap_or_default())];
        succeeded(runner.run(Call { command, env, capture: true, ..Call::default() }).await?).map(drop)
    }
}

/// One download.
struct Wanted {
    name: String,
    key: String,
    /// For `pulumi plugin install`.
    arguments: Vec<String>,
}

impl Wanted {
    fn provider(plugin: &Plugin) -> Self {
        let mut arguments = words(["--exact"]);
        arguments.extend(plugin.server.iter().map(|server| format!("--server={server}")));
        arguments.extend(words(["--", "resource", &plugin.name, &plugin.version]));
        Self { name: format!("the plugin {plugin}"), key: arguments.join("\n"), arguments }
    }
}

async fn install(attempt: &Runner, mut installer: Runner, wanted: &Wanted) -> Result<()> {
    attempt.say(&format!("==> downloading {}", wanted.name));
    installer.env.insert("PULUMI_SKIP_UPDATE_CHECK".into(), "true".into());
    for name in DOWNLOAD_VARIABLES {
        if let Some(value) = attempt.env.get(name) {
            installer.env.insert(name.into(), value.clone());
        }
    }
    let command = [words(["pulumi", "--non-interactive", "plugin", "install"]), wanted.arguments.clone()].concat();
    succeeded(installer.run(Call { command, capture: true, ..Call::default() }).await?)?;
    installed(&installer.root).map(drop)
}

/// The folder of the one plugin in `home`.
fn installed(home: &Path) -> Result<String> {
    let folder = children(&home.join("plugins")).into_iter().find(|entry| entry.is_dir());
    Ok(folder.context("Pulumi did not install it")?.display().to_string())
}

/// One that is on `PATH`, or beside Pulumi.
pub fn find_pulumis_program(env: &BTreeMap<String, String>, name: &str) -> Option<std::path::PathBuf> {
    let pulumi = find_program(env, "pulumi").and_then(|pulumi| pulumi.canonicalize().ok());
    find_program(env, name).or(pulumi.map(|pulumi| pulumi.with_file_name(name)).filter(|program| program.is_file()))
}
