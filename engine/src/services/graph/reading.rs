//! Having workers read the states that no deploy has shown, such as those from before Stackturn came.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use stackturn_core::{
    Fault, StackRef, Timestamp,
    run::{Actor, Cause, Repo, RunKind},
};
use stackturn_github::ApiError;

use crate::{
    Engine,
    db::{
        graph::{Knowledge, Node},
        stack_index::Part,
    },
    messages::Subject,
    services::{
        post::lasting,
        runs::{self, Trigger},
        stacks,
    },
};

const HOUR: Duration = Duration::from_secs(3600);

fn is_due(node: &Node, now: Timestamp) -> bool {
    match (&node.knowledge, node.asked_at) {
        (_, Some(asked_at)) => now.since(asked_at) > HOUR * 6,
        (Knowledge::Unread, None) => true,
        (Knowledge::Unreadable(_), None) => now.since(node.at) > HOUR,
        // Plain Pulumi may have changed it.
        (Knowledge::Read, None) => now.since(node.at) > HOUR * 24,
    }
}

/// The stacks of all the default branches. Those of `own` are read from git if no list has them, as in a job.
async fn all_nodes(engine: &Engine, own: Option<&Repo>) -> Result<Vec<Node>> {
    let store = &engine.records.store;
    let parts = store.list::<Part>("").await?;
    let mut listed: Vec<(Repo, StackRef)> = Vec::new();
    for (_, part) in &parts {
        listed.extend(part.stacks.iter().map(|one| (part.repo.clone(), one.stack.clone())));
    }
    if let Some(own) = own.filter(|own| parts.iter().all(|(_, part)| part.repo.key() != own.key())) {
        let survey = stacks::on_default_branch(engine, &engine.access_to(own).await?).await;
        match survey.map_err(Fault::from) {
            Ok(survey) => listed.extend(survey.stacks.iter().map(|stack| (own.clone(), stack.identity()))),
            Err(Fault::User(_)) => {}
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    let mut stored = BTreeMap::from_iter(store.list::<Node>("").await?);
    Ok(listed
        .iter()
        .map(|(repo, stack)| stored.remove(&Node::id_of(repo, stack)).unwrap_or(Node::new(repo, stack)))
        .collect())
}

/// The stacks of which it is not known what they read and have.
#[derive(Default)]
pub struct Gaps {
    /// These are being read.
    pub unread: Vec<Node>,
    pub unreadable: Vec<Node>,
}

pub async fn read_soon(engine: &Engine, repo: &Repo) -> Result<()> {
    engine.tasks.post(&Subject::States(lasting(repo)), None).await
}

/// Also has every state read that is due.
pub async fn gaps(engine: &Engine, own: Option<&Repo>) -> Result<Gaps> {
    let mut gaps = Gaps::default();
    let mut due = BTreeMap::new();
    for node in all_nodes(engine, own).await? {
        if is_due(&node, engine.clock.now()) {
            due.insert(node.repo.key(), node.repo.clone());
        }
        match node.knowledge {
            Knowledge::Unread => gaps.unread.push(node),
            Knowledge::Unreadable(_) => gaps.unreadable.push(node),
            Knowledge::Read => {}
        }
    }
    for repo in due.values() {
        read_soon(engine, repo).await?;
    }
    Ok(gaps)
}

/// Starts a run for each of the repository's stacks that is due. It has the default branch's code and a preview's
/// credentials, and runs nothing but the `setup` hook.
pub async fn read_states(engine: &Engine, repo: &Repo) -> Result<()> {
    let now = engine.clock.now();
    let mut nodes = all_nodes(engine, Some(repo)).await?;
    nodes.retain(|node| node.repo.key() == repo.key() && is_due(node, now));
    if nodes.is_empty() {
        return Ok(());
    }
    let survey = async {
        let access = engine.access_to(repo).await?;
        Ok((stacks::source_at(&access, &access.trusted), stacks::on_default_branch(engine, &access).await?))
    };
    // Pull requests of other repositories wait for this, so one that cannot be reached counts as unreadable.
    let found = match survey.await.map_err(|error: anyhow::Error| Fault::from(error)) {
        Ok(found) => Ok(found),
        Err(Fault::User(problem)) => Err(problem.sentence()),
        Err(Fault::Transient(error)) if repo.github.is_none() || ApiError::refusal(&error).is_some() => {
            Err(format!("{error}."))
        }
        Err(Fault::Transient(error)) => return Err(error),
    };
    for node in nodes {
        let code = found.as_ref().map_err(String::as_str).and_then(|(source, survey)| {
            let stack = survey.stacks.iter().find(|stack| stack.identity() == node.stack);
            Ok((source, stack.ok_or("The default branch no longer has it.")?))
        });
        if let Ok((source, stack)) = code {
            let key = format!("outline {}", now.0);
            let trigger = Trigger::new(
                key,
                RunKind::FindReads,
                source.clone(),
                Cause::Reading { pull: None },
                Actor::stackturn(),
            );
            let trigger = Trigger { is_repeat: true, ..trigger };
            runs::launch(engine, runs::draft(engine, &trigger, stack, "its state was due to be read").await?.run)
                .await?;
        }
        let note = |stored: &mut Node| match code {
            _ if stored.run != node.run => {}
            Ok(_) => stored.asked_at = Some(now),
            Err(why) => {
                stored.knowledge = Knowledge::Unreadable(why.into());
                stored.at = now;
                stored.asked_at = None;
            }
        };
        engine.records.edit_node(&node.repo, &node.stack, note).await?;
    }
    Ok(())
}
