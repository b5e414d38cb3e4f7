//! The arguments of `freeze`, `unfreeze`, `audit` and `resources`, and those by which a laptop reports to a server.

use std::time::SystemTime;

use clap::Args;
use stackturn_core::{Secret, Timestamp, audit::Action, run::Outcome};

use super::Server;

#[derive(Args)]
pub struct Freeze {
    /// `project/stack`, a stack's name or a glob
    #[arg(value_name = "STACK", requires = "reason")]
    pub stacks: Vec<String>,
    /// Whoever it stops will read this
    #[arg(long, value_name = "TEXT", requires = "stacks")]
    pub reason: Option<String>,
    /// A date, a time, or how long it lasts, such as `4h`. Default: until it is lifted
    #[arg(long, value_name = "TIME", value_parser = later, requires = "stacks")]
    pub until: Option<Timestamp>,
    /// A login or `@org/team` that may change the stacks anyway
    #[arg(long, value_name = "WHO", requires = "stacks")]
    pub except: Vec<String>,
    /// Only in this repository
    #[arg(long, value_name = "OWNER/NAME", requires = "stacks")]
    pub repo: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Unfreeze {
    /// As it was given to `freeze`. Default: all
    #[arg(value_name = "STACK")]
    pub stacks: Vec<String>,
    /// Only what was frozen in this repository
    #[arg(long, value_name = "OWNER/NAME")]
    pub repo: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Audit {
    /// From this date or time on, or from this long ago, such as `7d`
    #[arg(long, value_name = "TIME", value_parser = earlier)]
    pub since: Option<Timestamp>,
    /// Before this date or time
    #[arg(long, value_name = "TIME", value_parser = earlier)]
    pub until: Option<Timestamp>,
    /// `project/stack`, a stack's name or a glob
    #[arg(long, value_name = "GLOB")]
    pub stack: Option<String>,
    /// Only where this person acted, approved, released or accepted
    #[arg(long, value_name = "LOGIN")]
    pub person: Option<String>,
    /// Only this repository
    #[arg(long, value_name = "OWNER/NAME")]
    pub repo: Option<String>,
    /// Only entries of this kind, such as `change`, `refusal` or `freeze`
    #[arg(long, value_parser = super::word::<Action>)]
    pub action: Option<Action>,
    /// Only runs that ended so, such as `succeeded` or `failed`
    #[arg(long, value_parser = super::word::<Outcome>)]
    pub outcome: Option<Outcome>,
    /// How many, newest first. Default: 50 in the table, and all as JSON or CSV
    #[arg(long)]
    pub limit: Option<usize>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args, Clone)]
pub struct Reporting {
    /// Go ahead even if the server says that the stack is claimed or frozen
    #[arg(long)]
    pub overrule: bool,
    /// A server to ask before each change, and to report it to
    #[arg(long, env = "STACKTURN_URL", value_name = "URL")]
    pub server_url: Option<String>,
    /// That server's `STACKTURN_LAPTOP_TOKEN`, or its API token
    #[arg(long, env = "STACKTURN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub server_token: Option<Secret>,
}

fn time(text: &str) -> Result<Timestamp, String> {
    Timestamp::read(text).map_err(|_| "write `2027-01-04`, `2027-01-04T09:00+01:00`, or a span such as `4h`".into())
}

fn later(text: &str) -> Result<Timestamp, String> {
    humantime::parse_duration(text).map(|span| Timestamp::from(SystemTime::now()).plus(span)).or_else(|_| time(text))
}

fn earlier(text: &str) -> Result<Timestamp, String> {
    humantime::parse_duration(text).map(|span| Timestamp::from(SystemTime::now()).minus(span)).or_else(|_| time(text))
}

#[derive(Args)]
pub struct Resources {
    /// Only this type, such as `aws:s3/*`
    #[arg(long = "type", value_name = "GLOB")]
    pub kind: Option<String>,
    /// Only this name, such as `*logs*`
    #[arg(long, value_name = "GLOB")]
    pub name: Option<String>,
    /// Only the resources with this whole id
    #[arg(long)]
    pub id: Option<String>,
    /// `project/stack`, a stack's name or a glob
    #[arg(long, value_name = "GLOB")]
    pub stack: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub server: Server,
}
