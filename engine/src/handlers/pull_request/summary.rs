//! What a workflow's job has to say. It cannot keep one comment up to date beside other jobs, so it shows only its own
//! runs, in the rows that the server's comment would have for them.

use anyhow::Result;
use stackturn_core::{
    RepoName, StackRef,
    gates::{PullRequest, PullState},
    render::Comment,
    rules::merge,
    run::{Op, Run},
    status::Status,
};

use super::{round::PullRound, snapshot::Snapshot, view};
use crate::{
    context::Engine,
    db::{
        pull_readers::Readers,
        pull_request::{Entry, PullRecord},
    },
};

pub struct Summary {
    pub pull: Option<PullRequest>,
    /// Its first rows are those of the runs that were asked about, in their order.
    pub comment: Comment,

    /// A command has been left with nothing to run.
    pub ran_nothing: bool,
    /// Not all of the stacks could be read.
    pub has_errors: bool,
    /// The stacks that wait for someone to ask for their preview.
    pub waiting: Vec<StackRef>,
}

impl Engine {
    /// `id` names a pull request or a merge group. `with_idle` adds a row for each stack that has no run.
    pub async fn summary(
        &self,
        repo: &RepoName,
        id: String,
        number: u64,
        runs: &[Run],
        with_idle: bool,
    ) -> Result<Summary> {
        let mut round = PullRound::load(self, repo, id, number).await?;
        // The record only serves to make the comment, and is never saved.
        let all = std::mem::take(&mut round.record.entries);
        round.record.entries = runs.iter().map(|run| entry_for(run, &all)).collect();
        let mut waiting = Vec::new();
        for entry in all.into_iter().filter(|entry| with_idle && self.covers(&entry.stack.id)) {
            if let Some(idle) = &entry.idle {
                waiting.extend(idle.holds_up_check.then(|| entry.stack.clone()));
                round.record.entries.push(entry);
            }
        }
        let mut snapshot = Snapshot::load(&round).await?.with_gates(&round).await?;
        for run in snapshot.runs.values_mut() {
            // The workflow has chosen the runner.
            run.placement.reason = None;
        }
        let mut comment = view::of(&round, &snapshot).comment;
        add_what_replies_say(&mut comment, &round.record, runs);
        let is_open = round.record.pull.as_ref().is_some_and(|pull| pull.state == PullState::Open);
        let is_about_others = !runs.is_empty() && runs.iter().all(Run::is_delivery);
        if !is_open || is_about_others || runs.iter().any(|run| run.op() == Op::Drift) {
            // None of these runs has the pull request's code.
            comment.commit = runs.first().filter(|run| run.op() != Op::Drift).map(|run| run.source.head.clone());
            comment.base_branch = None;
        }
        let requests = &round.record.requests;
        Ok(Summary {
            comment,
            ran_nothing: requests.iter().any(|request| request.runs.is_empty() && !request.left_out.is_empty()),
            has_errors: !round.record.errors.is_empty(),
            waiting,
            pull: round.record.pull,
        })
    }
}

fn entry_for(run: &Run, all: &[Entry]) -> Entry {
    let mut entry = Entry::new(&run.located(), &run.reason);
    if run.op() != Op::Preview {
        entry.change = Some(run.id.clone());
        return entry;
    }
    entry.preview = Some(run.id.clone());
    if let Some(known) = all.iter().find(|known| known.preview == entry.preview) {
        entry.compared.clone_from(&known.compared);
        entry.readers.clone_from(&known.readers);
    } else {
        entry.readers = Some(Readers::none(&run.id));
    }
    entry
}

fn add_what_replies_say(comment: &mut Comment, record: &PullRecord, runs: &[Run]) {
    for request in &record.requests {
        comment.notes.extend(request.left_out.iter().map(|why| format!("🚫 {why}")));
    }
    for (row, run) in comment.rows.iter_mut().zip(runs) {
        if run.reached_applying() {
            for credit in merge::credits(&run.approved_by, run.cause.released_by()) {
                comment.notes.push(format!("`{}`: {credit}", row.name));
            }
        }
        if let (Op::Drift, Some(outcome), Some(report)) = (run.op(), run.outcome(), &row.report) {
            (row.status, row.state) = Status::with_report(run.op(), outcome, report);
        }
    }
}
