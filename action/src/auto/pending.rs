//! Previews a pull request's base where that may not be deployed, to tell the pull request's changes from older ones.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault,
    rules::pending,
    run::{Op, Outcome},
};
use stackturn_pipeline::deploy::Conclusion;
use stackturn_project::{Query, survey::Stack};

use super::{Context, Item, Work, history::History, report};
use crate::Finish;

/// For a job whose comment is out already.
pub(super) async fn add_to_comment(
    context: &Context<'_>,
    work: &Work,
    ended: &[Conclusion],
    told: &Finish,
) -> Result<()> {
    let (Some(written), Some(code), Op::Preview) = (&told.written, &work.code, work.op()) else { return Ok(()) };
    let Some(base) = &code.query.base else { return Ok(()) };
    let query = Query::at(base, &code.query.trusted);
    let mut places = Vec::new();
    for (place, (item, conclusion)) in work.items.iter().zip(ended).enumerate() {
        if conclusion.outcome == Outcome::Succeeded
            && pending::is_worth_comparing(
                &item.stack.settings,
                &item.options,
                &conclusion.report,
                item.is_deployed_here,
            )
            && !is_deployed(context, &item.stack, base, &query.trusted).await?
        {
            places.push(place);
        }
    }
    if places.is_empty() {
        return Ok(());
    }
    let survey = context.survey(&query).await?;
    let mut bases = Work::on(&survey, query);
    let mut rows = Vec::new();
    for place in places {
        let wanted = work.items[place].stack.identity();
        if let Some(stack) = survey.stacks.iter().find(|stack| stack.identity() == wanted) {
            bases.items.push(Item::new(stack, "it shows what was pending before this pull request"));
            rows.push(place);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    let mut comment = told.comment.clone();
    for (place, base) in rows.into_iter().zip(context.machine.preview_aside(&bases).await?) {
        if base.outcome == Outcome::Succeeded {
            comment.rows[place].split = pending::split(&ended[place].report, &base.report);
        }
    }
    if comment.rows.iter().any(|row| row.split.is_some()) {
        written.amend(context.forge, &context.repo, report::shown(work, ended), &comment).await?;
    }
    Ok(())
}

/// Whether nothing that affects the stack differs between `base` and its last deploy.
async fn is_deployed(context: &Context<'_>, stack: &Stack, base: &CommitSha, trusted: &CommitSha) -> Result<bool> {
    let history = History::read(context, stack).await?;
    let Some(last) = history.0.first().filter(|last| last.payload.succeeded && !last.payload.partial) else {
        return Ok(false);
    };
    let query = Query { since: vec![base.clone()], ..last.query(trusted) };
    match context.survey(&query).await.map_err(Fault::from) {
        Ok(survey) => {
            Ok(survey.stacks.iter().any(|found| found.identity() == stack.identity() && found.reason().is_none()))
        }
        Err(Fault::User(_)) => Ok(false),
        Err(Fault::Transient(error)) => Err(error),
    }
}
