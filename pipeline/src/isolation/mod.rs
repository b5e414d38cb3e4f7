//! Keeping programs from each other and from the worker: a user for each slot, or a sandbox, or both.

#[cfg(target_os = "linux")]
mod landlock;
mod sandbox;
mod users;

pub use sandbox::{Access, Places, Rules, Sandbox};
pub use users::Users;

#[cfg(target_os = "linux")]
pub use self::landlock::{confine, support};

/// What this machine's kernel can keep a sandboxed program from. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    Nothing,
    /// Reading and writing files, and looking into other processes. Linux 6.2.
    Files,
    /// Signalling other processes. Linux 6.12.
    Signals,
    /// Connecting to named sockets, such as Docker's. Linux 7.1.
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
