//! `command: auto` and `command: plan`: the event decides what runs on which stacks.

mod checkout;
mod command;
mod events;
mod execute;
mod plan;
mod running;

use anyhow::Result;
pub use plan::plan;
use stackturn_core::{
    CommitSha, Problem, RepoName,
    config::stack_glob,
    gates::PullRequest,
    order::{self, Node, Order},
    render::{Row, text::prose},
    run::{Op, Options, Repo},
};
use stackturn_github::{Forge, GitHub};
use stackturn_pipeline::deploy::Conclusion;
use stackturn_project::{
    Query,
    git::{Git, Remote, missing_branch},
    survey::{Stack, Survey},
    survey_commits,
};

use crate::{Finish, Job, comment::Reviewed, install};

/// The repository on GitHub, and its clone in the workspace.
struct Site<'a> {
    job: &'a Job,
    github: GitHub,
    repo: RepoName,
    remote: Remote,
    git: Git,
}

/// What an event asks for.
#[derive(Default)]
struct Work {
    /// `None` is a preview.
    change: Option<Change>,
    items: Vec<Item>,
    /// The commit to check out, and the one that people know it by.
    commit: Option<CommitSha>,
    head: Option<CommitSha>,
    query: Option<Query>,
    pull: Option<PullRequest>,
    /// The pull requests to tell, and the name of the comment to edit there.
    tell: Vec<u64>,
    comment_name: Option<String>,
    answers_command: bool,
    targets: Vec<String>,
    idle: Vec<Row>,
    notes: Vec<String>,
    /// Something was refused or could not be read, whatever becomes of the items.
    incomplete: bool,
}

/// A deploy, and what must still hold for it under the lock.
struct Change {
    actor: String,
    branch: String,
    /// The branch's tip that it includes.
    tip: CommitSha,
}

struct Item {
    stack: Stack,
    reason: String,
    reviewed: Option<Reviewed>,
    confirmed: Option<Reviewed>,
}

enum Decision {
    Work(Box<Work>),
    /// Markdown for a pull request, and the step's result.
    Reply(u64, String, &'static str),
    Nothing(String),
}

impl<'a> Site<'a> {
    fn new(job: &'a Job) -> Result<Self> {
        let (github, repo) = job.github()?;
        let url = format!("{}/{repo}.git", job.variable("GITHUB_SERVER_URL"));
        let remote = Remote { repo: Repo { url, github: Some(repo.clone()) }, token: Some(job.token()) };
        Ok(Self { job, github, repo, remote, git: Git { dir: job.workspace.clone() } })
    }

    /// Git blocks, and the lock's heartbeat must go on meanwhile.
    async fn git<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Git, &Remote) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (git, remote) = (self.git.clone(), self.remote.clone());
        tokio::task::spawn_blocking(move || work(&Git::checkout_in(&git.dir)?, &remote)).await?
    }

    async fn tip(&self, branch: &str) -> Result<CommitSha> {
        let name = format!("refs/heads/{branch}");

        Ok(self.git(move |git, remote| git.resolve(remote, &name)).await?.ok_or_else(|| missing_branch(branch))?)
    }

    /// It reads git's objects, and checks nothing out.
    async fn survey(&self, head: &CommitSha, base: Option<&CommitSha>, since: Vec<CommitSha>) -> Result<Survey> {
        let trusted = self.tip(&self.github.repository(&self.repo).await?.default_branch).await?;
        let query = Query { head: head.clone(), base: base.cloned(), trusted, since };
        let mut survey = self.git(move |git, remote| survey_commits(git, remote, &query)).await?;
        let wanted =
            self.job.inputs.list("stacks").iter().map(|pattern| stack_glob(pattern)).collect::<Result<Vec<_>, _>>()?;
        survey
            .stacks
            .retain(|stack| wanted.is_empty() || wanted.iter().any(|glob| glob.is_match(stack.stack.id.as_str())));
        Ok(survey)
    }

    /// A job of a matrix has only its share of the stacks.
    fn share(&self) -> &str {
        self.job.inputs.text("stacks").unwrap_or_default()
    }

    async fn conclude(&self, decision: Decision) -> Result<Result<Work, Finish>> {
        Ok(Err(match decision {
            Decision::Work(work) => return Ok(Ok(*work)),
            Decision::Nothing(why) => {
                self.job.workflow.print(&why);
                Finish::nothing("skipped")
            }
            Decision::Reply(number, markdown, result) => {
                self.job.workflow.print(&markdown);
                self.github.add_comment(&self.repo, number, &markdown).await?;
                Finish::nothing(result)
            }
        }))
    }
}

impl Work {
    fn from_survey(survey: &Survey, head: &CommitSha) -> Self {
        let notes = [survey.errors.clone(), survey.notes.clone()].concat();
        Self {
            commit: survey.commit.clone(),
            head: Some(head.clone()),
            query: survey.query.clone(),
            notes,
            incomplete: !survey.errors.is_empty(),
            ..Self::default()
        }
    }

    fn add(&mut self, stack: &Stack, reason: &str) -> &mut Item {
        self.items.push(Item { stack: stack.clone(), reason: reason.to_owned(), reviewed: None, confirmed: None });
        let last = self.items.len() - 1;
        &mut self.items[last]
    }

    fn op(&self) -> Op {
        if self.change.is_some() { Op::Up } else { Op::Preview }
    }

    fn options(&self) -> Options {
        Options { targets: self.targets.clone(), ..Options::default() }
    }

    /// `reads` adds the StackReferences that a preview has found, for each item.
    fn order(&self, reads: &[Vec<String>]) -> Result<Order, Problem> {
        let known = |(index, item): (usize, &Item)| {
            let names =
                item.reviewed.iter().flat_map(|reviewed| &reviewed.reads).chain(reads.get(index).into_iter().flatten());
            names.filter_map(|name| item.stack.stack.id.referenced(name)).collect()
        };
        let reads: Vec<_> = self.items.iter().enumerate().map(known).collect();
        let after = |item: &'_ Item| if self.change.is_some() { item.stack.settings.after.clone() } else { Vec::new() };
        let after: Vec<_> = self.items.iter().map(after).collect();
        let nodes = self.items.iter().enumerate().map(|(index, item)| Node {
            id: &item.stack.stack.id,
            after: &after[index],
            reads: &reads[index],
        });
        order::arrange(&nodes.collect::<Vec<_>>(), false)
    }
}

fn refusal(number: u64, problem: &Problem) -> Decision {
    Decision::Reply(number, format!("🚫 {}", prose(problem.sentence().trim_end())), "refused")
}

pub async fn run(job: &mut Job) -> Result<Finish> {
    let work = {
        let site = Site::new(job)?;
        match site.conclude(site.decide().await?).await? {
            Ok(work) => work,
            Err(finish) => return Ok(finish),
        }
    };
    let mut lacking = None;
    if let Some(commit) = work.commit.clone().filter(|_| !work.items.is_empty()) {
        lacking = Site::new(job)?.check_out(&work, &commit).await.err();
        install::pulumi(job).await?;
    }
    let site = Site::new(job)?;
    match lacking {
        Some(error) => site.report(&work, vec![Conclusion::from_error(&error); work.items.len()]).await,
        None => site.execute(&work).await,
    }
}
