//! Gathers what the gates need, and no more than the stacks' rules ask for.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    RepoName,
    config::{Requirement, Settings},
    gates::{self, Actor, Facts, Intent, PullRequest},
};

use crate::{Forge, Membership};

pub async fn facts(forge: &dyn Forge, repo: &RepoName, pull: &PullRequest, stacks: &[&Settings]) -> Result<Facts> {
    let required = |gate| stacks.iter().any(|settings| settings.require.contains(&gate));
    let mut facts = Facts::default();
    if required(Requirement::Approved) {
        // Later reviews replace earlier ones. Anyone can review a public repository, so only writers count.
        let latest: std::collections::BTreeMap<_, _> = forge.reviews(repo, pull.number).await?.into_iter().collect();
        for (login, stance) in latest {
            if login != pull.author && forge.can_write(repo, &login).await? {
                facts.stances.insert(login, stance);
            }
        }
    }
    if required(Requirement::Checks) {
        facts.checks = forge.other_checks(repo, &pull.head).await?;
    }
    Ok(facts)
}

pub async fn actor(forge: &dyn Forge, repo: &RepoName, login: &str, stacks: &[&Settings]) -> Result<Actor> {
    let mut actor =
        Actor { login: login.to_owned(), can_write: forge.can_write(repo, login).await?, ..Actor::default() };
    let entries = stacks.iter().flat_map(|settings| settings.allow.iter().flatten());
    let teams: BTreeSet<_> =
        entries.map(|entry| entry.trim_start_matches('@')).filter(|entry| entry.contains('/')).collect();
    for team in teams {
        match forge.membership(repo, team, login).await? {
            Membership::Member => actor.teams.push(team.to_owned()),
            Membership::Unknown => actor.unknown_teams.push(team.to_owned()),
            Membership::Outsider => {}
        }
    }
    Ok(actor)
}

/// For each stack, why `login` may not act on it now.
pub async fn closed_gates(
    forge: &dyn Forge,
    repo: &RepoName,
    login: &str,
    pull: &PullRequest,
    intent: Intent,
    stacks: &[&Settings],
) -> Result<Vec<Option<String>>> {
    let (actor, facts) = tokio::try_join!(actor(forge, repo, login, stacks), facts(forge, repo, pull, stacks))?;
    let closed = |settings: &&Settings| {
        let all: Vec<_> = gates::actor_refusal(settings, &actor)
            .into_iter()
            .chain(gates::closed(settings, intent, pull, &facts))
            .collect();
        (!all.is_empty()).then(|| all.join(" "))
    };
    Ok(stacks.iter().map(closed).collect())
}
