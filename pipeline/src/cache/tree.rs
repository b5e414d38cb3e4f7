//! One tree: `src` and `cache` belong to the children, and `meta` to us.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use anyhow::Result;
use stackturn_core::CommitSha;
use stackturn_project::{
    git::{self, Git},
    paths,
};

use super::{lock_file, tool};
use crate::supervisor::Account;

pub struct Checkout {
    dir: PathBuf,
    pub commit: CommitSha,
    in_use: File,
}

impl Checkout {
    /// Brings the tree in `dir` to `commit`.
    pub(super) fn at(
        dir: PathBuf,
        in_use: File,
        mirror: &Git,
        commit: &CommitSha,
        user: Option<Account>,
    ) -> Result<Self> {
        let checkout = Self { dir, commit: commit.clone(), in_use };
        for folder in [checkout.src(), checkout.cache().join("plugins"), checkout.stamps()] {
            fs::create_dir_all(folder)?;
        }
        fs::set_permissions(checkout.dir.join("meta"), Permissions::from_mode(0o700))?;
        let marker = checkout.dir.join("meta/commit");
        let previous = fs::read_to_string(&marker).ok();
        if previous.as_deref() != Some(commit.as_str()) {
            let _ = fs::remove_file(&marker);
            checkout.switch(mirror, previous.as_deref())?;
            if let Some(Account { uid, gid }) = user {
                tool(
                    Command::new("chown")
                        .args(["-R", "-h", "-P", &format!("{uid}:{gid}")])
                        .arg(checkout.src())
                        .arg(checkout.cache()),
                )?;
            }
        }
        // Also marks it as the most recently used.
        fs::write(marker, commit.as_str())?;
        let _ = fs::remove_file(checkout.dir.join("meta/size"));
        fs::set_permissions(&checkout.dir, Permissions::from_mode(0o711))?;
        Ok(checkout)
    }

    pub fn src(&self) -> PathBuf {
        self.dir.join("src")
    }

    pub fn cache(&self) -> PathBuf {
        self.dir.join("cache")
    }

    pub fn stamps(&self) -> PathBuf {
        self.dir.join("meta/stamps")
    }

    /// Takes over what Go has downloaded and compiled in `other`, a tree of the same commit. These two caches hold
    /// nothing but modules and build output, so they carry no credentials with them.
    pub fn adopt_go_caches(&self, other: &Self) -> Result<()> {
        for folder in ["go", "go-build"].map(|name| other.cache().join(name)).iter().filter(|folder| folder.exists()) {
            tool(Command::new("cp").arg("-af").arg(folder).arg(self.cache()))?;
        }
        Ok(())
    }

    /// Held while installing and building, so that the stacks of a commit take turns and the second finds it done.
    pub fn build_turn(&self) -> Result<File> {
        lock_file(&self.dir, "build")
    }

    fn switch(&self, mirror: &Git, previous: Option<&str>) -> Result<()> {
        // Git's own files stay out of the children's reach, since we may be root and they may not.
        let git = |arguments: &[&str]| {
            let mut command = mirror.command();
            command
                .env("GIT_DIR", &mirror.dir)
                .env("GIT_WORK_TREE", self.src())
                .env("GIT_INDEX_FILE", self.dir.join("meta/index"));
            command.arg("-C").arg(self.src()).args([
                "-c",
                "core.checkStat=minimal",
                "-c",
                "core.trustctime=false",
                "-c",
                "safe.directory=*",
            ]);
            git::stdout(command.args(arguments))
        };
        let _ = fs::remove_dir_all(self.src().join(".git"));
        git(&["read-tree", "--reset", "-u", self.commit.as_str()])?;
        // Compilers leave the output of a deleted source behind, and a new tsconfig may drop sources too.
        let changes = previous
            .and_then(|from| mirror.run(["diff", "--name-status", "--no-renames", from, self.commit.as_str()]).ok());
        let orphans = |line: &str| line.starts_with('D') || paths::file_name(line).contains("tsconfig");
        if changes.is_none_or(|changes| changes.lines().any(orphans)) {
            git(&["clean", "-ffdxq", "-e", "node_modules", "-e", ".yarn", "-e", ".pnp.*"])?;
        }
        // Enough of a repository for `git rev-parse HEAD` and for Pulumi's update metadata.
        let dot_git = self.src().join(".git");
        for folder in ["refs", "objects/info"] {
            fs::create_dir_all(dot_git.join(folder))?;
        }
        fs::write(dot_git.join("HEAD"), format!("{}\n", self.commit))?;
        fs::write(dot_git.join("objects/info/alternates"), format!("{}\n", mirror.dir.join("objects").display()))?;
        fs::copy(self.dir.join("meta/index"), dot_git.join("index"))?;
        Ok(())
    }
}

impl Drop for Checkout {
    /// The last user shuts the tree, so that other runs' programs cannot write into it while it is idle.
    fn drop(&mut self) {
        if self.in_use.try_lock().is_ok() {
            let _ = fs::set_permissions(&self.dir, Permissions::from_mode(0o700));
        }
    }
}
