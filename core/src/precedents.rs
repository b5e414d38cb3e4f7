//! Deletes and replacements that need a person, because no earlier deploy has led up to them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    changes::{Change, ChangeOp, Doubt, Remark, kind_and_name},
    digest,
};

/// For one deploy. What is left out has no precedent later, which only holds a run.
const MAX_STEPS: usize = 500;

/// What earlier deploys have done, as [`steps`] gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precedents {
    /// For a promotion: on its `from` stacks, since they had the code that it has now.
    Upstream(BTreeSet<String>),
    /// For a rollback that no one has seen: by the deploys that it takes back.
    Undone(BTreeSet<String>),
}

/// By type and name, since a URN has its stack's name in it.
fn step(op: ChangeOp, urn: &str) -> String {
    let (kind, name) = kind_and_name(urn);
    digest([op.name(), kind, name])[..12].to_owned()
}

/// The creates, replacements and deletes among `changes`. Creates come last, if there is no room for all.
pub fn steps(changes: &[Change]) -> BTreeSet<String> {
    let destructive = changes.iter().filter(|change| change.op.is_destructive() && !change.is_only_old_copy());
    let created = changes.iter().filter(|change| change.op == ChangeOp::Create);
    destructive.chain(created).take(MAX_STEPS).map(|change| step(change.op, &change.urn)).collect()
}

impl Precedents {
    pub fn doubt(&self, change: &Change) -> Option<Doubt> {
        if !change.op.is_destructive() || change.is_only_old_copy() || change.remarks.contains(&Remark::Abstract) {
            return None;
        }
        match self {
            Self::Upstream(steps) => (!steps.contains(&step(change.op, &change.urn))).then_some(Doubt::Untried),
            Self::Undone(steps) => {
                let undone = if change.op == ChangeOp::Delete { ChangeOp::Create } else { ChangeOp::Replace };
                (!steps.contains(&step(undone, &change.urn))).then_some(Doubt::NotItsOwn)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ChangeOp::{Create, Delete, Replace, Update};

    fn change(stack: &str, op: ChangeOp, name: &str) -> Change {
        Change::new(format!("urn:pulumi:{stack}::site::test:index:Thing::{name}"), op)
    }

    #[test]
    fn a_promotion_may_only_replace_and_delete_as_its_upstream_has() {
        let done =
            [change("staging", Replace, "web"), change("staging", Delete, "old"), change("staging", Update, "db")];
        let upstream = Precedents::Upstream(steps(&done));
        for (op, name, is_doubted) in [
            (Replace, "web", false),
            (Delete, "old", false),
            (Update, "new", false),
            (Delete, "web", true),
            (Replace, "db", true),
        ] {
            assert_eq!(upstream.doubt(&change("prod", op, name)).is_some(), is_doubted, "{op:?} {name}");
        }
    }

    #[test]
    fn an_automatic_rollback_only_deletes_what_was_created_and_replaces_what_was_replaced() {
        let done = [change("prod", Create, "new"), change("prod", Replace, "web"), change("prod", Update, "renamed")];
        let undone = Precedents::Undone(steps(&done));
        for (op, name, is_doubted) in
            [(Delete, "new", false), (Replace, "web", false), (Delete, "renamed", true), (Delete, "web", true)]
        {
            assert_eq!(undone.doubt(&change("prod", op, name)).is_some(), is_doubted, "{op:?} {name}");
        }
    }
}
