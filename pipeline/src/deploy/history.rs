//! What the stack's history adds to a preview. It is read only for the changes that it can concern.

use anyhow::Result;
use stackturn_core::{
    changes::Change,
    guard::Guard,
    history::Update,
    rules::{
        deletes::{self, Mandate},
        refreshes::{Refreshes, may_replace_lost_data},
    },
};

use super::{PulumiStack, StateSummary};

/// Each entry is a request on S3, and what is looked for is nearly always among the first.
const FIRST_PAGE: usize = 10;

/// Newest first, and at least back to an entry that `is_far_enough`.
async fn read(pulumi: &dyn PulumiStack, is_far_enough: fn(&Update) -> bool) -> Result<Vec<Update>> {
    let mut most = FIRST_PAGE;
    loop {
        let updates = pulumi.lifecycle().history(Some(most)).await?.unwrap_or_default();
        if updates.len() < most || updates.iter().any(is_far_enough) {
            return Ok(updates);
        }
        most *= 10;
    }
}

pub(super) async fn refreshes(pulumi: &dyn PulumiStack) -> Result<Refreshes> {
    Ok(Refreshes::since_last_deploy(&read(pulumi, Update::is_fresh_start).await?))
}

pub(super) async fn mark_lost(pulumi: &dyn PulumiStack, changes: &mut [Change], guard: &Guard) -> Result<()> {
    if changes.iter().any(|change| may_replace_lost_data(change, guard)) {
        refreshes(pulumi).await?.mark_lost(changes, guard);
    }
    Ok(())
}

pub(super) async fn mark_deletes(
    pulumi: &dyn PulumiStack,
    changes: &mut [Change],
    mandate: Mandate,
    state: &StateSummary,
) -> Result<()> {
    let mut history = Vec::new();
    if mandate.needs_history(changes, &state.resources) {
        history = read(pulumi, Update::is_settled_start).await?;
    }
    deletes::mark(changes, mandate, &state.resources, &history);
    Ok(())
}
