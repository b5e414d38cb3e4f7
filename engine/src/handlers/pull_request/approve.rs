//! `/pulumi approve`.

use anyhow::{Result, bail};
use stackturn_core::{
    audit::Action,
    changes::kind_and_name,
    command::Command,
    gates::PullRequest,
    lane::Lane,
    policy::{Accepted, FindingKey},
    render::text::{clip, prose},
    report::Report,
    rules::{policy, policy::Shown},
    run::Run,
};
use stackturn_github::webhook::CommandComment;

use super::{OpenBoard, asked::Answer, audit, snapshot::Snapshot, view};
use crate::{
    Message,
    services::{post::tell_pull, stacks},
};

const MAX_LINES: usize = 30;

pub async fn obey(
    open: &OpenBoard<'_>,
    said: &CommandComment,
    command: &Command,
    pull: &PullRequest,
) -> Result<Answer> {
    let snapshot = Snapshot::load(open).await?;
    let mut lines = Vec::new();
    for entry in command.select(&open.board.entries, |entry| &entry.stack.id)? {
        let Some((run, report)) = view::shown_report(entry, &snapshot) else { continue };
        let keys = report.mandatory_findings();
        if keys.is_empty() {
            continue;
        }
        let shown = Shown { keys, in_time: open.board.had_shown(&run.id, said.at) };
        let result = decide(open, said, command, pull, run, &shown).await?;
        let (action, detail) = match &result {
            Ok(keys) if command.revoke => (Action::PolicyRevocation, describe(report, keys)),
            Ok(keys) => (Action::PolicyApproval, describe(report, keys)),
            Err(why) => (Action::Refusal, format!("`/pulumi approve`: {why}")),
        };
        audit::record(open, said, action, &run.stack.id, &detail).await?;
        let open_count = open.engine.records.accepted(&run.source.repo, &run.stack).await?.count_open(&shown.keys);
        lines.push(format!("- {}", prose(&policy::reply(&run.stack.id, command, &result, open_count))));
    }
    if lines.is_empty() {
        bail!(policy::nothing_to_approve());
    }
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("- …and {more} more, in the comment above."));
    }
    Ok(Answer::Now(lines.join("\n")))
}

/// The inner error says why nothing was accepted or revoked.
async fn decide(
    open: &OpenBoard<'_>,
    said: &CommandComment,
    command: &Command,
    pull: &PullRequest,
    run: &Run,
    shown: &Shown,
) -> Result<Result<Vec<FindingKey>, String>> {
    let engine = open.engine;
    let settings = stacks::present_settings(engine, &engine.access(open.repo).await?, &run.stack).await?;
    let approvers = settings.policy.approvers.iter().collect();
    let actor = stackturn_github::actor_among(open.forge()?, &open.name, &said.author, approvers).await?;
    if let Some(why) = policy::approver_refusal(&settings, &actor, pull, command) {
        return Ok(Err(why));
    }
    let approve = |accepted: &mut Option<Accepted>| {
        policy::approve(accepted.get_or_insert_default(), shown, command, &said.author)
    };
    let result = engine.records.store.update(&Lane::id(&run.source.repo, &run.stack), approve).await?;
    for number in engine.records.lane(&run.source.repo, &run.stack).await?.watchers {
        tell_pull(engine, open.repo, number, Message::Approved).await?;
    }
    Ok(result)
}

fn describe(report: &Report, keys: &[FindingKey]) -> String {
    let mut parts = Vec::new();
    for finding in report.findings.iter().filter(|finding| keys.contains(&finding.key())) {
        let (kind, name) = kind_and_name(&finding.urn);
        parts.push(format!("`{}/{}` on `{name}` (`{kind}`): {}", finding.pack, finding.rule, finding.message));
    }
    clip(&parts.join("\n"), 20_000)
}
