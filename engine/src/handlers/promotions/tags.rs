//! Which pushed tags a stack takes.

use anyhow::Result;
use stackturn_core::{
    CommitSha,
    audit::{Action, Entry, Via},
    run::Op,
    stack_record::{StackRecord, Tagged},
};
use stackturn_github::webhook::Event;

use crate::{Engine, Trouble, services::delivery::chain::Chain};

/// Makes the tag the stack's next one, if it is fit for that, and returns whether it has.
pub(super) async fn take(engine: &Engine, chain: &mut Chain<'_>, event: &Event) -> Result<bool> {
    let Event::Tag { name, commit: pushed, is_new, by } = event else { return Ok(false) };
    if !chain.settings.deploys_tag(name) {
        return Ok(false);
    }
    let Some(commit) = engine.sources.repos.tag(&chain.access.remote, name).await? else { return Ok(false) };
    let tag = Tagged { name: name.clone(), commit, by: by.clone() };
    if chain.record.tagged.as_ref() == Some(&tag) {
        return Ok(true);
    }
    let repo = &chain.access.remote.repo;
    if let Some(why) = objection(engine, chain, &tag, pushed.as_ref(), *is_new).await? {
        let detail = format!("The tag `{name}` deploys nothing. {why}");
        engine.report(Trouble::Warning, &format!("`{}`: {detail}", chain.record.stack.id));
        let entry = Entry {
            repo: Some(repo.key()),
            stack: Some(chain.record.stack.id.to_string()),
            op: Some(Op::Up),
            commit: Some(tag.commit),
            detail,
            ..engine.new_entry(Action::Refusal, by, Via::Automatic)
        };
        return engine.records.audit(&entry).await.map(|()| false);
    }
    let note = |record: &mut StackRecord| record.tagged = Some(tag.clone());
    engine.records.edit_stack_record(repo, &chain.record.stack, note).await?;
    chain.record.tagged = Some(tag);
    Ok(true)
}

async fn objection(
    engine: &Engine,
    chain: &Chain<'_>,
    tag: &Tagged,
    pushed: Option<&CommitSha>,
    is_new: bool,
) -> Result<Option<String>> {
    // A tag that is deleted and pushed again looks new to GitHub.
    let mut known: Vec<_> =
        chain.own_deploys().iter().filter_map(|past| Some((past.tag.as_ref()?, &past.commit))).collect();
    known.extend(chain.record.tagged.as_ref().map(|earlier| (&earlier.name, &earlier.commit)));
    let was_elsewhere = known.iter().any(|(name, commit)| **name == tag.name && **commit != tag.commit);
    if !is_new || was_elsewhere || pushed.is_some_and(|pushed| *pushed != tag.commit) {
        return Ok(Some("It was moved. Push a new one.".into()));
    }
    if let Some(why) = chain.unfitness(&tag.commit).await? {
        return Ok(Some(why));
    }
    match chain.tag() {
        Some(newest) if engine.sources.repos.is_ahead(&chain.access.remote, &newest.commit, &tag.commit).await? => {
            Ok(Some(format!("It is older than `{}`.", newest.name)))
        }
        _ => Ok(None),
    }
}
