//! `/pulumi preview`, `up` and `help` in a workflow.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, Problem,
    command::{Command, Verb, from_a_fork},
    config::PreviewMode,
    gates::{Intent, PullRequest, PullState},
    render::text::{code, prose},
    rules::{
        command::{self as rule, MergeDeploy, Preview, Shown, Verdict},
        preview::ASKED_FOR,
        select::{self, Candidate},
    },
    run::{Op, Outcome},
};
use stackturn_github::webhook::CommandComment;
use stackturn_project::{Query, survey::Stack};

use super::{
    Context, Decision, Item, Work,
    history::History,
    previews::MergedPull,
    work::{Audience, Deploy, GateStart},
};
use crate::{
    StepResult,
    comment::{Memory, Stop},
};

const HELP: &str = "\
| Command | Does |
|---|---|
| `/pulumi preview [STACK…]` | previews again; for a fork, add `--sha SHA` to name the commit that you read |
| `/pulumi up [STACK…]` | deploys what was previewed; `--confirm` allows the guarded changes shown |

`STACK` is `project/stack`, a stack name or a glob, and `--target URN` limits a command to that resource. The other \
commands need Stackturn's server or its command line.";

enum Answer {
    Work(Box<Work>),
    Reply(String, StepResult),
}

/// A command from someone with write access.
struct Asked<'a> {
    context: &'a Context<'a>,
    said: &'a CommandComment,
    command: &'a Command,
    pull: &'a PullRequest,
}

pub(super) async fn decide(context: &Context<'_>, number: u64, said: &CommandComment) -> Result<Decision> {
    // The reply matters more.
    let _ = context.forge.react(&context.repo, said.comment).await;
    let (markdown, result) = match answer(context, number, said).await.map_err(Fault::from) {
        Ok(Answer::Work(mut work)) => {
            work.audience = Audience::Reply(number);
            return Ok(Decision::Work(work));
        }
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
    Ok(Decision::Done(result))
}

async fn answer(context: &Context<'_>, number: u64, said: &CommandComment) -> Result<Answer> {
    let command = &Command::parse(&said.lines)?;
    let op = match command.verb {
        Verb::Help => return Ok(Answer::Reply(HELP.into(), StepResult::SUCCEEDED)),
        Verb::Run(op @ (Op::Preview | Op::Up)) => op,
        other => bail!(Problem::usage(
            format!("`/pulumi {}` needs Stackturn's server", other.name()),
            "The Action takes `preview`, `up` and `help`.",
        )),
    };
    // Before git has fetched anything.
    if !context.forge.can_write(&context.repo, &said.author).await? {
        bail!(command.needs_write_access(&said.author));
    }
    let pull = &context.forge.pull(&context.repo, number).await?;
    command.check_sha(&pull.head)?;
    // For `up` the comment's preview stands for the commit, and that needed `--sha`.
    if pull.fork && op == Op::Preview && !command.vouches() {
        bail!(from_a_fork(&pull.head));
    }
    let asked = Asked { context, said, command, pull };
    match pull.state {
        PullState::Open => asked.on_open_pull(op).await,
        PullState::Merged if op == Op::Up => asked.after_merge().await,
        _ => bail!(Problem::new("The pull request is not open", "Reopen it to preview it.")),
    }
}

fn leave_out(work: &mut Work, stack: &Stack, why: &str) {
    work.notes.push(format!("`{}` was not deployed. {why}", stack.stack.id));
}

impl Asked<'_> {
    /// Empty if the command is for other workflows' stacks.
    fn select<'a>(&self, all: &'a [Stack], is_involved: impl Fn(&Stack) -> bool) -> Result<Vec<&'a Stack>, Problem> {
        let candidates: Vec<_> =
            all.iter().map(|stack| Candidate { id: &stack.stack.id, involved: is_involved(stack) }).collect();
        Ok(select::stacks(self.command, &candidates, &self.context.filter)?
            .into_iter()
            .map(|place| &all[place])
            .collect())
    }

    fn not_ours(&self) -> Answer {
        let filter = code(&self.context.filter_text.replace('\n', ", "));
        Answer::Reply(format!("This workflow ran nothing, because it sees only to {filter}."), StepResult::Skipped)
    }

    async fn closed_gates(&self, intent: Intent, stacks: &[&Stack]) -> Result<Vec<Option<String>>> {
        let settings: Vec<_> = stacks.iter().map(|stack| &stack.settings).collect();
        stackturn_github::closed_gates(
            self.context.forge,
            &self.context.repo,
            &self.said.author,
            self.pull,
            intent,
            &settings,
        )
        .await
    }

    async fn on_open_pull(&self, op: Op) -> Result<Answer> {
        let merged = MergedPull::load(self.context, self.pull).await?;
        let stacks =
            self.select(&merged.survey.stacks, |stack| merged.reason(stack).is_some() || merged.is_previewed(stack))?;
        if stacks.is_empty() {
            return Ok(self.not_ours());
        }
        let mut work = Work { targets: self.command.targets.clone(), ..merged.work() };
        if op == Op::Up {
            self.pin(&mut work, &merged, &stacks).await?;
            return Ok(Answer::Work(Box::new(work)));
        }
        for stack in stacks {
            if stack.settings.preview == PreviewMode::Never {
                work.notes.push(format!("`{}` has `preview: never`.", stack.stack.id));
            } else {
                work.items.push(Item::new(stack, merged.reason(stack).unwrap_or(ASKED_FOR)));
            }
        }
        Ok(Answer::Work(Box::new(work)))
    }

    /// Adds the stacks whose gates are open and whose changes a comment showed before the command was written.
    async fn pin(&self, work: &mut Work, merged: &MergedPull, stacks: &[&Stack]) -> Result<()> {
        let known_notes = work.notes.len();
        for (stack, closed) in stacks.iter().zip(self.closed_gates(Intent::Deploy, stacks).await?) {
            if let Some(why) = closed {
                leave_out(work, stack, &why);
                continue;
            }
            let found = merged.memory.preview(&self.pull.head, &stack.stack);
            let preview = match found {
                None => Preview::Missing,
                Some((_, None)) => Preview::Unsuccessful(Outcome::Failed),
                Some((at, Some(reviewed))) => {
                    let shown =
                        Shown { in_time: at <= self.said.at, loses_data: reviewed.loses_data(&self.command.targets) };
                    Preview::succeeded(shown, reviewed.any, self.is_deployed(work, &merged.memory, stack).await?)
                }
            };
            match rule::up(self.command, &stack.stack.id, &stack.settings, &self.pull.head, preview)? {
                Verdict::LeaveOut(why) => leave_out(work, stack, &why),
                Verdict::NothingToDo => {}
                Verdict::Deploy => {
                    let mut item = Item::new(stack, merged.reason(stack).unwrap_or(ASKED_FOR));
                    item.reviewed = found.and_then(|(_, reviewed)| reviewed.cloned());
                    if self.command.confirm {
                        item.confirmed = item.reviewed.clone();
                    }
                    work.items.push(item);
                }
            }
        }
        if work.items.is_empty() && work.notes.len() == known_notes {
            bail!(rule::nothing_to_deploy());
        }
        work.has_errors |= work.items.is_empty();
        let branch = self.pull.base_branch.clone();
        work.deploy = Some(Deploy { actor: self.said.author.clone(), branch, tip: merged.base.clone() });
        Ok(())
    }

    /// Whether the stack's last deploy ran this very code, in full.
    async fn is_deployed(&self, work: &Work, memory: &Memory, stack: &Stack) -> Result<bool> {
        if memory.deployed_code(&stack.stack.id) != work.code_digest(stack).as_ref() {
            return Ok(false);
        }
        let history = History::read(self.context, &stack.stack.id).await?;
        Ok(history.0.first().is_some_and(|last| last.commit == self.pull.head && last.payload.succeeded))
    }

    /// Releases a held merge deploy, or repeats one that did not succeed. What has been merged since is not released
    /// with it, and must pass the gates by itself.
    async fn after_merge(&self) -> Result<Answer> {
        let context = self.context;
        let trusted = context.trusted().await?;
        let branch = self.pull.base_branch.clone();
        let tip = context.tip(&branch).await?;
        let query = Query { head: tip.clone(), base: None, trusted: trusted.tip, since: Vec::new() };
        let survey = context.survey(&query).await?;
        let stacks = self.select(&survey.stacks, |_| true)?;
        if stacks.is_empty() {
            return Ok(self.not_ours());
        }
        let memory = Memory::read(context.forge, &context.repo, self.pull.number).await?;
        let mut work = Work {
            pull: Some(self.pull.clone()),
            deploy: Some(Deploy { actor: self.said.author.clone(), branch, tip }),
            ..Work::on(&survey, query)
        };
        let known_notes = work.notes.len();
        for (stack, closed) in stacks.iter().zip(self.closed_gates(Intent::Release, &stacks).await?) {
            let (last, item) = self.last_merge_deploy(&memory, stack).await?;
            match (rule::up_after_merge(self.command, &stack.settings, self.pull, &trusted.branch, &last), closed) {
                (Verdict::NothingToDo, _) => {}
                (_, Some(why)) | (Verdict::LeaveOut(why), None) => leave_out(&mut work, stack, &why),
                (Verdict::Deploy, None) => work.items.push(item),
            }
        }
        if work.items.is_empty() && work.notes.len() == known_notes {
            bail!(rule::nothing_to_release());
        }
        work.has_errors |= work.items.is_empty();
        Ok(Answer::Work(Box::new(work)))
    }

    /// How it stands, and the item that would release or repeat it.
    async fn last_merge_deploy(&self, memory: &Memory, stack: &Stack) -> Result<(MergeDeploy, Item)> {
        let context = self.context;
        let history = History::read(context, &stack.stack.id).await?;
        let newest = history.newest_merge();
        let mut item = Item::new(stack, ASKED_FOR);
        item.gates.start = history.gate_start(None);
        if newest.is_some_and(|newest| newest.payload.succeeded) {
            return Ok((MergeDeploy::NotStopped, item));
        }
        let last = match (memory.stop(&stack.stack, newest.map(|newest| &newest.commit)), newest) {
            (Some(Stop::Held { at, commit, shown }), _) => {
                item.gates.start = GateStart::After(commit);
                item.gates.released_by = Some(self.said.author.clone());
                let loses_data = shown.as_ref().is_some_and(|shown| shown.guarded);
                item.confirmed = shown;
                MergeDeploy::Held(Shown { in_time: at <= self.said.at, loses_data })
            }
            (Some(Stop::Failed), _) => MergeDeploy::Failed,
            (None, None) => MergeDeploy::NotStopped,
            (None, Some(newest)) => {
                let numbers = context.forge.merged_pulls(&context.repo, &newest.commit, &self.pull.base_branch).await?;
                if numbers.contains(&self.pull.number) {
                    MergeDeploy::Failed
                } else {
                    MergeDeploy::OfAnother(newest.commit.clone())
                }
            }
        };
        Ok((last, item))
    }
}
