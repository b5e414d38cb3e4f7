//! Comment commands. Each gets a reply: at once, or when its runs have ended.

use anyhow::Result;
use stackturn_core::{
    Problem,
    command::{Command, HELP, Verb, from_a_fork},
    config::PreviewMode,
    gates::{self, Intent, PullRequest, PullState, quoted},
    render::text::{plural, prose},
    run::{Ending, Op, Options, Outcome},
};
use stackturn_github::webhook::Said;
use stackturn_project::survey::Stack;

use super::{Request, Session, sync::Outlook};
use crate::answerable;

/// A command that has been read, from someone with write access.
pub(super) struct Order<'a> {
    pub said: &'a Said,
    pub command: &'a Command,
    pub pull: &'a PullRequest,
    pub outlook: &'a Outlook,
    pub key: &'a str,
}

pub(super) enum Answer {
    Now(String),
    Later(Request),
}

pub(super) fn refuse(cause: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Problem::new(cause, hint).into()
}

impl Session<'_> {
    pub(super) async fn command(&mut self, said: &Said) -> Result<()> {
        let key = format!("comment-{}", said.comment);
        if !self.board.first_time(&key) {
            return Ok(());
        }
        match answerable(self.answer(said, &key).await)? {
            Ok(Answer::Now(markdown)) => self.board.reply(&key, markdown),
            Ok(Answer::Later(request)) => self.board.requests.push(request),
            Err(problem) => self.board.reply(&key, format!("🚫 {}", prose(problem.sentence().trim_end()))),
        }
        Ok(())
    }

    async fn answer(&mut self, said: &Said, key: &str) -> Result<Answer> {
        let command = &Command::parse(&said.lines)?;
        if command.verb == Verb::Help {
            return Ok(Answer::Now(HELP.into()));
        }
        if command.verb != Verb::Status && !self.server.forge()?.can_write(self.repo, &said.author).await? {
            return Err(command.needs_write_access(&said.author).into());
        }
        let pull = &self.sync().await?;
        command.check_sha(&pull.head)?;
        let op = match command.verb {
            Verb::Status => return Ok(Answer::Now(self.status().await?)),
            Verb::Cancel => return self.cancel(said, command).await,
            Verb::Help | Verb::Unlock => return self.unlock(said, command, pull).await,
            Verb::Run(op) => op,
        };
        if command.vouches() {
            self.board.vouched = Some(pull.head.clone());
        }
        if self.is_unvouched(pull) {
            return Err(from_a_fork(&pull.head).into());
        }
        let outlook = &self.outlook(pull).await??;
        let order = Order { said, command, pull, outlook, key };
        match op {
            Op::Preview => self.preview_command(&order).await,
            Op::Up if pull.state == PullState::Merged => self.redeploy(&order).await,
            _ => self.change(&order, op).await,
        }
    }

    pub(super) fn select<'a>(&self, order: &Order<'a>) -> Result<Vec<&'a Stack>> {
        let on_board = |stack: &Stack| {
            stack.reason().is_some() || self.board.entries.iter().any(|entry| entry.stack == stack.stack)
        };
        Ok(order.command.select_among(&order.outlook.survey.stacks, on_board, |stack| &stack.stack.id)?)
    }

    async fn preview_command(&mut self, order: &Order<'_>) -> Result<Answer> {
        if order.pull.state != PullState::Open {
            return Err(refuse("The pull request is not open", "Reopen it to preview it."));
        }
        let (never, stacks): (Vec<_>, Vec<_>) =
            self.select(order)?.into_iter().partition(|stack| stack.settings.preview == PreviewMode::Never);
        let left_out = never.iter().map(|stack| format!("`{}`: It has `preview: never`.", stack.stack.id)).collect();
        self.board.errors.clone_from(&order.outlook.survey.errors);
        let options = Options { targets: order.command.targets.clone(), ..Options::default() };
        let runs = self.preview(&order.outlook.source, &stacks, order.key, &order.said.author, options).await?;
        Ok(order.request(runs, left_out))
    }

    async fn cancel(&mut self, said: &Said, command: &Command) -> Result<Answer> {
        let previews = self.board.entries.iter().filter_map(|entry| entry.preview.clone());
        let mut ids: Vec<_> =
            self.board.requests.iter().flat_map(|request| request.runs.clone()).chain(previews).collect();
        ids.sort();
        ids.dedup();
        let mut active = self.server.runs(ids).await?;
        active.retain(|run| run.ending().is_none());
        if active.is_empty() {
            return Ok(Answer::Now("Nothing is queued or running for this pull request.".into()));
        }
        let picked = command.select(&active, |run| &run.stack.id)?;
        // Stopping a deploy leaves it half done, which is a state change too.
        let changing: Vec<_> = picked.iter().filter(|run| run.op.changes_state()).map(|run| &run.settings).collect();
        let actor = stackturn_github::actor(self.server.forge()?, self.repo, &said.author, &changing).await?;
        if let Some(why) = changing.iter().find_map(|settings| gates::actor_refusal(settings, &actor)) {
            return Err(refuse("Nothing was cancelled", why));
        }
        let ending = Ending::new(Outcome::Cancelled, format!("`{}` cancelled it.", said.author));
        self.board.to_stop.extend(picked.iter().map(|run| (run.id.clone(), ending.clone())));
        let names: Vec<_> = picked.iter().map(|run| &run.stack.id).collect();
        Ok(Answer::Now(prose(&format!("Cancelling {}: {}.", plural(picked.len(), "run"), quoted(&names)))))
    }

    /// It reads only the default branch, so it works on a pull request that has conflicts or has dropped the stack.
    async fn unlock(&mut self, said: &Said, command: &Command, pull: &PullRequest) -> Result<Answer> {
        let held = self.server.claims(self.repo).await?.held_by(self.number);
        if held.is_empty() {
            return Ok(Answer::Now("This pull request has claimed no stack.".into()));
        }
        let stacks: Vec<_> = command.select(&held, |stack| &stack.id)?.into_iter().cloned().collect();
        let access = self.server.access(self.repo).await?;
        let config = self.server.repos.config(&access.remote, &access.trusted).await?;
        let settings = stacks.iter().map(|stack| config.settings(stack)).collect::<Result<Vec<_>, _>>()?;
        let closed = self.closed_gates(said, pull, Intent::Maintain, &settings.iter().collect::<Vec<_>>()).await?;
        if let Some((stack, why)) = stacks.iter().zip(closed).find_map(|(stack, why)| Some((stack, why?))) {
            return Err(refuse(
                format!("`{}` stays claimed", stack.id),
                format!("{why} Closing the pull request also releases it."),
            ));
        }
        self.server.release_claims(self.repo, self.number, Some(&stacks)).await?;
        let names: Vec<_> = stacks.iter().map(|stack| &stack.id).collect();
        Ok(Answer::Now(prose(&format!(
            "🔓 Released {}. What this pull request deployed stays until the next deploy.",
            quoted(&names)
        ))))
    }
}

impl Order<'_> {
    pub fn request(&self, runs: Vec<stackturn_core::RunId>, left_out: Vec<String>) -> Answer {
        let title = format!("`/pulumi {}` from `{}`", self.command.verb.name(), self.said.author);
        Answer::Later(Request { key: self.key.to_owned(), title, runs, left_out })
    }
}
