//! The command line. The doc comments here become `--help` and the reference page.

mod credentials;
mod delivery;
mod integrations;
mod oversight;
mod pulumi;
mod settings;
mod setup;
mod state;

use pulumi::PulumiOptions;
use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};
pub use credentials::*;
pub use delivery::*;
pub use integrations::*;
pub use oversight::*;
pub use settings::*;
pub use setup::*;
use stackturn_core::Secret;
use stackturn_core::{RunId, StackId, run::Op};
pub use state::*;

/// Pulumi for pull requests: builds first, previews in comments, and deploys one run at a time per stack.
#[derive(Parser)]
#[command(
    name = "stackturn",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  stackturn up -s dev                    build, lock, then `pulumi up`
  stackturn stacks --since origin/main   what this branch affects, and why
  stackturn serve                        the server, with a worker inside
  stackturn submit up --repo . --ref main --stack site/dev --wait

Exit codes: Pulumi's own when it ran, 2 for usage or config, 10 for drift, 75 when the wait for the lock timed out, 1 otherwise."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Build, take the stack's lock, and run `pulumi up`
    #[command(after_help = "Example: stackturn up -s prod --lock-timeout 30m --diff")]
    Up(Wrapped),
    /// Build, and run `pulumi preview`
    Preview(Wrapped),
    /// Build, take the stack's lock, and run `pulumi refresh`
    Refresh(Wrapped),
    /// Build, take the stack's lock, and run `pulumi destroy`
    Destroy(Wrapped),
    /// Compare the real resources with the state. It writes nothing, and exits with 10 for drift
    #[command(after_help = "Example: stackturn drift -s prod --json")]
    Drift(Drift),
    /// Run any other Pulumi command, under the lock unless it is known to be read-only
    #[command(after_help = "Example: stackturn pulumi state delete URN -s prod")]
    Pulumi(Wrapped),
    /// Build and update on every save, with runtime logs
    #[command(after_help = "Example: stackturn watch -s mine --resource 'api-*' --tail 'db=docker logs -f db'")]
    Watch(Watch),
    /// List the stacks in this checkout, or those that a change affects
    #[command(after_help = "Example: stackturn stacks --since origin/main --json")]
    Stacks(Stacks),
    /// Print the comment's Markdown for an engine event log
    #[command(
        after_help = "Example: PULUMI_DEBUG_COMMANDS=true pulumi preview --event-log e.jsonl && stackturn render e.jsonl"
    )]
    Render(Render),
    /// See and free locks
    Locks(Locks),
    /// Settle an interrupted update
    #[command(
        after_help = "Example: stackturn recover -s prod --adopt 'urn:pulumi:prod::api::aws:s3/bucket:Bucket::logs=logs-4f2a'"
    )]
    Recover(Recover),
    /// Run the server. With no AWS prefix it also holds the queue, the store and a worker
    Serve(Box<Serve>),
    /// Take runs from a pool
    #[command(after_help = "Example: stackturn worker --aws-prefix acme --pool high-memory --slots 2")]
    Worker(Box<Worker>),
    /// Ask a server for a run
    #[command(
        after_help = "Example: stackturn submit up --repo https://github.com/acme/infra --ref main --stack api/prod --wait"
    )]
    Submit(Submit),
    /// List, show, follow and cancel a server's runs
    Runs(Runs),
    /// Preview the newest commit that a `deploy: promote` stack may take, ask, and deploy it
    #[command(after_help = "Example: stackturn promote site/prod --wait")]
    Promote(Promote),
    /// Preview an earlier deploy, ask, go back to it, and pause the stack
    #[command(after_help = "Example: stackturn rollback 'site/prod-*' --reason 'checkout is down' --wait")]
    Rollback(Rollback),
    /// End the pause after a rollback. If that would deploy something, preview it and ask first
    Resume(Resume),
    /// Preview the deployed commit again, as after a new value in `secrets`, ask, and deploy it
    Redeploy(Resume),
    /// Rehearse an edit of a stack's state on a copy, ask, and have a worker make it
    #[command(subcommand, after_help = "Example: stackturn state unprotect api/prod orders --wait")]
    State(StateAction),
    /// Set a config secret without the stack's key
    #[command(subcommand)]
    Secret(SecretAction),
    /// Run a stack's `verify` hook again, and deploy nothing
    Verify(Verify),
    /// Show stacks side by side, and every deploy of theirs
    #[command(after_help = "Example: stackturn history site")]
    History(History),
    /// Stop state changes on a server, with no commit. With no stack, list the freezes that were set this way
    #[command(after_help = "Example: stackturn freeze '*/prod' --reason 'incident 42' --until 4h")]
    Freeze(Freeze),
    /// Lift what `freeze` has set
    Unfreeze(Unfreeze),
    /// Show who changed which stack, and who let them
    #[command(after_help = "Example: stackturn audit --since 2026-10-01 --until 2027-01-01 --stack '*/prod' --csv")]
    Audit(Audit),
    /// Find resources across all of a server's stacks
    Resources(Resources),
    /// Make, list and revoke tokens for a server's API
    Tokens(Tokens),
    /// Export or rotate the keys with which a server signs its runs' tokens
    Issuer(Issuer),
    /// Create what Stackturn needs
    #[command(subcommand)]
    Setup(Setup),
    /// Write a first `stackturn.yaml` and workflow. It overwrites nothing
    Init(Init),
    /// Check the tools, the config and everything that `serve` and `worker` need
    Doctor(Box<Doctor>),
    /// The GitHub Action's entry point
    Action(Locking),
    /// The Concourse resource type
    Concourse(Concourse),
    /// Print a shell's completion script
    #[command(after_help = "Example: source <(stackturn completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Wrapped {
    /// How long to wait for the lock
    #[arg(long, env = "STACKTURN_LOCK_TIMEOUT", default_value = "10m", value_parser = duration)]
    pub lock_timeout: Duration,
    /// Skip the build
    #[arg(long)]
    pub no_build: bool,
    #[command(flatten)]
    pub reporting: Reporting,
    #[command(flatten)]
    pub locking: Locking,
    /// Pulumi's own arguments, in any order with ours
    #[arg(value_name = "PULUMI_ARGS", allow_hyphen_values = true, trailing_var_arg = true)]
    pub arguments: Vec<String>,
}

/// A project and stack on this machine.
#[derive(Args, Clone, Default)]
pub struct Place {
    /// Run as if started in this folder
    #[arg(short = 'C', long, value_name = "DIR", global = true)]
    pub cwd: Option<PathBuf>,
    /// The stack. Default: the selected one
    #[arg(short, long, global = true)]
    pub stack: Option<String>,
}

#[derive(Args)]
pub struct Drift {
    #[command(flatten)]
    pub place: Place,
    /// Skip the build
    #[arg(long)]
    pub no_build: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Stacks {
    /// Only those affected since this branch left REF, uncommitted changes included
    #[arg(long, value_name = "REF")]
    pub since: Option<String>,
    /// List each setting that a rule has made, and that rule
    #[arg(long, conflicts_with = "json")]
    pub settings: bool,
    /// The operator's rules: a file, or `s3://BUCKET/KEY`
    #[arg(long, env = "STACKTURN_RULES", value_name = "FILE")]
    pub rules: Option<String>,
    /// Run as if started in this folder
    #[arg(short = 'C', long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    #[command(flatten)]
    pub pools: PoolList,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Render {
    /// What `pulumi --event-log` wrote, or `-` for stdin
    #[arg(value_name = "EVENTS.jsonl")]
    pub events: PathBuf,
    /// Print the counts and changes as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Locks {
    #[command(subcommand)]
    pub action: Option<LockAction>,
    /// A server to report a release to, for its audit trail
    #[arg(long, global = true, env = "STACKTURN_URL", value_name = "URL")]
    pub server_url: Option<String>,
    /// That server's `STACKTURN_LAPTOP_TOKEN`, or its API token
    #[arg(long, global = true, env = "STACKTURN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub server_token: Option<Secret>,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub locking: Locking,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum LockAction {
    /// List the locks that are held in this project's table (the default)
    List,
    /// Revoke a lease, and wait until its holder has stopped
    Release {
        /// The id that `list` shows. Default: this project's stack
        id: Option<String>,
        /// Delete a row that has no lease, such as another tool leaves behind
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct Recover {
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub decisions: Decisions,
    /// How long to wait for the lock
    #[arg(long, env = "STACKTURN_LOCK_TIMEOUT", default_value = "10m", value_parser = duration)]
    pub lock_timeout: Duration,
    #[command(flatten)]
    pub locking: Locking,
}

#[derive(Args)]
pub struct Decisions {
    /// For `recover`: forget pending creates, and clear a Pulumi lock of unknown origin. Otherwise: allow the guarded
    /// changes at which the last run was held
    #[arg(long)]
    pub confirm: bool,
    /// For `recover`: keep a pending create, as the resource with this id
    #[arg(long, value_name = "URN=ID", value_parser = pair)]
    pub adopt: Vec<(String, String)>,
}

fn secret_key(text: &str) -> Result<String, String> {
    if text.contains('=') {
        Err("give only the key, and the value on standard input".into())
    } else {
        Ok(text.to_owned())
    }
}

#[derive(Args)]
pub struct Submit {
    /// preview, up, refresh, destroy, recover or drift
    #[arg(value_parser = operation)]
    pub op: Op,
    /// A git URL, or a folder that the server can read
    #[arg(long, value_name = "URL")]
    pub repo: String,
    /// A branch, a tag or a commit id. For `drift`, `HEAD` means the code that was last deployed
    #[arg(long = "ref", value_name = "REF", default_value = "HEAD")]
    pub reference: String,
    /// The stack
    #[arg(long, value_name = "PROJECT/STACK")]
    pub stack: StackId,
    /// The project's folder, where two projects have one name
    #[arg(long)]
    pub dir: Option<String>,
    /// A config value for this run only. It is stored in the clear until the run ends
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub config: Vec<(String, String)>,
    /// A secret config value for this run only, read from standard input. It is never stored in the clear
    #[arg(long, value_name = "KEY", value_parser = secret_key)]
    pub secret_config: Option<String>,
    /// Only this resource
    #[arg(long, value_name = "URN")]
    pub target: Vec<String>,
    #[command(flatten)]
    pub options: PulumiOptions,
    #[command(flatten)]
    pub decisions: Decisions,
    /// Follow the log to the end, and fail unless the run succeeds. Drift exits with 10
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Runs {
    #[command(subcommand)]
    pub action: Option<RunAction>,
    #[command(flatten)]
    pub list: RunList,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args, Default, PartialEq)]
pub struct RunList {
    /// Only this stack
    #[arg(long, value_name = "PROJECT/STACK")]
    pub stack: Option<String>,
    /// Only this repository
    #[arg(long)]
    pub repo: Option<String>,
    /// `active`, or an outcome such as `failed`
    #[arg(long)]
    pub status: Option<String>,
    /// How many. Default: 30
    #[arg(long)]
    pub limit: Option<usize>,
}

#[derive(Subcommand)]
pub enum RunAction {
    /// List runs, newest first (the default)
    List(RunList),
    /// Show one run, with its changes
    Show { id: RunId },
    /// Print a run's log
    Logs {
        id: RunId,
        /// Keep printing until the run ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Stop a run
    Cancel { id: RunId },
    /// Let a merge deploy go ahead that was held, or repeat one that failed
    Release {
        id: RunId,
        /// Allow the guarded changes at which it was held
        #[arg(long)]
        confirm: bool,
    },
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it with an `=` in the middle")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn operation(text: &str) -> Result<Op, String> {
    Op::named(text)
        .filter(|op| !matches!(op, Op::State | Op::Secret | Op::Hook))
        .ok_or("use preview, up, refresh, destroy, recover or drift".into())
}

/// A variant by the name that it has in JSON.
fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.trim().into()).map_err(|error| error.to_string())
}
