//! A `stackturn.yaml` that cannot be read stops every run, so that is said aloud, and made up for once it is mended.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Problem,
    config::receiver::Event,
    notice::Notice,
    run::{Op, Outcome},
    text::{clip, prose},
};
use stackturn_github::{Check, CheckConclusion};
use stackturn_project::Query;

use super::audience::Push;
use crate::{Engine, context::sources::Access, services::notifications};

const CONSEQUENCE: &str = "Nothing is previewed or deployed until that is fixed.";

/// `commit` if its settings can be read, and otherwise the last commit before they broke. `None` if none had any.
pub(super) async fn last_good(engine: &Engine, access: &Access, commit: &CommitSha) -> Result<Option<CommitSha>> {
    let repos = &engine.sources.repos;
    let mut first_broken = None;
    for change in repos.config_changes(&access.remote, commit).await? {
        if repos.readable_config(&access.remote, &change).await?.is_none() {
            first_broken = Some(change);
            continue;
        }
        return match first_broken {
            Some(broken) => repos.parent(&access.remote, &broken).await.map(Some),
            None => Ok(Some(commit.clone())),
        };
    }
    Ok(None)
}

/// For a push to the default branch. A job's own check is red already.
pub(super) async fn tell(engine: &Engine, access: &Access, push: &Push<'_>, by: &str, problem: &Problem) -> Result<()> {
    let (forge, name) = engine.github(push.repo).await?;
    let commit = &access.trusted;
    if engine.job().is_none() {
        let check = Check {
            commit: commit.clone(),
            external_id: "settings".into(),
            conclusion: Some(CheckConclusion::Failure),
            title: "stackturn.yaml cannot be read".into(),
            summary: prose(&format!("{} {CONSEQUENCE}", problem.sentence())),
            link: None,
            annotations: Vec::new(),
        };
        forge.put_check(&name, None, &check).await?;
    }
    let Some(good) = last_good(engine, access, commit).await? else { return Ok(()) };
    let mut stacks = engine.sources.repos.survey(&access.remote, &Query::at(&good, &good)).await?.stacks;
    // Each receiver hears of it once, under a stack whose merges it stops if there is one.
    stacks.sort_by_key(|stack| !stack.settings.deploy.on_merge());
    let mut told = Vec::new();
    for stack in stacks.iter().filter(|stack| engine.covers(&stack.stack.id)) {
        for receiver in stack.settings.notify.iter().filter(|receiver| receiver.wants(Event::Failed)) {
            if told.contains(&&receiver.to) {
                continue;
            }
            told.push(&receiver.to);
            let notice = Notice {
                id: format!("settings-{commit}"),
                event: Event::Failed,
                at: engine.clock.now(),
                repo: name.to_string(),
                stack: stack.stack.id.clone(),
                op: Op::Up,
                outcome: Outcome::Failed,
                actor: by.to_owned(),
                commit: commit.clone(),
                pull: None,
                summary: format!("{}. {CONSEQUENCE}", clip(&problem.cause, 240)),
                link: Some(format!("{}/{name}/commit/{commit}", engine.settings.github_url)),
            };
            notifications::queue(engine, &access.remote.repo, receiver, &notice).await?;
        }
    }
    Ok(())
}
