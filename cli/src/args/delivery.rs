//! The arguments of `promote`, `rollback`, `resume`, `verify` and `history`.

use clap::Args;

use super::Server;

#[derive(Args)]
pub struct Chosen {
    /// `project/stack`, a stack's or a project's name, or a glob
    #[arg(value_name = "STACK")]
    pub stack: String,
    /// Only in this repository
    #[arg(long, value_name = "OWNER/NAME")]
    pub repo: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Agreement {
    /// Do not ask after the preview
    #[arg(long, short)]
    pub yes: bool,
    /// Allow the guarded changes that the preview shows, and overrule its objections
    #[arg(long)]
    pub confirm: bool,
    /// Follow the deploy, and exit with 1 unless it succeeds
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct Promote {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Default: the newest eligible commit
    #[arg(long, value_name = "SHA")]
    pub commit: Option<String>,
    #[command(flatten)]
    pub agreement: Agreement,
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    pub chosen: Chosen,
    /// A commit that the stack has had. Default: the last verified one before the present
    #[arg(long, value_name = "SHA")]
    pub to: Option<String>,
    /// For the audit trail, and for whoever the pause stops
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    #[command(flatten)]
    pub agreement: Agreement,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    pub chosen: Chosen,
    #[command(flatten)]
    pub agreement: Agreement,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub chosen: Chosen,
    /// Follow the run, and exit with 1 unless the hook passes
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    pub chosen: Chosen,
    /// How many deploys of each stack, newest first. Default: 20 in the table, and all as JSON
    #[arg(long)]
    pub limit: Option<usize>,
}
