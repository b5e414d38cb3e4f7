//! Taking a place among a repository's review stacks, and telling them of new settings.

use anyhow::Result;
use stackturn_core::{RepoName, StackId, gates::PullRequest};

use super::post::tell_pull;
use crate::{
    Engine, Subject,
    db::review_index::{ReviewIndex, fingerprint},
    messages::Message,
};

/// Lists a review stack that is about to be created. False if its template has no room.
pub async fn take_place(
    engine: &Engine,
    repo: &RepoName,
    pull: &PullRequest,
    template: &StackId,
    max: usize,
) -> Result<bool> {
    let take = |record: &mut Option<ReviewIndex>| {
        let index = record.get_or_insert_default();
        let has_room = index.has_room(pull.number, template, max);
        let listed = index.0.entry(pull.number).or_default();
        listed.seen = fingerprint(pull);
        if has_room && !listed.templates.contains(template) {
            listed.templates.push(template.clone());
        }
        has_room
    };
    let has_room = engine.records.store.update(&repo.lower_case(), take).await?;
    engine.tasks.post(&Subject::Reviews(repo.clone()), None).await?;
    Ok(has_room)
}

/// After a push to the default branch, which may have removed a template or its `review`.
pub async fn reread_templates(engine: &Engine, repo: &RepoName) -> Result<()> {
    for number in engine.records.review_index(repo).await?.0.keys() {
        tell_pull(engine, repo, *number, Message::TemplatesChanged).await?;
    }
    Ok(())
}
