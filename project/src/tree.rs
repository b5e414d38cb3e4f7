//! The files of one commit, or of a folder on disk. Nothing read through it can lie outside the repository.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::Read,
    ops::Bound,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use stackturn_core::{Problem, yaml};

use crate::{
    git::{self, BlobReader, Git},
    paths,
};

const MAX_LINKS: usize = 8;

pub struct Tree {
    files: BTreeMap<String, Entry>,
    source: Source,
}

#[derive(Default)]
struct Entry {
    /// Empty on disk.
    blob: String,
    link: bool,
    submodule: bool,
}

enum Source {
    Commit { git: Git, commit: String, reader: RefCell<BlobReader> },
    Disk { root: PathBuf, git: Option<Git> },
}

impl Tree {
    pub fn commit(git: &Git, commit: &str) -> Result<Self> {
        let listing = git.run(["ls-tree", "-r", "-z", "--full-tree", "--end-of-options", commit])?;
        let entry = |line: &str| {
            let (meta, path) = line.split_once('\t')?;
            Some((
                path.to_owned(),
                Entry {
                    blob: meta.rsplit(' ').next()?.to_owned(),
                    link: meta.starts_with("120000"),
                    submodule: meta.starts_with("160000"),
                },
            ))
        };
        let reader = RefCell::new(git.blob_reader()?);
        let source = Source::Commit { git: git.clone(), commit: commit.to_owned(), reader };
        Ok(Self { files: listing.split('\0').filter_map(entry).collect(), source })
    }

    /// The files under `root` that git does not ignore. `root` need not be a repository.
    pub fn disk(root: &Path) -> Result<Self> {
        let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
        let mut walk = ignore::WalkBuilder::new(&root);
        walk.hidden(false).ignore(false).require_git(false).parents(false);
        walk.filter_entry(|entry| !matches!(entry.file_name().to_str(), Some(".git" | "node_modules" | ".venv")));
        let git = Git::containing(&root).filter(|git| git.dir == root);
        let listed: Vec<String> = match &git {
            Some(git) => git
                .run(["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?
                .split('\0')
                .map(str::to_owned)
                .collect(),
            None => walk
                .build()
                .flatten()
                .filter_map(|entry| Some(entry.path().strip_prefix(&root).ok()?.to_str()?.to_owned()))
                .collect(),
        };
        let entry = |path: String| {
            let kind = root.join(&path).symlink_metadata().ok()?;
            // The only folders that git lists are submodules.
            let submodule = kind.is_dir() && git.is_some() && !path.is_empty() && !path.ends_with('/');
            (submodule || !kind.is_dir())
                .then(|| (path, Entry { link: kind.is_symlink(), submodule, ..Entry::default() }))
        };
        Ok(Self { files: listed.into_iter().filter_map(entry).collect(), source: Source::Disk { root, git } })
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn is_dir(&self, dir: &str) -> bool {
        self.under(dir).next().is_some()
    }

    /// A submodule is one entry here, and what it holds is not known.
    pub fn is_submodule(&self, path: &str) -> bool {
        self.files.get(path).is_some_and(|entry| entry.submodule)
    }

    /// The submodule that `path` is, or is in.
    pub fn submodule_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        paths::ancestors(path).find(|dir| self.is_submodule(dir))
    }

    pub fn submodules(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter(|(_, entry)| entry.submodule).map(|(path, _)| path.as_str())
    }

    /// Every file below `dir`, in order.
    pub fn under(&self, dir: &str) -> impl Iterator<Item = &str> + use<'_> {
        let prefix = if dir.is_empty() { String::new() } else { format!("{dir}/") };
        let from = self.files.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.map(|(path, _)| path.as_str()).take_while(move |path| path.starts_with(&prefix))
    }

    /// The files directly in `dir`.
    pub fn children<'a>(&'a self, dir: &'a str) -> impl Iterator<Item = &'a str> {
        self.under(dir).filter(move |path| paths::parent(path) == dir)
    }

    /// The first of `names` in `dir` or the nearest folder above it that has any.
    pub fn nearest(&self, dir: &str, names: &[&str]) -> Option<String> {
        paths::ancestors(dir)
            .flat_map(|dir| names.iter().map(move |name| paths::join(dir, name)))
            .find(|path| self.has(path))
    }

    /// An id of the file's content, for a commit's tree.
    pub fn blob(&self, path: &str) -> &str {
        self.files.get(path).map_or("", |entry| &entry.blob)
    }

    /// Where a symbolic link points, if `path` is one and stays inside.
    pub fn link_target(&self, path: &str) -> Option<String> {
        let entry = self.files.get(path).filter(|entry| entry.link)?;
        let target = match &self.source {
            Source::Commit { reader, .. } => {
                String::from_utf8(reader.borrow_mut().read(&entry.blob, 4096).ok()?).ok()?
            }
            Source::Disk { root, .. } => root.join(path).read_link().ok()?.to_str()?.to_owned(),
        };
        paths::resolve(paths::parent(path), &target)
    }

    /// `path` with every link in it followed. `None` if one leads out of the repository, or they make a loop.
    pub fn real_path(&self, path: &str) -> Option<String> {
        let mut real = path.to_owned();
        for _ in 0..MAX_LINKS {
            let is_link = |part: &&str| self.files.get(*part).is_some_and(|entry| entry.link);
            let Some(link) = paths::ancestors(&real).find(is_link) else { return Some(real) };
            real = paths::resolve(&self.link_target(link)?, paths::within(link, &real)?)?;
        }
        None
    }

    /// The file as text, following links inside the repository.
    pub fn read(&self, path: &str) -> Result<String, Problem> {
        let unreadable =
            |why: &str| Problem::usage(format!("`{path}` {why}"), "Commit it as a plain file of at most 1 MiB.");
        let target = self
            .real_path(path)
            .ok_or_else(|| unreadable("is a link that leads out of the repository, or to itself"))?;
        let entry = self.files.get(&target).ok_or_else(|| unreadable("is missing"))?;
        let bytes = self.bytes(&target, entry).map_err(|error| unreadable(&format!("cannot be read: {error}")))?;
        if bytes.len() > yaml::MAX_BYTES {
            return Err(unreadable("is larger than 1 MiB"));
        }
        Ok(yaml::decode_text(&bytes))
    }

    fn bytes(&self, path: &str, entry: &Entry) -> Result<Vec<u8>> {
        match &self.source {
            Source::Commit { reader, .. } => reader.borrow_mut().read(&entry.blob, yaml::MAX_BYTES),
            Source::Disk { root, .. } => {
                let file = root.join(path).canonicalize()?;
                let mut bytes = Vec::new();
                anyhow::ensure!(file.starts_with(root) && file.is_file(), "it is not a file in the repository");
                std::fs::File::open(file)?.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
                Ok(bytes)
            }
        }
    }

    /// Each match of an extended regular expression in the files that `globs` name, as (path, match).
    pub fn grep(&self, pattern: &str, globs: &[String]) -> Result<Vec<(String, String)>> {
        let (git, place) = match &self.source {
            Source::Commit { git, commit, .. } => (git.clone(), vec![commit.as_str()]),
            Source::Disk { git: Some(git), .. } => (git.clone(), vec![]),
            Source::Disk { root, .. } => (Git { dir: root.clone() }, vec![]),
        };
        let mut command = git.command();
        command.args(["grep", "-I", "-o", "-z", "-E", "--no-color", "--no-line-number", "--no-column"]);
        if let Source::Disk { git, .. } = &self.source {
            command.args([if git.is_some() { "--untracked" } else { "--no-index" }, "--exclude-standard"]);
        }
        let found = git::output(command.args(["-e", pattern]).args(&place).arg("--").args(globs))?;
        anyhow::ensure!(
            matches!(found.status.code(), Some(0 | 1)),
            "git grep failed: {}",
            String::from_utf8_lossy(&found.stderr)
        );
        let skip = place.first().map_or(0, |commit| commit.len() + 1);
        let split = |line: &str| {
            line.split_once('\0').and_then(|(path, text)| Some((path.get(skip..)?.to_owned(), text.to_owned())))
        };
        Ok(String::from_utf8_lossy(&found.stdout).lines().filter_map(split).collect())
    }
}
