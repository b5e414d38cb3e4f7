//! Whether an operation that has failed on the state alone may be tried with the program.
//!
//! Pulumi configures providers from what the last deploy has stored, which is right for as long as its tokens last. The
//! program has fresh ones, but it can also point a provider elsewhere, or take away a resource's options.

use std::collections::BTreeMap;

use crate::{
    changes::{ChangeOp, Remark},
    report::{Report, Tracked},
    run::Op,
};

/// Whether the program could give the operation anything that the state lacks.
pub fn could_help(op: Op, resources: &BTreeMap<String, Tracked>) -> bool {
    resources.values().any(|resource| resource.is_configured_provider || (op == Op::Destroy && resource.has_hooks))
}

/// Takes out what the program itself brings to a refresh or a destroy, such as a provider's new token.
pub fn drop_own_steps(op: Op, report: &mut Report) {
    match op {
        Op::Destroy => report.changes.retain(|change| change.op == ChangeOp::Delete),
        Op::Refresh => report.changes.retain(|change| !change.remarks.contains(&Remark::Abstract)),
        _ => {}
    }
}

/// Why `rehearsal`, a preview of `op` with the program, is not what the state alone would have done.
pub fn objection(op: Op, rehearsal: &Report, resources: &BTreeMap<String, Tracked>) -> Option<String> {
    let refusal = |why: String| Some(format!("It was not tried with `--run-program`, because the program {why}."));
    // A preview of `up` shows all that, and is read or judged before anything changes.
    if op == Op::Preview {
        return None;
    }
    if rehearsal.has_other_provider {
        return refusal("now gives resources another provider, which might not find them".into());
    }
    for change in rehearsal.changes.iter().filter(|_| op == Op::Destroy) {
        if resources.get(&change.urn).is_some_and(|stored| stored.is_retained && !change.retained) {
            return refusal(format!("would {change}, which has `retainOnDelete` in the state"));
        }
        if resources.get(&change.urn).is_some_and(|stored| stored.is_protected && change.doubt.is_none()) {
            return refusal(format!("would {change}, which is protected in the state"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::change;

    #[test]
    fn the_program_may_bring_new_credentials_and_nothing_else() {
        let delete = change("web", ChangeOp::Delete, 1.into());
        let objects = |op, has_other_provider, stored: Tracked| {
            let rehearsal = Report { changes: vec![delete.clone()], has_other_provider, ..Report::default() };
            objection(op, &rehearsal, &[(delete.urn.clone(), stored)].into()).is_some()
        };
        assert!(!objects(Op::Destroy, false, Tracked::default()));
        assert!(objects(Op::Destroy, true, Tracked::default()));
        assert!(objects(Op::Refresh, true, Tracked::default()));
        assert!(!objects(Op::Preview, true, Tracked::default()));
        assert!(objects(Op::Destroy, false, Tracked { is_retained: true, ..Tracked::default() }));
        assert!(objects(Op::Destroy, false, Tracked { is_protected: true, ..Tracked::default() }));
        assert!(!objects(Op::Refresh, false, Tracked { is_retained: true, ..Tracked::default() }));
    }
}
