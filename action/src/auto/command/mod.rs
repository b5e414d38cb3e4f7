//! `/pulumi …` in a workflow: which job takes it, who may give it, and its reply.

mod approve;
mod change;
mod status;
mod up;

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, Problem,
    command::{Command, HELP, Verb, from_a_fork},
    config::PreviewMode,
    gates::{Intent, PullRequest, PullState},
    render::{
        Status,
        text::{code, prose},
    },
    rules::{
        preview::ASKED_FOR,
        review_stacks::no_template,
        select::{self, Candidate, Filter},
    },
    run::{Op, Outcome},
};
use stackturn_github::webhook::CommandComment;
use stackturn_project::survey::Stack;

use super::{
    Context, Decision, Item, Work,
    drift::DriftJob,
    previews::MergedPull,
    work::{Audience, Deploy},
};
use crate::{Finish, StepResult};

/// The commands that one job takes.
#[derive(Default)]
pub struct Verbs(Vec<Verb>);

impl Verbs {
    /// With no name it takes all but `review`.
    pub fn new(names: &[String]) -> Result<Self, Problem> {
        let mut verbs = Vec::new();
        for name in names.iter().flat_map(|line| line.split_whitespace()) {
            match Verb::named(&name.to_lowercase()) {
                Some(verb) if !needs_server(verb) => verbs.push(verb),
                _ => {
                    let hint =
                        "Choose from preview, drift, up, refresh, destroy, recover, approve, review, status and help.";
                    return Err(Problem::usage(format!("the input `commands` has `{name}`"), hint));
                }
            }
        }
        if verbs.contains(&Verb::Review) && verbs.len() > 1 {
            let hint =
                "Give `review` a job of its own, since it deploys unreviewed code with all of its job's credentials.";
            return Err(Problem::usage("the input `commands` has `review` beside other commands", hint));
        }
        Ok(Self(verbs))
    }

    pub(super) fn takes(&self, verb: Verb) -> bool {
        // Each needs no more than the command that implies it, and older workflows do not name them.
        let is_implied = match verb {
            Verb::Run(Op::Drift) => self.0.contains(&Verb::Run(Op::Preview)),
            Verb::Approve => self.0.contains(&Verb::Run(Op::Up)),
            _ => false,
        };
        (self.0.is_empty() && verb != Verb::Review) || self.0.contains(&verb) || is_implied
    }
}

fn needs_server(verb: Verb) -> bool {
    matches!(verb, Verb::Cancel | Verb::Unlock)
}

fn help() -> String {
    let is_offered = |line: &&str| !line.contains("`/pulumi cancel") && !line.contains("`/pulumi unlock");
    HELP.lines().filter(is_offered).collect::<Vec<_>>().join("\n")
}

pub(super) enum Answer {
    Work(Box<Work>),
    Reply(String, StepResult),
    /// Another job takes it.
    Skip(Verb),
}

/// A command that may be given by its author.
struct Asked<'a> {
    context: &'a Context<'a>,
    said: &'a CommandComment,
    command: &'a Command,
    pull: &'a PullRequest,
}

pub(super) async fn decide(context: &Context<'_>, number: u64, said: &CommandComment) -> Result<Decision> {
    decide_with(context, number, said, async |command| answer(context, number, said, command).await).await
}

/// What all commands share, on a pull request or an issue: one job takes each, and each gets one reply.
pub(super) async fn decide_with(
    context: &Context<'_>,
    number: u64,
    said: &CommandComment,
    answer: impl AsyncFnOnce(&Command) -> Result<Answer>,
) -> Result<Decision> {
    let command = Command::parse(&said.lines);
    // The job that takes `help` also answers whatever no job can run, so that each command gets one reply.
    let verb = match &command {
        Ok(command) if !needs_server(command.verb) => command.verb,
        _ => Verb::Help,
    };
    if !context.verbs.takes(verb) && !context.verbs.takes(Verb::Help) {
        return Ok(skip(context, verb));
    }
    // The reply matters more.
    let _ = context.forge.react(&context.repo, said.comment).await;
    let answer = match command {
        Ok(command) => answer(&command).await.map_err(Fault::from),
        Err(problem) => Err(Fault::User(problem)),
    };
    let (markdown, result) = match answer {
        Ok(Answer::Work(mut work)) => {
            work.audience = Audience::Reply(number);
            return Ok(Decision::Work(work));
        }
        Ok(Answer::Skip(verb)) => return Ok(skip(context, verb)),
        Ok(Answer::Reply(markdown, result)) => (markdown, result),
        Err(Fault::User(problem)) => (format!("🚫 {}", prose(problem.sentence().trim_end())), StepResult::REFUSED),
        Err(Fault::Transient(error)) => {
            let text =
                format!("❌ Nothing was run, because the job could not read the repository. [Log]({})", context.link);
            let _ = context.forge.add_comment(&context.repo, number, &text).await;
            return Err(error);
        }
    };
    context.machine.print(&markdown);
    context.forge.add_comment(&context.repo, number, &markdown).await?;
    Ok(Decision::Done(Finish::nothing(result)))
}

fn skip(context: &Context<'_>, verb: Verb) -> Decision {
    context.machine.print(&format!("The input `commands` leaves `{}` to another job.", verb.name()));
    // Review stacks have a workflow of their own, so no later job need start.
    Decision::Done(Finish {
        skipped_command: Some(verb).filter(|verb| *verb != Verb::Review),
        ..Finish::nothing(StepResult::Skipped)
    })
}

async fn answer(context: &Context<'_>, number: u64, said: &CommandComment, command: &Command) -> Result<Answer> {
    let without_server =
        |hint| Problem::usage(format!("`/pulumi {}` needs Stackturn's server", command.verb.name()), hint);
    match command.verb {
        Verb::Help => return Ok(Answer::Reply(help(), StepResult::SUCCEEDED)),
        Verb::Cancel => bail!(without_server("Cancel the workflow's run instead.")),
        Verb::Unlock => bail!(without_server("The Action claims no stacks.")),
        Verb::Review => {
            let config = context.repos.config(&context.remote, &context.trusted().await?.tip).await?;
            return if config.mentions_review() { Ok(Answer::Skip(Verb::Review)) } else { Err(no_template().into()) };
        }
        // Before git has fetched anything, and before a job with a deploy's credentials is started.
        Verb::Run(_) | Verb::Approve if !context.forge.can_write(&context.repo, &said.author).await? => {
            bail!(command.needs_write_access(&said.author))
        }
        Verb::Run(_) | Verb::Approve | Verb::Status => {}
    }
    if !context.verbs.takes(command.verb) {
        return Ok(Answer::Skip(command.verb));
    }
    let pull = &context.forge.pull(&context.repo, number).await?;
    command.check_sha(&pull.head)?;
    let asked = Asked { context, said, command, pull };
    let op = match command.verb {
        Verb::Run(op) => op,
        Verb::Approve => return asked.approve().await,
        _ => return asked.status().await,
    };
    match pull.state {
        PullState::Open if pull.fork && op == Op::Preview && !command.vouches() => bail!(from_a_fork(&pull.head)),
        PullState::Open => asked.on_open_pull(op).await,
        _ if op == Op::Drift => {
            bail!(Problem::new("The pull request is not open", "Run the workflow by hand to check for drift."))
        }
        _ if op == Op::Up => asked.after_merge().await,
        PullState::Merged if op == Op::Destroy => asked.destroy_after_merge().await,
        _ if op == Op::Recover => asked.recover_after_close().await,
        _ => bail!(not_open(op)),
    }
}

fn not_open(op: Op) -> Problem {
    Problem::new("The pull request is not open", format!("Reopen it to {op} it."))
}

/// The stacks that a command covers.
struct Selected<'a> {
    here: Vec<&'a Stack>,
    /// Those that the input `stacks` leaves to other jobs.
    elsewhere: Vec<&'a Stack>,
}

impl Work {
    fn leave_out(&mut self, stack: &Stack, why: &str) {
        let done = Status::of(self.op(), Outcome::Succeeded).1;
        self.notes.push(format!("`{}` was not {done}. {why}", stack.stack.id));
    }
}

impl Asked<'_> {
    fn select<'a>(&self, all: &'a [Stack], is_involved: impl Fn(&Stack) -> bool) -> Result<Selected<'a>, Problem> {
        let candidates: Vec<_> =
            all.iter().map(|stack| Candidate { id: &stack.stack.id, involved: is_involved(stack) }).collect();
        let places = select::stacks(self.command, &candidates, &Filter::default())?;
        let covered = |stack: &&Stack| self.context.filter.covers(&stack.stack.id);
        let (here, elsewhere) = places.into_iter().map(|place| &all[place]).partition(covered);
        Ok(Selected { here, elsewhere })
    }

    fn not_ours(&self) -> Answer {
        let filter = code(&self.context.filter_text.replace('\n', ", "));
        Answer::Reply(format!("This workflow ran nothing, because it sees only to {filter}."), StepResult::Skipped)
    }

    async fn closed_gates(&self, intent: Intent, stacks: &[&Stack]) -> Result<Vec<Option<String>>> {
        let settings: Vec<_> = stacks.iter().map(|stack| &stack.settings).collect();
        let Context { forge, repo, clock, .. } = self.context;
        let author = &self.said.author;
        let mut closed = self.context.closed_gates(author, self.pull, intent, &settings).await?;
        if self.command.verb == Verb::Run(Op::Recover) {
            return Ok(closed);
        }
        let freezes: Vec<_> = settings.iter().map(|settings| settings.freeze.clone()).collect();
        stackturn_github::close_frozen(*forge, repo, author, &freezes, clock.now(), &mut closed).await?;
        Ok(closed)
    }

    fn item(&self, merged: &MergedPull, stack: &Stack) -> Item {
        let mut item = Item::new(stack, merged.reason(stack).unwrap_or(ASKED_FOR));
        item.options.targets.clone_from(&self.command.targets);
        item.options.flags.clone_from(&self.command.flags);
        item.is_deployed_here = merged.has_deployed(stack);
        item.reads = merged.memory.reads(&stack.stack).to_vec();
        item
    }

    async fn on_open_pull(&self, op: Op) -> Result<Answer> {
        let merged = MergedPull::load(self.context, self.pull).await?;
        let selected =
            self.select(&merged.survey.stacks, |stack| merged.reason(stack).is_some() || merged.is_previewed(stack))?;
        if selected.here.is_empty() {
            return Ok(self.not_ours());
        }
        let mut work = merged.work();
        if op.changes_state() {
            let actor = self.said.author.clone();
            work.deploy = Some(Deploy { op, actor, branch: self.pull.base_branch.clone(), tip: merged.base.clone() });
        }
        match op {
            Op::Up => self.pin(&mut work, &merged, &selected).await?,
            Op::Refresh | Op::Destroy | Op::Recover => work = self.other_change(work, &merged, &selected).await?,
            Op::Drift => {
                let items = selected.here.iter().map(|stack| Item::new(stack, ASKED_FOR)).collect();
                work = Work { items, drift: Some(DriftJob::Check), ..Work::default() };
            }
            Op::Preview | Op::Hook => {
                for stack in selected.here {
                    if stack.settings.preview == PreviewMode::Never {
                        work.notes.push(format!("`{}` has `preview: never`.", stack.stack.id));
                    } else {
                        work.items.push(self.item(&merged, stack));
                    }
                }
            }
        }
        work.has_errors |= op.changes_state() && work.items.is_empty();
        Ok(Answer::Work(Box::new(work)))
    }
}
