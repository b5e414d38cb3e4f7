//! The arguments of `tokens` and `issuer`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Subcommand};
use stackturn_core::tokens::Permission;

use super::{Server, settings::duration};

#[derive(Args)]
pub struct Tokens {
    #[command(subcommand)]
    pub action: TokenAction,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make a token that is limited to some stacks and operations, and print it
    #[command(
        after_help = "Example: stackturn tokens create release-bot --repo acme/infra --stack '*/prod' --op promote,rollback"
    )]
    Create(NewToken),
    /// List the tokens. A person sees only their own
    List,
    /// Revoke a token
    Revoke {
        /// Its id, as `list` shows it
        #[arg(value_name = "ID")]
        id: String,
    },
}

#[derive(Args)]
pub struct NewToken {
    /// What the audit trail calls it
    #[arg(value_name = "NAME")]
    pub name: String,
    /// A glob over `owner/name`, or over whole URLs. `**` is every repository
    #[arg(long, value_name = "GLOB", required = true)]
    pub repo: Vec<String>,
    /// `project/stack`, a stack's name or a glob
    #[arg(long, value_name = "GLOB", required = true)]
    pub stack: Vec<String>,
    /// What it may do, such as `read`, `preview`, `up`, `promote`, `rollback`, `state`, `secret` or `freeze`
    #[arg(long, value_name = "OPERATIONS", required = true, value_delimiter = ',', value_parser = super::word::<Permission>)]
    pub op: Vec<Permission>,
    /// How long it works, up to a year
    #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
    pub expires: Duration,
}

#[derive(Args)]
pub struct Issuer {
    #[command(subcommand)]
    pub action: IssuerAction,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum IssuerAction {
    /// Write the discovery document and the public keys as static files
    Export {
        /// The folder that will be served at the issuer's address
        #[arg(value_name = "DIR")]
        dir: PathBuf,
    },
    /// Publish a new signing key, which takes over later
    Rotate {
        /// How long verifiers get to fetch it first
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = duration)]
        after: Duration,
        /// For a key that has leaked: take over at once, and withdraw the old keys. Runs in flight may fail
        #[arg(long, conflicts_with = "after")]
        revoke: bool,
    },
}
