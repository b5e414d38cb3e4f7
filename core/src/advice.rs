//! What planned outputs do to a reader, from up to three previews of it.
//!
//! With an output that is not known, a program skips the code that needs it, and what that code declares looks deleted.
//! So creates, deletes and failures count only from the preview that has nothing but known values.

use crate::{
    changes::ChangeOp,
    diff::diff_within,
    readers::{Advice, Effect},
    report::Report,
    text::shorten,
};

const DIFF_ROOM: usize = 2000;

/// A report with errors is that of a preview that has failed.
pub struct Previews {
    pub with_all: Report,
    pub with_known: Report,
    /// `with_known` had to have new outputs that are not known.
    pub needs_unknown: bool,
    /// With the outputs as they are. `None` for the pull request's own code, all of whose changes count.
    pub with_none: Option<Report>,
}

impl Previews {
    pub fn advise(self) -> Report {
        let has_failed = |report: &Report| !report.errors.is_empty();
        let failure =
            |advice, report: Report| Report { advice: Some(advice), errors: report.errors, ..Report::default() };
        let before = self.with_none.unwrap_or_default();
        if has_failed(&self.with_known) {
            let advice = match (has_failed(&before), self.needs_unknown) {
                (true, _) => Advice::FailsAnyway,
                (false, true) => Advice::NeedsValues,
                (false, false) => Advice::Fails,
            };
            return failure(advice, self.with_known);
        }
        let mut report = self.with_known;
        if has_failed(&self.with_all) {
            report.advice = Some(Advice::Partial);
        } else {
            report.advice = Some(Advice::Whole);
            for change in self.with_all.changes {
                if matches!(change.op, ChangeOp::Update | ChangeOp::Replace) {
                    report.changes.retain(|known| known.urn != change.urn);
                    report.changes.push(change);
                }
            }
            report.changes.sort_by(|a, b| a.urn.cmp(&b.urn));
            report.parents.extend(self.with_all.parents);
            report.output_changes = self.with_all.output_changes;
        }
        if !has_failed(&before) {
            report.changes.retain(|change| !before.changes.contains(change));
            report.output_changes.retain(|output| !before.output_changes.contains(output));
        }
        report
    }
}

impl Effect {
    /// From the report of a reader's preview. Without `shows_details`, it has no name and no value of the reader's.
    pub fn of(report: &Report, shows_details: bool) -> Self {
        let not_known = |why: &str| Self::NotKnown(why.into());
        match report.advice {
            None => not_known("Its preview could not run."),
            Some(Advice::FailsAnyway) => not_known("Its preview fails even without this change."),
            Some(Advice::NeedsValues) => not_known("Its preview fails while an output is not known."),
            Some(Advice::OnCloud) => not_known("Pulumi Cloud cannot preview a stack against planned outputs."),
            Some(Advice::Fails) => Self::Fails(shows_details.then(|| shorten(&report.errors.join("\n"), DIFF_ROOM))),
            Some(advice @ (Advice::Whole | Advice::Partial)) => Self::Changes {
                counts: report.counts(),
                changes_outputs: !report.output_changes.is_empty(),
                loses_data: report.guarded().next().is_some(),
                diff: if shows_details && report.has_changes() {
                    diff_within(report, DIFF_ROOM)
                } else {
                    String::new()
                },
                is_partial: advice == Advice::Partial,
            },
        }
    }
}

impl Report {
    /// Those that no one has accepted.
    pub fn harmed_readers(&self) -> Vec<&String> {
        let harmed = self.readers.iter().filter(|reader| reader.is_harmed() && reader.accepted_by.is_none());
        harmed.map(|reader| &reader.name).collect()
    }

    pub fn awaits_readers(&self) -> bool {
        self.is_finding_readers || self.readers.iter().any(|reader| reader.effect == Effect::Previewing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::Change;

    /// Each word is a resource's name after `+`, `~`, `!` for a replacement or `-`. The word `fails` is an error.
    fn report(words: &str) -> Report {
        let mut report = Report::default();
        for word in words.split_whitespace() {
            let op = match &word[..1] {
                "+" => ChangeOp::Create,
                "~" => ChangeOp::Update,
                "!" => ChangeOp::Replace,
                "-" => ChangeOp::Delete,
                _ => return Report::failure(word),
            };
            report.changes.push(Change::new(word[1..].to_owned(), op));
        }
        report
    }

    #[test]
    fn only_what_the_planned_outputs_surely_cause_is_shown() {
        for (all, known, none, advice, shown) in [
            ("~a -b", "~a -b", "", Advice::Whole, "~a -b"),
            ("!a -b +c", "", "", Advice::Whole, "!a"),
            ("!a -b -c", "~a -c", "", Advice::Whole, "!a -c"),
            ("~a ~b", "~a ~b", "~b", Advice::Whole, "~a"),
            ("fails", "~a", "", Advice::Partial, "~a"),
            ("fails", "fails", "", Advice::Fails, ""),
            ("fails", "fails", "fails", Advice::FailsAnyway, ""),
            ("~a", "~a", "fails", Advice::Whole, "~a"),
        ] {
            let previews = Previews {
                with_all: report(all),
                with_known: report(known),
                needs_unknown: false,
                with_none: Some(report(none)),
            };
            let advised = previews.advise();
            assert_eq!(
                (advised.advice, advised.changes),
                (Some(advice), report(shown).changes),
                "{all}, {known}, {none}"
            );
        }
    }
}
