//! The arguments of `state` and `secret`.

use clap::{Args, Subcommand};
use stackturn_core::RunId;

use super::Server;

#[derive(Args)]
pub struct OneStack {
    /// `project/stack`
    #[arg(value_name = "STACK")]
    pub stack: String,
    /// The repository, where several have that stack
    #[arg(long, value_name = "OWNER/NAME")]
    pub repo: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub struct Editing {
    #[command(flatten)]
    pub of: OneStack,
    /// Make the edit after its rehearsal, and do not ask
    #[arg(long, short, visible_alias = "confirm")]
    pub yes: bool,
    /// Follow the edit, and exit with 1 unless it succeeds
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct EditResources {
    #[command(flatten)]
    pub editing: Editing,
    /// Each by its URN, or by its name where that is unique
    #[arg(value_name = "RESOURCE", required = true)]
    pub resources: Vec<String>,
}

#[derive(Subcommand)]
pub enum StateAction {
    /// Keep resources from being deleted
    Protect(EditResources),
    /// Let resources be deleted
    Unprotect(EditResources),
    /// Take resources out of the state, and leave the real ones
    Delete(EditResources),
    /// Have the next deploy replace resources
    Taint(EditResources),
    /// Give a resource another name
    Rename {
        #[command(flatten)]
        editing: Editing,
        /// Its URN, or its name where that is unique
        resource: String,
        /// The new name
        name: String,
    },
    /// Move resources and their children to another stack
    Move {
        #[command(flatten)]
        editing: Editing,
        /// `project/stack`, in the same repository
        #[arg(value_name = "DEST")]
        to: String,
        /// Each by its URN, or by its name where that is unique
        #[arg(value_name = "RESOURCE", required = true)]
        resources: Vec<String>,
    },
    /// List the snapshots that were taken before edits and recoveries
    History(OneStack),
    /// Print a snapshot, with its secrets still encrypted
    Export {
        #[command(flatten)]
        of: OneStack,
        /// An id that `history` lists
        snapshot: RunId,
    },
    /// Put a snapshot back
    Restore {
        #[command(flatten)]
        editing: Editing,
        /// An id that `history` lists
        snapshot: RunId,
    },
}

#[derive(Subcommand)]
pub enum SecretAction {
    /// Have a worker encrypt standard input, and write the result into this checkout's stack file
    #[command(after_help = "Example: stackturn secret set api/prod dbPassword < password.txt")]
    Set {
        #[command(flatten)]
        of: OneStack,
        /// The config key
        #[arg(value_parser = super::secret_key)]
        key: String,
        /// The key is a path of names with dots between them
        #[arg(long)]
        path: bool,
    },
}
