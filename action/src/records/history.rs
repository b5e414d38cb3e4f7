//! A stack's Deployments as the record that the engine would have of it.

use stackturn_core::{
    CommitSha, RunId, StackId, StackRef,
    rules::lifecycle::ABANDONED,
    run::{Cause, Consent, Ending, Frozen, Outcome, Repo, Run, RunKind, Source},
    stack_record::{Cleared, Deploy, Merge, PullChange, StackRecord},
};
use stackturn_core::{deploys::PastDeploy, stack_record::Pause};
use stackturn_github::PastDeployment;
use stackturn_github::StackNotice;

/// Those that are believed, newest first.
#[derive(Default)]
pub struct History(pub Vec<PastDeployment>);

/// What a Deployment may not say of its run.
pub struct Whose<'a> {
    pub repo: &'a Repo,
    pub stack: &'a StackRef,
    pub branch: &'a str,
    pub trusted: &'a CommitSha,
}

/// In format 1, a Deployment and a drift issue name a job and not a run.
pub fn run_id(recorded: &str, stack: &StackId) -> RunId {
    recorded.parse().unwrap_or_else(|_| RunId::derive(&[recorded, stack.as_str()]))
}

impl History {
    pub fn deploys(&self) -> impl Iterator<Item = &PastDeployment> {
        self.0.iter().filter(|past| !past.payload.starts_gates && past.payload.notice.is_none())
    }

    /// The stack's history of deploys, newest first.
    pub fn entries(&self, stack: &StackId) -> Vec<PastDeploy> {
        let mut entries = Vec::new();
        for past in self.0.iter().rev() {
            let payload = &past.payload;
            if let Some(StackNotice::Verified(run, verification)) = &payload.notice {
                for entry in entries.iter_mut().filter(|entry: &&mut PastDeploy| entry.run == *run) {
                    entry.verification = Some(*verification);
                }
            } else if let Some(entry) = &payload.entry {
                entries.push(entry.clone());
            } else if payload.succeeded {
                // An earlier version has made it.
                let run = run_id(&payload.run, stack);
                let deploy = Deploy {
                    run,
                    commit: past.commit.clone(),
                    base: payload.base.clone(),
                    actor: String::new(),
                    at: past.created,
                    verification: None,
                };
                entries.push(PastDeploy::from_record(&deploy, !payload.partial));
            }
        }
        entries.reverse();
        entries
    }

    fn pause(&self) -> Option<Pause> {
        for past in &self.0 {
            match &past.payload.notice {
                Some(StackNotice::Paused(pause)) => return Some(pause.clone()),
                Some(StackNotice::Resumed) => return None,
                Some(StackNotice::Verified(..)) | None => {}
            }
        }
        None
    }

    /// Up to this commit, the stack's gates have been passed or overruled.
    pub fn cleared(&self) -> Option<&CommitSha> {
        let says_so = |past: &&PastDeployment| {
            past.payload.from_merge || past.payload.starts_gates || past.payload.cleared.is_some()
        };
        for past in self.0.iter().filter(says_so) {
            if let Some(commit) = past.payload.cleared.as_ref().or(past.payload.succeeded.then_some(&past.commit)) {
                return Some(commit);
            }
        }
        None
    }

    /// The stack's record, and the runs that it names.
    pub fn replay(&self, whose: &Whose) -> (StackRecord, Vec<Run>) {
        let mut stack_record = StackRecord::new(whose.repo, whose.stack);
        stack_record.cleared = self.cleared().map(|commit| Cleared { sequence: 0, commit: commit.clone() });
        stack_record.rules_at = self.0.iter().find_map(|past| past.payload.rules_at.clone());
        stack_record.pause = self.pause();
        let Some(newest) = self.deploys().next() else { return (stack_record, Vec::new()) };
        let payload = &newest.payload;
        stack_record.touched = !(payload.from_merge && payload.succeeded);
        stack_record.is_at_last_deploy = payload.succeeded && !payload.partial;
        stack_record.reads.clone_from(&payload.reads);

        let mut runs = vec![run_of(newest, whose)];
        if let Some(number) = payload.pull {
            let destroy = payload.destroyed.then(|| runs[0].id.clone());
            stack_record.changed_by = Some(PullChange { number, destroy, is_abandoned: false });
        }
        if let Some(past) = self.deploys().find(|past| past.payload.succeeded || past.payload.failed_after_up) {
            let run = run_of(past, whose);
            let Source { head, base, .. } = run.source.clone();
            stack_record.last_deploy = Some(Deploy {
                run: run.id.clone(),
                commit: head,
                base,
                actor: run.actor.to_string(),
                at: Default::default(),
                verification: self
                    .entries(&whose.stack.id)
                    .iter()
                    .find(|entry| entry.run == run.id)
                    .and_then(|entry| entry.verification),
            });
            runs.push(run);
        }
        if let Some(past) = self.deploys().find(|past| past.payload.from_merge && past.payload.succeeded) {
            stack_record.last_merge = Merge::of(&run_of(past, whose));
        }
        if let Some(past) = self.deploys().find(|past| past.payload.from_merge) {
            let run = run_of(past, whose);
            stack_record.newest_merge = Merge::of(&run);
            runs.push(run);
        }
        (stack_record, runs)
    }
}

fn run_of(past: &PastDeployment, whose: &Whose) -> Run {
    let payload = &past.payload;
    let cause = match payload.pull {
        // Only two merge deploys are ever recalled: the last that succeeded, and one after it that did not.
        _ if payload.from_merge => {
            let sequence = if payload.succeeded { 1 } else { 2 };
            Cause::Merge { branch: whose.branch.into(), sequence, released_by: payload.released_by.clone() }
        }
        Some(number) => Cause::Pull { number },
        None => Cause::Submit { reference: past.commit.to_string() },
    };
    let source = Source {
        repo: whose.repo.clone(),
        head: past.commit.clone(),
        base: payload.base.clone(),
        trusted: payload.trusted.as_ref().unwrap_or(whose.trusted).clone(),
    };
    let kind = if payload.destroyed {
        RunKind::Destroy(Consent::default())
    } else if payload.undo {
        RunKind::Undo(Consent::default())
    } else {
        RunKind::Deploy(Consent::default())
    };
    let mut run =
        Run::new(run_id(&payload.run, &whose.stack.id), kind, whose.stack.clone(), source, cause, past.created);
    run.pulls.extend(&payload.pulls);
    run.reason = if payload.undo { ABANDONED } else { "it was merged" }.into();

    run.approved_by.clone_from(&payload.approved_by);
    run.frozen = payload.frozen.then_some(Frozen::Now);
    let outcome = if payload.succeeded || payload.destroyed {
        Outcome::Succeeded
    } else if payload.held {
        Outcome::Held
    } else {
        Outcome::Failed
    };
    run.end(Ending::new(outcome, ""), past.created);
    run
}
