//! Pushes to a deploy branch. Whichever push prompts it, what deploys is the branch's present tip.

mod audience;
mod broken_settings;

use crate::context::sources::Access;
use crate::services::post::wake_promotions;
use stackturn_project::git::Outage;
use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use stackturn_core::{CommitSha, Fault, RepoName, RunId, rules::merge, run::Actor, stack_record::StackRecord};
use stackturn_github::{ORDER_LAG, webhook::Event};
use stackturn_project::Query;
use stackturn_tasks::Next;

use crate::{
    Engine, Message,
    context::host::Trouble,
    db::pull_request,
    services::{
        drift_turns,
        merges::{add_pulls, show_runs, trigger},
        runs,
        runs::draft::Draft,
        stack_index, stacks,
    },
};
use audience::{Push, Unexplained};
use stackturn_core::gates::PullState;
use stackturn_core::run::Frozen;

/// What a push deploys.
#[derive(Default)]
struct Plan {
    drafts: Vec<Draft>,
    /// Runs that an earlier round or a later push has made for the same tip.
    under_way: Vec<RunId>,
    errors: Vec<String>,
}

pub(crate) async fn reconcile_branch(
    engine: &Engine,
    repo: &RepoName,
    branch: &str,
    inbox: &[Message],
) -> Result<Next> {
    for message in inbox {
        let Message::Event(Event::Push { before, after, by, .. }, _) = message else { continue };
        let mut push = Push::new(repo, branch, before.as_ref(), after);
        match plan(engine, &mut push, by).await.map_err(Fault::from) {
            Ok(plan) => carry_out(engine, &push, plan).await?,
            Err(Fault::Transient(error)) => return Err(error),
            Err(Fault::User(problem)) => {
                carry_out(engine, &push, Plan { errors: vec![problem.sentence()], ..Plan::default() }).await?;
            }
        }
    }
    audience::look_again(engine, repo, branch).await
}

async fn plan(engine: &Engine, push: &mut Push<'_>, by: &str) -> Result<Plan> {
    let sources = &engine.sources;
    let access = engine.access(push.repo).await?;
    let config = match sources.repos.config(&access.remote, &access.trusted).await.map_err(Fault::from) {
        Ok(config) => config,
        Err(Fault::User(problem)) => {
            if push.branch == access.default_branch && *push.after == access.trusted {
                Box::pin(broken_settings::tell(engine, &access, push, by, &problem)).await?;
            }
            return Err(problem.into());
        }
        Err(Fault::Transient(error)) => return Err(error),
    };
    if push.branch == access.default_branch {
        stack_index::keep_current(engine, &access).await?;
        crate::services::review_stacks::reread_templates(engine, push.repo).await?;
        drift_turns::after_push(engine, push.repo, &access, &config).await?;
    }
    if config.may_promote_from(push.branch, &access.default_branch) {
        wake_promotions(engine, &access.remote.repo).await?;
    }
    if !config.may_deploy_from(push.branch, &access.default_branch) {
        return Ok(Plan::default());
    }
    let repo = &access.remote.repo;
    let tip = sources.branch_tip(&access, push.branch).await?;
    // A job's store has only the stacks that have been asked for by name.
    if engine.job().is_some() {
        for stack in sources.repos.survey(&access.remote, &Query::at(&tip, &access.trusted)).await?.stacks {
            if stack.settings.deploys_on_merge_into(push.branch, &access.default_branch) {
                engine.records.stack_record(repo, &stack.identity()).await?;
            }
        }
    }
    let stack_records = engine.records.stack_records(repo, "").await?;
    let mut since: Vec<_> = stack_records
        .iter()
        .filter_map(|stack_record| Some(stack_record.newest_merge.as_ref()?.commit.clone()))
        .collect();
    since.sort();
    since.dedup();
    let before = Box::pin(start_of(engine, &access, push)).await?;
    since.splice(..0, before.clone());
    let query = Query { head: tip.clone(), base: None, trusted: access.trusted.clone(), since };
    let mut survey = sources.repos.survey(&access.remote, &query).await?;
    stacks::follow_moves(&mut survey.stacks, &stack_records);
    survey.stacks.retain(|stack| stack.settings.deploys_on_merge_into(push.branch, &access.default_branch));
    if survey.stacks.is_empty() && survey.errors.is_empty() {
        return Ok(Plan::default());
    }
    let changed = survey.stacks.iter().filter(|stack| stack.reasons.iter().any(Option::is_some)).count();
    push.find_pulls(engine, &access, if changed > 1 { ORDER_LAG } else { Duration::ZERO }).await?;
    let mut references = pull_request::previewed_references(&engine.records, push.repo, &push.pulls).await?;

    let stack_records: BTreeMap<_, _> =
        stack_records.iter().map(|stack_record| (&stack_record.stack, stack_record)).collect();

    let mut plan = Plan { errors: survey.errors, ..Plan::default() };
    for stack in &survey.stacks {
        let identity = stack.identity();
        let new_record = StackRecord::new(repo, &identity);
        let stack_record = stack_records.get(&identity).copied().unwrap_or(&new_record);
        let changed_since = |commit: &CommitSha| stack.reason_since(&query, commit);
        let changed_by_push = before.as_ref().map_or(Some("the branch is new".into()), changed_since);
        let is_under_way = is_under_way(engine, stack_record, &tip).await?;
        let changed_since_deploy = match &stack_record.newest_merge {
            Some(last) if !is_under_way => changed_since(&last.commit),
            _ => changed_by_push.clone(),
        };
        let changed_by = stack_record.changed_by.as_ref();
        let facts = merge::Push {
            changed_by_push,
            changed_since_deploy,
            has_stopped: stack_record.is_behind_its_branch(),
            is_deployed_by_its_pull: changed_by.is_some_and(|change| push.pulls.contains(&change.number)),
            is_put_off: is_put_off(engine, stack_record).await?,
        };
        let Some(reason) = merge::reason_to_deploy(facts) else { continue };
        match &stack_record.newest_merge {
            Some(newest) if is_under_way => {
                plan.under_way.push(newest.run.clone());
                continue;
            }
            Some(newest) if sources.repos.is_ahead(&access.remote, &newest.commit, &tip).await? => continue,
            Some(_) => {}
            None => {
                if let Some(before) = &before {
                    engine
                        .records
                        .edit_stack_record(repo, &identity, |stack_record| stack_record.start_gates_after(before))
                        .await?;
                }
            }
        }
        let trigger = trigger(&access, stack_record, push.branch, &tip, Actor::Event(by.to_owned()));
        let mut draft = runs::draft(engine, &trigger, stack, &reason).await?;
        draft.run.pulls = inherited_pulls(engine, stack_record, &push.pulls).await?;
        draft.references = references.remove(&identity).unwrap_or_default();
        plan.drafts.push(draft);
    }
    Ok(plan)
}

/// The commit from which the push's changes count. One that mends `stackturn.yaml` also brings what that has kept back.
async fn start_of(engine: &Engine, access: &Access, push: &Push<'_>) -> Result<Option<CommitSha>> {
    let Some(before) = push.before.filter(|_| push.branch == access.default_branch) else {
        return Ok(push.before.cloned());
    };
    let last_good = match engine.sources.repos.readable_config(&access.remote, before).await {
        Ok(None) => broken_settings::last_good(engine, access, before).await?,
        Err(error) if error.is::<Outage>() => return Err(error),
        // After a forced push the commit may be gone, which the survey deals with.
        Ok(Some(_)) | Err(_) => None,
    };
    Ok(Some(last_good.unwrap_or(before.clone())))
}

/// A server has a run that waits for either of these.
async fn is_put_off(engine: &Engine, stack_record: &StackRecord) -> Result<bool> {
    let (Some(_), Some(key)) = (engine.job(), &stack_record.repo.github) else { return Ok(false) };
    let newest = engine.records.newest_merge_run(stack_record).await?;
    if newest.is_some_and(|run| run.frozen == Some(Frozen::Now)) {
        return Ok(true);
    }
    let Some(change) = &stack_record.changed_by else { return Ok(false) };
    let (forge, name) = engine.github(key).await?;
    Ok(forge.pull(&name, change.number).await?.state != PullState::Open)
}

/// Whether the stack's newest merge deploy is that of `tip`. A job that is run again repeats one that has ended.
async fn is_under_way(engine: &Engine, stack_record: &StackRecord, tip: &CommitSha) -> Result<bool> {
    let Some(newest) = stack_record.newest_merge.as_ref().filter(|newest| newest.commit == *tip) else {
        return Ok(false);
    };
    if engine.job().is_none() {
        return Ok(true);
    }
    Ok(engine.records.run(&newest.run).await?.is_some_and(|run| run.ending().is_none()))
}

async fn carry_out(engine: &Engine, push: &Push<'_>, plan: Plan) -> Result<()> {
    let records = &engine.records;
    for error in &plan.errors {
        engine.report(Trouble::Failure, &format!("Not all of {} deploys. {error}", push.branch));
    }
    let mut ids = plan.under_way;
    ids.extend(runs::store_together(records, plan.drafts).await?);
    for id in &ids {
        add_pulls(engine, id, &push.pulls).await?;
        runs::start(engine, id).await?;
        let Some(run) = records.run(id).await? else { continue };
        // A release of an older commit has taken the same place in the sequence. The next round takes the next.
        let stack_record = records.stack_record(&run.source.repo, &run.stack).await?;
        ensure!(
            stack_record.superseding(&run).is_none() || run.is_left,
            "another deploy of `{}` came at the same moment",
            run.stack.id
        );
    }
    show_runs(engine, push.repo, &ids).await?;
    audience::show_errors(engine, push, &plan.errors).await?;
    if push.pulls.is_empty() && !(ids.is_empty() && plan.errors.is_empty()) {
        Unexplained::remember(engine, push, ids, plan.errors).await?;
    }
    Ok(())
}

/// A deploy that takes the place of one that has not happened also reports to that one's pull requests.
async fn inherited_pulls(engine: &Engine, stack_record: &StackRecord, own: &[u64]) -> Result<Vec<u64>> {
    let mut pulls = own.to_vec();
    if let Some(earlier) = engine.records.newest_merge_run(stack_record).await?
        && audience::is_left_to_successor(&earlier)
        && !earlier.kind.is_undo()
    {
        pulls.extend(earlier.pulls.into_iter().filter(|number| !own.contains(number)).take(20));
    }
    Ok(pulls)
}
