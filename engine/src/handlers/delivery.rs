//! Passes a webhook on to the subjects that it is about.

use stackturn_core::run::Repo;
use std::time::Duration;

use anyhow::{Result, bail};
use stackturn_core::{RepoName, Timestamp};
use stackturn_github::webhook::Event;
use stackturn_tasks::Next;

use crate::{Engine, Message, Subject, db::drift::IssueOwner};

const LONGEST_UNKNOWN: Duration = Duration::from_secs(3600);

/// `None` for an issue that is not ours. `asked` is when someone commented on it.
pub(crate) async fn subject_of_issue(
    engine: &Engine,
    repo: &RepoName,
    number: u64,
    asked: Timestamp,
) -> Result<Option<Subject>> {
    // If GitHub's reply was lost, an issue exists for a while before we know its number.
    let may_be_new = engine.records.drift_alerts(Some(repo)).await?.iter().any(|alert| alert.issue.is_none());
    let owner = engine.records.store.get::<IssueOwner>(&IssueOwner::id(repo, number)).await?;
    if owner.is_none() && may_be_new && engine.clock.now().since(asked) < LONGEST_UNKNOWN {
        bail!("it is not known yet whose drift issue #{number} is");
    }
    Ok(owner.map(|owner| Subject::Drift(owner.repo, owner.stack)))
}

pub(crate) async fn route(engine: &Engine, repo: &RepoName, inbox: &[Message]) -> Result<Next> {
    for message in inbox {
        let Message::Event(event, _) = message else { continue };
        let pull = |number: &u64| Subject::Pull(repo.clone(), *number);
        let subjects = match event {
            Event::Pull { number } | Event::Command { number, .. } => vec![pull(number)],
            Event::IssueCommand { number, comment } => {
                Vec::from_iter(subject_of_issue(engine, repo, *number, comment.at).await?)
            }
            Event::Rerun { numbers, commit, .. } if numbers.is_empty() => {
                let mut subjects: Vec<_> = engine.records.pulls_at(repo, commit).await?.iter().map(pull).collect();
                subjects.push(Subject::MergeGroup(repo.clone(), commit.clone()));
                subjects
            }
            Event::Gates { commit: Some(commit), .. } => {
                engine.records.pulls_at(repo, commit).await?.iter().map(pull).collect()
            }
            Event::Gates { numbers, .. } | Event::Rerun { numbers, .. } => numbers.iter().map(pull).collect(),
            Event::Push { branch, .. } => vec![Subject::Branch(repo.clone(), branch.clone())],
            Event::Tag { .. } => vec![Subject::Promotions(Repo { url: String::new(), github: Some(repo.clone()) })],
            Event::MergeGroup { head, .. } => vec![Subject::MergeGroup(repo.clone(), head.clone())],
        };
        for subject in &subjects {
            engine.tasks.post(subject, Some(message.clone())).await?;
        }
        // GitHub keeps one reaction however often it is sent. The reply matters more, so a failure is not retried.
        if let Event::Command { comment, .. } | Event::IssueCommand { comment, .. } = event
            && !subjects.is_empty()
        {
            let (forge, name) = engine.github(repo).await?;
            if let Err(error) = forge.react(&name, comment.comment).await {
                tracing::warn!("{error:#}");
            }
        }
    }
    Ok(Next::Done)
}
