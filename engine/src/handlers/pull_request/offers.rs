//! `/pulumi promote`, `rollback`, `resume`, `redeploy` and `verify`. All but the last show a preview, and act when they are repeated.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault, Problem, Timestamp,
    command::{Command, Verb},
    consent::{Proposal, Yes},
    gates::PullState,
    render::{COMMENT_LIMIT, Comment, Row, offers, rest, state},
    run::{Cause, Op, Outcome, Run, RunKind, Wish},
    text::prose,
};
use stackturn_project::survey::{Stack, Survey};

use super::{
    asked::{Answer, RunCommand},
    deploy::{Step, Steps},
    round::PullRound,
    snapshot::Snapshot,
};
use crate::{
    db::pull_request::{Offered, Request as Waiting},
    services::{
        delivery::{
            plans::{Plan, Planned, Request},
            verifications,
        },
        merges, replies,
    },
};

/// Leaves room for the reply's list of results.
const PREVIEW_ROOM: usize = COMMENT_LIMIT - 20_000;

pub async fn obey(round: &mut PullRound<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let all = &asked.merged.survey;
    let mut steps = Steps::default();
    let mut done = Vec::new();
    for stack in picked(round, asked, all).await?.into_iter().filter(|stack| round.engine.covers(&stack.stack.id)) {
        match Box::pin(step(round, asked, all, stack, &mut done)).await.map_err(Fault::from) {
            Ok(step) => steps.add(stack, step),
            Err(Fault::User(problem)) => steps.add(stack, Step::LeaveOut(problem.sentence())),
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    if !done.is_empty() {
        let text = prose(&format!("▶️ {}", done.join(" ")));
        if steps.is_empty() {
            return Ok(Answer::Now(text));
        }
        round.record.reply(&format!("{}-resumed", asked.key()), text);
    }
    steps.keep_order(asked.command.confirm);
    steps.launch(round, asked).await
}

async fn picked<'a>(round: &PullRound<'_>, asked: &RunCommand<'_>, all: &'a Survey) -> Result<Vec<&'a Stack>> {
    let command = asked.command;
    let pull = &asked.merged.pull;
    if command.verb == Verb::Promote && pull.state != PullState::Merged {
        bail!(Problem::new("Only merged commits are promoted", "Comment that on a pull request that is merged."));
    }
    let mut picked = command.select(&all.stacks, |stack| &stack.stack.id)?;
    if command.verb != Verb::Promote {
        return Ok(picked);
    }
    if let Some(merged) = pull.merge_commit.as_ref().filter(|_| command.stacks.is_empty()) {
        let affected = merges::affected_by(round.engine, &asked.merged.access, merged).await?;
        picked.retain(|stack| affected.contains(&stack.stack.id));
    }
    // A project's name or a glob means those of its stacks that take promotions.
    picked.retain(|stack| stack.settings.deploy.is_promoted());
    if picked.is_empty() {
        let hint = "Name a stack that has `deploy: promote` or `deploy: tag`, as in `/pulumi promote PROJECT/STACK`.";
        bail!(Problem::new("None of these stacks takes promotions", hint));
    }
    Ok(picked)
}

/// The command's own reason, or else that of the command which asked for the preview.
fn wish(command: &Command, offered: Option<&Run>) -> Wish {
    let earlier = match offered.map(|run| &run.cause) {
        Some(Cause::Offer(offer)) => Some(&offer.wish),
        _ => None,
    };
    match (command.verb, &command.reason, earlier) {
        (Verb::Rollback, None, Some(earlier @ Wish::Rollback { .. })) => earlier.clone(),
        (Verb::Rollback, reason, _) => Wish::Rollback { reason: reason.clone().unwrap_or_default() },
        (Verb::Resume, ..) => Wish::Resume,
        (Verb::Redeploy, ..) => Wish::Redeploy,
        _ => Wish::Promote,
    }
}

async fn step(
    round: &mut PullRound<'_>,
    asked: &RunCommand<'_>,
    all: &Survey,
    stack: &Stack,
    done: &mut Vec<String>,
) -> Result<Step> {
    let engine = round.engine;
    let access = &asked.merged.access;
    let key = &asked.key();
    if asked.command.verb == Verb::Run(Op::Verify) {
        let mut draft = verifications::draft(engine, access, &stack.identity(), key, asked.actor()).await?;
        draft.run.pulls.push(round.number);
        return Ok(Step::Run(Box::new(draft)));
    }
    let offered = round.record.offers.get(&stack.identity().key()).cloned();
    let preview = engine.records.run_if_any(offered.as_ref().map(|offered| &offered.run)).await?;
    let mut commit = asked.command.sha.as_deref();
    // A job cannot look a short id up.
    if let Some(shown) =
        preview.as_ref().filter(|shown| commit.is_some_and(|start| shown.source.head.as_str().starts_with(start)))
    {
        commit = Some(shown.source.head.as_str());
    }
    let request =
        Request { access, all, stack, wish: wish(asked.command, preview.as_ref()), commit, key, actor: asked.actor() };
    let plan = match request.plan(engine).await? {
        Planned::Deploy(plan) => *plan,
        Planned::OnlyResume(pause)
            if !Yes::At(asked.comment.at).covers(Proposal::shown_since(Some(Timestamp(pause.at.0 / 1000 * 1000)))) =>
        {
            return Ok(Step::LeaveOut("It was rolled back after your comment. Read why, then comment again.".into()));
        }
        Planned::OnlyResume(pause) => {
            done.push(request.resume(engine, &pause).await?);
            return Ok(Step::Nothing);
        }
    };
    if let Some((offered, preview)) = offered.zip(preview.clone()).filter(|(_, preview)| plan.is_shown_by(preview))
        && let Some(report) = engine.records.report(&preview).await?
    {
        if !was_shown_in_time(round, asked, &offered).await? {
            return Ok(Step::LeaveOut("Its preview appeared after your comment. Read it, then comment again.".into()));
        }
        let needs_confirm = offers::next_step(&preview, &plan.offer, &report);
        let Some(mut draft) = plan.accept(&preview, &report, asked.command.confirm) else {
            return Ok(Step::LeaveOut(needs_confirm));
        };
        round.record.offers.remove(&stack.identity().key());
        if !draft.run.pulls.contains(&round.number) {
            draft.run.pulls.push(round.number);
        }
        return Ok(Step::Run(Box::new(draft)));
    }
    Ok(offer(round, asked, plan))
}

fn offer(round: &mut PullRound<'_>, asked: &RunCommand<'_>, plan: Plan) -> Step {
    // A job has only the deploy's credentials to preview with.
    if round.engine.job().is_some() && !plan.offer.objections.is_empty() && !asked.command.confirm {
        return Step::LeaveOut(format!("{} To preview it anyway, add `--confirm`.", plan.offer.objections.join(" ")));
    }
    let mut draft = plan.preview();
    draft.run.pulls.push(round.number);
    round.record.offers.insert(draft.run.stack.key(), Offered { run: draft.run.id.clone(), reply: asked.key() });
    Step::Run(Box::new(draft))
}

async fn was_shown_in_time(round: &PullRound<'_>, asked: &RunCommand<'_>, offered: &Offered) -> Result<bool> {
    let mut shown_since = round.record.shown_since(&offered.run);
    if round.engine.job().is_none() {
        shown_since = replies::sent_at(round.forge()?, &round.name, round.number, &offered.reply).await?;
    }
    Ok(Yes::At(asked.comment.at).covers(Proposal::shown_since(shown_since)))
}

/// The previews among the request's runs, for its reply, and further comments for what that has no room for.
pub fn previews(request: &Waiting, snapshot: &Snapshot) -> (String, Vec<String>) {
    let mut comment = Comment::default();
    for run in request.runs.iter().filter_map(|id| snapshot.runs.get(id)) {
        let (Some(outcome), Some(report)) = (run.outcome(), snapshot.report(run)) else { continue };
        match (&run.cause, &run.kind) {
            (Cause::Offer(offer), _) if outcome == Outcome::Succeeded => {
                comment.next.push(offers::next_step(run, offer, report))
            }
            (Cause::Offer(_), _) => {}
            (_, RunKind::Rehearsal(wanted)) if report.edit.is_some() => {
                let is_ready = |id| {
                    snapshot
                        .runs
                        .get(id)
                        .and_then(|run| snapshot.report(run))
                        .is_some_and(|other| other.edit == report.edit)
                };
                if request.runs.iter().all(is_ready) {
                    comment.next = vec![state::next_step(wanted)];
                }
            }
            _ => continue,
        }
        comment.rows.push(Row {
            reason: run.reason.clone(),
            ..Row::ended(run.stack.id.as_str(), run.op(), outcome, report.clone())
        });
    }
    if comment.rows.is_empty() {
        return Default::default();
    }
    let text = comment.render(PREVIEW_ROOM);
    let pages = rest::pages(&comment, &rest::cut_rows(&comment, &text));
    (format!("\n\n{}", text.trim_end()), pages)
}
