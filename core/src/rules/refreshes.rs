//! What refreshes have written into the state since the stack was last deployed in full.
//!
//! A refresh makes the state agree with what someone did by hand. After it, a lost database looks like a new one, and
//! drift looks like none.

use crate::{
    changes::{Change, ChangeOp, Doubt},
    guard::Guard,
    history::{Among, Note, Refreshed, Resources, Update, UpdateKind},
};

pub struct Refreshes(Vec<Refreshed>);

impl Refreshes {
    /// `history` is newest first.
    pub fn since_last_deploy(history: &[Update]) -> Self {
        let mut found = Vec::new();
        let mut afterword = None;
        for update in history.iter().take_while(|update| !update.is_fresh_start()) {
            let explanation = afterword.take();
            if let Some(Note::Afterword { refreshed, .. }) = &update.note {
                afterword.clone_from(refreshed);
            } else if update.kind == UpdateKind::Refresh {
                found.extend(explanation.or_else(|| unexplained(update)));
            }
        }
        Self(found)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn found_gone(&self, urn: &str) -> Among {
        self.0.iter().map(|refresh| refresh.gone.has(urn)).max().unwrap_or(Among::No)
    }

    /// Marks the creates that would put an empty resource in the place of a lost one.
    pub fn mark_lost(&self, changes: &mut [Change], guard: &Guard) {
        for change in changes.iter_mut().filter(|change| may_replace_lost_data(change, guard)) {
            match self.found_gone(&change.urn) {
                Among::Yes => change.recreated = true,
                Among::Perhaps => change.doubt = Some(Doubt::MayBeLost),
                Among::No => {}
            }
        }
    }

    /// The drift that is in the state now. `undoing` is what the deployed code would change, with no refresh.
    pub fn drift(&self, undoing: Vec<Change>) -> Vec<Change> {
        let mut drift = Vec::new();
        for mut change in undoing {
            let was_changed = self.0.iter().any(|refresh| refresh.changed.has(&change.urn) != Among::No);
            match change.op {
                ChangeOp::Create | ChangeOp::Import if self.found_gone(&change.urn) != Among::No => {
                    drift.push(Change::new(change.urn, ChangeOp::Delete));
                }
                ChangeOp::Update | ChangeOp::Replace if was_changed => {
                    for property in &mut change.properties {
                        std::mem::swap(&mut property.old, &mut property.new);
                    }
                    drift.push(Change { properties: change.properties, ..Change::new(change.urn, ChangeOp::Update) });
                }
                _ => {}
            }
        }
        drift
    }
}

/// Whether it is worth reading the history for this change.
pub fn may_replace_lost_data(change: &Change, guard: &Guard) -> bool {
    change.op == ChangeOp::Create && !change.recreated && guard.holds_data(change)
}

/// For a refresh of which only Pulumi's counts are known.
fn unexplained(refresh: &Update) -> Option<Refreshed> {
    let resources = |op| if refresh.count(op) > 0 { Resources::Unknown } else { Resources::Listed(Vec::new()) };
    let refreshed = Refreshed { gone: resources(ChangeOp::Delete), changed: resources(ChangeOp::Update) };
    (!refresh.counts.is_empty()).then_some(refreshed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{change, update};

    #[test]
    fn a_create_is_guarded_until_a_whole_deploy_has_followed_the_refresh() {
        let gone = |name| [change(name, ChangeOp::Delete, 1.into())];
        let refresh = || update(UpdateKind::Refresh, &gone("db"), None);
        let afterword = |name| {
            let note = Note::Afterword { refreshed: Refreshed::of(&gone(name)), secrets: None };
            update(UpdateKind::Refresh, &[], Some(note))
        };
        let deploy = || update(UpdateKind::Up, &[], None);
        let cases = [
            (vec![deploy()], (false, None)),
            (vec![afterword("db"), refresh(), deploy()], (true, None)),
            (vec![afterword("other"), refresh(), deploy()], (false, None)),
            (vec![refresh(), deploy()], (false, Some(Doubt::MayBeLost))),
            (vec![afterword("other"), refresh(), refresh()], (false, Some(Doubt::MayBeLost))),
            (vec![Update { is_partial: true, ..deploy() }, afterword("db"), refresh()], (true, None)),
            (vec![Update { succeeded: false, ..deploy() }, afterword("db"), refresh()], (true, None)),
            (vec![deploy(), afterword("db"), refresh()], (false, None)),
        ];
        for (history, expected) in cases {
            let mut changes = [change("db", ChangeOp::Create, 1.into())];
            Refreshes::since_last_deploy(&history).mark_lost(&mut changes, &Guard::new(&["test:Disk".into()]));
            assert_eq!((changes[0].recreated, changes[0].doubt), expected, "{history:#?}");
        }
    }
}
