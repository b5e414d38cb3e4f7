//! Which resources a run may delete or replace when no person has been shown that.

use std::collections::BTreeMap;

use crate::{
    changes::{Change, ChangeOp, Doubt},
    history::{Among, Note, Resources, Update},
    report::Tracked,
    run::kind::RunKind,
};

/// Where a run's right to delete comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mandate {
    /// A person has read its preview, or has asked for the whole stack's end.
    Person,
    /// A branch's code no longer has the resource. That says nothing of one which the branch never had.
    Branch,
    /// It takes back what a pull request has done, and so what that has created.
    Undo,
    /// It puts values back, and has created nothing.
    Repair,
}

impl Mandate {
    pub fn of(kind: &RunKind, was_reviewed: bool) -> Self {
        match kind {
            _ if was_reviewed => Self::Person,
            RunKind::Repair(_) => Self::Repair,
            RunKind::Undo(_) => Self::Undo,
            RunKind::Deploy(_) | RunKind::ReviewDeploy(_) => Self::Branch,
            _ => Self::Person,
        }
    }

    /// Whether [`mark`] needs the history for these changes.
    pub fn needs_history(self, changes: &[Change], resources: &BTreeMap<String, Tracked>) -> bool {
        matches!(self, Self::Branch | Self::Undo) && changes.iter().any(|change| ends_real_resource(change, resources))
    }
}

fn ends_real_resource(change: &Change, resources: &BTreeMap<String, Tracked>) -> bool {
    change.op.is_destructive() && !change.retained && resources.get(&change.urn).is_none_or(Tracked::is_managed)
}

/// How a resource came into the state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Arrival {
    CreatedByPull,
    /// It was imported or renamed, and no branch with it has been deployed since.
    Adopted,
    /// Something was imported since then, and no one has noted what.
    PerhapsAdopted,
    Earlier,
}

/// `history` is newest first.
fn arrival(urn: &str, history: &[Update]) -> Arrival {
    let mut found = Arrival::Earlier;
    for update in history {
        let imports = update.count(ChangeOp::Import);
        match &update.note {
            Some(Note::PullDeploy { adopted, .. }) if adopted.has(urn) == Among::Yes => return Arrival::Adopted,
            Some(Note::PullDeploy { created, adopted, .. }) => {
                let is_explained = matches!(adopted, Resources::Listed(marks) if marks.len() >= imports);
                if !is_explained {
                    found = Arrival::PerhapsAdopted;
                } else if created.has(urn) == Among::Yes && found == Arrival::Earlier {
                    return Arrival::CreatedByPull;
                }
            }
            Some(Note::Deploy { .. }) if update.is_settled_start() => {}
            Some(Note::Deploy { .. } | Note::Afterword { .. }) | None => {
                if imports > 0 {
                    found = Arrival::PerhapsAdopted;
                }
            }
        }
        if update.is_settled_start() {
            break;
        }
    }
    found
}

/// Marks the deletes and replacements that the mandate does not cover, so that the guard holds them.
pub fn mark(changes: &mut [Change], mandate: Mandate, resources: &BTreeMap<String, Tracked>, history: &[Update]) {
    for change in changes.iter_mut().filter(|change| ends_real_resource(change, resources)) {
        let has_import_option = resources.get(&change.urn).is_some_and(|resource| resource.is_imported);
        change.doubt = match (mandate, arrival(&change.urn, history)) {
            _ if change.doubt == Some(Doubt::Protected) => continue,
            (Mandate::Person, _) => None,
            // For a branch too: a revert of the import would not mean that, and a killed import leaves no entry.
            _ if has_import_option => Some(Doubt::Adopted),
            (_, Arrival::Adopted) => Some(Doubt::Adopted),
            (Mandate::Branch, Arrival::PerhapsAdopted) => Some(Doubt::MayBeAdopted),
            (Mandate::Branch, Arrival::CreatedByPull | Arrival::Earlier) => None,
            (Mandate::Undo, Arrival::CreatedByPull) => None,
            (Mandate::Undo | Mandate::Repair, _) => Some(Doubt::NotItsOwn),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        history::UpdateKind,
        rules::examples::{change, update},
    };

    fn by_pull(name: &str, op: ChangeOp) -> Update {
        let changes = [change(name, op, 1.into())];
        update(UpdateKind::Up, &changes, Some(Note::pull_deploy(&changes, false)))
    }

    fn doubt(mandate: Mandate, history: &[Update], resource: Tracked) -> Option<Doubt> {
        let mut changes = [change("disk", ChangeOp::Delete, 1.into())];
        let resources = [(changes[0].urn.clone(), resource)].into();
        mark(&mut changes, mandate, &resources, history);
        changes[0].doubt
    }

    #[test]
    fn a_run_deletes_only_what_its_mandate_covers() {
        let import = [change("disk", ChangeOp::Import, 1.into())];
        let created = || by_pull("disk", ChangeOp::Create);
        let adopted = || by_pull("disk", ChangeOp::Import);
        let merged = || update(UpdateKind::Up, &import, Some(Note::Deploy { is_partial: false }));
        let by_hand = || update(UpdateKind::Other, &import, None);
        // What an undo and what a merge deploy are held for.
        let cases = [
            (vec![created(), merged()], None, None),
            (vec![by_pull("other", ChangeOp::Import), created()], None, None),
            (vec![merged(), created()], Some(Doubt::NotItsOwn), None),
            (vec![], Some(Doubt::NotItsOwn), None),
            (vec![adopted(), merged()], Some(Doubt::Adopted), Some(Doubt::Adopted)),
            (vec![by_pull("disk", ChangeOp::Update), adopted()], Some(Doubt::Adopted), Some(Doubt::Adopted)),
            (vec![adopted(), created()], Some(Doubt::Adopted), Some(Doubt::Adopted)),
            (vec![by_pull("disk", ChangeOp::Replace), adopted()], None, None),
            (vec![merged(), adopted()], Some(Doubt::NotItsOwn), None),
            (vec![by_hand(), created()], Some(Doubt::NotItsOwn), Some(Doubt::MayBeAdopted)),
            (vec![merged(), by_hand()], Some(Doubt::NotItsOwn), None),
        ];
        for (history, undo, merge) in cases {
            let found = [Mandate::Undo, Mandate::Branch, Mandate::Person]
                .map(|mandate| doubt(mandate, &history, Tracked::default()));
            assert_eq!(found, [undo, merge, None], "{history:#?}");
        }
    }

    #[test]
    fn a_repair_deletes_nothing_real() {
        assert_eq!(doubt(Mandate::Repair, &[], Tracked::default()), Some(Doubt::NotItsOwn));
        assert_eq!(
            doubt(Mandate::Repair, &[], Tracked { is_imported: true, ..Tracked::default() }),
            Some(Doubt::Adopted)
        );
        assert_eq!(doubt(Mandate::Repair, &[], Tracked { is_abstract: true, ..Tracked::default() }), None);
    }
}
