//! The one pipeline behind every front door: install, build, lock, check the state, run Pulumi, release.

pub mod build;
pub mod deploy;
mod download;
pub mod environment;
pub mod isolation;
pub mod plugins;
mod prepare;
pub mod pulumi;
mod role;
pub mod runner;
pub mod secrets;
pub mod supervisor;
pub mod tools;

pub use prepare::{Credentials, Layers, Preparation, Prepared, Sharing, TypeCheck};

/// Names this process's user and machine as the holder of a lock.
pub fn holder(who: Option<&str>, what: String) -> stackturn_lock::Holder {
    let account = || nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.name);
    let who = who.map(str::to_owned).or_else(account).unwrap_or("unknown".into());
    stackturn_lock::Holder { who, host: hostname(), what, since: Default::default(), pulumi_pid: None }
}

pub fn hostname() -> String {
    nix::unistd::gethostname().map_or("unknown".into(), |name| name.to_string_lossy().into_owned())
}
