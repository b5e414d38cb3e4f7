//! Which freeze stops a run.

use crate::{Timestamp, freeze::Freeze, gates, gates::Person, run::kind::RunKind};

/// Whether a freeze stops such a run.
pub fn applies_to(kind: &RunKind) -> bool {
    match kind {
        RunKind::Deploy(_)
        | RunKind::Undo(_)
        | RunKind::Repair(_)
        | RunKind::Refresh(_)
        | RunKind::Destroy(_)
        | RunKind::DestroyAndRemove(_)
        | RunKind::StateEdit
        | RunKind::Edit(_) => true,
        // A review stack must still be torn down.
        RunKind::ReviewDeploy(_) | RunKind::Teardown(_) => false,
        // These change no resource.
        RunKind::Preview
        | RunKind::CountResources
        | RunKind::FindReads
        | RunKind::DriftCheck
        | RunKind::Rehearsal(_)
        | RunKind::ReaderPreview(_)
        | RunKind::Encrypt
        | RunKind::RemoveIfEmpty
        | RunKind::Recover(_)
        | RunKind::Verify { .. }
        | RunKind::FailureHook(_) => false,
    }
}

/// Of the freezes that hold for `actor` now, the one that ends last. A change that no person has asked for, such as a
/// merge deploy, has no actor.
pub fn binding<'a>(freezes: &'a [Freeze], now: Timestamp, actor: Option<&Person>) -> Option<&'a Freeze> {
    let excepts =
        |freeze: &Freeze| actor.is_some_and(|actor| gates::unlisted(&freeze.except, "except", actor).is_none());
    let binding = freezes.iter().filter(|freeze| freeze.is_in_force(now) && !excepts(freeze));
    binding.max_by_key(|freeze| freeze.until.unwrap_or(Timestamp(u64::MAX)))
}
