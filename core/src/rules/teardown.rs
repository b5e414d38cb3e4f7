//! Whose a stack with a review stack's name is, and what its state says after a teardown.

use std::collections::BTreeMap;

use crate::{
    report::{LeftBecause, Leftover, PendingOperation, Tracked},
    run::ReviewRun,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Pull,
    /// An earlier run stopped between creating the stack and marking it.
    PullUnmarked,
    Other,
}

/// `history` has the messages of the stack's updates.
pub fn owner(run: &ReviewRun, history: &[String], is_empty: bool) -> Owner {
    if history.contains(&run.mark) {
        Owner::Pull
    } else if run.may_exist && is_empty {
        Owner::PullUnmarked
    } else {
        Owner::Other
    }
}

/// The resources that a destroy takes out of the state without deleting them.
pub fn retained(resources: &BTreeMap<String, Tracked>) -> Vec<Leftover> {
    let kept = resources.iter().filter(|(_, resource)| resource.is_managed() && resource.is_retained);
    kept.map(|(urn, _)| Leftover { why: LeftBecause::Retained, urn: urn.clone() }).collect()
}

/// What the state still has, with the likeliest causes first.
pub fn leftovers(resources: &BTreeMap<String, Tracked>, pending: &[PendingOperation]) -> Vec<Leftover> {
    let mut left = Vec::new();
    for (urn, resource) in resources {
        if resource.is_protected && !resource.is_external {
            left.push(Leftover { why: LeftBecause::Protected, urn: urn.clone() });
        } else if resource.is_managed() {
            left.push(Leftover { why: LeftBecause::Undeleted, urn: urn.clone() });
        }
    }
    for operation in pending.iter().filter(|operation| !resources.contains_key(&operation.urn)) {
        left.push(Leftover { why: LeftBecause::Pending, urn: operation.urn.clone() });
    }
    left.sort();
    left
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_the_pull_requests_only_by_its_mark_or_by_being_new() {
        for (history, may_exist, is_empty, wanted) in [
            ("mark", false, false, Owner::Pull),
            ("mark of another", true, false, Owner::Other),
            ("", true, true, Owner::PullUnmarked),
            ("", false, true, Owner::Other),
        ] {
            let run = ReviewRun { mark: "mark".into(), may_exist, ..ReviewRun::default() };
            assert_eq!(owner(&run, &[history.into()], is_empty), wanted, "{history:?} {may_exist} {is_empty}");
        }
    }

    #[test]
    fn leftovers_are_what_may_cost_money() {
        let resources = BTreeMap::from([
            ("bucket".into(), Tracked::default()),
            ("provider".into(), Tracked { is_abstract: true, ..Tracked::default() }),
            ("table".into(), Tracked { is_protected: true, ..Tracked::default() }),
            ("zone".into(), Tracked { is_external: true, ..Tracked::default() }),
        ]);
        let pending = ["bucket", "queue"].map(|urn| PendingOperation { action: String::new(), urn: urn.into() });
        let left = leftovers(&resources, &pending);
        assert_eq!(
            left.iter().map(|left| (left.urn.as_str(), left.why)).collect::<Vec<_>>(),
            [("table", LeftBecause::Protected), ("queue", LeftBecause::Pending), ("bucket", LeftBecause::Undeleted)]
        );
    }
}
