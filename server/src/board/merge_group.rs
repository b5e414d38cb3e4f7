//! A merge queue's group: previews and the check, with no pull request to comment on.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, RepoName,
    config::PreviewMode,
    run::{Ending, Op, Options, Origin, Outcome, Source},
};
use stackturn_github::webhook::Event;
use stackturn_project::Query;

use super::{Session, board_id};
use crate::{
    Coordinator, answerable,
    runs::Trigger,
    tasks::{Message, Next},
};

impl Coordinator {
    pub(crate) async fn tend_merge_group(&self, repo: &RepoName, head: &CommitSha, inbox: &[Message]) -> Result<Next> {
        let mut session = Session::open(self, repo, board_id(repo, head), 0).await?;
        for message in inbox {
            match message {
                Message::Event(Event::MergeGroup { base, wanted: true, .. }, _) if session.board.generation == 0 => {
                    session.preview_group(head, base).await?
                }
                Message::Event(Event::MergeGroup { wanted: false, .. }, _) => {
                    let previews = session.board.entries.iter().filter_map(|entry| entry.preview.clone());
                    session.board.to_stop =
                        previews.map(|id| (id, Ending::new(Outcome::Cancelled, "It left the merge queue."))).collect();
                }
                Message::Event(Event::Rerun { .. }, delivery) => {
                    if let Some(base) = session.board.group_base.clone().filter(|_| session.board.first_time(delivery))
                    {
                        session.preview_group(head, &base).await?;
                    }
                }
                _ => {}
            }
        }
        session.act().await?;
        if session.board.generation == 0 {
            return Ok(Next::Done);
        }
        let view = session.view(&session.load_runs().await?).await?;
        let next = if view.conclusion.is_some() { Next::Done } else { Next::After(Duration::from_secs(30)) };
        session.write_check(head, "merge-group".into(), view).await?;
        session.save().await.map(|()| next)
    }
}

impl Session<'_> {
    async fn preview_group(&mut self, head: &CommitSha, base: &CommitSha) -> Result<()> {
        let (server, board) = (self.server, &mut self.board);
        (board.generation, board.group_base) = (board.generation + 1, Some(base.clone()));
        board.shown.check_digest.clear();
        let access = server.access(self.repo).await?;
        let query =
            Query { head: head.clone(), base: None, trusted: access.trusted.clone(), since: vec![base.clone()] };
        let survey = answerable(server.repos.survey(&access.remote, &query).await)?;
        let survey = survey.unwrap_or_else(|problem| stackturn_project::survey::Survey {
            errors: vec![problem.sentence()],
            ..Default::default()
        });
        (board.errors, board.notes) = (survey.errors, survey.notes);
        let trigger = Trigger {
            cause: format!("group {head} {}", board.generation),
            op: Op::Preview,
            source: Source { repo: access.remote.repo, head: head.clone(), base: None, trusted: access.trusted },
            origin: Origin::MergeQueue,
            actor: "the merge queue".into(),
            options: Options::default(),
        };
        let mut drafts = Vec::new();
        // No one can comment on a group, so nothing here waits for a command.
        for stack in survey.stacks.iter().filter(|stack| stack.settings.preview != PreviewMode::Never) {
            let Some(reason) = stack.reason() else { continue };
            let run = server.draft(&trigger, stack, reason).await?;
            board.entry(&stack.stack, reason).preview = Some(run.id.clone());
            drafts.push((run, Vec::new()));
        }
        board.to_start.extend(server.store_together(drafts).await?);
        Ok(())
    }
}
