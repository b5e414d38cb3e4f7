//! Under the lock: whether a run may still go ahead, given the claims, the settings and the gates as they are now.

use anyhow::{Context, Result};
use stackturn_core::{
    Fault, Problem, RepoName, StackRef,
    config::{Requirement, Settings},
    freeze::Freeze,
    gates,
    gates::{Intent, PullRequest},
    rules::{
        access,
        approval::Subject,
        authorize,
        authorize::Gates,
        lifecycle, merge,
        merge::Clearance,
        operator,
        operator::Need,
        recheck,
        recheck::{Moment, refused},
        repair,
        repair::Situation,
        review_stacks, rollback,
    },
    run::{Cause, Ending, Frozen, Op, Outcome, Passed, Run, Source, State},
    stack_record::StackRecord,
};
use stackturn_github::Forge;
use stackturn_project::Query;

use super::{
    approvals::Approvals,
    drift_checks, freezes,
    graph::destroys,
    in_force, operator_rules,
    post::{reread_pull, wake_run},
    runs::{block::superseded_by, gates::arrivals, in_job},
    stacks,
};
use crate::{
    Engine,
    context::sources::Access,
    services::{delivery, runs::gates::judged_by, state},
};

const NO_RULE: &str = "Stackturn has no rule for such a run, which is a bug of its own. Please report it.";

pub async fn under_lock(engine: &Engine, run: &Run, moment: Moment) -> Result<Option<Ending>> {
    let Some(gates) = authorize::gates(&run.kind, &run.cause, &run.actor) else {
        return Ok(Some(refused(NO_RULE)));
    };
    if let Some(ending) = Box::pin(operator_rules::start_over_if_changed(engine, run)).await? {
        return Ok(Some(ending));
    }
    // A review stack is its pull request's own, so it has no claim, no merges and no gates of the repository's.
    match gates {
        Gates::Teardown => return Ok(None),
        Gates::ReviewDeploy { number } => {
            note_templates_accepted(engine, run, number).await?;
            let (forge, name) = github_of(engine, run).await?;
            return Ok(review_stacks::recheck(&run.source.head, &forge.pull(&name, number).await?));
        }
        _ => {}
    }
    if let Some(job) = engine.job() {
        job.recall_again(&run.stack).await?;
    }
    let stack_record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    if let Some(newer) = stack_record.superseding(run) {
        return Ok(Some(superseded_by(run, newer)));
    }
    if let Some(ending) = in_job::overtaken(engine, run).await? {
        return Ok(Some(ending));
    }
    if let Some(why) = claim_refusal(engine, run, &stack_record).await?.or(rollback::paused(run, &stack_record)) {
        return Ok(Some(refused(&why)));
    }
    if let Some(why) = state::gates::open_move(engine, run, &stack_record).await? {
        return Ok(Some(refused(&why)));
    }
    match Box::pin(against_settings(engine, run, gates, &stack_record, moment)).await.map_err(Fault::from) {
        Ok(ending) => Ok(ending),
        Err(Fault::User(problem)) => Ok(Some(refused(&problem.sentence()))),
        Err(Fault::Transient(error)) => Err(error),
    }
}

/// A review stack is judged by its template's policy, and so has the findings that were accepted for that.
async fn note_templates_accepted(engine: &Engine, run: &Run, number: u64) -> Result<()> {
    let Some(id) = run.stack.id.template_for(number).filter(|_| !run.settings.policy.packs.is_empty()) else {
        return Ok(());
    };
    let accepted = engine.records.accepted(&run.source.repo, &StackRef { id, dir: run.stack.dir.clone() }).await?;
    let passed = Passed { accepted, ..Passed::default() };
    engine.records.edit_run(&run.id, |run| run.passed = Some(passed.clone())).await.map(drop)
}

pub(super) async fn claim_refusal(engine: &Engine, run: &Run, stack_record: &StackRecord) -> Result<Option<String>> {
    let Some(repo) = &run.source.repo.github else { return Ok(None) };
    let holder = engine.records.claims(repo).await?.holder(&run.stack);
    let last = engine.records.run_if_any(stack_record.last_deploy.as_ref().map(|deploy| &deploy.run)).await?;
    Ok(recheck::claim_refusal(run.op(), &run.cause, holder, last.as_ref().map(|last| &last.cause)))
}

fn github_key(run: &Run) -> Result<&RepoName> {
    run.source.repo.github.as_ref().context("the run's repository is not on GitHub")
}

pub(super) async fn github_of<'a>(engine: &'a Engine, run: &Run) -> Result<(&'a dyn Forge, RepoName)> {
    engine.github(github_key(run)?).await
}

/// `require`, and `allow` for whoever has asked. Each of `rules` must let them.
pub(super) async fn person_refusal(
    engine: &Engine,
    run: &Run,
    asked: Asked<'_>,
    rules: &[&Settings],
    passed: &mut Passed,
) -> Result<Option<String>> {
    let (forge, name) = github_of(engine, run).await?;
    let (person, approvals) = tokio::try_join!(
        stackturn_github::actor(forge, &name, run.actor.name(), rules),
        Approvals::load(engine, github_key(run)?, asked.pull, rules)
    )?;
    let facts = approvals.for_stack(&run.stack, asked.subject);
    passed.approved_by = facts.approvers();
    passed.approvals.clone_from(&facts.approvals);
    Ok(rules.iter().find_map(|settings| gates::refusal(settings, asked.intent, asked.pull, &person, &facts)))
}

#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub pull: &'a PullRequest,
    pub intent: Intent,
    pub subject: Subject,
}

/// What an approval must have been about, to count for the run of an open pull request.
async fn subject(engine: &Engine, access: &Access, run: &Run, present: &Settings) -> Result<Subject> {
    let (Some(consent), Some(base)) = (run.kind.consent(), &run.source.base) else { return Ok(Subject::Change) };
    if consent.only_shows || !present.require.contains(&Requirement::Approved) {
        return Ok(Subject::Change);
    }
    let query = Query { since: vec![base.clone()], ..stacks::query(&run.source) };
    let survey = engine.sources.repos.survey(&access.remote, &query).await?;
    let located = run.located();
    if survey.stacks.iter().any(|stack| stack.stack == located && stack.is_changed()) {
        return Ok(Subject::Change);
    }
    Ok(Subject::Run { shown_since: consent.shown_since })
}

async fn against_settings(
    engine: &Engine,
    run: &Run,
    gates: Gates<'_>,
    stack_record: &StackRecord,
    moment: Moment,
) -> Result<Option<Ending>> {
    let access = engine.access_to(&run.source.repo).await?;
    let present = match &run.cause {
        Cause::Removal { .. } => stacks::present_settings(engine, &access, &run.stack).await?,
        _ => present_settings(engine, &access, run).await?,
    };
    let in_force = Box::pin(in_force::rules(engine, &access, &run.stack, &present)).await?;
    let present = in_force.settings.clone();
    if let (Gates::Merge { .. }, Some(pending)) = (gates, &in_force.pending) {
        return Ok(Some(Ending::new(Outcome::Held, merge::hold(&present, std::slice::from_ref(&pending.why)))));
    }
    let mut passed = Passed::default();
    let refusal = match gates {
        Gates::PullRequest { number, .. } => {
            pull_refusal(engine, &access, run, stack_record, &present, number, &mut passed).await?
        }
        Gates::Merge { branch, .. } => recheck::merge_refusal(&present, branch, &access.default_branch),
        Gates::Removal { branch, .. } | Gates::EmptyRemoval { branch }
            if stacks::is_on_branch(engine, &access, branch, &run.stack.id).await? =>
        {
            Some(lifecycle::is_back(branch))
        }
        Gates::Removal { number, .. } => removal_refusal(engine, run, &present, number, &mut passed).await?,
        Gates::EmptyRemoval { .. } => recheck::submission_refusal(&present, &present),
        Gates::Repair { login } => repair_refusal(engine, run, stack_record, &present, login).await?,
        Gates::Recovery { login } => recovery_refusal(engine, run, &present, login, &mut passed).await?,
        Gates::Promotion { .. } => Box::pin(delivery::gates::promotion_refusal(engine, &access, run, &present)).await?,
        Gates::Rollback { from: last } | Gates::Verification { deploy: last } => {
            delivery::gates::refusal_after(engine, run, &present, last).await?
        }
        Gates::Follow { from } => delivery::gates::follow_refusal(engine, run, &present, from).await?,
        Gates::Edit { .. } => Box::pin(state::gates::refusal(engine, &access, run, &mut passed)).await?,
        Gates::Token => {
            recheck::submission_refusal(&present, &run.settings).or(recheck::submitted_up_refusal(run.op(), &present))
        }
        Gates::ReviewDeploy { .. } | Gates::Teardown => Some(NO_RULE.into()),
    };
    if let Some(why) = refusal.or(present.enforced.refusal.clone()) {
        return Ok(Some(refused(&in_force.explain(why))));
    }
    if let Some(why) = in_job::rerun_refusal(engine, run, &present).await? {
        return Ok(Some(refused(&why)));
    }
    // A merge or a promotion has passed these same gates before its build, and always asks again before it changes anything.
    if moment == Moment::AfterPreview || present != run.settings {
        let arrivals = arrivals(engine, run, &present).await?;
        passed.approvals.extend(merge::approvals(&arrivals));
        if let Clearance::Held(why) = merge::clearance(&judged_by(run, &present), &arrivals) {
            return Ok(Some(Ending::new(Outcome::Held, why)));
        }
    }
    if let Some(freeze) = freezes::binding(engine, run, &present).await? {
        if matches!(run.cause, Cause::Merge { .. }) {
            if engine.job().is_some() {
                return in_job::put_off(engine, run, &freeze).await.map(Some);
            }
            wait_again(engine, run, &present, &freeze).await?;
        }
        return Ok(Some(refused(&freeze.refusal())));
    }
    if moment == Moment::AfterPreview {
        if let Some(ending) = Box::pin(destroys::held(engine, run)).await? {
            return Ok(Some(ending));
        }
        state::endings::open_move(engine, run).await?;
    }
    passed.is_past_freeze = freezes::is_in_force(engine, run, &present).await?;
    passed.gates = authorize::passed(gates, run, &present);
    if !run.settings.policy.packs.is_empty() {
        passed.accepted = engine.records.accepted(&run.source.repo, &run.stack).await?;
    }
    engine.records.edit_run(&run.id, |run| run.passed = Some(passed.clone())).await?;
    Ok(None)
}

/// Takes a merge deploy away from its worker, whose ending then counts for nothing, to wait for the freeze's end.
async fn wait_again(engine: &Engine, run: &Run, present: &Settings, freeze: &Freeze) -> Result<()> {
    let wait = |stored: &mut Run| {
        if stored.attempts == run.attempts && matches!(stored.state, State::Running(_)) && stored.stop.is_none() {
            stored.state = State::Waiting { on: Some(freeze.wait()) };
            stored.frozen = Some(Frozen::Now);
            stored.settings.freeze.clone_from(&present.freeze);
        }
    };
    engine.records.edit_run(&run.id, wait).await?;
    wake_run(engine, &run.id).await
}

async fn present_settings(engine: &Engine, access: &Access, run: &Run) -> Result<Settings> {
    if access.trusted == run.source.trusted && access.remote.rules.version == run.settings.enforced.version {
        return Ok(run.settings.clone());
    }
    let source = Source { trusted: access.trusted.clone(), ..run.source.clone() };
    let survey = engine.sources.repos.survey(&access.remote, &stacks::query(&source)).await?;
    let located = run.located();
    let stack = survey.stacks.into_iter().find(|stack| stack.stack == located);
    let gone = || Problem::new("The default branch's settings no longer include this stack", "Check `stackturn.yaml`.");
    Ok(stack.ok_or_else(gone)?.settings)
}

/// The claim has been checked already.
async fn repair_refusal(
    engine: &Engine,
    run: &Run,
    stack_record: &StackRecord,
    present: &Settings,
    login: Option<&str>,
) -> Result<Option<String>> {
    if drift_checks::is_outdated(run, stack_record) {
        return Ok(Some(repair::deployed_meanwhile()));
    }
    let is_automatic = run.kind.is_automatic_repair();
    let refusal = repair::refusal(present, Situation { claim: None, has_deployed_code: true }, is_automatic);
    let (None, Some(repo), Some(login)) = (&refusal, &run.source.repo.github, login) else {
        return Ok(refusal);
    };
    let (forge, name) = engine.github(repo).await?;
    Ok(gates::actor_refusal(present, &stackturn_github::actor(forge, &name, login, &[present]).await?))
}

/// For `recover` from the dashboard. Its first pull request is the one that `require` is about.
async fn recovery_refusal(
    engine: &Engine,
    run: &Run,
    present: &Settings,
    login: &str,
    passed: &mut Passed,
) -> Result<Option<String>> {
    let (forge, name) = github_of(engine, run).await?;
    let Some(number) = run.pulls.first() else {
        let actor = stackturn_github::actor(forge, &name, login, &[present]).await?;
        return Ok(operator::refusal(Need::Maintain(None), present, &actor));
    };
    let pull = forge.pull(&name, *number).await?;
    let intent = access::intent(run.op(), run.source.base.is_some(), present, &pull);
    person_refusal(engine, run, Asked { pull: &pull, intent, subject: Subject::Change }, &[present], passed).await
}

async fn pull_refusal(
    engine: &Engine,
    access: &Access,
    run: &Run,
    stack_record: &StackRecord,
    present: &Settings,
    number: u64,
    passed: &mut Passed,
) -> Result<Option<String>> {
    let repo = github_key(run)?;
    let (forge, name) = engine.github(repo).await?;
    let pull = forge.pull(&name, number).await?;
    let runs_its_code = run.source.base.is_some();
    if runs_its_code && pull.head != run.source.head {
        reread_pull(engine, repo, number).await?;
        return Ok(Some(gates::moved(&run.source.head, &pull.head)));
    }
    let intent = access::intent(run.op(), runs_its_code, present, &pull);
    let asked = Asked { pull: &pull, intent, subject: subject(engine, access, run, present).await? };
    if let Some(why) = person_refusal(engine, run, asked, &[present], passed).await? {
        return Ok(Some(why));
    }
    if run.op() == Op::Up
        && let Some(merged) = &stack_record.last_merge
        && let Some(base) = &run.source.base
        && !engine.sources.repos.includes(&access.remote, base, &merged.commit).await?
    {
        return Ok(Some(recheck::would_undo(&merged.commit)));
    }
    Ok(None)
}

/// The stack's settings from before the merge count, and so do those that the default branch still has for its name.
async fn removal_refusal(
    engine: &Engine,
    run: &Run,
    present: &Settings,
    number: u64,
    passed: &mut Passed,
) -> Result<Option<String>> {
    let (forge, name) = github_of(engine, run).await?;
    let pull = forge.pull(&name, number).await?;
    let asked = Asked { pull: &pull, intent: Intent::Maintain, subject: Subject::Change };
    person_refusal(engine, run, asked, &[&run.settings, present], passed).await
}
