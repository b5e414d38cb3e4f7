//! Settings that are both a flag and a `STACKTURN_` variable.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::Args;
use stackturn_core::{
    Secret,
    pools::{Bytes, Pools},
};

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "write it with a unit, as in `30s`, `10m` or `2h`".into())
}

/// GitHub's web address, from its API's.
pub fn web_url(api: &str) -> String {
    let api = api.trim_end_matches('/');
    api.strip_suffix("/api/v3").map_or(api.replacen("://api.", "://", 1), str::to_owned)
}

fn lease(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|lease| (1..=3600).contains(&lease.as_secs()))
        .ok_or("keep it between 1s and 1h".into())
}

/// It begins the bucket's name, which has the strictest rules.
fn prefix(text: &str) -> Result<String, String> {
    let plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) && !text.starts_with('-');
    (plain && (1..=40).contains(&text.len()))
        .then(|| text.to_owned())
        .ok_or("use up to 40 lower-case letters, digits and `-`".into())
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Locking {
    /// Data and caches. Default: `~/.local/share/stackturn`
    #[arg(long, env = "STACKTURN_DATA_DIR", value_name = "DIR", global = true)]
    pub data_dir: Option<PathBuf>,
    /// Names the tables, queues and bucket on AWS, and switches to them
    #[arg(long, env = "STACKTURN_AWS_PREFIX", value_name = "PREFIX", value_parser = prefix, global = true)]
    pub aws_prefix: Option<String>,
    /// The DynamoDB lock table. Default: the prefix's own, or a file on this machine
    #[arg(long, env = "STACKTURN_LOCK_TABLE", value_name = "TABLE", global = true)]
    pub lock_table: Option<String>,
    /// How long a holder that has gone quiet keeps a lock or a run
    #[arg(long, env = "STACKTURN_LEASE", default_value = "30s", value_parser = lease, global = true)]
    pub lease: Duration,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct PoolList {
    /// Worker pools and their memory, such as `standard=7G,high-memory=48G`
    #[arg(long, env = "STACKTURN_POOLS", default_value = "standard")]
    pub pools: Pools,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Server {
    /// The server's address
    #[arg(long, env = "STACKTURN_URL", default_value = "http://127.0.0.1:8484", global = true)]
    pub url: String,
    /// The server's API token. Default: the one that a server made in the data folder
    #[arg(long, env = "STACKTURN_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<Secret>,
    /// Where to look for that token
    #[arg(long, env = "STACKTURN_DATA_DIR", value_name = "DIR", global = true)]
    pub data_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// What `serve` and `worker` share.
#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Service {
    #[command(flatten)]
    pub locking: Locking,
    #[command(flatten)]
    pub pools: PoolList,
    /// Where others reach the server. Comments link to it, and workers call it
    #[arg(long, env = "STACKTURN_URL")]
    pub url: Option<String>,
    /// What workers present to the server. Made on first start when unset
    #[arg(long, env = "STACKTURN_WORKER_TOKEN", hide_env_values = true)]
    pub worker_token: Option<Secret>,
    /// Runs at once. For `serve`, 0 turns its own worker off
    #[arg(long, env = "STACKTURN_SLOTS", default_value_t = 2)]
    pub slots: usize,
    /// More variables to pass to every program: names, or prefixes ending in `*`
    #[arg(long, env = "STACKTURN_PASS_ENV", value_name = "NAMES", value_delimiter = ',')]
    pub pass_env: Vec<String>,
    /// A folder of secrets, as files `OWNER/REPO/NAME` (owner and repository in lower case)
    #[arg(long, env = "STACKTURN_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: Option<PathBuf>,
    /// Run the repositories' code as this user, and in further slots as `USER-2` and so on. Default for root: users that it creates
    #[arg(long, env = "STACKTURN_RUN_AS", value_name = "USER")]
    pub run_as: Option<String>,
    /// `false` lets the repositories' code run unconfined, and `true` insists on Landlock. Default: the strongest means here
    #[arg(
    long,
    env = "STACKTURN_SANDBOX",
    value_name = "BOOL",
    num_args = 0..=1,
    require_equals = true,
    default_missing_value = "true",
    value_parser = clap::builder::BoolishValueParser::new()
)]
    pub sandbox: Option<bool>,
    /// More files and folders that sandboxed programs may read
    #[arg(long, env = "STACKTURN_SANDBOX_READ", value_name = "PATHS", value_delimiter = ',')]
    pub sandbox_read: Vec<PathBuf>,
    /// More files, folders and sockets that sandboxed programs may write
    #[arg(long, env = "STACKTURN_SANDBOX_WRITE", value_name = "PATHS", value_delimiter = ',')]
    pub sandbox_write: Vec<PathBuf>,
    /// Where stacks run. Keep it the same on every worker. Default: `workspaces` in the data folder
    #[arg(long, env = "STACKTURN_WORKSPACE", value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// The most disk that mirrors, packages, plugins and build caches may take
    #[arg(long, env = "STACKTURN_CACHE_SIZE", default_value = "20G", value_name = "SIZE")]
    pub cache_size: Bytes,
    /// From the one SIGINT that stops Pulumi to killing it. On ECS, at most 100s
    #[arg(long, env = "STACKTURN_GRACE", default_value = "2m", value_parser = duration)]
    pub grace: Duration,
    /// Write logs as JSON lines
    #[arg(long, env = "STACKTURN_LOG_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    pub log_json: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "GitHub")]
pub struct GitHubApp {
    /// The secret that signs the App's webhooks
    #[arg(long, env = "STACKTURN_WEBHOOK_SECRET", hide_env_values = true)]
    pub webhook_secret: Option<Secret>,
    /// The App's id
    #[arg(long, env = "STACKTURN_GITHUB_APP_ID", value_name = "ID")]
    pub github_app_id: Option<u64>,
    /// The App's private key, in PEM form
    #[arg(
        long,
        env = "STACKTURN_GITHUB_APP_KEY",
        hide_env_values = true,
        value_name = "PEM",
        allow_hyphen_values = true
    )]
    pub github_app_key: Option<Secret>,
    /// A file that holds that key
    #[arg(long, env = "STACKTURN_GITHUB_APP_KEY_FILE", value_name = "FILE", conflicts_with = "github_app_key")]
    pub github_app_key_file: Option<PathBuf>,
    /// GitHub's API. For Enterprise Server, `https://HOST/api/v3`
    #[arg(long, env = "STACKTURN_GITHUB_API_URL", default_value = "https://api.github.com", value_name = "URL")]
    pub github_api_url: String,
    /// GitHub's web address. Default: the one that goes with the API's
    #[arg(long, env = "STACKTURN_GITHUB_URL", value_name = "URL")]
    pub github_url: Option<String>,
    /// The App's client id, for signing in to the dashboard with GitHub
    #[arg(long, env = "STACKTURN_GITHUB_CLIENT_ID", value_name = "ID", requires_all = ["github_client_secret", "url", "github_app_id"])]
    pub github_client_id: Option<String>,
    /// The App's client secret
    #[arg(long, env = "STACKTURN_GITHUB_CLIENT_SECRET", hide_env_values = true, value_name = "SECRET")]
    pub github_client_secret: Option<Secret>,
    /// The allow-list: globs over `owner/name`, or over whole URLs. Required with GitHub
    #[arg(long, env = "STACKTURN_REPOS", value_name = "GLOBS", value_delimiter = ',')]
    pub repos: Vec<String>,
}

/// What holds for all of a server's repositories.
#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Organisation {
    /// The operator's rules: a file, or `s3://BUCKET/KEY`
    #[arg(long, env = "STACKTURN_RULES", value_name = "FILE")]
    pub rules: Option<String>,
    /// The issuer of the tokens for `identity`. Default: `STACKTURN_URL`
    #[arg(long, env = "STACKTURN_ISSUER", value_name = "URL")]
    pub issuer: Option<url::Url>,
}

impl Organisation {
    pub fn issuer_url(&self, server: Option<&String>) -> Option<String> {
        let url = self.issuer.as_ref().map(ToString::to_string).or(server.cloned())?;
        Some(url.trim_end_matches('/').to_owned())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Serve {
    /// The address to listen on
    #[arg(long, env = "STACKTURN_LISTEN", default_value = "127.0.0.1:8484", value_name = "ADDRESS")]
    pub listen: SocketAddr,
    /// For the API and the dashboard. Made on first start when unset
    #[arg(long, env = "STACKTURN_TOKEN", hide_env_values = true)]
    pub token: Option<Secret>,
    /// For laptops. It lets them ask about a stack and report a change, and nothing else
    #[arg(long, env = "STACKTURN_LAPTOP_TOKEN", hide_env_values = true)]
    pub laptop_token: Option<Secret>,
    /// How long a run waits on a pool that has no worker
    #[arg(long, env = "STACKTURN_QUEUE_TIMEOUT", default_value = "1h", value_parser = duration)]
    pub queue_timeout: Duration,
    /// How long runs and their logs are kept
    #[arg(long, env = "STACKTURN_RETENTION", default_value = "90d", value_parser = duration)]
    pub retention: Duration,
    #[command(flatten)]
    pub organisation: Organisation,
    #[command(flatten)]
    pub service: Service,
    #[command(flatten)]
    pub github: GitHubApp,
}

#[derive(Args)]
pub struct Worker {
    /// The pool to take runs from
    #[arg(long, env = "STACKTURN_POOL", default_value = "standard", value_name = "NAME")]
    pub pool: String,
    /// Exit after one run
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub service: Service,
}
