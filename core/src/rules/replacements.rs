//! What the state adds to Pulumi's account of deletes and replacements.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    changes::{Change, ChangeOp, Remark},
    property_path::parts,
    report::Tracked,
};

/// Says which other resources force each replacement, and which deletes are left to another resource.
pub fn explain(changes: &mut [Change], resources: &BTreeMap<String, Tracked>) {
    let urns = |wanted: fn(ChangeOp) -> bool| -> BTreeSet<String> {
        changes.iter().filter(|change| wanted(change.op)).map(|change| change.urn.clone()).collect()
    };
    let replaced = urns(|op| op == ChangeOp::Replace);
    let ended = urns(ChangeOp::is_destructive);
    for change in changes.iter_mut().filter(|change| change.op.is_destructive()) {
        let Some(stored) = resources.get(&change.urn) else { continue };
        if stored.deleted_with.as_ref().is_some_and(|other| ended.contains(other)) {
            change.remarks.insert(Remark::DeletedWithAnother);
        }
        if change.op != ChangeOp::Replace {
            continue;
        }
        let mut causes: BTreeSet<_> = stored.replaced_with.iter().collect();
        for (property, sources) in &stored.property_sources {
            if change.forced_by.iter().any(|path| parts(path).first() == Some(&property.as_str())) {
                causes.extend(sources);
            }
        }
        change.follows = causes.into_iter().filter(|urn| replaced.contains(*urn)).cloned().collect();
    }
}
