//! The folder `.pulumi` of a `file://` backend, made ready for confined programs.
//!
//! Where programs have users of their own, the state belongs to none of them, and only a state change is in the group
//! that may write it. Programs can put links in that folder, so everything here goes by handles and follows no link.

use std::{
    fs::{File, Permissions},
    io::{ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::Result;
use nix::{
    dir::Dir,
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
};
use stackturn_pipeline::isolation::Users;

pub const NAME: &str = ".pulumi";
const META: &str = "meta.yaml";
/// Below these, each project has a folder. In the legacy layout they hold the stacks themselves.
const PARTS: [&str; 4] = ["stacks", "history", "backups", "locks/organization"];
/// Pulumi's own folders go no deeper.
const MAX_DEPTH: usize = 5;

fn open(folder: &File, name: &(impl nix::NixPath + ?Sized)) -> std::io::Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?.into())
}

fn make_folders(folder: &File, path: &str) -> std::io::Result<File> {
    let mut inner = folder.try_clone()?;
    for name in path.split('/') {
        match mkdirat(&inner, name, Mode::from_bits_truncate(0o777)) {
            Ok(()) | Err(nix::errno::Errno::EEXIST) => inner = open(&inner, name)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(inner)
}

fn names_in(folder: &File) -> Result<Vec<std::ffi::CString>> {
    let mut names = Vec::new();
    for entry in Dir::from_fd(open(folder, ".")?.into())?.iter() {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") {
            names.push(name);
        }
    }
    Ok(names)
}

/// Whether Pulumi has used the backend. In one that it has not, its first command writes a file.
pub fn is_in_use(backend: &Path) -> bool {
    let state = backend.join(NAME);
    state.join(META).exists() || !stackturn_workspace::children(&state.join("stacks")).is_empty()
}

/// Makes what a change to one of the project's stacks needs, and returns the folders that it writes.
pub fn prepare(backend: &Path, project: &str) -> Result<Vec<PathBuf>> {
    let is_new = !is_in_use(backend);
    let state = make_folders(&File::open(backend)?, NAME)?;
    if is_new {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        match openat(&state, META, flags, Mode::from_bits_truncate(0o666)) {
            Ok(file) => File::from(file).write_all(b"version: 1\n")?,
            Err(nix::errno::Errno::EEXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let mut meta = String::new();
    match open(&state, META) {
        Ok(file) => _ = file.take(1000).read_to_string(&mut meta)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    let has_projects = is_new || meta.trim() == "version: 1";
    let mut written = Vec::new();
    for part in PARTS {
        let path = if has_projects { format!("{part}/{project}") } else { part.replace("/organization", "") };
        make_folders(&state, &path)?;
        written.push(backend.join(NAME).join(path));
    }
    Ok(written)
}

/// Takes the state away from the programs' users, and lets all of them read it and the state's group write it.
pub fn share(backend: &Path, users: &Users) -> Result<()> {
    let folder = File::open(backend)?;
    let Ok(state) = open(&folder, NAME) else { return Ok(()) };
    let owner = folder.metadata()?.uid();
    let keeper = if users.includes(owner) { 0 } else { owner };
    let mut sharing = Sharing { users, keeper, writers: Users::state_group()?, has_opened: false };
    for name in [META, "meta.yaml.attrs", "stacks", "history", "backups", "locks"] {
        if let Ok(entry) = open(&state, name) {
            sharing.share(&entry, 0)?;
        }
    }
    for outer in [&folder, &state] {
        let found = outer.metadata()?;
        if users.includes(found.uid()) {
            fchown(outer, Some(keeper), None)?;
        }
        // Version 0.2.0 let every program write here.
        if found.gid() == users.first.gid && found.mode() & 0o020 != 0 {
            outer.set_permissions(Permissions::from_mode(found.mode() & 0o7757))?;
        }
    }
    // What was closed to others stays so, by the folder around it.
    let mode = state.metadata()?.mode();
    if sharing.has_opened || mode & 0o005 != 0o005 {
        fchown(&state, None, Some(users.first.gid))?;
        state.set_permissions(Permissions::from_mode(mode & 0o700 | 0o050))?;
    }
    Ok(())
}

struct Sharing<'a> {
    users: &'a Users,
    keeper: u32,
    writers: u32,
    /// Others may now read something that they could not.
    has_opened: bool,
}

impl Sharing<'_> {
    fn share(&mut self, entry: &File, depth: usize) -> Result<()> {
        let found = entry.metadata()?;
        // A second name of a file could be anywhere.
        if !(found.is_dir() || (found.is_file() && found.nlink() == 1)) {
            return Ok(());
        }
        let is_programs = found.uid() != self.keeper && self.users.includes(found.uid());
        if is_programs || found.gid() != self.writers {
            fchown(entry, is_programs.then_some(self.keeper), Some(self.writers))?;
        }
        // A folder passes its group on to what is made in it.
        let mode = if found.is_dir() { 0o2775 } else { 0o664 };
        if found.mode() & 0o7777 != mode {
            self.has_opened |= found.mode() & 0o004 == 0;
            entry.set_permissions(Permissions::from_mode(mode))?;
        }
        if found.is_dir() && depth < MAX_DEPTH {
            for name in names_in(entry)? {
                // Another stack's deploy may be removing files meanwhile.
                if let Ok(inner) = open(entry, name.as_c_str()) {
                    self.share(&inner, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}
