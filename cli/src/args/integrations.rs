//! The arguments of `watch` and of the Concourse resource.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};
use stackturn_core::pattern::Pattern;

use super::{Locking, Place, Reporting, duration, pair};

#[derive(Args)]
pub struct Watch {
    #[command(flatten)]
    pub place: Place,
    /// Also show what this long-running command prints
    #[arg(long, value_name = "NAME=COMMAND", value_parser = pair)]
    pub tail: Vec<(String, String)>,
    /// Only the logs of resources whose name or URN matches
    #[arg(long, value_name = "GLOB", value_parser = Pattern::resource)]
    pub resource: Option<Pattern>,
    /// How far back the logs start
    #[arg(long, default_value = "1m", value_parser = duration)]
    pub since: Duration,
    /// Lines a second from each log. The rest are counted and dropped
    #[arg(long, default_value_t = 50)]
    pub max_lines: usize,
    /// How long to wait for the lock
    #[arg(long, env = "STACKTURN_LOCK_TIMEOUT", default_value = "10m", value_parser = duration)]
    pub lock_timeout: Duration,
    #[command(flatten)]
    pub reporting: Reporting,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Args)]
pub struct Concourse {
    #[command(subcommand)]
    pub step: ConcourseStep,
    /// How long to wait for the lock
    #[arg(long, env = "STACKTURN_LOCK_TIMEOUT", default_value = "1h", value_parser = duration, global = true)]
    pub lock_timeout: Duration,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Subcommand)]
pub enum ConcourseStep {
    /// List successful deploys
    Check,
    /// Write a deploy's details and the stack's outputs into DIR
    In { dir: PathBuf },
    /// Build and deploy from the inputs in DIR
    Out { dir: PathBuf },
}
