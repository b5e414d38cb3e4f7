//! Working on files that belong to the programs' user while we are root.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

/// Until this is dropped, this thread reaches files with the account's rights and creates them as its own. So a link
/// that a program has planted leads us nowhere that the program could not go.
pub struct ActingAs(Option<Account>);

#[cfg(target_os = "linux")]
fn switch(account: Account) -> Account {
    use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
    let gid = setfsgid(Gid::from_raw(account.gid)).as_raw();
    let uid = setfsuid(Uid::from_raw(account.uid)).as_raw();
    Account { uid, gid }
}

#[cfg(not(target_os = "linux"))]
fn switch(account: Account) -> Account {
    account
}

impl ActingAs {
    pub fn owner(account: Option<Account>) -> Self {
        Self(account.map(switch))
    }
}

impl Drop for ActingAs {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            switch(before);
        }
    }
}

/// Where [`ActingAs`] has no effect, what we have created is still ours and must be handed over.
pub fn hand_over(path: &std::path::Path, account: Option<Account>) -> std::io::Result<()> {
    match account {
        Some(Account { uid, gid }) if !cfg!(target_os = "linux") => {
            std::os::unix::fs::lchown(path, Some(uid), Some(gid))
        }
        _ => Ok(()),
    }
}
