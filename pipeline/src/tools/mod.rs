//! Gives a run the versions of Node, Python, Pulumi and the like that its repository asks for.
//!
//! The machine's own tool is used if it fits. Otherwise the version is installed once, and shared read-only. A pull
//! request chooses only the version's number: the installer runs in an empty folder, with the machine's settings.

mod mise;
pub mod release;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, ensure};
use stackturn_core::{
    Problem, digest,
    tools::{OLDEST_PULUMI, Range, Tool, Version, Wish, version_in},
};
use stackturn_project::{discover::Project, paths, plan::Plan};
use stackturn_workspace::{Cache, FileLock};

use crate::{
    download::Download,
    environment,
    isolation::Sandbox,
    runner::{Call, Runner, words},
};

/// The folder in an installer's home that holds the tool, and the link in that to its programs.
const TOOL: &str = "tool";
const PROGRAMS: &str = "tool/programs";

pub struct Toolbox<'a> {
    pub cache: &'a Cache,
    pub sandbox: Option<&'a Sandbox>,
}

pub struct Provided {
    dir: String,
    in_use: Vec<FileLock>,
    /// With why each could not be installed.
    lacking: Vec<(Wish, anyhow::Error)>,
}

/// The version that a program in `dir` would get. Version managers' shims answer by the folder.
pub async fn present(runner: &Runner, dir: &str, tool: Tool) -> Option<Version> {
    let env = vec![("PULUMI_SKIP_UPDATE_CHECK", "true".into())];
    let call = Call { command: words(tool.version_command()), dir, env, capture: true, ..Call::default() };
    let finished = runner.run(call).await.ok().filter(|finished| finished.exit.code == 0)?;
    version_in(&String::from_utf8_lossy(&finished.stdout))
}

/// Whether [`Toolbox::provide`] has a way to get `tool`.
pub fn can_install(env: &BTreeMap<String, String>, tool: Tool) -> bool {
    tool == Tool::Pulumi || environment::find_program(env, "mise").is_some()
}

impl Toolbox<'_> {
    pub(crate) async fn provide(
        &self,
        runner: &mut Runner,
        mut machine_env: BTreeMap<String, String>,
        project: &Project,
        plan: &Plan,
    ) -> Result<Provided> {
        let is_folder = runner.root.join(&project.main).is_dir();
        let dir = if is_folder { &project.main } else { paths::parent(&project.main) };
        let mut provided = Provided { dir: dir.to_owned(), in_use: Vec::new(), lacking: Vec::new() };
        for wish in &plan.tools {
            if !wish.is_met_by(present(runner, dir, wish.tool).await.as_ref()) {
                match self.install(runner, &machine_env, wish).await {
                    Ok((programs, in_use)) => {
                        use_tool(&mut runner.env, wish.tool, &programs);
                        use_tool(&mut machine_env, wish.tool, &programs);
                        provided.in_use.push(in_use);
                    }
                    Err(_) if plan.gets_by_itself(wish) => {}
                    Err(error) => provided.lacking.push((wish.clone(), error)),
                }
            }
            if wish.tool == Tool::Python && wish.file.is_none() {
                // Otherwise uv would go by `.python-version`.
                let python = environment::find_program(&runner.env, "python3");
                runner.env.extend(python.map(|path| ("UV_PYTHON".to_owned(), path.display().to_string())));
            }
        }
        Ok(provided)
    }

    async fn install(
        &self,
        attempt: &Runner,
        machine_env: &BTreeMap<String, String>,
        wish: &Wish,
    ) -> Result<(PathBuf, FileLock)> {
        let key = digest(["tool", wish.tool.name(), &wish.version].into_iter().chain(wish.maker.as_deref()));
        let folder = self.cache.download(&key[..32]);
        let link = folder.home.join(PROGRAMS);
        let download = Download { folder, kept: TOOL, sandbox: self.sandbox, machine_env };
        let in_use = download.once(attempt, |installer| fetch(attempt, installer, wish)).await?;
        Ok((link.read_link()?, in_use))
    }
}

async fn fetch(attempt: &Runner, installer: Runner, wish: &Wish) -> Result<()> {
    ensure!(can_install(&installer.env, wish.tool), "mise is not installed");
    attempt.say(&format!("==> installing {} {}", wish.tool, wish.version));
    let range = Range::parse(&wish.version).context("that is not a version")?;
    let folder = installer.root.join(TOOL);
    let programs = if wish.tool == Tool::Pulumi {
        let repository = release::repository(&environment::own());
        let mut versions = release::newest(&repository, wish.exact(), &range).await?;
        versions.retain(|version| *version >= OLDEST_PULUMI);
        let installing = attempt.cancel.run_until_cancelled(release::install(&repository, &versions, &folder));
        let installed = installing.await.context("it was stopped")??;
        installed.with_context(|| format!("no release from {OLDEST_PULUMI} on matches that"))?.1
    } else {
        mise::install(installer.clone(), wish, &range, &folder).await?
    };
    Ok(std::os::unix::fs::symlink(programs, installer.root.join(PROGRAMS))?)
}

fn use_tool(env: &mut BTreeMap<String, String>, tool: Tool, programs: &std::path::Path) {
    environment::put_first_on_path(env, programs);
    let above = programs.parent().unwrap_or(programs);
    match tool {
        Tool::Go => env.remove("GOROOT"),
        Tool::Java => env.insert("JAVA_HOME".into(), above.display().to_string()),
        Tool::Dotnet => env.insert("DOTNET_ROOT".into(), programs.display().to_string()),
        _ => None,
    };
}

impl Provided {
    /// Warns of each tool that is still lacking, or fails if the stack's `tools` asked for it.
    pub(crate) async fn confirm(self, runner: &mut Runner) -> Result<Vec<FileLock>> {
        for (wish, error) in self.lacking {
            let version = present(runner, &self.dir, wish.tool).await;
            if wish.is_met_by(version.as_ref()) {
                continue;
            }
            let has = version.map_or("none".to_owned(), |version| version.to_string());
            let cause = format!("{wish}, but this machine has {has}, and it could not be installed: {error:#}");
            let hint = "Check the version, or install it or mise on the machine.";
            if wish.file.is_none() {
                return Err(Problem::new(cause, hint).into());
            }
            runner.warn(format!("{cause}. The run goes on without it. {hint}"));
        }
        Ok(self.in_use)
    }
}
