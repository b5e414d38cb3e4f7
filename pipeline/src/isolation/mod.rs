//! Keeping programs from each other and from the worker: a user for each slot, or a sandbox, or both.

mod choice;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod mounts;
pub mod passages;
mod places;
mod sandbox;
#[cfg(target_os = "linux")]
mod seccomp;
mod users;

pub use choice::{Abilities, Means, Wishes, choose};
pub use places::Places;
pub use sandbox::{Access, Rules, Sandbox};
use serde::{Deserialize, Serialize};
pub use users::Users;

#[cfg(target_os = "linux")]
pub use self::{
    landlock::{confine, support},
    mounts::{can_mount, open_passages},
};

/// What this machine's Landlock can do. Each level includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Support {
    #[default]
    Nothing,
    /// It guards files and the insides of other processes, but lets no file move to another folder. Linux 5.13.
    Files,
    /// It lets files move. Linux 5.19.
    Moves,
    /// It guards against emptying a file. Linux 6.2.
    Truncation,
    /// It guards against signals. Linux 6.12.
    Signals,
    /// It guards named sockets, such as Docker's. Linux 7.1.
    Sockets,
}

#[cfg(not(target_os = "linux"))]
pub fn support() -> Support {
    Support::Nothing
}

#[cfg(not(target_os = "linux"))]
pub fn confine(_: &mut std::process::Command, _: &Rules) -> anyhow::Result<()> {
    anyhow::bail!("there is no sandbox on this system")
}

#[cfg(not(target_os = "linux"))]
pub fn can_mount() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn open_passages(_: &[passages::Passage], _: stackturn_workspace::Account) -> anyhow::Result<()> {
    Ok(())
}
