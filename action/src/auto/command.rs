//! `/pulumi preview`, `up` and `help` in a workflow.

use anyhow::Result;
use stackturn_core::{
    Problem,
    command::{Command, Verb},
    config::{PreviewMode, Settings},
    gates::{Intent, PullRequest, PullState},
    run::Op,
};
use stackturn_github::{Forge, webhook::Said};
use stackturn_project::survey::{Stack, Survey};

use super::{Change, Decision, Site, Work, refusal};
use crate::comment::read_all;

const HELP: &str = "\
| Command | Does |
|---|---|
| `/pulumi preview [STACK…]` | previews again; for a fork, add `--sha SHA` to name the commit that you read |
| `/pulumi up [STACK…]` | deploys what was previewed; `--confirm` allows the guarded changes shown |

`STACK` is `project/stack`, a stack name or a glob, and `--target URN` limits a command to that resource. The other \
commands need Stackturn's server or its command line.";

impl Site<'_> {
    pub(super) async fn command(&self, number: u64, said: &Said) -> Result<Decision> {
        // The reply matters more.
        let _ = self.github.react(&self.repo, said.comment).await;
        self.answer(number, said).await.or_else(|error| error.downcast().map(|problem| refusal(number, &problem)))
    }

    async fn answer(&self, number: u64, said: &Said) -> Result<Decision> {
        let command = Command::parse(&said.lines)?;
        let op = match command.verb {
            Verb::Help => return Ok(Decision::Reply(number, HELP.into(), "succeeded")),
            Verb::Run(op @ (Op::Preview | Op::Up)) => op,
            other => {
                return Err(Problem::usage(
                    format!("`/pulumi {}` needs Stackturn's server", other.name()),
                    "The Action takes `preview`, `up` and `help`.",
                )
                .into());
            }
        };
        // Before git has fetched anything.
        if !self.github.can_write(&self.repo, &said.author).await? {
            return Err(command.needs_write_access(&said.author).into());
        }
        let pull = self.github.pull(&self.repo, number).await?;
        command.check_sha(&pull.head)?;
        // For `up` the comment's preview stands for the commit, and that needed `--sha`.
        if pull.fork && op == Op::Preview && !command.vouches() {
            return Err(stackturn_core::command::from_a_fork(&pull.head).into());
        }
        let (survey, head, tip) = match pull.state {
            PullState::Open => self.outlook(&pull).await.map(|(survey, base)| (survey, pull.head.clone(), base))?,
            PullState::Merged if op == Op::Up => {
                let tip = self.tip(&pull.base_branch).await?;
                (self.survey(&tip, None, Vec::new()).await?, tip.clone(), tip)
            }
            _ => return Err(Problem::new("The pull request is not open", "Reopen it first.").into()),
        };
        let mut work = Work {
            tell: vec![number],
            answers_command: true,
            targets: command.targets.clone(),
            ..Work::from_survey(&survey, &head)
        };
        // A job of the matrix has been given its stack by the plan.
        let stacks =
            if self.share().is_empty() { select(&command, &survey, &pull)? } else { survey.stacks.iter().collect() };
        if op == Op::Up {
            self.pin(&mut work, &command, said, &pull, &stacks).await?;
            work.change = Some(Change { actor: said.author.clone(), branch: pull.base_branch.clone(), tip });
        }
        for stack in stacks.iter().filter(|_| op == Op::Preview) {
            match stack.settings.preview {
                PreviewMode::Never => work.notes.push(format!("`{}` has `preview: never`.", stack.stack.id)),
                _ => _ = work.add(stack, stack.reason().unwrap_or("it was asked for")),
            }
        }
        Ok(Decision::Work(Box::new(Work { pull: Some(pull), ..work })))
    }

    /// Adds the stacks whose gates are open and whose changes a comment showed before the command was written.
    async fn pin(
        &self,
        work: &mut Work,
        command: &Command,
        said: &Said,
        pull: &PullRequest,
        stacks: &[&Stack],
    ) -> Result<()> {
        let merged = pull.state == PullState::Merged;
        let settings: Vec<&Settings> = stacks.iter().map(|stack| &stack.settings).collect();
        let closed = stackturn_github::closed_gates(
            &self.github,
            &self.repo,
            &said.author,
            pull,
            if merged { Intent::Maintain } else { Intent::Deploy },
            &settings,
        )
        .await?;
        let comments = read_all(&self.github, &self.repo, pull.number).await?;
        for (stack, closed) in stacks.iter().zip(closed) {
            // After a merge the branch may move on. The confirmation still covers only the changes that were shown.
            let mut about = comments.iter().filter(|(_, shown)| {
                if merged { shown.head.as_ref() != Some(&pull.head) } else { shown.head == work.head }
            });
            let shown = about
                .rfind(|(_, shown)| shown.stacks.contains_key(&stack.stack.key()))
                .map(|(at, shown)| (*at, &shown.stacks[&stack.stack.key()]));
            let why = match (closed, shown) {
                (_, None) if merged => continue,
                (Some(why), _) => why,
                (_, None) => format!(
                    "It has no preview of `{}` yet. Wait for it, or comment `/pulumi preview`.",
                    pull.head.short()
                ),
                (_, Some((_, None))) => "Its preview failed.".into(),
                (_, Some((at, _))) if at > said.at => {
                    "Its preview appeared after your comment. Read it, then comment again.".into()
                }
                (_, Some((_, Some(shown)))) if shown.guarded && !command.confirm => {
                    "It would lose data. If that is meant, add `--confirm`.".into()
                }
                (_, Some((_, Some(shown)))) if !shown.any && command.stacks.is_empty() => continue,
                (_, Some((_, Some(shown)))) => {
                    let item = work.add(stack, stack.reason().unwrap_or("it was asked for"));
                    (item.reviewed, item.confirmed) =
                        ((!merged).then(|| shown.clone()), command.confirm.then(|| shown.clone()));
                    continue;
                }
            };
            work.notes.push(format!("`{}` was not deployed. {why}", stack.stack.id));
        }
        if work.items.is_empty() {
            work.incomplete = true;
            work.notes.extend(
                work.notes.is_empty().then(|| "Nothing was deployed, because no preview here shows a change.".into()),
            );
        }
        Ok(())
    }
}

fn select<'a>(command: &Command, survey: &'a Survey, pull: &PullRequest) -> Result<Vec<&'a Stack>, Problem> {
    command.select_among(
        &survey.stacks,
        |stack| stack.reason().is_some() || pull.state == PullState::Merged,
        |stack| &stack.stack.id,
    )
}
