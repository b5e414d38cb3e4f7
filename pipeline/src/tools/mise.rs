//! Installing a tool with mise, which is told to read no configuration and to run no scripts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use stackturn_core::tools::{Range, Tool, Version, Wish};

use crate::{
    environment,
    runner::{Call, Runner, words},
};

const SETTINGS: [(&str, &str); 9] = [
    ("MISE_NO_CONFIG", "1"),
    ("MISE_SAFE", "1"),
    ("MISE_USE_VERSIONS_HOST", "0"),
    ("MISE_NODE_COMPILE", "0"),
    // That wrapper would call mise from the repository's folder.
    ("MISE_NODE_NPM_SHIM", "0"),
    // Its own npm client refuses every package of a mirror that omits publish dates.
    ("MISE_NPM_SHELL_OUT", "1"),
    ("npm_config_ignore_scripts", "true"),
    ("MISE_PYTHON_COMPILE", "0"),
    ("NO_COLOR", "1"),
];

fn package(wish: &Wish) -> String {
    match wish.tool {
        Tool::Yarn if !wish.version.starts_with("1.") && wish.version != "1" => "npm:@yarnpkg/cli-dist".into(),
        Tool::Npm | Tool::Pnpm | Tool::Yarn => format!("npm:{}", wish.tool),
        tool => tool.name().into(),
    }
}

async fn mise(installer: &Runner, arguments: &[&str]) -> Result<String> {
    let mut command = words(["mise"]);
    command.extend(arguments.iter().map(|word| (*word).to_owned()));
    let finished = installer.run(Call { command, capture: true, ..Call::default() }).await?;
    if finished.exit.code != 0 {
        let error = finished.stderr.lines().find_map(|line| line.strip_prefix("mise ERROR "));
        bail!("{}", error.map_or(finished.stderr.text(), str::to_owned));
    }
    Ok(String::from_utf8_lossy(&finished.stdout).into_owned())
}

/// Returns the folder of its programs, which is inside `folder`.
pub async fn install(mut installer: Runner, wish: &Wish, range: &Range, folder: &Path) -> Result<PathBuf> {
    // The machine's own settings name its mirrors. Its folders are not ours.
    let mut own = environment::own();
    own.retain(|name, _| name.starts_with("MISE_") && !name.ends_with("_DIR"));
    installer.env.extend(own);
    installer.mask_environment();
    installer.env.extend(SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    installer.env.insert("MISE_DATA_DIR".into(), folder.display().to_string());

    // Its own default is OpenJDK's builds, which get no patches after six months.
    let maker = installer.env.entry("MISE_JAVA_SHORTHAND_VENDOR".into()).or_insert("temurin".into());
    if let Some(named) = &wish.maker {
        maker.clone_from(named);
    }
    let package = package(wish);
    let version = match wish.exact() {
        Some(version) => version,
        None => {
            let listed = mise(&installer, &["ls-remote", &package]).await?;
            let versions = listed.lines().filter_map(|line| Version::parse(line.trim()).ok());
            range.choose(wish.tool, versions).context("mise knows no such version")?
        }
    };
    let exact = format!("{package}@{version}");
    mise(&installer, &["install", &exact]).await?;
    let printed = mise(&installer, &["bin-paths", &exact]).await?;
    printed.lines().map(PathBuf::from).find(|path| path.starts_with(folder)).context("mise installed no programs")
}
