//! `stackturn audit`.

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;
use stackturn_core::{audit::Entry, text::clip};
use stackturn_engine::db::audit::search::{AuditFilter, AuditPage};

use crate::{
    args::Audit,
    client::Client,
    spreadsheet::print_csv,
    terminal::{note, print_json, print_table},
};

const TABLE_ROWS: usize = 50;
const COLUMNS: [&str; 20] = [
    "time",
    "action",
    "actor",
    "via",
    "repository",
    "stack",
    "op",
    "outcome",
    "commit",
    "pulls",
    "approved_by",
    "released_by",
    "accepted_by",
    "gates",
    "changes",
    "detail",
    "run",
    "approvals",
    "overruled",
    "token",
];

pub async fn run(arguments: Audit) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    let is_table = !arguments.csv && !arguments.server.json;
    let limit = arguments.limit.unwrap_or(if is_table { TABLE_ROWS } else { usize::MAX });
    let mut filter = AuditFilter {
        since: arguments.since.map(|time| time.to_string()),
        until: arguments.until.map(|time| time.to_string()),
        stack: arguments.stack,
        person: arguments.person,
        repo: arguments.repo,
        action: arguments.action,
        outcome: arguments.outcome,
        ..AuditFilter::default()
    };
    let mut entries = Vec::new();
    while entries.len() < limit {
        filter.limit = Some((limit - entries.len()).min(1000));
        let page: AuditPage = client.send(client.request(Method::GET, "/audit").query(&filter)).await?;
        entries.extend(page.entries);
        filter.after = page.next;
        if filter.after.is_none() {
            break;
        }
    }
    if arguments.csv {
        print_csv(COLUMNS, entries.iter().map(csv_row).collect())?;
    } else if is_table {
        let heading = ["TIME", "ACTION", "STACK", "BY", "WHAT", "COMMIT", "APPROVED BY", "DETAIL"];
        print_table(heading, entries.iter().map(table_row).collect())?;
    } else {
        print_json(&entries)?;
    }
    if filter.after.is_some() {
        note("There may be older entries. Raise `--limit` to see them.");
    }
    Ok(0)
}

/// The name that a variant has in JSON.
fn name(variant: impl Serialize) -> String {
    serde_json::to_value(variant).unwrap_or_default().as_str().unwrap_or_default().to_owned()
}

fn table_row(entry: &Entry) -> [String; 8] {
    let approvers: Vec<_> = entry.people().skip(1).map(String::as_str).collect();
    let detail = if entry.detail.is_empty() { entry.counts.describe(true) } else { clip(&entry.detail, 80) };
    [
        entry.at.to_string(),
        name(entry.action),
        entry.stack.clone().unwrap_or_default(),
        entry.actor.clone(),
        format!("{} {}", name(entry.op), name(entry.outcome)).trim().to_owned(),
        entry.commit.as_ref().map_or(String::new(), |commit| commit.short().to_owned()),
        approvers.join(" "),
        detail,
    ]
}

fn csv_row(entry: &Entry) -> [String; COLUMNS.len()] {
    let pulls: Vec<_> = entry.pulls.iter().map(|number| format!("#{number}")).collect();
    let gates = match &entry.gates {
        Some(gates) if gates.is_empty() => "none".into(),
        Some(gates) => gates.join(" "),
        None => String::new(),
    };
    let approvals: Vec<_> =
        entry.approvals.iter().map(|approval| format!("{}@{}", approval.by, approval.commit)).collect();
    [
        entry.at.to_string(),
        name(entry.action),
        entry.actor.clone(),
        name(entry.via),
        entry.repo.clone().unwrap_or_default(),
        entry.stack.clone().unwrap_or_default(),
        name(entry.op),
        name(entry.outcome),
        name(&entry.commit),
        pulls.join(" "),
        entry.approved_by.join(" "),
        entry.released_by.clone().unwrap_or_default(),
        entry.accepted_by.join(" "),
        gates,
        entry.counts.describe(true),
        entry.detail.clone(),
        name(&entry.run),
        approvals.join(" "),
        entry.overruled.join(" "),
        entry.token.clone().unwrap_or_default(),
    ]
}
