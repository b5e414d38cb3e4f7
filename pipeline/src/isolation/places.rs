//! The files and folders of a worker's machine that its programs need, and those that they must not reach.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use stackturn_workspace::children;

/// What the worker's settings say about this machine.
#[derive(Debug, Default)]
pub struct Places {
    /// The data folder and the workspaces.
    pub own: Vec<PathBuf>,
    /// The folder of secrets, and the App's key.
    pub secrets: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The worker's own variables, and those of them that programs get.
    pub own_env: BTreeMap<String, String>,
    pub passed_env: BTreeMap<String, String>,
}

pub(super) fn real(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().canonicalize().unwrap_or_else(|_| path.as_ref().to_owned())
}

impl Places {
    pub(super) fn home(&self) -> Option<PathBuf> {
        self.own_env.get("HOME").map(real).filter(|home| home.parent().is_some())
    }

    /// The folders on `PATH`.
    pub(super) fn search_path(&self) -> Vec<PathBuf> {
        let search = self.own_env.get("PATH").map_or("", String::as_str);
        std::env::split_paths(search).filter(|folder| folder.is_absolute()).collect()
    }

    /// The folders on `PATH`, and the programs that links in those lead to. A toolchain keeps its libraries beside its
    /// `bin`, so it includes the folders above those. It never includes the home folder itself.
    pub(super) fn tools(&self) -> BTreeSet<PathBuf> {
        let mut tools = BTreeSet::new();
        for folder in self.search_path() {
            for link in children(&folder).into_iter().filter(|program| program.is_symlink()) {
                let program = real(link);
                let bin = program.parent().filter(|parent| parent.ends_with("bin"));
                tools.insert(bin.and_then(Path::parent).unwrap_or(&program).to_owned());
            }
            tools.extend(folder.parent().map(Path::to_owned));
            tools.extend(real(&folder).parent().map(Path::to_owned));
            tools.insert(folder);
        }
        let home = self.home();
        tools.retain(|tool| Some(real(tool)) != home);
        tools
    }

    /// The files and folders that programs' variables name.
    pub(super) fn passed_paths(&self) -> impl Iterator<Item = &Path> {
        let values = self.passed_env.iter().filter(|(name, _)| *name != "PATH").map(|(_, value)| Path::new(value));
        values.filter(|path| path.is_absolute())
    }

    /// All that programs need, apart from what each attempt brings.
    pub fn needed(&self) -> BTreeSet<PathBuf> {
        let mut needed = self.tools();
        needed.extend(self.passed_paths().map(Path::to_owned));
        needed.extend(self.read.iter().chain(&self.write).cloned());
        needed
    }
}
