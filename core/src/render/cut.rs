//! A report cut down to what a comment can both show and keep.

use crate::{changes::Omitted, policy::Finding, report::Report, text::shorten};

/// With at most `keep` each of its changes, findings and the like, the worst first. What no comment shows is left out.
pub fn report(whole: &Report, keep: usize) -> Report {
    let mut cut = Report {
        outputs: Default::default(),
        annotations: Vec::new(),
        state: None,
        imports: Default::default(),
        ..whole.clone()
    };
    if cut.changes.len() > keep {
        cut.changes.sort_by_key(|change| (!change.guarded, !change.is_destructive()));
        cut.omitted = Some(Omitted::of(&cut.changes.split_off(keep)));
        let shown: Vec<_> = crate::diff::outline(&cut).iter().map(|node| node.urn.to_owned()).collect();
        cut.parents.retain(|urn, _| shown.contains(urn));
    }
    if cut.findings.len() > keep {
        cut.findings.sort_by_key(|finding| !finding.is_open());
        cut.has_more_findings = cut.findings.split_off(keep.max(1)).iter().any(Finding::is_open);
    }
    if keep == 0 {
        for output in &mut cut.output_changes {
            output.old = None;
            output.new = None;
        }
    }
    cut.readers.sort_by_key(|reader| !reader.is_harmed());
    cut.readers.truncate(keep.max(1));
    cut.output_changes.truncate(keep.max(1));
    cut.pending.truncate(keep.max(1));
    let length = keep.saturating_mul(200).clamp(200, 6000);
    for texts in [&mut cut.errors, &mut cut.warnings] {
        texts.truncate(keep.max(1));
        for text in texts {
            *text = shorten(text, length);
        }
    }
    cut
}
