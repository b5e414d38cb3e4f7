//! What a push to a deploy branch deploys, holds or skips.

use crate::{
    CommitSha,
    config::Settings,
    gates,
    gates::{Facts, Person, Stance},
    text::quoted,
};

/// Each commit costs calls to GitHub, so a deploy that brings more than this to a gated stack is held unread.
pub const MAX_COMMITS: usize = 100;

/// One stack after one push. Each change is given as the reason why it affects the stack.
#[derive(Debug, Clone, Default)]
pub struct Push {
    pub changed_by_push: Option<String>,
    /// Since the last merge deploy that succeeded. With no such deploy, the push's own change.
    pub changed_since_deploy: Option<String>,
    /// Something else has deployed the stack since, or a merge deploy has not succeeded.
    pub owed: bool,
    /// An open pull request that is no part of this push has claimed the stack.
    pub claimed: bool,
}

/// Why the push deploys the stack, if it does.
pub fn reason_to_deploy(push: Push) -> Option<String> {
    // The deploy would only wait for the claim, and hold up a merge that has nothing to do with it.
    if push.claimed && push.owed && push.changed_by_push.is_none() {
        return None;
    }
    if push.changed_since_deploy.is_none() && push.owed {
        return Some("it is not at its last merge deploy".into());
    }
    push.changed_since_deploy
}

/// How a change to the stack reached the deploy branch.
#[derive(Debug, Clone)]
pub enum Arrival {
    Merged {
        number: u64,
        facts: Facts,
        /// Its merger and its approvers.
        sponsors: Vec<Person>,
    },
    Pushed(CommitSha),
    /// The branch was rewritten, or brings more than [`MAX_COMMITS`].
    Untraceable,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Clearance {
    /// With the logins of those who approved.
    Passed(Vec<String>),
    Held(String),
}

/// Who let a merge deploy go ahead, as sentences for its report.
pub fn credits(approved_by: &[String], released_by: Option<&String>) -> Vec<String> {
    let mut sentences = Vec::new();
    if !approved_by.is_empty() {
        sentences.push(format!("Approved by {}.", quoted(approved_by)));
    }
    if let Some(login) = released_by {
        sentences.push(format!("Released by `{login}`."));
    }
    sentences
}

/// `arrivals` has everything since the gates were last passed or overruled, so a later merge lifts no hold.
pub fn clearance(settings: &Settings, arrivals: &[Arrival]) -> Clearance {
    let mut approvers = Vec::new();
    let mut reasons = Vec::new();
    for arrival in arrivals {
        match arrival {
            Arrival::Untraceable => {
                reasons.push("The branch was rewritten, or has gained too many commits to check.".into());
            }
            Arrival::Pushed(commit) => reasons.push(format!("`{}` was pushed with no pull request.", commit.short())),
            Arrival::Merged { number, facts, sponsors } => {
                approvers.extend(facts.reviewers(Stance::Approved).into_iter().cloned());
                let mut closed = gates::unmet(settings, facts);
                if settings.allow.is_some() && sponsors.iter().all(|one| gates::actor_refusal(settings, one).is_some())
                {
                    match sponsors.iter().find(|one| !one.unknown_teams.is_empty()) {
                        Some(unknown) => closed.extend(gates::actor_refusal(settings, unknown)),
                        None => closed.push("Neither its merger nor an approver is in `allow`.".into()),
                    }
                }
                if !closed.is_empty() {
                    reasons.push(format!(
                        "Pull request #{number} was merged past the stack's gates. {}",
                        closed.join(" ")
                    ));
                }
            }
        }
    }
    if reasons.is_empty() {
        approvers.sort();
        approvers.dedup();
        return Clearance::Passed(approvers);
    }
    reasons.truncate(5);
    let who = match &settings.allow {
        Some(allow) => format!("Someone in `allow` ({})", quoted(allow)),
        None => "Someone with write access".into(),
    };
    Clearance::Held(format!(
        "Nothing was changed. {} {who} can release it with `/pulumi up` on the merged pull request.",
        reasons.join(" ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{commit, settings};

    #[test]
    fn a_push_deploys_what_changed_or_is_owed() {
        let changed = || Some("changed".to_owned());
        let owed = Push { owed: true, ..Push::default() };
        let cases = [
            (Push::default(), None),
            (Push { changed_since_deploy: changed(), ..Push::default() }, Some("changed")),
            (Push { changed_by_push: changed(), ..Push::default() }, None),
            (owed.clone(), Some("it is not at its last merge deploy")),
            (Push { claimed: true, ..owed.clone() }, None),
            (Push { claimed: true, changed_since_deploy: changed(), ..owed.clone() }, None),
            (
                Push { claimed: true, changed_since_deploy: changed(), changed_by_push: changed(), ..owed },
                Some("changed"),
            ),
        ];
        for (push, expected) in cases {
            assert_eq!(reason_to_deploy(push.clone()).as_deref(), expected, "{push:?}");
        }
    }

    fn merged(number: u64, merger: &str, reviews: &[(&str, Stance)]) -> Arrival {
        let stances = reviews.iter().map(|(login, stance)| ((*login).to_owned(), *stance)).collect();
        let facts = Facts { stances, checks: Vec::new() };
        let mut sponsors = Vec::new();
        for login in facts.reviewers(Stance::Approved).into_iter().map(String::as_str).chain([merger]) {
            sponsors.push(Person { login: login.into(), can_write: true, ..Person::default() });
        }
        Arrival::Merged { number, facts, sponsors }
    }

    #[test]
    fn every_arrival_must_pass_the_gates() {
        let settings = settings("deploy: merge, require: [approved], allow: [lead]");
        let approved = merged(2, "writer", &[("lead", Stance::Approved)]);
        let objected = merged(1, "lead", &[("peer", Stance::ChangesRequested)]);
        let passed = |login: &str| Clearance::Passed(vec![login.into()]);
        let held = |why: &str| {
            Clearance::Held(format!(
                "Nothing was changed. {why} Someone in `allow` (`lead`) can release it with `/pulumi up` on the merged \
                 pull request."
            ))
        };
        let cases = [
            (vec![approved.clone()], passed("lead")),
            (vec![merged(1, "lead", &[("peer", Stance::Approved)])], passed("peer")),
            (
                vec![merged(1, "writer", &[("peer", Stance::Approved)])],
                held(
                    "Pull request #1 was merged past the stack's gates. Neither its merger nor an approver is in `allow`.",
                ),
            ),
            (
                vec![objected, approved],
                held("Pull request #1 was merged past the stack's gates. Changes were requested by `peer`."),
            ),
            (vec![Arrival::Pushed(commit('3'))], held("`3333333` was pushed with no pull request.")),
            (vec![Arrival::Untraceable], held("The branch was rewritten, or has gained too many commits to check.")),
        ];
        for (arrivals, expected) in cases {
            assert_eq!(clearance(&settings, &arrivals), expected);
        }
    }
}
