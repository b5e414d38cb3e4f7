//! Gathers what the gates need, and no more than the stacks' rules ask for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use stackturn_core::{
    RepoName, Timestamp,
    config::{Requirement, Settings},
    freeze::Freeze,
    gates::{Approval, Facts, Person, PullRequest, Review, Stance},
    rules::freeze,
};

use crate::{Forge, Membership};

pub async fn facts(forge: &dyn Forge, repo: &RepoName, pull: &PullRequest, stacks: &[&Settings]) -> Result<Facts> {
    let required = |gate| stacks.iter().any(|settings| settings.require.contains(&gate));
    let mut facts = Facts::default();
    if required(Requirement::Approved) {
        // Later reviews replace earlier ones. Anyone can review a public repository, so only writers count.
        let reviews = forge.reviews(repo, pull.number).await?;
        let latest: BTreeMap<_, _> = reviews.into_iter().map(|review| (review.by.clone(), review)).collect();
        for Review { by, stance, commit, at } in latest.into_values() {
            if by == pull.author || !forge.can_write(repo, &by).await? {
                continue;
            }
            match (stance, commit) {
                (Stance::Approved, Some(commit)) => facts.approvals.push(Approval { by, commit, at }),
                (Stance::ChangesRequested, _) => facts.objectors.push(by),
                (Stance::Approved, None) | (Stance::Dismissed, _) => {}
            }
        }
    }
    if required(Requirement::Checks) {
        facts.checks = forge.other_checks(repo, &pull.head).await?;
    }
    Ok(facts)
}

pub async fn actor(forge: &dyn Forge, repo: &RepoName, login: &str, stacks: &[&Settings]) -> Result<Person> {
    let entries: Vec<_> = stacks.iter().flat_map(|settings| settings.allow_lists().into_iter().flatten()).collect();
    actor_among(forge, repo, login, entries).await
}

/// With their place in each team that `entries` name.
pub async fn actor_among(forge: &dyn Forge, repo: &RepoName, login: &str, entries: Vec<&String>) -> Result<Person> {
    let mut actor =
        Person { login: login.to_owned(), can_write: forge.can_write(repo, login).await?, ..Person::default() };
    let teams: BTreeSet<_> =
        entries.into_iter().map(|entry| entry.trim_start_matches('@')).filter(|entry| entry.contains('/')).collect();
    for team in teams {
        match forge.membership(repo, team, login).await? {
            Membership::Member => actor.teams.push(team.to_owned()),
            Membership::Unknown => actor.unknown_teams.push(team.to_owned()),
            Membership::Outsider => {}
        }
    }
    Ok(actor)
}

/// The freeze that stops a change which `login` has asked for, or no person has.
pub async fn binding_freeze(
    forge: &dyn Forge,
    repo: &RepoName,
    freezes: &[Freeze],
    now: Timestamp,
    login: Option<&str>,
) -> Result<Option<Freeze>> {
    let actor = actor_for(forge, repo, freezes, now, login).await?;
    Ok(freeze::binding(freezes, now, actor.as_ref()).cloned())
}

/// `closed` and `freezes` have an entry for each stack. Those that are open, but frozen for `login`, are closed.
pub async fn close_frozen(
    forge: &dyn Forge,
    repo: &RepoName,
    login: &str,
    freezes: &[Vec<Freeze>],
    now: Timestamp,
    closed: &mut [Option<String>],
) -> Result<()> {
    let actor = actor_for(forge, repo, &freezes.concat(), now, Some(login)).await?;
    for (freezes, why) in freezes.iter().zip(closed) {
        if why.is_none() {
            *why = freeze::binding(freezes, now, actor.as_ref()).map(Freeze::refusal);
        }
    }
    Ok(())
}

/// GitHub is asked only if a freeze that is in force has exceptions.
async fn actor_for(
    forge: &dyn Forge,
    repo: &RepoName,
    freezes: &[Freeze],
    now: Timestamp,
    login: Option<&str>,
) -> Result<Option<Person>> {
    let in_force = freezes.iter().filter(|freeze| freeze.is_in_force(now));
    let excepted: Vec<_> = in_force.flat_map(|freeze| &freeze.except).collect();
    match login.filter(|_| !excepted.is_empty()) {
        Some(login) => Ok(Some(actor_among(forge, repo, login, excepted).await?)),
        None => Ok(None),
    }
}
