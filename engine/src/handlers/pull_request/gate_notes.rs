//! What a pull request's comment says of its changes to the gates.

use anyhow::Result;
use stackturn_core::{
    rules::{loosening, loosening::GateChange},
    run::Life,
};

use super::previews::MergedPull;
use crate::Engine;

const MOST_NOTES: usize = 20;

pub async fn of(engine: &Engine, merged: &MergedPull) -> Result<Vec<String>> {
    let MergedPull { access, pull, source, survey, .. } = merged;
    // Only the default branch's file counts.
    let (Some(commit), true) = (&survey.commit, source.base.is_some() && pull.base_branch == access.default_branch)
    else {
        return Ok(Vec::new());
    };
    // The survey has said what is wrong with one that cannot be read.
    let Some(config) = engine.sources.repos.readable_config(&access.remote, commit).await? else {
        return Ok(Vec::new());
    };
    let mut groups: Vec<(Vec<GateChange>, bool, Vec<&str>)> = Vec::new();
    for stack in survey
        .stacks
        .iter()
        .filter(|stack| stack.life == Life::Kept || stack.settings.is_gated() && !stack.is_removed())
    {
        let Ok(next) = config.settings(&stack.stack) else { continue };
        let changes = loosening::changes(&stack.settings, &next, engine.clock.now());
        let is_gated = stack.settings.is_gated();
        let name = stack.stack.id.as_str();
        match groups.iter_mut().find(|group| group.0 == changes && group.1 == is_gated) {
            Some((.., names)) => names.push(name),
            None if changes.is_empty() => {}
            None => groups.push((changes, is_gated, vec![name])),
        }
    }
    // Those that loosen a gated stack's rules must not be the ones that are left out.
    groups.sort_by_key(|(changes, is_gated, _)| !(*is_gated && changes.iter().any(|change| change.is_looser)));
    let mut notes: Vec<_> =
        groups.iter().map(|(changes, is_gated, names)| loosening::note(names, changes, *is_gated)).collect();
    if notes.len() > MOST_NOTES {
        notes.truncate(MOST_NOTES);
        notes.push("It changes the gates of more stacks. Read `stackturn.yaml`.".into());
    }
    Ok(notes)
}
