//! A verified webhook: stored first, and then passed on to the subject that it is about.

use anyhow::Result;
use stackturn_core::{RepoName, digest};
use stackturn_github::webhook::{Event, Origin};
use stackturn_tasks::Next;

use crate::{Coordinator, Message, Subject, drift, names};

/// False for a repository outside the allow-list. Only after `Ok` may GitHub be told that the event arrived.
pub async fn accept(server: &Coordinator, delivery: &str, from: Origin, event: Event) -> Result<bool> {
    if !server.settings.allows(from.full_name.as_str()) {
        return Ok(false);
    }
    let repo = match from.id {
        Some(id) => names::key_of(server, id, &from.full_name).await?,
        None => from.full_name,
    };
    // The id is not signed, so the content takes part too.
    let id = digest([delivery, repo.as_str(), &serde_json::to_string(&event)?])[..32].to_owned();
    // Only a re-run differs from an equal event before it. The others merge in their subject's inbox.
    let distinct = if matches!(event, Event::Rerun { .. }) { id.clone() } else { String::new() };
    server.tasks.post(&Subject::Delivery(id, repo), Some(Message::Event(event, distinct))).await?;
    Ok(true)
}

pub(crate) async fn route(server: &Coordinator, repo: &RepoName, inbox: &[Message]) -> Result<Next> {
    for message in inbox {
        let Message::Event(event, _) = message else { continue };
        let pull = |number: &u64| Subject::Pull(repo.clone(), *number);
        let subjects = match event {
            Event::Pull { number } | Event::Command { number, .. } => vec![pull(number)],
            Event::IssueCommand { number, said } => {
                Vec::from_iter(drift::subject_of_issue(server, repo, *number, said.at).await?)
            }
            Event::Rerun { numbers, commit, .. } if numbers.is_empty() => {
                let mut subjects: Vec<_> = server.records.pulls_at(repo, commit).await?.iter().map(pull).collect();
                subjects.push(Subject::MergeGroup(repo.clone(), commit.clone()));
                subjects
            }
            Event::Gates { commit: Some(commit), .. } => {
                server.records.pulls_at(repo, commit).await?.iter().map(pull).collect()
            }
            Event::Gates { numbers, .. } | Event::Rerun { numbers, .. } => numbers.iter().map(pull).collect(),
            Event::Push { branch, .. } => vec![Subject::Branch(repo.clone(), branch.clone())],
            Event::MergeGroup { head, .. } => vec![Subject::MergeGroup(repo.clone(), head.clone())],
        };
        for subject in &subjects {
            server.tasks.post(subject, Some(message.clone())).await?;
        }
        // GitHub keeps one reaction however often it is sent. The reply matters more, so a failure is not retried.
        if let Event::Command { said, .. } | Event::IssueCommand { said, .. } = event
            && !subjects.is_empty()
        {
            let (forge, name) = server.github(repo).await?;
            if let Err(error) = forge.react(&name, said.comment).await {
                tracing::warn!("{error:#}");
            }
        }
    }
    Ok(Next::Done)
}
