//! Which versions of its tools a project asks for, in the files that version managers read.

use serde_json::Value;
use stackturn_core::{
    config::Settings,
    tools::{Range, Tool, Wish},
};

use crate::{Tree, discover::Project, inputs::Manifests, paths};

const MISE_FILES: [&str; 3] = ["mise.toml", ".mise.toml", ".config/mise.toml"];
const ASDF_FILE: &str = ".tool-versions";
const PACKAGE_MANAGERS: [Tool; 4] = [Tool::Npm, Tool::Pnpm, Tool::Yarn, Tool::Bun];

/// The files that hold nothing but one tool's version.
fn own_files(tool: Tool) -> &'static [&'static str] {
    match tool {
        Tool::Pulumi => &[".pulumi.version"],
        Tool::Node => &[".nvmrc", ".node-version"],
        Tool::Bun => &[".bun-version"],
        Tool::Python => &[".python-version"],
        Tool::Go => &[".go-version"],
        Tool::Java => &[".java-version"],
        Tool::Npm | Tool::Pnpm | Tool::Yarn | Tool::Dotnet => &[],
    }
}

/// A repository's version files also name tools that its other parts need.
fn tools_of(project: &Project) -> &'static [Tool] {
    match project.runtime.as_str() {
        "nodejs" => &[Tool::Pulumi, Tool::Node, Tool::Npm, Tool::Pnpm, Tool::Yarn, Tool::Bun],
        "bun" => &[Tool::Pulumi, Tool::Bun],
        "python" => &[Tool::Pulumi, Tool::Python],
        "go" => &[Tool::Pulumi, Tool::Go],
        "dotnet" => &[Tool::Pulumi, Tool::Dotnet],
        "java" => &[Tool::Pulumi, Tool::Java],
        _ => &[Tool::Pulumi],
    }
}

/// Every version file that could apply to the project, whether or not it exists.
pub fn version_files(tree: &Tree, project: &Project) -> Vec<String> {
    let mut names = vec![ASDF_FILE];
    names.extend(MISE_FILES);
    for tool in tools_of(project) {
        names.extend(own_files(*tool));
    }
    let mut files = Vec::new();
    for dir in paths::ancestors(project.program_dir(tree)) {
        if dir != project.dir {
            files.extend(names.iter().map(|name| paths::join(dir, name)));
        }
    }
    files
}

fn is_name_of(tool: Tool, name: &str) -> bool {
    name == tool.name() || matches!((tool, name), (Tool::Node, "nodejs") | (Tool::Go, "golang"))
}

/// The words of each line that is no comment.
fn lines(tree: &Tree, file: &str) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    for line in tree.read(file).unwrap_or_default().lines() {
        let words: Vec<_> = line.split('#').next().unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        if !words.is_empty() {
            lines.push(words);
        }
    }
    lines
}

fn in_mise_file(manifest: &Value, tool: Tool) -> Option<&str> {
    let (_, entry) = manifest["tools"].as_object()?.iter().find(|(name, _)| is_name_of(tool, name))?;
    let first = entry.get(0).unwrap_or(entry);
    first.get("version").unwrap_or(first).as_str()
}

fn in_package(package: &Value, tool: Tool) -> Option<String> {
    if PACKAGE_MANAGERS.contains(&tool)
        && let Some((name, rest)) = package["packageManager"].as_str().and_then(|manager| manager.split_once('@'))
        && name == tool.name()
    {
        return rest.split('+').next().map(str::to_owned);
    }
    package["volta"][tool.name()].as_str().map(str::to_owned)
}

/// .NET's `rollForward`, as a range. A feature band is the hundreds of the last number.
fn in_global_json(settings: &Value) -> Option<String> {
    let text = settings["sdk"]["version"].as_str()?;
    let version = stackturn_core::tools::version_in(text)?;
    let next_band = (version.patch / 100 + 1) * 100;
    Some(match settings["sdk"]["rollForward"].as_str().unwrap_or("latestPatch").to_lowercase().as_str() {
        "disable" => text.to_owned(),
        "feature" | "latestfeature" => format!("~{version}"),
        "minor" | "latestminor" => format!("^{version}"),
        "major" | "latestmajor" => format!(">={version}"),
        _ => format!(">={version} <{}.{}.{next_band}", version.major, version.minor),
    })
}

/// What `file` says about `tool`.
fn read(manifests: &Manifests, file: &str, tool: Tool) -> Option<String> {
    let tree = manifests.tree;
    match paths::file_name(file) {
        ASDF_FILE => lines(tree, file).into_iter().find(|words| is_name_of(tool, &words[0]))?.get(1).cloned(),
        "package.json" => in_package(&*manifests.get(file)?, tool),
        "global.json" if tool == Tool::Dotnet => in_global_json(&*manifests.get(file)?),
        "global.json" => None,
        "mise.toml" | ".mise.toml" => in_mise_file(&*manifests.get(file)?, tool).map(str::to_owned),
        _ => Some(lines(tree, file).first()?.join(" ")),
    }
}

/// The nearest file that pins `tool`.
fn pinned(manifests: &Manifests, dir: &str, tool: Tool) -> Option<Wish> {
    let names = [&MISE_FILES[..], &[ASDF_FILE], own_files(tool), &["package.json", "global.json"]].concat();
    for dir in paths::ancestors(dir) {
        for file in names.iter().map(|name| paths::join(dir, name)).filter(|file| manifests.tree.has(file)) {
            if let Some(version) = read(manifests, &file, tool) {
                // Java's versions can begin with a maker, as in `temurin-21`.
                let start = if tool == Tool::Java { version.find(|first: char| first.is_ascii_digit()) } else { None };
                let (maker, version) = version.split_at(start.unwrap_or(0));
                let maker = maker.strip_suffix('-').map(str::to_owned);
                return Some(Wish { tool, version: version.to_owned(), maker, file: Some(file) });
            }
        }
    }
    None
}

/// The range that the project says it works with.
fn required(manifests: &Manifests, project: &Project, tool: Tool) -> Option<Wish> {
    let (name, pointers): (&str, &[&str]) = match tool {
        Tool::Pulumi => {
            return Some(Wish {
                tool,
                version: project.required_pulumi.clone()?,
                maker: None,
                file: Some(project.file.clone()),
            });
        }
        Tool::Node => ("package.json", &["/devEngines/runtime/version", "/engines/node"]),
        Tool::Python => ("pyproject.toml", &["/project/requires-python", "/tool/poetry/dependencies/python"]),
        _ => return None,
    };
    for dir in paths::ancestors(project.program_dir(manifests.tree)) {
        let file = paths::join(dir, name);
        let Some(manifest) = manifests.get(&file) else { continue };
        if let Some(version) = pointers.iter().find_map(|pointer| manifest.pointer(pointer)?.as_str()) {
            return Some(Wish { tool, version: version.to_owned(), maker: None, file: Some(file) });
        }
    }
    None
}

/// At most one for each tool. `tools` comes first, then a version file, and then a manifest's range. A version file
/// that names no version, such as `system` or `lts/*`, leaves the choice to the machine.
pub fn wishes(manifests: &Manifests, project: &Project, settings: &Settings) -> Vec<Wish> {
    let mut wishes = Vec::new();
    for (tool, version) in &settings.tools {
        wishes.push(Wish { tool: *tool, version: version.clone(), maker: None, file: None });
    }
    let dir = project.program_dir(manifests.tree);
    for tool in tools_of(project).iter().filter(|tool| !settings.tools.contains_key(tool)) {
        let found = [pinned(manifests, dir, *tool), required(manifests, project, *tool)];
        wishes.extend(found.into_iter().flatten().find(|wish| Range::parse(&wish.version).is_some()));
    }
    wishes.sort_by_key(|wish| wish.tool);
    wishes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(runtime: &str, files: &[(&str, &str)]) -> String {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("app")).unwrap();
        for (name, text) in files {
            std::fs::write(root.path().join(name), text).unwrap();
        }
        let tree = Tree::disk(root.path()).unwrap();
        let project = Project::parse("app/Pulumi.yaml", &format!("name: app\nruntime: {runtime}\n")).unwrap().unwrap();
        let wishes = wishes(&Manifests::new(&tree), &project, &Settings::default());
        wishes.iter().map(|wish| format!("{} {}", wish.tool, wish.version)).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn each_usual_file_is_read() {
        let cases = [
            ("nodejs", ".nvmrc", "\u{feff}# ours\r\nv22.1.0\r\n", "node v22.1.0"),
            ("nodejs", ".nvmrc", "lts/*", ""),
            (
                "nodejs",
                ".tool-versions",
                "python 3.12\nnodejs 20.1.0 18 # two\npulumi 3.200.0",
                "pulumi 3.200.0, node 20.1.0",
            ),
            ("nodejs", "mise.toml", "[tools]\nnode = [{version = '22'}]\npnpm = '9'", "node 22, pnpm 9"),
            ("nodejs", "mise.toml", "[tools]\nnode = 'path:./evil'", ""),
            ("nodejs", "package.json", r#"{"packageManager": "yarn@4.1.0+sha224.ab"}"#, "yarn 4.1.0"),
            ("nodejs", "package.json", r#"{"engines": {"node": ">=22"}}"#, "node >=22"),
            ("python", "pyproject.toml", "[project]\nrequires-python = '>=3.12'", "python >=3.12"),
            ("python", ".nvmrc", "22", ""),
            ("dotnet", "global.json", r#"{"sdk": {"version": "8.0.303"}}"#, "dotnet >=8.0.303 <8.0.400"),
            ("java", ".java-version", "temurin-21", "java 21"),
            ("yaml\nrequiredPulumiVersion: '>=3.219.0'", "x", "", "pulumi >=3.219.0"),
        ];
        for (runtime, name, text, expected) in cases {
            assert_eq!(found(runtime, &[(name, text)]), expected, "{name}: {text}");
        }
    }

    #[test]
    fn the_nearest_pin_beats_those_above_it_and_any_range() {
        let package = ("app/package.json", r#"{"engines": {"node": ">=18"}}"#);
        assert_eq!(found("nodejs", &[package, (".nvmrc", "20")]), "node 20");
        assert_eq!(found("nodejs", &[package, (".nvmrc", "20"), ("app/.node-version", "22")]), "node 22");
    }
}
