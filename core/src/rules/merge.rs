//! What a push to a deploy branch deploys, holds or skips.

use crate::{
    CommitSha,
    config::Settings,
    gates,
    gates::{Approval, Facts, Person},
    text::quoted,
};

/// Each commit costs calls to GitHub, so a deploy that brings more than this to a gated stack is held unread.
pub const MAX_COMMITS: usize = 100;

/// One stack after one push. Each change is given as the reason why it affects the stack.
#[derive(Debug, Clone, Default)]
pub struct Push {
    pub changed_by_push: Option<String>,
    /// Since the commit of the newest merge deploy, however that ended. With no such deploy, the push's own change.
    pub changed_since_deploy: Option<String>,
    /// That deploy has not succeeded.
    pub has_stopped: bool,
    /// A pull request of this push has deployed the stack, perhaps with code that it has since taken back.
    pub is_deployed_by_its_pull: bool,
    /// A job could not wait for a freeze's end, or could not undo a closed pull request, and has left that to a later one.
    pub is_put_off: bool,
}

/// Why the push deploys the stack, if it does. A stack that it does not affect stays as an operator may have put it.
pub fn reason_to_deploy(push: Push) -> Option<String> {
    if push.changed_since_deploy.is_some() {
        return push.changed_since_deploy;
    }
    if push.has_stopped && push.changed_by_push.is_some() {
        return push.changed_by_push;
    }
    (push.is_deployed_by_its_pull || push.is_put_off).then(|| "it differs from its branch".into())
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

/// A sentence for each arrival that has not passed the gates.
pub fn objections(settings: &Settings, arrivals: &[Arrival]) -> Vec<String> {
    let mut reasons = Vec::new();
    for arrival in arrivals {
        match arrival {
            Arrival::Untraceable => {
                reasons.push("The branch was rewritten, or has gained too many commits to check.".into());
            }
            Arrival::Pushed(commit) => reasons.push(format!("`{}` was pushed with no pull request.", commit.short())),
            Arrival::Merged { number, facts, sponsors } => {
                let unmet = gates::unmet(settings, facts);
                let mut faults: Vec<_> = unmet.iter().map(gates::Unmet::at_merge).collect();
                let mut remarks = gates::remarks(&unmet, settings, facts);
                if settings.allow.is_some() && sponsors.iter().all(|one| gates::actor_refusal(settings, one).is_some())
                {
                    faults.push("with no one from `allow` as its merger or approver".into());
                    if let Some(unknown) = sponsors.iter().find(|one| !one.unknown_teams.is_empty()) {
                        remarks.extend(gates::actor_refusal(settings, unknown));
                    } else if !settings.enforced.allow.is_empty() {
                        remarks.push("The operator's rules limit `allow`.".into());
                    }
                }
                if !faults.is_empty() {
                    remarks.insert(0, format!("Pull request #{number} was merged {}.", faults.join(", and ")));
                    reasons.push(remarks.join(" "));
                }
            }
        }
    }
    reasons
}

pub fn approvals(arrivals: &[Arrival]) -> Vec<Approval> {
    let mut approvals = Vec::new();
    for arrival in arrivals {
        if let Arrival::Merged { facts, .. } = arrival {
            approvals.extend(facts.approvals.iter().cloned());
        }
    }
    approvals
}

/// `arrivals` has everything since the gates were last passed or overruled, so a later merge lifts no hold.
pub fn clearance(settings: &Settings, arrivals: &[Arrival]) -> Clearance {
    let reasons = objections(settings, arrivals);
    if !reasons.is_empty() {
        return Clearance::Held(hold(settings, &reasons));
    }
    let mut approvers: Vec<_> = approvals(arrivals).into_iter().map(|approval| approval.by).collect();
    approvers.sort();
    approvers.dedup();
    Clearance::Passed(approvers)
}

/// The message of a merge deploy that is held for these reasons.
pub fn hold(settings: &Settings, reasons: &[String]) -> String {
    const SHOWN: usize = 5;
    let mut why = reasons[..reasons.len().min(SHOWN)].join(" ");
    if reasons.len() > SHOWN {
        why += &format!(" There are {} more such changes.", reasons.len() - SHOWN);
    }
    let who = gates::who_may(settings).unwrap_or("someone with write access".into());
    let command = if settings.deploy.is_promoted() { "promote" } else { "up" };
    format!(
        "Nothing was changed. {why} To deploy it anyway, {who} can comment `/pulumi {command}` on a merged pull request of this stack."
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        gates::Stance,
        rules::examples::{commit, settings},
    };

    #[test]
    fn a_push_deploys_what_it_affects_and_what_a_job_has_put_off() {
        let changed = || Some("changed".to_owned());
        let owed = Some("it differs from its branch");
        let cases = [
            (Push::default(), None),
            (Push { changed_since_deploy: changed(), ..Push::default() }, Some("changed")),
            (Push { changed_by_push: changed(), ..Push::default() }, None),
            (Push { has_stopped: true, ..Push::default() }, None),
            (Push { has_stopped: true, changed_by_push: changed(), ..Push::default() }, Some("changed")),
            (Push { is_deployed_by_its_pull: true, ..Push::default() }, owed),
            (Push { is_put_off: true, ..Push::default() }, owed),
        ];
        for (push, expected) in cases {
            assert_eq!(reason_to_deploy(push.clone()).as_deref(), expected, "{push:?}");
        }
    }

    fn merged(number: u64, merger: &str, reviews: &[(&str, Stance)]) -> Arrival {
        let mut facts = Facts::default();
        for (login, stance) in reviews {
            match stance {
                Stance::Approved => facts.approvals.push(crate::rules::examples::approval(login)),
                Stance::ChangesRequested => facts.objectors.push((*login).to_owned()),
                Stance::Dismissed => {}
            }
        }
        let mut sponsors = Vec::new();
        for login in facts.approvers().iter().map(String::as_str).chain([merger]) {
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
                "Nothing was changed. {why} To deploy it anyway, someone in `allow` (`lead`) can comment `/pulumi up` on a merged \
                 pull request of this stack."
            ))
        };
        let cases = [
            (vec![approved.clone()], passed("lead")),
            (vec![merged(1, "lead", &[("peer", Stance::Approved)])], passed("peer")),
            (
                vec![merged(1, "writer", &[("peer", Stance::Approved)])],
                held("Pull request #1 was merged with no one from `allow` as its merger or approver."),
            ),
            (vec![objected, approved], held("Pull request #1 was merged although `peer` had requested changes.")),
            (vec![Arrival::Pushed(commit('3'))], held("`3333333` was pushed with no pull request.")),
            (vec![Arrival::Untraceable], held("The branch was rewritten, or has gained too many commits to check.")),
        ];
        for (arrivals, expected) in cases {
            assert_eq!(clearance(&settings, &arrivals), expected);
        }
    }
}
