//! Which gates a state change must pass under the lock.
//!
//! The matches here have no catch-all arm, so a new kind, cause or actor does not compile until it has been given its gates.

use crate::{
    RunId,
    config::Settings,
    gates,
    run::{Actor, Cause, Run, RunKind},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gates<'a> {
    /// The pull request's head, `require`, and `allow` for the person who asked.
    PullRequest { number: u64, login: &'a str },
    /// `require` and `allow` for every pull request that the merge brings, unless someone has released it.
    Merge { branch: &'a str, is_released: bool },
    /// The stack is still off the branch, and the person passes its gates from before and after the merge.
    Removal { number: u64, branch: &'a str, login: &'a str },
    /// The stack is still off the branch. Nothing is deleted.
    EmptyRemoval { branch: &'a str },
    /// The stack's `drift` settings, and `allow` if a person has asked.
    Repair { login: Option<&'a str> },
    /// `allow`, and `require` if the run that it recovers from was a pull request's.
    Recovery { login: &'a str },
    /// The commit is eligible, and the pull requests that it brings pass the gates, unless someone has released it.
    /// A person who has asked passes `allow`.
    Promotion { is_released: bool },
    /// `allow` if a person has asked, and nothing has been deployed since.
    Rollback { from: &'a RunId },
    /// `follow`, and nothing has been deployed since.
    Follow { from: &'a RunId },
    /// `allow`, and nothing has been deployed since.
    Verification { deploy: &'a RunId },
    /// For each stack that it changes: `deploy: never`, and for a person `allow` and `require`.
    Edit { pull: Option<u64> },
    /// Only `deploy: never` and `branch`, since the token's holder passes `allow` and `require`.
    Token,
    /// The pull request is open, at the run's head.
    ReviewDeploy { number: u64 },
    /// Nothing, so that a review stack never outlives its pull request.
    Teardown,
}

/// `None` for a run that may not change a stack.
pub fn gates<'a>(kind: &'a RunKind, cause: &'a Cause, actor: &'a Actor) -> Option<Gates<'a>> {
    match kind {
        RunKind::Preview
        | RunKind::CountResources
        | RunKind::FindReads
        | RunKind::DriftCheck
        | RunKind::StateEdit
        | RunKind::Rehearsal(_)
        | RunKind::ReaderPreview(_)
        | RunKind::Encrypt
        | RunKind::FailureHook(_) => None,
        RunKind::Deploy(_) | RunKind::Refresh(_) | RunKind::Destroy(_) | RunKind::Recover(_) => {
            of_plain_change(kind, cause, actor)
        }
        RunKind::Undo(_) => of_merge(cause),
        RunKind::Edit(_) => match (cause, actor) {
            (Cause::Edit { pull: pull @ Some(_) }, Actor::Commenter(_))
            | (
                Cause::Edit { pull: pull @ None },
                Actor::Api(_) | Actor::NamedToken { .. } | Actor::PersonalToken { .. },
            ) => Some(Gates::Edit { pull: *pull }),
            _ => None,
        },
        RunKind::Verify { deploy } => (*cause == Cause::Verification).then_some(Gates::Verification { deploy }),
        RunKind::Repair(_) => matches!(cause, Cause::Drift { .. }).then(|| Gates::Repair { login: actor.login() }),
        RunKind::DestroyAndRemove(_) => of_removal(cause, actor),
        RunKind::RemoveIfEmpty => {
            let Cause::Removal { branch, .. } = cause else { return None };
            Some(Gates::EmptyRemoval { branch })
        }
        RunKind::ReviewDeploy(_) => {
            let Cause::Review { number } = cause else { return None };
            Some(Gates::ReviewDeploy { number: *number })
        }
        RunKind::Teardown(_) => matches!(cause, Cause::Review { .. }).then_some(Gates::Teardown),
    }
}

fn of_plain_change<'a>(kind: &RunKind, cause: &'a Cause, actor: &'a Actor) -> Option<Gates<'a>> {
    match cause {
        Cause::Pull { number } => Some(Gates::PullRequest { number: *number, login: actor.login()? }),
        Cause::Merge { .. } => of_merge(cause).filter(|_| matches!(kind, RunKind::Deploy(_))),
        Cause::Removal { .. } => of_removal(cause, actor).filter(|_| matches!(kind, RunKind::Destroy(_))),
        Cause::Promotion { released_by, .. } => {
            matches!(kind, RunKind::Deploy(_)).then_some(Gates::Promotion { is_released: released_by.is_some() })
        }
        Cause::Rollback { from, .. } | Cause::Redeploy { from } => {
            matches!(kind, RunKind::Deploy(_)).then_some(Gates::Rollback { from })
        }
        Cause::Follow { from, .. } => matches!(kind, RunKind::Deploy(_)).then_some(Gates::Follow { from }),
        Cause::Submit { .. } => match actor {
            Actor::NamedToken { .. } | Actor::Api(_) | Actor::DashboardToken => Some(Gates::Token),
            Actor::DashboardUser(login) => matches!(kind, RunKind::Recover(_)).then_some(Gates::Recovery { login }),
            Actor::PersonalToken { .. } | Actor::Commenter(_) | Actor::Laptop(_) | Actor::Event(_) => None,
        },
        Cause::MergeQueue
        | Cause::Drift { .. }
        | Cause::Base
        | Cause::Reading { .. }
        | Cause::Review { .. }
        | Cause::Failure { .. }
        | Cause::Offer(_)
        | Cause::Verification
        | Cause::Laptop
        | Cause::Edit { .. } => None,
    }
}

fn of_merge(cause: &Cause) -> Option<Gates<'_>> {
    let Cause::Merge { branch, released_by, .. } = cause else { return None };
    Some(Gates::Merge { branch, is_released: released_by.is_some() })
}

fn of_removal<'a>(cause: &'a Cause, actor: &'a Actor) -> Option<Gates<'a>> {
    let Cause::Removal { number, branch } = cause else { return None };
    Some(Gates::Removal { number: *number, branch, login: actor.login()? })
}

/// The names of the gates that a run has passed if it may go ahead, without those that were overruled or do not apply.
pub fn passed(gates: Gates, run: &Run, present: &Settings) -> Vec<String> {
    let mut names = gates::names(present);
    match gates {
        Gates::PullRequest { .. }
        | Gates::Merge { is_released: false, .. }
        | Gates::Promotion { is_released: false }
        | Gates::Edit { pull: Some(_) }
        | Gates::Recovery { .. } => {}
        Gates::Removal { .. } => names = gates::names(&run.settings),
        Gates::Merge { is_released: true, .. }
        | Gates::Repair { .. }
        | Gates::Promotion { is_released: true }
        | Gates::Rollback { .. }
        | Gates::Verification { .. }
        | Gates::Edit { pull: None }
        | Gates::EmptyRemoval { .. } => {
            names.retain(|name| name == "allow" && run.actor.login().is_some());
        }
        Gates::Follow { .. } | Gates::Token | Gates::ReviewDeploy { .. } | Gates::Teardown => names.clear(),
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Consent, RecoveryPlan, ReviewRun};

    #[test]
    fn a_change_that_no_rule_is_about_may_not_go_ahead() {
        let deploy = RunKind::Deploy(Consent::default());
        let destroy = RunKind::Destroy(Consent::default());
        let recover = RunKind::Recover(RecoveryPlan::default());
        let teardown = RunKind::Teardown(ReviewRun::default());
        let pull = Cause::Pull { number: 1 };
        let submit = Cause::Submit { reference: "main".into() };
        let merge = Cause::merge("main", 1);
        let commenter = Actor::Commenter("writer".into());
        let user = Actor::DashboardUser("writer".into());
        let event = Actor::Event("writer".into());
        let cases = [
            (&deploy, &pull, &commenter, Some(Gates::PullRequest { number: 1, login: "writer" })),
            (&deploy, &pull, &event, None),
            (&deploy, &merge, &event, Some(Gates::Merge { branch: "main", is_released: false })),
            (&destroy, &merge, &event, None),
            (&deploy, &submit, &Actor::Api("api".into()), Some(Gates::Token)),
            (&deploy, &submit, &user, None),
            (&recover, &submit, &user, Some(Gates::Recovery { login: "writer" })),
            (&deploy, &Cause::MergeQueue, &event, None),
            (&destroy, &Cause::Review { number: 1 }, &event, None),
            (&teardown, &pull, &commenter, None),
            (&RunKind::Preview, &pull, &commenter, None),
        ];
        for (kind, cause, actor, expected) in cases {
            assert_eq!(gates(kind, cause, actor), expected, "{kind:?} {cause:?} {actor:?}");
        }
    }
}
