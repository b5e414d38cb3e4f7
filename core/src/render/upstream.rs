//! Stacks of one pull request that read each other. A StackReference reads what is deployed, so only a further preview,
//! against the planned outputs, sees what the pull request would change upstream.

use std::sync::Arc;

use crate::{
    StackId,
    readers::{Advice, Effect},
    render::Row,
    report::Report,
    rules::check::Coverage,
    status::Status,
    text::quoted,
};

/// Whether `stack` reads `upstream`, given the names that its StackReferences gave.
pub fn reads<'a>(stack: &StackId, references: impl IntoIterator<Item = &'a String>, upstream: &StackId) -> bool {
    stack != upstream && references.into_iter().any(|name| stack.referenced(name).as_ref() == Some(upstream))
}

/// Whether the previews that read a stack must run again after this report of it.
pub fn outdates_readers(report: &Report) -> bool {
    report.applied && !report.output_changes.is_empty()
}

/// Has the row say what its preview against the planned outputs of `awaited` has shown. False if that is not enough.
fn take_advice(row: &mut Row, effect: &Effect, awaited: &str) -> bool {
    let is_whole = matches!(effect, Effect::Changes { is_partial: false, .. });
    let (status, state) = match effect.changes() {
        _ if !matches!(row.status, Status::Done | Status::Failed) => return false,
        Some(changes) if is_whole => (Status::Done, format!("previewed: {changes} once {awaited} is deployed")),
        _ if *effect == Effect::Previewing => {
            (Status::Active, format!("previewing with the planned outputs of {awaited}"))
        }
        _ => return false,
    };
    // It has failed only for want of those outputs. What it reads still gives the order of a deploy.
    if let Some(report) = row.report.as_mut().filter(|_| row.status == Status::Failed) {
        *report = Arc::new(Report {
            references: report.references.clone(),
            advice: Some(Advice::Whole),
            ..Report::default()
        });
    }
    row.status = status;
    row.state = state;
    true
}

/// Says so in each row whose preview reads outputs that are still to be deployed, and returns notes for the comment.
/// `ids` has the stack of each row.
pub fn mark_waiting(rows: &mut [Row], ids: &[&StackId]) -> Vec<String> {
    let mut undeployed = Vec::new();
    for (row, id) in rows.iter().zip(ids) {
        // A failed preview has stopped before its outputs, so they look deleted.
        if let Some(report) = &row.report
            && row.status != Status::Failed
            && !report.applied
            && report.has_changes()
        {
            undeployed.push((*id, report.clone()));
        }
    }
    let mut notes = Vec::new();
    for (row, id) in rows.iter_mut().zip(ids) {
        let Some(report) = row.report.clone().filter(|report| !report.applied) else { continue };
        let mut upstream = Vec::new();
        let mut awaited = Vec::new();
        let mut advised = None;
        for (other, planned) in &undeployed {
            if reads(id, &report.references, other) {
                upstream.push(other);
                if !planned.output_changes.is_empty() {
                    awaited.push(other);
                }
                advised =
                    advised.or(planned.readers.iter().find(|reader| reader.is_proposed && reader.name == id.as_str()));
            }
        }
        if upstream.is_empty() || advised.is_some_and(|reader| take_advice(row, &reader.effect, &quoted(&awaited))) {
            continue;
        }
        notes.push(format!(
            "`{id}` reads {}, whose changes here are not deployed yet, so its preview does not show their effect.",
            quoted(&upstream)
        ));
        if !awaited.is_empty() && matches!(row.status, Status::Done | Status::Failed) {
            row.state = format!("waits for {}", quoted(&awaited));
            if row.status == Status::Failed || !report.has_changes() {
                row.status = Status::Idle;
            }
        }
    }
    notes
}

/// Call it after [`super::upstream::mark_waiting`]. A preview that failed while it waits for another stack's outputs
/// is no failure yet, but it has not passed either.
pub fn excuse_waiting(coverages: &mut [Coverage], rows: &[Row]) {
    for (coverage, row) in coverages.iter_mut().zip(rows) {
        if *coverage == Coverage::Run(Status::Failed) {
            *coverage = if row.status == Status::Idle { Coverage::Unchecked } else { Coverage::Run(row.status) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        changes::{ChangeOp, PropertyChange},
        rules::examples::change,
        run::{Op, Outcome},
    };

    #[test]
    fn a_reader_waits_only_for_outputs_that_are_not_deployed() {
        let output = PropertyChange { path: "cidr".into(), old: None, new: Some(1.into()) };
        let outputs = Report { output_changes: vec![output], ..Report::default() };
        let resources = Report { changes: vec![change("a", ChangeOp::Create, 1.into())], ..Report::default() };
        let cases = [
            (outputs.clone(), Outcome::Succeeded, "waits for `net/dev`", 1),
            (outputs.clone(), Outcome::Failed, "waits for `net/dev`", 1),
            (resources.clone(), Outcome::Succeeded, "previewed", 1),
            (resources, Outcome::Failed, "preview failed", 1),
            (Report { applied: true, ..outputs }, Outcome::Succeeded, "previewed", 0),
        ];
        let ids: [StackId; 2] = ["net/dev", "app/dev"].map(|name| name.parse().unwrap());
        for (upstream, outcome, state, notes) in cases {
            let reader = Report { references: ["organization/net/dev".to_owned()].into(), ..Report::default() };
            let mut rows = [
                Row::ended("net/dev", Op::Preview, Outcome::Succeeded, upstream),
                Row::ended("app/dev", Op::Preview, outcome, reader),
            ];
            assert_eq!(mark_waiting(&mut rows, &[&ids[0], &ids[1]]).len(), notes);
            assert_eq!(rows[1].state, state);
        }
    }
}
