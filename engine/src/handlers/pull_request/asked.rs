//! A command that may be given, and its answer.

use anyhow::Result;
use stackturn_core::{
    Problem, RunId,
    command::Command,
    rules::{
        select,
        select::{Candidate, Filter},
    },
    run::{Actor, RunKind},
};
use stackturn_github::webhook::CommandComment;
use stackturn_project::survey::Stack;

use super::previews::MergedPull;
use crate::{
    db::pull_request::{COMMAND_KEY, PullRecord, Request},
    services::runs::draft::Trigger,
};

/// A command that starts runs, from someone with write access.
pub struct RunCommand<'a> {
    pub comment: &'a CommandComment,
    pub command: &'a Command,
    pub merged: &'a MergedPull,
}

pub enum Answer {
    Now(String),
    /// At once too, and at least a part of the command was refused.
    Refusal(String),
    Later(Request),
}

pub fn key(comment: &CommandComment) -> String {
    format!("{COMMAND_KEY}{}", comment.comment)
}

impl<'a> RunCommand<'a> {
    pub fn actor(&self) -> Actor {
        Actor::Commenter(self.comment.author.clone())
    }

    /// With the command's options.
    pub fn trigger(&self, kind: RunKind) -> Trigger {
        let mut trigger = self.merged.trigger(kind, &self.key(), self.actor());
        trigger.options = self.command.options();
        trigger
    }

    pub fn key(&self) -> String {
        key(self.comment)
    }

    pub fn stacks(&self, record: &PullRecord) -> Result<Vec<&'a Stack>, Problem> {
        let all = &self.merged.survey.stacks;
        let mut candidates = Vec::new();
        for stack in all {
            let involved = self.merged.reason(stack).is_some() || record.find(&stack.stack).is_some();
            candidates.push(Candidate { id: &stack.stack.id, involved });
        }
        Ok(select::stacks(self.command, &candidates, &Filter::default())?
            .into_iter()
            .map(|place| &all[place])
            .collect())
    }

    pub fn answer_after(&self, runs: Vec<RunId>, left_out: Vec<String>) -> Answer {
        let title = format!("`/pulumi {}` from `{}`", self.command.verb.name(), self.comment.author);
        Answer::Later(Request { key: self.key(), title, runs, left_out })
    }
}
