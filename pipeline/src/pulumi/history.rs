//! Reading the stack's history, and adding notes to it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use stackturn_core::{
    changes::{ChangeOp, Counts},
    history::{Note, Refreshed, Update, UpdateKind},
};
use stackturn_lock::Permit;

use super::{Pulumi, lacks_stack, list, succeeded};

/// An entry as `pulumi stack history --json` prints it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    kind: String,
    result: String,
    message: String,
    environment: Option<BTreeMap<String, String>>,
    resource_changes: Option<BTreeMap<String, usize>>,
}

impl Entry {
    fn read(self) -> Update {
        let environment = self.environment.unwrap_or_default();
        let note = environment.get("exec.agent").and_then(|text| Note::from_text(text));
        let counted = self.resource_changes.unwrap_or_default();
        let mut counts = Counts::default();
        for op in [ChangeOp::Create, ChangeOp::Import, ChangeOp::Update, ChangeOp::Replace, ChangeOp::Delete] {
            counts.0.extend(counted.get(op.name()).map(|count| (op, *count)));
        }
        // Only newer versions of Pulumi record their flags.
        let had_flag = |name: &str| environment.contains_key(&format!("pulumi.flag.{name}"));
        Update {
            kind: match self.kind.as_str() {
                "update" => UpdateKind::Up,
                "refresh" => UpdateKind::Refresh,
                "destroy" => UpdateKind::Destroy,
                _ => UpdateKind::Other,
            },
            succeeded: self.result == "succeeded",
            is_partial: had_flag("target") || had_flag("exclude") || note.as_ref().is_some_and(Note::is_partial),
            message: self.message,
            counts,
            note,
        }
    }
}

/// Pulumi keeps this flag's value with the entry, and leaves the message to the commit.
pub(super) fn note_flag(note: &Note) -> String {
    format!("--exec-agent={}", note.to_text())
}

impl Pulumi {
    /// Newest first, or `None` if the backend lacks the stack.
    pub(super) async fn updates(&self, most: Option<usize>) -> Result<Option<Vec<Update>>> {
        let page = format!("--page-size={}", most.unwrap_or(0));
        let finished = self.runner.run(self.call(&["stack", "history", "--json", &page])).await?;
        if lacks_stack(&finished) {
            return Ok(None);
        }
        let entries: Vec<Entry> = serde_json::from_slice(&succeeded(finished)?)?;
        Ok(Some(entries.into_iter().map(Entry::read).collect()))
    }

    /// What the stack's last update did, as Pulumi has counted it.
    pub async fn last_counts(&self) -> Result<Counts> {
        let last = self.updates(Some(1)).await?.unwrap_or_default().pop();
        Ok(last.map(|update| update.counts).unwrap_or_default())
    }

    /// A refresh of nothing but the stack's own resource adds an entry, and changes nothing else.
    pub(super) async fn write_afterword(&self, refreshed: Option<Refreshed>, permit: &Permit) -> Result<()> {
        if refreshed.is_none() && !self.stored_secrets.are_possible {
            return Ok(());
        }
        let state = self.export().await?;
        let secrets = self.find_stored_secrets(&state);
        let own = list(&state, "resources").find(|resource| resource["type"] == "pulumi:pulumi:Stack");
        let Some(urn) = own.and_then(|resource| resource["urn"].as_str()) else { return Ok(()) };
        // A refresh would drop pending operations, which are for `recover` to settle.
        if list(&state, "pending_operations").next().is_some() || (refreshed.is_none() && secrets.is_none()) {
            return Ok(());
        }
        let mut call =
            self.call(&["refresh", "--yes", "--skip-preview", "--message=Stackturn's note on the entry before"]);
        call.command.push(format!("--target={urn}"));
        call.command.push(note_flag(&Note::Afterword { refreshed, secrets }));
        call.command.extend(self.config_file_flag());
        succeeded(self.run_locking(call, Some(permit)).await?).map(drop)
    }
}
