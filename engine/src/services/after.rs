//! `after` as a gate for a deploy that someone asks for by itself.

use anyhow::Result;
use stackturn_core::config::Settings;
use stackturn_core::{StackId, config::DeployMode, pattern::Pattern, run::Run, text::quoted};
use stackturn_project::survey::Stack;

use super::runs::Draft;
use crate::Engine;

/// Those of `all` that the stack `own` comes after, and that can be deployed.
pub fn firsts<'a>(own: &StackId, settings: &Settings, all: &'a [Stack]) -> Result<Vec<&'a Stack>> {
    let mut firsts = Vec::new();
    for glob in &settings.after {
        let pattern = Pattern::stack(glob)?;
        firsts.extend(all.iter().filter(|stack| pattern.is_match(stack.stack.id.as_str())));
    }
    firsts.retain(|first| first.stack.id != *own && first.settings.deploy != DeployMode::Never);
    Ok(firsts)
}

/// Whether its newest merge deploy has not succeeded, or its last deploy has failed its verification.
pub async fn is_behind_its_branch(engine: &Engine, run: &Run, first: &Stack) -> Result<bool> {
    let record = engine.records.stack_record(&run.source.repo, &first.identity()).await?;
    Ok(record.is_behind_its_branch() || record.has_failed_verification())
}

/// Why the run may not go ahead, if it may not. With `--confirm` it may, and notes what that overrules.
pub fn refusal(draft: &mut Draft, together: &[StackId], confirms: bool) -> Option<String> {
    let mut unmet = draft.undeployed_firsts.clone();
    unmet.retain(|first| !together.contains(first));
    unmet.sort();
    unmet.dedup();
    if confirms || unmet.is_empty() {
        draft.run.ahead_of = unmet;
        return None;
    }
    Some(format!(
        "It comes after {}, whose deploy has not succeeded. Deploy that first, or add `--confirm` to go ahead without it.",
        quoted(&unmet)
    ))
}
