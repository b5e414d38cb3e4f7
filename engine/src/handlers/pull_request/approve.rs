//! `/pulumi approve`.

use anyhow::{Result, bail};
use stackturn_core::{
    audit::Action,
    changes::kind_and_name,
    command::Command,
    gates::PullRequest,
    policy::{Accepted, FindingKey},
    report::Report,
    rules::{policy, policy::Shown},
    run::Run,
    stack_record::StackRecord,
    text::prose,
};
use stackturn_github::webhook::CommandComment;

use super::{PullRound, asked::Answer, audit, snapshot::Snapshot, view};
use crate::{
    Message,
    services::{in_force, post::tell_pull},
};

const MAX_LINES: usize = 30;

pub async fn obey(
    round: &PullRound<'_>,
    comment: &CommandComment,
    command: &Command,
    pull: &PullRequest,
) -> Result<Answer> {
    let snapshot = Snapshot::load(round).await?;
    let mut lines = Vec::new();
    let mut is_refused = false;
    for entry in command.select(&round.record.entries, |entry| &entry.stack.id)? {
        let Some((run, report)) = view::shown_report(entry, &snapshot) else { continue };
        let keys = report.mandatory_findings();
        if keys.is_empty() || !round.engine.covers(&run.stack.id) {
            continue;
        }
        let shown = Shown { keys, in_time: round.record.had_shown(&run.id, comment.at) };
        let result = decide(round, comment, command, pull, run, &shown).await?;
        is_refused |= result.is_err();
        let (action, details) = match &result {
            Ok(keys) if command.revoke => (Action::PolicyRevocation, describe(report, keys)),
            Ok(keys) => (Action::PolicyApproval, describe(report, keys)),
            Err(why) => (Action::Refusal, vec![format!("`/pulumi approve`: {why}")]),
        };
        for (part, detail) in details.iter().enumerate() {
            let mut entry = audit::entry(round, comment, action, Some(&run.stack.id), detail);
            if part > 0 {
                entry.id += &format!("-{part}");
            }
            round.engine.records.audit(&entry).await?;
        }
        let open_count = round.engine.records.accepted(&run.source.repo, &run.stack).await?.count_open(&shown.keys);
        let mut line = policy::reply(&run.stack.id, command, &result, open_count);
        if report.has_more_findings {
            line += " It has more than a comment can record. Comment `/pulumi preview` to get to the others.";
        }
        lines.push(format!("- {}", prose(&line)));
    }
    if lines.is_empty() {
        bail!(policy::nothing_to_approve());
    }
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("- …and {more} more, in the comment above."));
    }
    let text = lines.join("\n");
    Ok(if is_refused { Answer::Refusal(text) } else { Answer::Now(text) })
}

/// The inner error says why nothing was accepted or revoked.
async fn decide(
    round: &PullRound<'_>,
    comment: &CommandComment,
    command: &Command,
    pull: &PullRequest,
    run: &Run,
    shown: &Shown,
) -> Result<Result<Vec<FindingKey>, String>> {
    let engine = round.engine;
    let settings = in_force::settings(engine, &engine.access(round.repo).await?, &run.stack).await?;
    for login in std::iter::once(comment.author.as_str()).chain(engine.rerun_by()) {
        let approvers = settings.policy.approvers.iter().collect();
        let actor = stackturn_github::actor_among(round.forge()?, &round.name, login, approvers).await?;
        if let Some(why) = policy::approver_refusal(&settings, &actor, pull, command) {
            return Ok(Err(why));
        }
    }
    let mut result = Ok(Vec::new());
    let mut approve = |accepted: &mut Accepted| result = policy::approve(accepted, shown, command, &comment.author);
    if let Some(job) = engine.job() {
        job.edit_accepted(run, command.revoke, &mut approve).await?;
    } else {
        let id = StackRecord::id(&run.source.repo, &run.stack);
        engine
            .records
            .store
            .update(&id, |accepted: &mut Option<Accepted>| approve(accepted.get_or_insert_default()))
            .await?;
    }
    for number in engine.records.stack_record(&run.source.repo, &run.stack).await?.watchers {
        tell_pull(engine, round.repo, number, Message::Approved).await?;
    }
    Ok(result)
}

/// The details of as many entries as it takes.
fn describe(report: &Report, keys: &[FindingKey]) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    for finding in report.findings.iter().filter(|finding| keys.contains(&finding.key())) {
        let (kind, name) = kind_and_name(&finding.urn);
        let line = format!("`{}/{}` on `{name}` (`{kind}`): {}", finding.pack, finding.rule, finding.message);
        match parts.last_mut().filter(|part| part.len() + line.len() < 20_000) {
            Some(part) => part.extend(["\n", &line]),
            None => parts.push(line),
        }
    }
    parts
}
