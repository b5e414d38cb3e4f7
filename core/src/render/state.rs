//! Edits of the state, and the renames and moves that a preview suggests.

use super::{Row, sections};
use crate::{
    StackId,
    changes::{ChangeOp, kind_and_name},
    report::Report,
    run::{Edit, StackEdit},
    state::renames::real,
    text::{code, fenced},
};

const MAX_MOVED: usize = 20;

pub fn next_step(wanted: &StackEdit) -> String {
    format!("Nothing has been changed. To make this edit, comment `/pulumi {} --confirm`.", wanted.as_typed())
}

pub fn edits(rows: &[&Row], room: usize) -> String {
    let mut lines = Vec::new();
    // The rehearsals of a move's two stacks have the same steps.
    let edit = rows.iter().find_map(|row| row.report.as_ref()?.edit.as_ref());
    for step in edit.iter().flat_map(|edit| &edit.steps) {
        let (kind, name) = kind_and_name(&step.urn);
        lines.push(format!("- {}: {} ({}) {}", code(step.stack.as_str()), code(name), code(kind), step.effect.words()));
    }
    let count = lines.len();
    sections::list("#### The edit\n\n", lines.into_iter(), count, room, "step")
}

pub fn renames(rows: &[&Row], room: usize) -> String {
    let mut blocks = Vec::new();
    for row in rows {
        for rename in row.report.iter().flat_map(|report| &report.renames) {
            let old = kind_and_name(&rename.old).1;
            let new = kind_and_name(&rename.new).1;
            let what = if old == new {
                format!("{} has another parent", code(old))
            } else {
                format!("{} is now {}", code(old), code(new))
            };
            let (language, alias) = rename.alias();
            blocks.push(format!(
                "{}: {what}. Add this to its options:\n\n{}",
                code(&row.name),
                fenced(language, &alias)
            ));
        }
    }
    let heading = "#### This looks like a rename\n\nAn alias keeps the resource. On a copy of the state, that took its delete away.\n\n";
    let count = blocks.len();
    sections::list(heading, blocks.into_iter(), count, room, "rename")
}

/// A sentence for each two previewed stacks of which one deletes what the other creates, by type and name.
pub fn moves(previews: &[(&StackId, &Report)]) -> Vec<String> {
    let mut moves: Vec<(&StackId, &StackId, Vec<String>)> = Vec::new();
    for (from, report) in previews {
        for deleted in real(&report.changes, ChangeOp::Delete).take(MAX_MOVED) {
            let identity = kind_and_name(&deleted.urn);
            let creates = |report: &Report| {
                real(&report.changes, ChangeOp::Create).any(|created| kind_and_name(&created.urn) == identity)
            };
            // A project's own stacks have the same resources, so one that lags behind is no destination.
            let others = previews.iter().filter(|(to, report)| to.project() != from.project() && creates(report));
            let mut found: Vec<_> = others.map(|(to, _)| *to).collect();
            if found.len() > 1 {
                found.retain(|to| to.stack() == from.stack());
            }
            let [to] = found[..] else { continue };
            match moves.iter_mut().find(|known| known.0 == *from && known.1 == to) {
                Some(known) => known.2.push(identity.1.to_owned()),
                None => moves.push((from, to, vec![identity.1.to_owned()])),
            }
        }
    }
    let mut sentences = Vec::new();
    for (from, to, resources) in moves {
        let wanted = StackEdit { stack: from.clone(), edit: Edit::Move { resources, to: to.to_string() } };
        sentences.push(format!(
            "`{from}` deletes what `{to}` creates. If it is to move, comment `/pulumi {}` for a rehearsal.",
            wanted.as_typed()
        ));
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::Change;

    #[test]
    fn a_move_is_offered_to_the_other_projects_stack_of_the_same_name() {
        let preview = |id: &str, op| {
            let change = Change::new(format!("urn:pulumi:{}::t:i:Db::my db", id.replace('/', "::")), op);
            (id.parse::<StackId>().unwrap(), Report { changes: vec![change], ..Report::default() })
        };
        let all = [
            preview("app/dev", ChangeOp::Delete),
            preview("app/prod", ChangeOp::Create),
            preview("data/prod", ChangeOp::Create),
            preview("data/dev", ChangeOp::Create),
        ];
        let all: Vec<_> = all.iter().map(|(id, report)| (id, report)).collect();
        assert!(moves(&all[..2]).is_empty());
        assert!(moves(&all)[0].contains(r#"`/pulumi state move app/dev data/dev "my db"`"#));
    }
}
