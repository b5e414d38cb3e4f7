//! What a comment says of the stacks that read a changed one.

use super::{Row, sections};
use crate::{
    StackId,
    readers::{Effect, Reader},
    text::{code, fenced, prose, quoted},
};

fn words(effect: &Effect) -> String {
    match effect {
        Effect::LosesOutputs => "🛑 It would lose the outputs that it reads.".into(),
        Effect::Unread => "❔ Its state could not be read.".into(),
        Effect::Previewing => "⏳ It is being previewed.".into(),
        Effect::NotKnown(why) => format!("❔ The effect is not known. {}", prose(why)),
        Effect::Fails(_) => "🛑 **It would fail.**".into(),
        Effect::Changes { loses_data, is_partial, .. } => {
            let changes = effect.changes().unwrap_or_default();
            let mut words = if *loses_data {
                format!("🛑 **It would lose data:** {changes}.")
            } else {
                format!("Its preview: {changes}.")
            };
            if *is_partial {
                words += " That leaves out the effect of the outputs that are not known yet.";
            }
            words
        }
    }
}

fn item(row: &Row, reader: &Reader) -> String {
    let name = reader.link.as_ref().map_or(code(&reader.name), |link| format!("[{}]({link})", code(&reader.name)));
    let verb = if reader.effect == Effect::Unread { "may read" } else { "reads" };
    let mut item = format!("- {name} {verb} {}. {}", code(&row.name), words(&reader.effect));
    if let Some(login) = &reader.accepted_by {
        item += &format!(" {} has accepted that.", code(login));
    }
    let block = match &reader.effect {
        Effect::Fails(Some(error)) => fenced("text", error),
        Effect::Changes { diff, .. } if !diff.is_empty() => fenced("diff", diff),
        _ => return item,
    };
    let indented: String = block.lines().map(|line| format!("  {line}\n")).collect();
    format!("{item}\n\n{indented}")
}

pub fn section(rows: &[&Row], room: usize) -> String {
    let mut readers = Vec::new();
    for row in rows {
        readers.extend(row.report.iter().flat_map(|report| &report.readers).map(|reader| (*row, reader)));
    }
    readers.sort_by_key(|(_, reader)| !reader.is_harmed());
    let items = readers.iter().map(|(row, reader)| item(row, reader));
    sections::list("#### Stacks that read these outputs\n\n", items, readers.len(), room, "reader")
}

/// Why a destroy is held.
pub fn hold(id: &StackId, readers: &[Reader]) -> String {
    let names = |effect: Effect| -> Vec<_> {
        readers.iter().filter(|reader| reader.effect == effect).map(|reader| &reader.name).collect()
    };
    let mut causes = Vec::new();
    for (names, words) in [(names(Effect::LosesOutputs), "is still read by"), (names(Effect::Unread), "may be read by")]
    {
        if !names.is_empty() {
            causes.push(format!("`{id}` {words} {}", quoted(&names)));
        }
    }
    format!("Nothing was changed, because {}.", causes.join(", and "))
}
