use stackturn_core::{
    changes::{Change, ChangeSet},
    guard::Guard,
    report::Report,
    run::{Op, Outcome},
};

/// The checks between the fresh preview and the deploy.
pub struct Review {
    pub guard: Guard,
    /// With none, any change that the guard lets through may deploy.
    pub reviewed: Option<ChangeSet>,
    pub confirmed: Option<ChangeSet>,
}

impl Review {
    pub(super) fn objection(&self, op: Op, report: &Report) -> Option<(Outcome, String)> {
        let list = |changes: Vec<&Change>| {
            let more = if changes.len() > 5 { format!(" and {} more", changes.len() - 5) } else { String::new() };
            (!changes.is_empty())
                .then(|| changes.iter().take(5).map(ToString::to_string).collect::<Vec<_>>().join(", ") + &more)
        };
        if let Some(new) = self.reviewed.as_ref().and_then(|reviewed| list(reviewed.uncovered(&report.changes))) {
            return Some((
                Outcome::Changed,
                format!("Nothing was changed, because a fresh preview shows more than was reviewed: {new}."),
            ));
        }
        let guarded: Vec<_> = report.guarded().cloned().collect();
        let unconfirmed =
            self.confirmed.as_ref().map_or(guarded.iter().collect(), |confirmed| confirmed.uncovered(&guarded));
        list(unconfirmed)
            .map(|list| (Outcome::Held, format!("Nothing was changed, because this {op} would lose data: {list}.")))
    }
}
