//! What people do on GitHub. Each deed returns the webhooks that it causes.

use std::time::Duration;

use stackturn_core::gates::Review;
use stackturn_core::{
    CommitSha,
    gates::{PullRequest, PullState, Stance},
};
use stackturn_github::webhook::{CommandComment, Event};
use tokio::time::Instant;

use super::{
    github::FIRST_ISSUE,
    world::{Command, Outside},
};

pub type Edits<'a> = &'a [(&'a str, &'a str)];

impl Outside {
    /// How long GitHub's API stays behind.
    fn lag(&self) -> Instant {
        Instant::now() + Duration::from_millis(if self.fault(4) { self.below(5000) } else { 0 })
    }

    pub fn edit_pull(&self, number: u64, edit: impl FnOnce(&mut PullRequest)) -> Event {
        let until = self.lag();
        let github = &mut self.state().github;
        let pull = github.pulls.get_mut(&number).unwrap();
        github.stale.insert(number, (pull.clone(), until));
        edit(pull);
        Event::Pull { number }
    }

    pub fn open(&self, base: &str, edits: Edits) -> u64 {
        let state = &mut *self.state();
        let number = state.github.pulls.len() as u64 + 1;
        let tip = state.git.branches[base].clone();
        let pull = PullRequest {
            number,
            state: PullState::Open,
            draft: false,
            fork: false,
            author: "author".into(),
            head: state.git.edit(&tip, edits),
            base_branch: base.into(),
            merged_by: None,
            merge_commit: None,
            labels: Vec::new(),
        };
        state.github.pulls.insert(number, pull);
        number
    }

    pub fn head(&self, number: u64) -> CommitSha {
        self.state().github.pulls[&number].head.clone()
    }

    pub fn push(&self, number: u64, edits: Edits) -> Event {
        let old = self.head(number);
        let head = self.state().git.edit(&old, edits);
        self.edit_pull(number, |pull| pull.head = head)
    }

    /// Onto its base, as one commit. Nothing changes if it conflicts.
    pub fn rebase(&self, number: u64) -> Event {
        let head = {
            let state = &mut *self.state();
            let pull = &state.github.pulls[&number];
            let base = state.git.branches[&pull.base_branch].clone();
            state.git.merge(&base, &pull.head).unwrap_or(pull.head.clone())
        };
        self.edit_pull(number, |pull| pull.head = head)
    }

    /// Pushes a commit that undoes all of the pull request's.
    pub fn revert(&self, number: u64) -> Event {
        let old = self.head(number);
        let head = {
            let git = &mut self.state().git;
            let files = git.files(git.fork_point(git.main(), &old)).clone();
            git.commit(Some(old), files)
        };
        self.edit_pull(number, |pull| pull.head = head)
    }

    pub fn review(&self, number: u64, by: &str, stance: Stance) -> Event {
        let review = Review { by: by.into(), stance, commit: Some(self.head(number)), at: self.whole_second() };
        self.state().github.reviews.entry(number).or_default().push(review);
        Event::Gates { numbers: vec![number], commit: None }
    }

    pub fn comment(&self, number: u64, author: &str, line: &str) -> Event {
        let at = self.whole_second();
        let state = &mut *self.state();
        let comment = CommandComment { comment: state.id(), author: author.into(), at, lines: vec![line.into()] };
        state.commands.push(Command { number, comment: comment.clone(), sent: Instant::now() });
        if number >= FIRST_ISSUE { Event::IssueCommand { number, comment } } else { Event::Command { number, comment } }
    }

    /// Nothing happens if it conflicts.
    pub fn merge(&self, number: u64, by: &str) -> Vec<Event> {
        let usual_lag = self.state().github.merge_lag;
        let known = self.lag() + usual_lag;
        let merge_commit;
        let push = {
            let state = &mut *self.state();
            let pull = &state.github.pulls[&number];
            let before = state.git.branches[&pull.base_branch].clone();
            let Ok(merged) = state.git.merge(&before, &pull.head) else { return Vec::new() };
            let files = state.git.files(&merged).clone();
            let after = state.git.commit(Some(before.clone()), files);
            state.git.branches.insert(pull.base_branch.clone(), after.clone());
            state.github.merged_as.insert(after.clone(), (number, known));
            merge_commit = Some(after.clone());
            Event::Push { branch: pull.base_branch.clone(), before: Some(before), after, by: by.into() }
        };
        let closed = self.edit_pull(number, |pull| {
            pull.state = PullState::Merged;
            pull.merged_by = Some(by.into());
            pull.merge_commit = merge_commit;
        });
        vec![push, closed]
    }

    /// Creates or moves it.
    pub fn push_tag(&self, name: &str, commit: &CommitSha) -> Event {
        let is_new = self.state().git.tags.insert(name.into(), commit.clone()).is_none();
        Event::Tag { name: name.into(), commit: Some(commit.clone()), is_new, by: "releaser".into() }
    }

    pub fn push_main(&self, edits: Edits) -> Event {
        let git = &mut self.state().git;
        let before = git.main().clone();
        let after = git.edit(&before, edits);
        git.branches.insert("main".into(), after.clone());
        Event::Push { branch: "main".into(), before: Some(before), after, by: "author".into() }
    }
}
