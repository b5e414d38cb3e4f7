//! Recalls each stack's drift from its issue. The engine itself writes those.

use anyhow::Result;
use stackturn_core::{
    digest,
    render::{drift, drift::Kept},
    stack_record::StackRecord,
};
use stackturn_engine::db::drift::{Alert, DriftRecord};
use stackturn_github::{ApiError, Issue};

use super::{history::run_id, memory::Memory};
use crate::context::{Context, Trigger};

/// The issues of the job's stacks, newest first. A token that may not read them finds none.
pub async fn read(context: &Context) -> Result<Vec<(Issue, Kept)>> {
    let own = match context.forge.own_issues(&context.repo, drift::LABEL).await {
        Err(error) if ApiError::is_forbidden(&error) => Vec::new(),
        other => other?,
    };
    let mut found = Vec::new();
    for issue in own {
        if let Some(kept) = Kept::decode(&issue.body).filter(|kept| context.filter.covers(&kept.stack.id)) {
            found.push((issue, kept));
        }
    }
    Ok(found)
}

/// Returns each after its issue's number.
pub async fn recall(memory: &Memory) -> Result<Vec<(u64, Kept)>> {
    let default = memory.branch().await?;
    if !default.config.mentions_drift() && !memory.trigger.is_about_drift() {
        return Ok(Vec::new());
    }
    let repo = &default.remote.repo;
    let mut all = Vec::new();
    for (issue, mut kept) in read(&memory.context).await? {
        let text = issue.body.split_once('\n').map_or("", |(_, text)| text);
        let is_whole = issue.body.starts_with(&format!("{}{} -->\n", drift::marker(&kept.stack.key()), kept.encode()))
            && text.starts_with(&drift::issue(&kept.stack.id, &kept.state, None).markdown);
        let is_as_commented = matches!(&memory.trigger, Trigger::IssueCommand { body, .. } if *body == issue.body);
        kept.state.hidden_since = kept.state.hidden_since.map(|deploy| run_id(&deploy, &kept.stack.id).to_string());

        let mut record = DriftRecord::default();
        record.state = kept.state.clone();
        record.issue.number = Some(issue.number);
        record.issue.may_be_open = true;
        // An open issue that someone has edited is written again, and `--confirm` counts only after that.
        if is_whole || !kept.state.is_notable() {
            record.issue.digest = digest([kept.encode()]);
        }
        if is_whole && is_as_commented {
            record.issue.awaiting_confirm = kept.state.proposal();
        }
        let id = StackRecord::id(repo, &kept.stack);
        if memory.store.create(&id, &record).await?
            && let Some(alert) = Alert::of(repo, &kept.stack, &record)
        {
            memory.store.create(&id, &alert).await?;
        }
        all.push((issue.number, kept));
    }
    Ok(all)
}
