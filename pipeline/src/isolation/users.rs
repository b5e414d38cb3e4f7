//! `STACKTURN_RUN_AS=program`: the first slot runs as `program`, the second as `program-2`, and so on.
//!
//! They must be real accounts, because Pulumi and SSH fail for a user id that has no name. All have the first one's
//! group, through which they can share a `file://` backend.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, geteuid};
use stackturn_core::Problem;
use stackturn_workspace::Account;

#[derive(Debug, Clone)]
pub struct Users {
    name: String,
    pub first: Account,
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
        Ok(Self { name: name.to_owned(), first: Account { uid: user.uid.as_raw(), gid: user.gid.as_raw() } })
    }

    pub fn name_of(&self, slot: usize) -> String {
        if slot == 0 { self.name.clone() } else { format!("{}-{}", self.name, slot + 1) }
    }

    pub fn existing(&self, slot: usize) -> Result<Option<Account>> {
        let name = self.name_of(slot);
        let Some(user) = User::from_name(&name)? else { return Ok(None) };
        let is_distinct = slot == 0 || user.uid.as_raw() != self.first.uid;
        ensure!(is_distinct && !user.uid.is_root(), "the user `{name}` needs a user id of its own");
        Ok(Some(Account { uid: user.uid.as_raw(), gid: self.first.gid }))
    }

    /// Creates the slot's user if there is none.
    pub fn of_slot(&self, slot: usize) -> Result<Account> {
        if let Some(account) = self.existing(slot)? {
            return Ok(account);
        }
        let name = self.name_of(slot);
        let mut useradd = Command::new("useradd");
        // The worker's own `PATH` often lacks the administrator's tools.
        useradd.env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin");
        useradd.args(["--system", "--no-create-home", "--gid", &self.first.gid.to_string(), "--", &name]);
        let said = match useradd.output() {
            Ok(ended) => String::from_utf8_lossy(&ended.stderr).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        // Another worker may have been quicker.
        self.existing(slot)?.with_context(|| format!("cannot create the user `{name}` with `useradd`: {said}"))
    }
}
