//! The checks between the fresh preview and the deploy.

use std::fmt::Display;

use super::values::Values;
use crate::{
    changes::{Change, ChangeSet, Doubt},
    config::Settings,
    guard::Guard,
    run::{Ending, Outcome},
};

pub struct Review {
    pub guard: Guard,
    /// With none, any change that the guard lets through may deploy.
    pub reviewed: Option<Reviewed>,
    pub confirmed: Option<ChangeSet>,
    /// Resources whose guarded changes were confirmed, whatever those are.
    pub confirmed_urns: Vec<String>,
    /// The run is only to show its changes, for an approval.
    pub only_shows: bool,
    /// For a repair: the stack's settings, by which its drift is checked once more.
    pub drift_settings: Option<Box<Settings>>,
}

/// The preview that someone read before they asked for the deploy.
pub struct Reviewed {
    pub changes: ChangeSet,
    pub values: Values,
    /// The deploy runs the very commit that was previewed.
    pub same_code: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With something to add to the reply, which may be empty.
    Go(String),
    Stop(Ending),
}

impl Review {
    /// With nothing reviewed and nothing confirmed.
    pub fn new(guard: Guard) -> Self {
        Self {
            guard,
            reviewed: None,
            confirmed: None,
            confirmed_urns: Vec::new(),
            only_shows: false,
            drift_settings: None,
        }
    }

    /// The guard must have marked `fresh`.
    pub fn judge(&self, fresh: &[Change]) -> Verdict {
        let stop =
            |outcome, why: String| Verdict::Stop(Ending::new(outcome, format!("Nothing was changed, because {why}.")));
        if self.only_shows {
            return Verdict::Stop(Ending::new(Outcome::Held, super::approval::SHOWN_FOR_APPROVAL));
        }
        let mut remark = String::new();
        if let Some(reviewed) = &self.reviewed {
            let unseen = reviewed.changes.uncovered(fresh);
            if !unseen.is_empty() {
                return stop(
                    Outcome::Changed,
                    format!("a fresh preview shows more than was reviewed: {}", list(&unseen)),
                );
            }
            let mut differences = reviewed.values.differences(fresh);
            if reviewed.changes.omitted_values_differ(fresh) {
                differences.push("a value has changed among the changes that were too many to show".into());
            }
            if !differences.is_empty() {
                let differences = list(&differences);
                if !reviewed.same_code {
                    return stop(Outcome::Changed, format!("the base has moved since the preview, and {differences}"));
                }
                // The same code gave another value, as a program with a timestamp does every time.
                remark = format!("The same code was previewed and deployed, but {differences}.");
            }
        }
        let mut unconfirmed = match &self.confirmed {
            Some(confirmed) => confirmed.uncovered(fresh),
            None => fresh.iter().collect(),
        };
        unconfirmed.retain(|change| change.guarded && !self.confirmed_urns.contains(&change.urn));
        if unconfirmed.is_empty() {
            return Verdict::Go(remark);
        }
        if unconfirmed.iter().all(|change| change.doubt.is_none()) {
            return stop(Outcome::Held, format!("it would lose data: {}", list(&unconfirmed)));
        }
        let mut explained = Vec::new();
        for change in unconfirmed {
            explained.push(format!("{change}, though {}", change.doubt.map_or("it holds data", Doubt::words)));
        }
        stop(Outcome::Held, format!("it would {}", list(&explained)))
    }
}

pub(super) fn list(items: &[impl Display]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    match items.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        changes::{ChangeOp, Omitted},
        rules::examples::change,
    };

    fn outcome(reviewed: Option<Reviewed>, confirmed: Option<ChangeSet>, fresh: &[Change]) -> String {
        match (Review { reviewed, confirmed, ..Review::new(Guard::new(&[])) }).judge(fresh) {
            Verdict::Go(remark) => format!("go: {remark}"),
            Verdict::Stop(ending) => format!("{}: {}", ending.outcome, ending.message),
        }
    }

    #[test]
    fn only_what_was_reviewed_deploys() {
        let update = |name: &str, size: u32| change(name, ChangeOp::Update, size.into());
        let cases = [
            (update("a", 1), false, "go: "),
            (
                update("a", 2),
                true,
                "go: The same code was previewed and deployed, but `size` of `a` was `1` and is now `2`.",
            ),
            (
                update("a", 2),
                false,
                "changed: Nothing was changed, because the base has moved since the preview, and `size` of `a` was `1` \
                 and is now `2`.",
            ),
            (
                update("b", 1),
                true,
                "changed: Nothing was changed, because a fresh preview shows more than was reviewed: update `b` \
                 (`test:Disk`).",
            ),
        ];
        for (fresh, same_code, expected) in cases {
            let shown = [update("a", 1)];
            let reviewed = Reviewed { changes: ChangeSet::of(&shown), values: Values::of(&shown), same_code };
            assert_eq!(outcome(Some(reviewed), None, &[fresh]), expected);
        }
    }

    #[test]
    fn values_too_large_to_show_still_match_only_themselves() {
        let changes = |size: u32| [change("a", ChangeOp::Update, size.into())];
        for (size, expected) in [(1, "go"), (2, "changed")] {
            let changes_shown = ChangeSet::with(&[], Some(Omitted::of(&changes(1))));
            let reviewed = Reviewed { changes: changes_shown, values: Values::of(&[]), same_code: false };
            assert!(outcome(Some(reviewed), None, &changes(size)).starts_with(expected));
        }
    }

    #[test]
    fn a_confirmation_covers_what_was_shown_however_large() {
        let fresh = [change("a", ChangeOp::Delete, 1.into()), change("b", ChangeOp::Create, 1.into())];
        let held = "held: Nothing was changed, because it would lose data: delete `a` (`test:Disk`).";
        let cases = [
            (None, held),
            (Some(ChangeSet::of(&fresh[1..])), held),
            (Some(ChangeSet::of(&fresh[..1])), "go: "),
            (Some(ChangeSet::with(&[], Some(Omitted::of(&fresh)))), "go: "),
        ];
        for (confirmed, expected) in cases {
            assert_eq!(outcome(None, confirmed, &fresh), expected);
        }
    }
}
