//! A pull request's own changes, apart from those that its base would make without it.

use std::collections::HashMap;

use crate::{
    changes::{Change, PropertyChange},
    config::Settings,
    report::Report,
    run::Options,
};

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
    let split = Split::by(
        preview,
        |change| of_base.get(&change.urn) == Some(&change),
        |output| base.output_changes.contains(output),
    );
    split.pending.has_changes().then_some(split)
}

impl Split {
    pub fn by(
        preview: &Report,
        is_pending: impl Fn(&Change) -> bool,
        is_pending_output: impl Fn(&PropertyChange) -> bool,
    ) -> Self {
        let mut own = Report { parents: preview.parents.clone(), ..Report::default() };
        let mut pending = own.clone();
        (pending.changes, own.changes) = preview.changes.iter().cloned().partition(is_pending);
        (pending.output_changes, own.output_changes) =
            preview.output_changes.iter().cloned().partition(is_pending_output);
        Self { own, pending }
    }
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
