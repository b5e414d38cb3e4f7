//! The users that programs run as. With `STACKTURN_RUN_AS=program`, the first slot runs as `program`, the second as
//! `program-2`, and so on. Without it, the first worker on a machine has `stackturn-run1` in its place.
//!
//! They must be real accounts, because Pulumi and SSH fail for a user id that has no name. All have the first one's
//! group.

use std::{path::Path, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, User, geteuid};
use stackturn_core::Problem;
use stackturn_workspace::{Account, FileLock};

/// The group of the users that workers make by themselves.
const GROUP: &str = "stackturn-run";
/// Only a state change is in it.
const STATE_GROUP: &str = "stackturn-state";
const CLAIMS: &str = "/run/stackturn";

#[derive(Debug, Clone)]
pub struct Users {
    name: String,
    pub first: Account,
    /// It keeps other workers on this machine from the same users.
    _claim: Option<Arc<FileLock>>,
}

/// Returns what the tool said. Another worker may have been quicker, so only a look tells whether it has worked.
fn administer(tool: &str, arguments: &[&str]) -> String {
    // The worker's own `PATH` often lacks the administrator's tools.
    match Command::new(tool).env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin").args(arguments).output() {
        Ok(ended) => String::from_utf8_lossy(&ended.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    }
}

/// Creates it if there is none.
fn group(name: &str) -> Result<u32> {
    let mut comment = String::new();
    if Group::from_name(name)?.is_none() {
        comment = administer("groupadd", &["--system", "--", name]);
    }
    let group =
        Group::from_name(name)?.with_context(|| format!("`groupadd` cannot create the group `{name}`: {comment}"))?;
    Ok(group.gid.as_raw())
}

/// Creates it if there is none.
fn user(name: &str, gid: u32) -> Result<Account> {
    let mut comment = String::new();
    if User::from_name(name)?.is_none() {
        comment = administer(
            "useradd",
            &["--system", "--no-create-home", "--shell", "/bin/sh", "--gid", &gid.to_string(), "--", name],
        );
    }
    let user =
        User::from_name(name)?.with_context(|| format!("`useradd` cannot create the user `{name}`: {comment}"))?;
    ensure!(!user.uid.is_root(), "the user `{name}` needs a user id of its own");
    Ok(Account { uid: user.uid.as_raw(), gid })
}

impl Users {
    pub fn named(name: &str) -> Result<Self> {
        let missing = || {
            Problem::usage(
                format!("`STACKTURN_RUN_AS` names the user `{name}`, who does not exist"),
                "Create that user.",
            )
        };
        let user = User::from_name(name)?.ok_or_else(missing)?;
        if !geteuid().is_root() || user.uid.is_root() {
            return Err(Problem::usage(
                "`STACKTURN_RUN_AS` needs a worker that runs as root, and a user who is not root",
                "Change one of the two.",
            )
            .into());
        }
        Ok(Self {
            name: name.to_owned(),
            first: Account { uid: user.uid.as_raw(), gid: user.gid.as_raw() },
            _claim: None,
        })
    }

    /// The first that no other worker on this machine has. It takes root.
    pub fn unclaimed() -> Result<Self> {
        std::fs::create_dir_all(CLAIMS).with_context(|| format!("cannot create {CLAIMS}"))?;
        let mut number = 1;
        loop {
            let name = format!("{GROUP}{number}");
            if let Some(claim) = FileLock::try_exclusive(&Path::new(CLAIMS).join(&name))? {
                return Ok(Self { first: user(&name, group(GROUP)?)?, name, _claim: Some(Arc::new(claim)) });
            }
            number += 1;
        }
    }

    pub fn state_group() -> Result<u32> {
        group(STATE_GROUP)
    }

    /// Whether programs run as this user, here or on a worker with the same group.
    pub fn includes(&self, uid: u32) -> bool {
        let Ok(Some(user)) = User::from_uid(uid.into()) else { return false };
        let is_ours =
            user.name == self.name || user.name.starts_with(&format!("{}-", self.name)) || user.name.starts_with(GROUP);
        is_ours && user.gid.as_raw() == self.first.gid
    }

    /// Creates the slot's user if there is none.
    pub fn of_slot(&self, slot: usize) -> Result<Account> {
        if slot == 0 {
            return Ok(self.first);
        }
        let name = format!("{}-{}", self.name, slot + 1);
        let account = user(&name, self.first.gid)?;
        ensure!(account.uid != self.first.uid, "the user `{name}` needs a user id of its own");
        Ok(account)
    }
}
