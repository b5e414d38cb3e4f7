//! Whose a stack with a review stack's name is, and what its state says after a teardown.

use std::collections::BTreeMap;

use crate::{
    changes::{Change, ChangeOp},
    history::{Update, UpdateKind},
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

pub fn owner(run: &ReviewRun, history: &[Update], is_empty: bool) -> Owner {
    if history.iter().any(|update| update.message == run.mark) {
        Owner::Pull
    } else if run.may_exist && is_empty {
        Owner::PullUnmarked
    } else {
        Owner::Other
    }
}

/// Why a review stack is not deployed, if its preview imports something.
pub fn import_refusal(previewed: &[Change]) -> Option<String> {
    let imports: Vec<_> = previewed.iter().filter(|change| change.adopts()).collect();
    if imports.is_empty() {
        return None;
    }
    Some(format!(
        "It was not deployed, because it would {}. A review stack imports nothing, since its teardown would delete \
         the real resource. Give the `import` option only to the stack that is to own it.",
        super::review::list(&imports)
    ))
}

/// What a review stack has imported anyway, where no preview could see that.
#[derive(Debug, PartialEq, Eq)]
pub enum Imports {
    None,
    Known(Vec<Leftover>),
    /// The state forgets an import when its option is removed.
    Forgotten,
}

/// `history` is newest first.
pub fn imports(resources: &BTreeMap<String, Tracked>, history: &[Update]) -> Imports {
    let mut known = Vec::new();
    for (urn, resource) in resources {
        if resource.is_imported && resource.is_managed() {
            known.push(Leftover { why: LeftBecause::Imported, urn: urn.clone() });
        }
    }
    // A teardown starts only once every import has been let go.
    let since_teardown = history.iter().take_while(|update| update.kind != UpdateKind::Destroy);
    let counted: usize = since_teardown.map(|update| update.count(ChangeOp::Import)).sum();
    // One that was killed at its end has left no history, and nothing that could be deleted by mistake.
    let is_empty = !resources.values().any(Tracked::is_managed);
    if !is_empty && counted > resources.values().filter(|resource| resource.is_imported).count() {
        Imports::Forgotten
    } else if known.is_empty() {
        Imports::None
    } else {
        Imports::Known(known)
    }
}

/// The resources that a destroy takes out of the state without deleting them.
pub fn retained(resources: &BTreeMap<String, Tracked>) -> Vec<Leftover> {
    let kept =
        resources.iter().filter(|(_, resource)| resource.is_managed() && resource.is_retained && !resource.is_imported);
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
    use crate::rules::examples::{change, update};

    #[test]
    fn a_stack_is_the_pull_requests_only_by_its_mark_or_by_being_new() {
        for (history, may_exist, is_empty, wanted) in [
            ("mark", false, false, Owner::Pull),
            ("mark of another", true, false, Owner::Other),
            ("", true, true, Owner::PullUnmarked),
            ("", false, true, Owner::Other),
        ] {
            let run = ReviewRun { mark: "mark".into(), may_exist, ..ReviewRun::default() };
            let marked = Update { message: history.into(), ..update(UpdateKind::Refresh, &[], None) };
            assert_eq!(owner(&run, &[marked], is_empty), wanted, "{history:?} {may_exist} {is_empty}");
        }
    }

    #[test]
    fn an_import_is_known_by_the_state_and_missed_by_the_history() {
        let import = update(UpdateKind::Up, &[change("zone", ChangeOp::Import, 1.into())], None);
        let teardown = update(UpdateKind::Destroy, &[], None);
        let with = |is_imported| BTreeMap::from([("zone".into(), Tracked { is_imported, ..Tracked::default() })]);
        let known = Imports::Known(vec![Leftover { why: LeftBecause::Imported, urn: "zone".into() }]);
        assert_eq!(imports(&with(false), &[]), Imports::None);
        assert_eq!(imports(&with(true), std::slice::from_ref(&import)), known);
        assert_eq!(imports(&with(false), std::slice::from_ref(&import)), Imports::Forgotten);
        assert_eq!(imports(&BTreeMap::new(), std::slice::from_ref(&import)), Imports::None);
        assert_eq!(imports(&with(false), &[teardown, import]), Imports::None);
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
