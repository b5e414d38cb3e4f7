//! Notices saves. An event is only a prompt to compare the files' contents, so it does not matter whether an editor
//! writes in place or renames a copy over the file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use stackturn_core::{config::Settings, digest, pattern::Pattern};
use stackturn_project::{
    Tree,
    discover::{Project, read_config},
    inputs::{Manifests, Reach},
    paths,
    plan::{Build, plan},
};
use tokio::sync::watch;

/// An editor's save is several events within a few milliseconds.
const SETTLE: Duration = Duration::from_millis(40);

struct Files {
    root: PathBuf,
    project: Project,
    settings: Settings,
    watcher: RecommendedWatcher,
    watched: BTreeSet<PathBuf>,
    /// The project and what it depends on, and the compiler's output folders.
    inputs: Vec<(String, Reach)>,
    outputs: Vec<String>,
    known: BTreeMap<String, ((Option<SystemTime>, u64), String)>,
}

/// The receiver changes with each save, and holds a path that was saved.
pub fn watch(root: PathBuf, project: Project, settings: Settings) -> Result<watch::Receiver<String>> {
    let (prompt, prompts) = std::sync::mpsc::channel();
    let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // Reading the files is an event too.
        if !event.is_ok_and(|event| event.kind.is_access()) {
            let _ = prompt.send(());
        }
    })?;
    let mut files = Files {
        root,
        project,
        settings,
        watcher,
        watched: BTreeSet::new(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        known: BTreeMap::new(),
    };
    files.follow_manifests()?;
    let (saved, saves) = watch::channel(String::new());
    std::thread::spawn(move || {
        while prompts.recv().is_ok() && !saved.is_closed() {
            std::thread::sleep(SETTLE);
            prompts.try_iter().count();
            // A file that is half written fails here, and its next event brings us back.
            if let Ok(Some(path)) = Tree::disk(&files.root).and_then(|tree| files.compare(&tree)) {
                saved.send_replace(path);
                if let Ok(Some(path)) = files.follow_manifests() {
                    saved.send_replace(path);
                }
            }
        }
    });
    Ok(saves)
}

impl Files {
    /// Works out anew what the project depends on. Returns a file that was saved meanwhile, if any was.
    fn follow_manifests(&mut self) -> Result<Option<String>> {
        let tree = Tree::disk(&self.root)?;
        let saved = self.compare(&tree)?;
        let found = Manifests::new(&tree).inputs(std::slice::from_ref(&self.project))?;
        let mut inputs: Vec<_> = found.into_iter().flat_map(|inputs| inputs.0.into_keys()).collect();
        inputs.push((self.project.dir.clone(), Reach::Deep));
        inputs.push((self.project.stack_dir.clone(), Reach::Deep));
        let outputs = match plan(&tree, &self.project, &self.settings).build {
            Some(Build::TypeScript(plan)) => plan.outputs.into_iter().map(|(out, _)| out).collect(),
            _ => Vec::new(),
        };
        if (&inputs, &outputs) != (&self.inputs, &self.outputs) {
            self.inputs = inputs;
            self.outputs = outputs;
            let before = self.known.clone();
            self.compare(&tree)?;
            // Files that have only now become inputs were not saved, but another may have been since the last look.
            let was_saved = |(path, (_, content)): &(&String, &(_, String))| {
                self.known.get(*path).is_some_and(|(_, now)| now != content)
            };
            return Ok(saved.or(before.iter().find(was_saved).map(|(path, _)| path.clone())));
        }
        Ok(saved)
    }

    fn is_noise(&self, tree: &Tree, path: &str) -> bool {
        let name = paths::file_name(path);
        let from_editor = name.starts_with(".#")
            || name == "4913"
            || ["~", "#", ".swp", ".swx", ".tmp", "___"].iter().any(|end| name.ends_with(end));
        let compiled = [".js", ".js.map", ".d.ts", ".d.ts.map"]
            .iter()
            .filter_map(|end| path.strip_suffix(end))
            .any(|stem| tree.has(&format!("{stem}.ts")));
        from_editor
            || compiled
            || name.ends_with(".tsbuildinfo")
            || path.contains("node_modules/")
            || path.contains("__pycache__/")
            || self.outputs.iter().any(|out| paths::within(out, path).is_some())
    }

    /// Takes a new look, and returns a file that differs from the last one.
    fn compare(&mut self, tree: &Tree) -> Result<Option<String>> {
        let config = read_config(tree).unwrap_or_default();
        let globs: Vec<_> = self.settings.paths.iter().filter_map(|pattern| Pattern::path(pattern).ok()).collect();
        let by_glob = tree.under("").filter(|path| globs.iter().any(|glob| glob.covers(path)));
        let named = self.inputs.iter().flat_map(|(input, reach)| {
            let below = tree.under(input).filter(|path| reach.covers(paths::within(input, path).unwrap_or_default()));
            below.chain(tree.has(input).then_some(input.as_str()))
        });
        let wanted: BTreeSet<_> =
            named.chain(by_glob).filter(|path| !self.is_noise(tree, path) && !config.ignores(path)).collect();
        let mut folders: BTreeSet<_> = wanted
            .iter()
            .flat_map(|path| paths::ancestors(paths::parent(path)))
            .map(|dir| self.root.join(dir))
            .collect();
        // A folder that is still empty is about to get a file. None is watched recursively, which spares node_modules.
        let inner = folders.iter().filter_map(|dir| dir.read_dir().ok()).flatten().flatten().map(|entry| entry.path());
        folders.extend(
            inner.filter(|path| path.read_dir().is_ok_and(|mut entries| entries.next().is_none())).collect::<Vec<_>>(),
        );
        self.watched.retain(|folder| folder.exists());
        for folder in folders.difference(&self.watched.clone()) {
            self.watcher.watch(folder, RecursiveMode::NonRecursive)?;
            self.watched.insert(folder.clone());
        }
        let look = |path: &str| {
            let stamp = self.root.join(path).metadata().map(|file| (file.modified().ok(), file.len())).ok()?;
            let unchanged =
                self.known.get(path).filter(|(before, _)| *before == stamp).map(|(_, content)| content.clone());
            Some((
                path.to_owned(),
                (stamp, unchanged.or_else(|| Some(digest([std::fs::read(self.root.join(path)).ok()?])))?),
            ))
        };
        let now: BTreeMap<_, _> = wanted.into_iter().filter_map(look).collect();
        let differs = |path: &&String| now.get(*path).map(|file| &file.1) != self.known.get(*path).map(|file| &file.1);
        let changed = now.keys().chain(self.known.keys()).find(differs).cloned();
        self.known = now;
        Ok(changed)
    }
}
