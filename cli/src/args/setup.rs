//! The arguments of `setup`, `init` and `doctor`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{GitHubApp, Locking, Organisation, PoolList, Service};

#[derive(Subcommand)]
pub enum Setup {
    /// Create the tables, queues and bucket. Safe to repeat
    #[command(
        after_help = "Example: stackturn setup aws --aws-prefix acme-stackturn --pools standard=7G,high-memory=48G"
    )]
    Aws(SetupAws),
    /// Create the GitHub App, and save its credentials in the data folder
    #[command(after_help = "Example: stackturn setup github --url https://stackturn.example.com --org acme")]
    Github(SetupGithub),
}

#[derive(Args)]
pub struct SetupAws {
    /// Create only the lock table: `--lock-table`, the prefix's own, or the one in this project's `lock:` block
    #[arg(long)]
    pub lock_only: bool,
    #[command(flatten)]
    pub locking: Locking,
    #[command(flatten)]
    pub pools: PoolList,
}

#[derive(Args)]
pub struct SetupGithub {
    /// Where GitHub will reach the server
    #[arg(long, env = "STACKTURN_URL")]
    pub url: String,
    /// The organisation that owns the App. Default: your own account
    #[arg(long)]
    pub org: Option<String>,
    /// The App's name, which must be unique on GitHub. Default: one with the organisation and a random part
    #[arg(long)]
    pub name: Option<String>,
    /// The local port to which GitHub sends your browser back. 0 takes any free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// GitHub's API. For Enterprise Server, `https://HOST/api/v3`
    #[arg(long, env = "STACKTURN_GITHUB_API_URL", default_value = "https://api.github.com", value_name = "URL")]
    pub github_api_url: String,
    /// The folder whose `state` gets the credentials
    #[arg(long, env = "STACKTURN_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Init {
    /// Run as if started in this folder
    #[arg(short = 'C', long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// The repository that the workflow takes the Action from
    #[arg(long, default_value = "OWNER/stackturn", value_name = "OWNER/NAME")]
    pub action_repository: stackturn_core::RepoName,
}

#[derive(Args)]
pub struct Doctor {
    /// Run as if started in this folder
    #[arg(short = 'C', long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    #[command(flatten)]
    pub service: Service,
    #[command(flatten)]
    pub organisation: Organisation,
    #[command(flatten)]
    pub github: GitHubApp,
}
