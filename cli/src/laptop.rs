//! What the wrapper and watch mode ask a server before they change a stack, and tell it afterwards. Nothing that goes
//! wrong with the server is more than a warning.

use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use stackturn_core::audit::Entry;
use stackturn_core::{
    CommitSha, StackId,
    changes::Counts,
    run::{Op, Outcome},
    short_stack_name,
};
use stackturn_pipeline::{pulumi::Identity, runner::Log};
use stackturn_project::git::Git;
use stackturn_server::laptops::LocalUnlock;
use stackturn_server::{
    http::api::RunView,
    laptops::{LocalChange, LocalStack, Objections},
};

use crate::{
    args::{Locking, Reporting, Server},
    client::Client,
    local::Local,
};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Reporter {
    client: Client,
    stack: LocalStack,
    git: Git,
    log: Log,
}

/// The code that a change is about to run.
pub struct Checkout {
    commit: CommitSha,
    is_edited: bool,
}

pub struct Change<'a> {
    /// As in `pulumi up`.
    pub command: &'a str,
    pub op: Op,
    pub outcome: Outcome,
    pub counts: Counts,
    /// What the server had objected, and the user has overruled.
    pub overruled: &'a [String],
}

/// With no credentials, and with SSH's spelling as it is.
fn remote_url(git: &Git) -> String {
    let remotes = git.run(["remote"]).unwrap_or_default();
    // In a fork's clone, `upstream` is the repository that the server knows.
    let name = ["upstream", "origin"].into_iter().find(|name| remotes.lines().any(|line| line == *name));
    let Some(Ok(written)) =
        name.or(remotes.lines().next()).map(|name| git.run(["config", &format!("remote.{name}.url")]))
    else {
        return git.dir.display().to_string();
    };
    match url::Url::parse(&written) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            let _ = url.set_username("");
            let _ = url.set_password(None);
            url.into()
        }
        _ => written,
    }
}

impl Reporter {
    /// `None` if no server is given, or it cannot be used.
    pub fn new(reporting: &Reporting, locking: &Locking, local: &Local, identity: &Identity, log: Log) -> Option<Self> {
        let url = reporting.server_url.clone().filter(|url| !url.is_empty())?;
        let server =
            Server { url, token: reporting.server_token.clone(), data_dir: locking.data_dir.clone(), json: false };
        let git = Git { dir: local.pulumi.runner.root.clone() };
        let connect = || {
            let name = short_stack_name(&identity.qualified);
            let id = StackId::new(&local.project.name, name)?;
            let stack = LocalStack { repo: remote_url(&git), stack: id, dir: local.project.dir.clone() };
            anyhow::Ok((Client::new(&server)?, stack))
        };
        match connect() {
            Ok((client, stack)) => Some(Self { client, stack, git, log }),
            Err(error) => {
                log(&format!("warning: the server is neither asked nor told of this change: {error}"));
                None
            }
        }
    }

    /// For the other stack of `pulumi state move`, as `--dest` names it.
    pub fn for_destination(&self, name: &str) -> Result<Self> {
        let mut parts = name.rsplit('/');
        let stack = parts.next().unwrap_or_default();
        // With two parts, the first is an organisation.
        let project = parts.next().filter(|_| name.matches('/').count() == 2).unwrap_or(self.stack.stack.project());
        let stack = LocalStack { stack: StackId::new(project, stack)?, ..self.stack.clone() };
        Ok(Self { stack, ..self.clone() })
    }

    /// A sentence for each reason not to change the stack now.
    pub async fn objections(&self) -> Vec<String> {
        let request = self.client.request(Method::GET, "/laptop/objections").query(&self.stack).timeout(PATIENCE);
        let found: Objections = self.client.send(request).await.unwrap_or_else(|error| {
            (self.log)(&format!("warning: it is not known whether the stack is claimed or frozen: {error}"));
            Objections::default()
        });
        let stack = &self.stack.stack;
        let mut sentences = Vec::new();
        if let Some(number) = found.claim {
            sentences.push(format!(
                "Pull request #{number} has deployed `{stack}` and claims it, so this may undo its change."
            ));
        }
        sentences.extend(found.open_move);
        if let Some(pause) = found.pause {
            sentences.push(format!("`{stack}` is paused, because `{}` has rolled it back.", pause.by));
        }
        if let Some(term) = found.freeze {
            sentences.push(format!("`{stack}` is frozen {term}."));
        }
        sentences
    }

    /// Call it before the change, since the user may go on working meanwhile.
    pub fn checkout(&self) -> Result<Checkout> {
        let commit = self.git.run(["rev-parse", "--verify", "HEAD"])?.parse()?;
        Ok(Checkout { commit, is_edited: !self.git.run(["status", "--porcelain"])?.is_empty() })
    }

    pub async fn report(&self, checkout: Result<Checkout>, change: Change<'_>) {
        if let Err(error) = self.send(checkout, change).await {
            (self.log)(&format!("warning: the server has no record of this change: {error}"));
        }
    }

    async fn send(&self, checkout: Result<Checkout>, change: Change<'_>) -> Result<()> {
        let Checkout { commit, is_edited } = checkout?;
        let edits = if is_edited { ", with uncommitted changes" } else { "" };
        let mut detail = format!("It was `{}` on `{}`{edits}.", change.command, stackturn_pipeline::hostname());
        if !change.overruled.is_empty() {
            detail += &format!(" It went ahead despite this: {}", change.overruled.join(" "));
        }
        let body = LocalChange {
            place: self.stack.clone(),
            key: stackturn_lock::random_id(),
            op: change.op,
            outcome: change.outcome,
            actor: stackturn_pipeline::account(),
            commit,
            counts: change.counts,
            detail,
        };
        let request = self.client.request(Method::POST, "/laptop/changes").json(&body).timeout(PATIENCE);
        self.client.send::<RunView>(request).await.map(drop)
    }
}

/// Tells the server, if one is given, that a lock was taken from its holder.
pub async fn report_unlock(server: &Server, lock: &str, holder: &str) -> Result<()> {
    let client = Client::new(server)?;
    let body = LocalUnlock { lock: lock.to_owned(), holder: holder.to_owned(), actor: stackturn_pipeline::account() };
    client.send::<Entry>(client.request(Method::POST, "/laptop/unlocks").json(&body).timeout(PATIENCE)).await.map(drop)
}
