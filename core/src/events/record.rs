//! Several steps on one URN, as one change.

use super::{EventReader, step::Step};
use crate::changes::{Change, ChangeOp, Remark};

/// `None` for a step that changes no resource by itself.
fn change_op(step: &Step, refreshed: bool) -> Option<ChangeOp> {
    let was_only_read = step.old.as_ref().is_some_and(|old| old.external);
    let is_only_read = step.new.as_ref().is_some_and(|new| new.external);
    Some(match step.op.as_str() {
        "create" => ChangeOp::Create,
        "update" => ChangeOp::Update,
        "same" | "read" if !refreshed && !step.changed_options().is_empty() => ChangeOp::Update,
        "import" => ChangeOp::Import,
        // Pulumi speaks of a replacement also where one side is a resource that the stack only reads.
        "create-replacement" if was_only_read => ChangeOp::Create,
        "import-replacement" if was_only_read => ChangeOp::Import,
        "replace" if was_only_read || is_only_read => return None,
        "replace" | "create-replacement" | "import-replacement" => ChangeOp::Replace,
        "delete" | "delete-replaced" => ChangeOp::Delete,
        _ => return None,
    })
}

impl EventReader {
    pub(super) fn record(&mut self, step: &Step, refreshed: bool) {
        if step.op == "replace" {
            self.replaced.insert(step.urn.clone());
        }
        let Some(op) = change_op(step, refreshed) else { return };
        if let Some(new) = step.new.as_ref().filter(|new| step.op.starts_with("import") && !new.id.is_empty()) {
            self.report.imports.insert(step.urn.clone(), new.id.clone());
        }
        let mut change = step.change(op, refreshed);
        change.imported = op == ChangeOp::Replace && step.op == "import-replacement";
        let is_old_copy = step.old.as_ref().is_some_and(|old| old.delete) && !self.replaced.contains(&step.urn);
        if op == ChangeOp::Delete && is_old_copy {
            change.remarks.insert(Remark::OldCopy);
        }
        let changes = &mut self.report.changes;
        let place = *self.places.entry(step.urn.clone()).or_insert(changes.len());
        match changes.get_mut(place) {
            Some(earlier) => *earlier = together(earlier.clone(), change, step, self.report.applied),
            None => changes.push(change),
        }
    }
}

fn together(mut earlier: Change, mut later: Change, step: &Step, is_applied: bool) -> Change {
    if later.is_only_old_copy() {
        earlier.remarks.insert(if earlier.is_only_old_copy() { Remark::OldCopy } else { Remark::OldCopyToo });
        return earlier;
    }
    if earlier.is_only_old_copy() {
        later.remarks.insert(Remark::OldCopyToo);
        return later;
    }
    if earlier.op == ChangeOp::Delete && later.op == ChangeOp::Replace {
        earlier.remarks.insert(Remark::DeletedFirst);
        // The step `replace` ends before the new resource exists.
        if is_applied && step.op == "replace" {
            return earlier;
        }
    }
    // Pulumi imports a resource whose values differ from the code's, and then updates it.
    let imported = earlier.adopts() || later.imported;
    let takes_its_place = match earlier.op {
        ChangeOp::Replace => step.op == "replace",
        // A create follows where a refresh has found the resource gone.
        ChangeOp::Delete => matches!(later.op, ChangeOp::Replace | ChangeOp::Create | ChangeOp::Import),
        ChangeOp::Import => step.op != "same",
        ChangeOp::Create | ChangeOp::Update => true,
    };
    let (mut kept, other) = if takes_its_place { (later, earlier) } else { (earlier, later) };
    kept.imported = imported && kept.op != ChangeOp::Import;
    if kept.op == ChangeOp::Replace {
        kept.remarks.extend(other.remarks);
        kept.doubt = kept.doubt.or(other.doubt);
        // Where another resource's replacement forces this one, only the step that creates it has the keys.
        if kept.forced_by.is_empty() {
            kept.forced_by = other.forced_by;
        }
    }
    kept
}
