//! The one pipeline behind every front door: install, build, lock, check the state, run Pulumi, release.

pub mod build;
pub mod deploy;
mod download;
pub mod environment;
pub mod identity;
pub mod isolation;
pub mod notify;
pub mod plugins;
mod prepare;
pub mod pulumi;
mod role;
pub mod runner;
pub mod secrets;
pub mod supervisor;
pub mod tools;

pub use prepare::{Credentials, Layers, PackCommits, Preparation, Prepared, Sharing, TypeCheck};

/// Names this process's user and machine as the holder of a lock.
pub fn holder(who: Option<&str>, what: String) -> stackturn_lock::Holder {
    let who = who.map_or_else(account, str::to_owned);
    stackturn_lock::Holder { who, host: hostname(), what, since: Default::default(), pulumi_pid: None }
}

/// The name of this process's user.
pub fn account() -> String {
    nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map_or("unknown".into(), |user| user.name)
}

pub fn hostname() -> String {
    nix::unistd::gethostname().map_or("unknown".into(), |name| name.to_string_lossy().into_owned())
}
