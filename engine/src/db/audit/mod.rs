//! The audit trail in the store. Each entry is written whole into every list in which it can be looked for, in the
//! order of time, and nothing ever changes or deletes one.

pub mod search;

use anyhow::Result;
use stackturn_core::{
    StackId, audit,
    audit::{Action, Entry},
    record,
    report::Report,
    run::Run,
};

use crate::Records;

pub use search::{AuditFilter, AuditPage};

const ALL: &str = "audit";
/// The entries whose stack is a glob. They can concern any stack, and any repository.
const GLOBS: &str = "audit#globs";

/// It is also the cursor of the page after the entry.
pub fn key(entry: &Entry) -> String {
    format!("{}-{}", entry.at.sort_key(), entry.id)
}

fn list(kind: &str, name: &str) -> String {
    format!("audit#{kind}={}", name.to_lowercase())
}

fn lists(entry: &Entry) -> Vec<String> {
    let mut lists = vec![ALL.to_owned()];
    lists.extend(entry.people().map(|login| list("person", login)));
    lists.extend(entry.repo.iter().map(|repo| list("repo", repo)));
    if matches!(entry.action, Action::Freeze | Action::Unfreeze) {
        lists.push(GLOBS.into());
    } else if let Some(Ok(id)) = entry.stack.as_deref().map(str::parse::<StackId>) {
        lists.extend([list("stack", id.as_str()), list("project", id.project()), list("name", id.stack())]);
    }
    lists.sort();
    lists.dedup();
    lists
}

impl Records {
    /// Safe to repeat.
    pub async fn audit(&self, entry: &Entry) -> Result<()> {
        let key = key(entry);
        let body = record::encode(entry);
        let lists = lists(entry);
        let writes = lists.iter().map(|list| self.store.table.swap(list, &key, None, Some(&body)));
        futures::future::try_join_all(writes).await.map(drop)
    }

    /// Records as much of the run as has happened.
    pub async fn audit_run(&self, run: &Run, report: Option<&Report>) -> Result<()> {
        for entry in audit::at_start(run).into_iter().chain(audit::at_end(run, report)) {
            self.audit(&entry).await?;
        }
        Ok(())
    }
}
