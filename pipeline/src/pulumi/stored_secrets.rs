//! Keeping the secrets that are in the state in the clear out of reports and logs.

use anyhow::Result;
use serde_json::Value;
use stackturn_core::{
    history::Note,
    stored_secrets::{ClearTexts, StoredSecrets},
};

use super::Pulumi;

/// How far back a note is looked for.
const RECENT_UPDATES: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct SecretsInState {
    /// The stack has `secrets`, which its program may have put into a resource.
    pub are_possible: bool,
    /// Its previews cannot read some of them, and so rely on a note even if that lists none.
    pub must_be_noted: bool,
    pub knowledge: Knowledge,
}

/// How many of them this run can mask.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Knowledge {
    #[default]
    All,
    /// All, while the state's texts have this digest.
    WhileUnchanged(String),
    Some,
}

impl Pulumi {
    /// Masks the secrets that the last deploy has found in the state.
    pub(crate) async fn mask_stored_secrets(&mut self) -> Result<()> {
        if !self.stored_secrets.are_possible {
            return Ok(());
        }
        let Some(updates) = self.updates(Some(RECENT_UPDATES)).await? else { return Ok(()) };
        let noted = updates.into_iter().find_map(|update| match update.note {
            Some(Note::Afterword { secrets, .. }) => secrets,
            _ => None,
        });
        let knows_all = self.stored_secrets.knowledge == Knowledge::All;
        if noted.is_none() && knows_all {
            return Ok(());
        }
        let texts = ClearTexts::of(&self.export().await?);
        for secret in noted.iter().flat_map(|noted| noted.read(&texts)) {
            self.runner.mask(secret);
        }
        if !knows_all && (texts.is_empty() || noted.is_some_and(|noted| noted.covers(&texts))) {
            self.stored_secrets.knowledge = Knowledge::WhileUnchanged(texts.digest());
        }
        Ok(())
    }

    /// Ask it after an operation, since a deploy may have run beside that.
    pub(super) async fn has_masked_stored_secrets(&self) -> bool {
        match &self.stored_secrets.knowledge {
            Knowledge::All => true,
            Knowledge::WhileUnchanged(digest) => {
                self.export().await.is_ok_and(|state| ClearTexts::of(&state).digest() == *digest)
            }
            Knowledge::Some => false,
        }
    }

    /// `None` if there is nothing to note.
    pub(super) fn find_stored_secrets(&self, state: &Value) -> Option<StoredSecrets> {
        if !self.stored_secrets.are_possible {
            return None;
        }
        let found = StoredSecrets::find(&ClearTexts::of(state), &self.runner.redactor.borrow());
        (self.stored_secrets.must_be_noted || !found.is_empty()).then_some(found)
    }
}
