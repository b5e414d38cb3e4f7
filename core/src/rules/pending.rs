//! A pull request's own changes, apart from those that its base would make without it.

use std::collections::HashMap;

use crate::{config::Settings, report::Report, run::Options};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Split {
    pub own: Report,
    pub pending: Report,
}

/// Whether a preview that succeeded is worth comparing with its base's, should the base not be deployed.
/// `has_deployed` says that the pull request has deployed the stack, so that the base's preview would only undo that.
pub fn is_worth_comparing(settings: &Settings, options: &Options, preview: &Report, has_deployed: bool) -> bool {
    let is_plain = options.targets.is_empty() && options.flags.is_empty();
    !settings.no_base_preview && is_plain && !has_deployed && preview.has_changes() && preview.state.is_some()
}

/// `None` if nothing is known to have been pending. A resource that both change, but not alike, is the pull request's.
pub fn split(preview: &Report, base: &Report) -> Option<Split> {
    if preview.state.is_none() || preview.state != base.state {
        return None;
    }
    let of_base: HashMap<_, _> = base.changes.iter().map(|change| (&change.urn, change)).collect();
    let mut own = Report { parents: preview.parents.clone(), ..Report::default() };
    let mut pending = own.clone();
    for change in &preview.changes {
        let part = if of_base.get(&change.urn) == Some(&change) { &mut pending } else { &mut own };
        part.changes.push(change.clone());
    }
    for output in &preview.output_changes {
        let part = if base.output_changes.contains(output) { &mut pending } else { &mut own };
        part.output_changes.push(output.clone());
    }
    pending.has_changes().then_some(Split { own, pending })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        changes::{ChangeOp, kind_and_name},
        rules::examples::change,
    };

    fn report(state: &str, sizes: &[(&str, u64)]) -> Report {
        let changes = sizes.iter().map(|(name, size)| change(name, ChangeOp::Update, (*size).into())).collect();
        Report { changes, state: Some(state.into()), ..Report::default() }
    }

    fn names(report: &Report) -> String {
        report.changes.iter().map(|change| kind_and_name(&change.urn).1).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_change_is_pending_only_if_the_base_makes_the_very_same_to_the_same_state() {
        let preview = report("one", &[("db", 2), ("web", 2)]);
        let cases = [
            (report("one", &[]), None),
            (report("one", &[("db", 2)]), Some(("web", "db"))),
            (report("one", &[("db", 2), ("web", 2), ("undone", 2)]), Some(("", "db web"))),
            (report("one", &[("db", 3)]), None),
            (report("two", &[("db", 2)]), None),
        ];
        for (base, expected) in cases {
            let found = split(&preview, &base).map(|split| (names(&split.own), names(&split.pending)));
            assert_eq!(found, expected.map(|(own, pending)| (own.to_owned(), pending.to_owned())));
        }
    }
}
