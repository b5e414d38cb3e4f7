//! `command: auto`: the event decides what runs on which stacks.
//!
//! GitHub, git and the runner's machine are reached only through traits, and the rules are in `stackturn_core::rules`.

mod command;
mod drift;
mod execute;
mod freezes;
mod history;
mod leaving;
mod merges;
mod notices;
mod order;
mod pending;
mod policy;
mod previews;
mod report;
mod reviews;
mod running;
mod status;
mod work;

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
pub use command::Verbs;
use execute::execute;
pub use notices::Outbox;
pub(crate) use previews::for_cache;
pub(crate) use report::report;
use stackturn_core::{
    Clock, CommitSha, RepoName,
    command::Verb,
    config::Settings,
    gates::{self, Intent, PullRequest},
    notice::{Message, Receiver, Undelivered},
    render::Comment,
    rules::select::Filter,
};
use stackturn_github::{Forge, webhook::CommandComment};
use stackturn_lock::Lock;
use stackturn_pipeline::deploy::{Conclusion, Observer, PulumiStack};
use stackturn_project::{Query, Repos, git::Remote, survey::Survey};
use tokio_util::sync::CancellationToken;
pub use work::{Item, Work};

use crate::Finish;

/// The events that ask for something.
#[derive(Debug, Clone)]
pub enum Trigger {
    /// The job's check belongs to `head`, even if there is a newer commit.
    Pull {
        number: u64,
        head: Option<CommitSha>,
    },
    Command {
        number: u64,
        said: CommandComment,
    },
    /// On what looks like a drift issue.
    IssueCommand {
        number: u64,
        said: CommandComment,
    },
    /// `schedule` or `workflow_dispatch`.
    Schedule,
    Push {
        branch: String,
        before: Option<CommitSha>,
        after: CommitSha,
        by: String,
    },
    MergeGroup {
        head: CommitSha,
        base: CommitSha,
    },
}

/// One job's view of its repository.
pub struct Context<'a> {
    pub forge: &'a dyn Forge,
    pub repos: &'a dyn Repos,
    pub machine: &'a dyn Machine,
    pub clock: &'a dyn Clock,
    pub repo: RepoName,
    pub remote: Remote,
    /// The input `stacks`, and its text.
    pub filter: Filter,
    pub filter_text: String,
    /// The input `commands`.
    pub verbs: Verbs,
    /// Who has run the job again, which any writer can do.
    pub rerun_by: Option<String>,
    /// Tells this attempt of this workflow run from all others.
    pub run: String,
    pub link: String,
    pub outbox: Outbox,
}

/// The runner's machine: its checkout, its builds and its log.
#[async_trait]
pub trait Machine: Sync {
    async fn check_out(&self, work: &Work) -> Result<()>;
    /// The names that the StackReferences in the stack's state give.
    async fn references(&self, work: &Work, item: &Item) -> Result<BTreeSet<String>>;
    async fn build(&self, work: &Work, item: &Item, observer: &dyn Observer) -> Result<Built>;
    /// Previews the work's items in a copy of the checkout, which stays as it is.
    async fn preview_aside(&self, work: &Work) -> Result<Vec<Conclusion>>;
    /// A lock that is no stack's, and how long to wait for it.
    async fn lock(&self, name: &str) -> Result<(Lock, Duration)>;
    async fn deliver(&self, receiver: &Receiver, message: &Message) -> Result<(), Undelivered>;
    /// Pulled when the job is told to stop.
    fn cancel(&self) -> CancellationToken;
    /// Keeps a copy of the state before `recover` edits it, and says where.
    fn save_state(&self, item: &Item, state: &[u8]) -> Result<String>;
    fn print(&self, line: &str);
    fn notice(&self, text: &str);
    fn warn(&self, text: &str);
    /// Errors as annotations, and the comment as the step's summary.
    fn show(&self, comment: &Comment) -> Result<()>;
}

pub struct Built {
    pub pulumi: Box<dyn PulumiStack>,
    /// For a deploy: the stack's lock, and how long to wait for it.
    pub lock: Option<(Lock, Duration)>,
    /// Stops the engine.
    pub cancel: CancellationToken,
    /// Whatever must live for as long as the engine is in use.
    pub keep: Box<dyn Send + Sync>,
}

pub enum Decision {
    Work(Box<Work>),
    /// There is nothing to run, and whoever asked has been told.
    Done(Finish),
}

pub async fn decide(context: &Context<'_>, trigger: &Trigger) -> Result<Decision> {
    let work = match trigger {
        Trigger::Command { number, said } => return command::decide(context, *number, said).await,
        Trigger::IssueCommand { number, said } => return drift::for_issue_command(context, *number, said).await,
        Trigger::Schedule => drift::for_schedule(context).await?,
        Trigger::Pull { number, head } => match previews::for_pull(context, *number, head.as_ref()).await? {
            Some(work) => work,
            None => return leaving::after_close(context, *number).await,
        },
        Trigger::Push { branch, before, after, by } => {
            merges::for_push(context, branch, before.as_ref(), after, by).await?
        }
        Trigger::MergeGroup { head, base } => previews::for_merge_group(context, head, base).await?,
    };
    Ok(Decision::Work(Box::new(work)))
}

pub async fn run(context: &Context<'_>, trigger: &Trigger) -> Result<Finish> {
    let result = run_all(context, trigger).await;
    notices::send(context).await;
    result
}

async fn run_all(context: &Context<'_>, trigger: &Trigger) -> Result<Finish> {
    if context.verbs.takes(Verb::Review) {
        return reviews::run(context, trigger).await;
    }
    let mut finish = match decide(context, trigger).await? {
        Decision::Work(work) if work.drift.is_some() => drift::run(context, *work).await?,
        Decision::Work(work) => execute(context, *work).await?,
        Decision::Done(finish) => finish,
    };
    match trigger {
        Trigger::Push { branch, before: Some(before), after, by } => {
            leaving::remove_emptied(context, branch, (before, after), by, &mut finish).await?;
        }
        Trigger::Schedule => {
            let mut stacks = history::MergeStacks::read(context).await?;
            leaving::undo_abandoned(context, &mut stacks, &mut finish).await?;
            freezes::deploy_thawed(context, &stacks, &mut finish).await?;
        }
        _ => {}
    }
    Ok(finish)
}

/// The default branch, which has the say on settings.
struct Trusted {
    branch: String,
    tip: CommitSha,
}

impl Context<'_> {
    async fn tip(&self, branch: &str) -> Result<CommitSha> {
        self.repos.tip(&self.remote, branch).await
    }

    /// GitHub has no conditional write, so one job at a time reads and rewrites a record.
    async fn lock_record(&self, name: &str) -> Result<stackturn_lock::Lease> {
        let (lock, patience) = self.machine.lock(name).await?;
        let holder = stackturn_pipeline::holder(None, format!("{name}, {}", self.link));
        let on_wait = |waiting: &stackturn_lock::Waiting| self.machine.print(&format!("Waiting: {waiting}"));
        lock.acquire(holder, self.clock, patience, &self.machine.cancel(), &on_wait).await
    }

    async fn trusted(&self) -> Result<Trusted> {
        let branch = self.forge.repository(&self.repo).await?.default_branch;
        Ok(Trusted { tip: self.tip(&branch).await?, branch })
    }

    /// For each stack, why the command of `login` may not act on it now.
    async fn closed_gates(
        &self,
        login: &str,
        pull: &PullRequest,
        intent: Intent,
        stacks: &[&Settings],
    ) -> Result<Vec<Option<String>>> {
        let mut closed = stackturn_github::closed_gates(self.forge, &self.repo, login, pull, intent, stacks).await?;
        if let Some(other) = self.rerun_by.as_ref().filter(|other| *other != login) {
            let actor = stackturn_github::actor(self.forge, &self.repo, other, stacks).await?;
            for (why, settings) in closed.iter_mut().zip(stacks) {
                if let Some(refusal) = gates::actor_refusal(settings, &actor) {
                    why.get_or_insert(format!("`{other}` ran the job again. {refusal}"));
                }
            }
        }
        Ok(closed)
    }

    /// The stacks at a branch's present tip.
    async fn survey_branch(&self, branch: &str) -> Result<(Query, Survey)> {
        let trusted = self.trusted().await?.tip;
        let query = Query::at(&self.tip(branch).await?, &trusted);
        let survey = self.survey(&query).await?;
        Ok((query, survey))
    }

    /// It reads git's objects, and checks nothing out.
    async fn survey(&self, query: &Query) -> Result<Survey> {
        self.repos.survey(&self.remote, query).await
    }
}
