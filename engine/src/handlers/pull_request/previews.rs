//! Keeps a pull request's record in step with its pull request, and starts its previews.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, RunId, StackRef,
    config::PreviewMode,
    gates::{PullRequest, PullState},
    review_stacks::Offer,
    rules::{
        preview,
        preview::{ASKED_FOR, DEPLOYED_HERE, Decision, Situation},
        review_stacks,
    },
    run::{Actor, Cause, Ending, Outcome, RunKind, Source},
    stack_record::StackRecord,
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use super::{PullRound, gate_notes};
use crate::{
    context::sources::Access,
    db::pull_request::Idle,
    services::{claims, runs, runs::draft::Trigger, stacks},
};

/// An open pull request merged into its base, as it would deploy right now. For any other, the base as it stands.
pub struct MergedPull {
    pub pull: PullRequest,
    pub access: Access,
    pub source: Source,
    pub survey: Survey,
    /// The stacks that it has claimed.
    claimed: Vec<StackRef>,
}

impl MergedPull {
    /// For a command that reads none of the pull request's code, and so works although that has conflicts.
    pub async fn without_code(round: &PullRound<'_>, pull: &PullRequest) -> Result<Self> {
        let access = round.engine.access(round.repo).await?;
        let source = stacks::source_at(&access, &access.trusted);
        let survey = stacks::on_default_branch(round.engine, &access).await?;
        Ok(Self { pull: pull.clone(), access, source, survey, claimed: Vec::new() })
    }

    pub async fn load(round: &PullRound<'_>, pull: &PullRequest) -> Result<Self> {
        let engine = round.engine;
        let access = engine.access(round.repo).await?;
        let base = engine.sources.branch_tip(&access, &pull.base_branch).await?;
        let mut source = stacks::source_at(&access, &base);
        if pull.state == PullState::Open {
            source.head = pull.head.clone();
            source.base = Some(base);
        }
        let query = Query { since: source.base.iter().cloned().collect(), ..stacks::query(&source) };
        let survey = stacks::survey_with_removed(engine, &access, &query).await?;
        let claimed = engine.records.claims(round.repo).await?.held_by(round.number);
        let mut merged = Self { pull: pull.clone(), access, source, survey, claimed };
        let gate_notes = Box::pin(gate_notes::of(engine, &merged)).await?;
        merged.survey.notes.splice(..0, gate_notes);
        Ok(merged)
    }

    /// Why the pull request affects the stack, if it does.
    pub fn reason<'a>(&self, stack: &'a Stack) -> Option<&'a str> {
        stack.reason().or(self.claimed.contains(&stack.identity()).then_some(DEPLOYED_HERE))
    }

    pub fn review_offer(&self) -> Option<Offer> {
        self.survey.review_offer(&stacks::query(&self.source), self.pull.number)
    }

    pub fn trigger(&self, kind: RunKind, key: &str, actor: Actor) -> Trigger {
        let number = self.pull.number;
        let mut key = format!("pull {number} {key}");
        // A decision that a crash undid may have stored a preview of other code under the same key.
        if kind == RunKind::Preview {
            key += &format!(" {} {:?}", self.source.head, self.source.base);
        }
        Trigger::new(key, kind, self.source.clone(), Cause::Pull { number }, actor)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.survey.notes.iter().take(50).cloned().collect();
        for claimed in &self.claimed {
            if self.survey.stacks.iter().all(|stack| stack.identity() != *claimed) {
                notes.push(preview::deployed_and_dropped(&claimed.id));
            }
        }
        notes
    }
}

/// Reads the pull request, and starts over if its head, base or state has changed.
pub async fn sync(round: &mut PullRound<'_>) -> Result<PullRequest> {
    let mut pull = round.forge()?.pull(&round.name, round.number).await?;
    let is_job = round.engine.job().is_some();
    // A job stays at the head that it has begun with. A newer one has a job of its own.
    if let Some(known) = round.record.pull.as_ref().filter(|_| is_job) {
        pull.head = known.head.clone();
    }
    let known = round.record.pull.replace(pull.clone()).filter(|known| known.state == PullState::Open);
    let records = &round.engine.records;
    if let Some(known) = known.as_ref().filter(|known| known.head != pull.head || pull.state != PullState::Open) {
        records.remove_head(round.repo, &known.head, round.number).await?;
    }
    if pull.state == PullState::Open {
        records.add_head(round.repo, &pull.head, round.number).await?;
    }
    if pull.state != PullState::Open {
        claims::release(round.engine, round.repo, round.number, None).await?;
        if known.is_some() {
            drop_previews(round, Ending::new(Outcome::Cancelled, "The pull request is no longer open.")).await?;
        }
    } else if !is_job && known.is_none_or(|known| known.head != pull.head || known.base_branch != pull.base_branch) {
        start_over(round, &pull, None).await?;
    }
    Ok(pull)
}

/// A job previews each time, and again whatever someone has asked for at this head. So running it again after
/// `/pulumi preview` gives its own check a result.
pub async fn for_event(round: &mut PullRound<'_>, head: Option<&CommitSha>) -> Result<()> {
    let mut pull = sync(round).await?;
    if pull.state != PullState::Open {
        return Ok(());
    }
    // The job's check belongs to that commit, even where GitHub's API has an older or a newer one.
    if let Some(head) = head {
        pull.head = head.clone();
    }
    round.record.pull = Some(pull.clone());
    // GitHub itself keeps the secrets from a fork's job.
    round.record.vouched = Some(pull.head.clone());
    start_over(round, &pull, Some(&pull.author)).await
}

async fn drop_previews(round: &mut PullRound<'_>, ending: Ending) -> Result<()> {
    let records = &round.engine.records;
    for run in records.runs(round.record.previews()).await? {
        records
            .edit_stack_record(&run.source.repo, &run.stack, |stack_record| stack_record.watchers.remove(&round.number))
            .await?;
        if run.ending().is_none() {
            round.record.to_stop.push((run.id, ending.clone()));
        }
    }
    for run in records.runs(round.record.reader_previews()).await? {
        if run.ending().is_none() {
            round.record.to_stop.push((run.id, ending.clone()));
        }
    }
    Ok(())
}

/// For a new head, or for the same one when someone has asked.
pub async fn start_over(round: &mut PullRound<'_>, pull: &PullRequest, asked_by: Option<&str>) -> Result<()> {
    let replaced = format!("A preview of `{}` took its place.", pull.head.short());
    drop_previews(round, Ending::new(Outcome::Superseded, replaced)).await?;
    let changes = round.engine.records.runs(round.record.changes()).await?;
    let pull_record = &mut round.record;
    let mut asked = Vec::new();
    for entry in std::mem::take(&mut pull_record.entries) {
        if asked_by.is_some() && entry.preview.is_some() {
            asked.push(entry.stack);
        }
    }
    pull_record.notes.clear();
    pull_record.errors.clear();
    pull_record.generation += 1;
    pull_record.shown.edits = 0;
    // A deploy in progress stays in sight, but its end says nothing about the new head.
    for run in changes.iter().filter(|run| run.ending().is_none()) {
        pull_record.set_change(run);
        pull_record.entry(&run.located(), &run.reason).previewed_since = true;
    }
    let merged = match MergedPull::load(round, pull).await.map_err(Fault::from) {
        Ok(merged) => merged,
        Err(Fault::Transient(error)) => return Err(error),
        Err(Fault::User(problem)) => {
            round.record.errors.push(problem.sentence());
            return Ok(());
        }
    };
    let wanted = list_stacks(round, &merged, &asked);
    let cause = format!("{} {}", pull.head, round.record.generation);
    let actor = Actor::Event(asked_by.unwrap_or(&pull.author).to_owned());
    let trigger = merged.trigger(RunKind::Preview, &cause, actor);
    start(round, &merged, &trigger, &wanted).await.map(drop)
}

/// Gives every affected stack an entry, so that the check covers them all. Returns those that are due a preview and
/// have none; their entries say that they wait until the caller starts one.
pub fn list_stacks<'a>(round: &mut PullRound<'_>, merged: &'a MergedPull, asked: &[StackRef]) -> Vec<&'a Stack> {
    take_offer(round, merged.review_offer().as_ref());
    let pull_record = &mut round.record;
    pull_record.errors.clone_from(&merged.survey.errors);
    pull_record.notes = merged.notes();
    let affected = || merged.survey.stacks.iter().filter(|stack| merged.reason(stack).is_some());
    let situation = Situation {
        untrusted_fork: pull_record.is_unvouched(&merged.pull),
        automatic: affected().filter(|stack| stack.settings.preview == PreviewMode::Auto).count(),
        max_previews: merged.survey.max_previews,
    };
    let mut wanted = Vec::new();
    for stack in &merged.survey.stacks {
        let is_asked = asked.contains(&stack.stack);
        let Some(reason) = merged.reason(stack).or(is_asked.then_some(ASKED_FOR)) else { continue };
        let entry = pull_record.entry(&stack.stack, reason);
        if entry.preview.is_some() {
            continue;
        }
        let mut decision = preview::decide(stack.settings.preview, is_asked, &situation);
        if decision == Decision::Preview {
            wanted.push(stack);
            decision = Decision::Wait(preview::waits_for_command());
        }
        entry.reason = reason.to_owned();
        entry.idle = Idle::after(decision);
    }
    wanted
}

pub async fn start(
    round: &mut PullRound<'_>,
    merged: &MergedPull,
    trigger: &Trigger,
    stacks: &[&Stack],
) -> Result<Vec<RunId>> {
    let engine = round.engine;
    let mut drafts = Vec::new();
    for stack in stacks {
        let deploys_on_merge =
            stack.settings.deploys_on_merge_into(&merged.pull.base_branch, &merged.access.default_branch);
        let watch = |stack_record: &mut StackRecord| {
            stack_record.watchers.insert(round.number);
            // The stack's first merge is then judged even if pushes reach us out of order.
            if deploys_on_merge && stack_record.newest_merge.is_none() {
                stack_record.start_gates_after(merged.source.base.as_ref().unwrap_or(&merged.source.head));
            }
        };
        // Before the preview starts, so that no deploy can slip between the two unnoticed.
        engine.records.edit_stack_record(&merged.source.repo, &stack.identity(), watch).await?;
        let entry = round.record.entry(&stack.stack, merged.reason(stack).unwrap_or(ASKED_FOR));
        let mut draft = runs::draft(engine, trigger, stack, &entry.reason).await?;
        let node = engine.records.node(&merged.source.repo, &stack.identity()).await?;
        draft.run.options.compares_secrets =
            node.has_secret_outputs && !engine.records.readers_of(&node).await?.is_empty();
        let replaced = entry.preview.replace(draft.run.id.clone());
        entry.idle = None;
        entry.outdated = false;
        entry.previewed_since = true;
        if let Some(old) = replaced.filter(|old| *old != draft.run.id) {
            round.record.to_stop.push((old, Ending::new(Outcome::Superseded, "A newer preview took its place.")));
        }
        drafts.push(draft);
    }
    let ids = runs::store_together(&engine.records, drafts).await?;
    round.record.to_start.extend(ids.iter().cloned());
    round.record.shown.edits = 0;
    Ok(ids)
}

/// The check's "Re-run" button.
pub async fn rerun(round: &mut PullRound<'_>, by: &str, commit: &CommitSha, delivery: &str) -> Result<()> {
    if !round.record.first_time(delivery) || !round.forge()?.can_write(&round.name, by).await? {
        return Ok(());
    }
    let generation = round.record.generation;
    let pull = sync(round).await?;
    if pull.state == PullState::Open && pull.head == *commit && generation == round.record.generation {
        round.record.shown.check_digest.clear();
        review_stacks::retry_failed(&mut round.record.reviews.all);
        start_over(round, &pull, Some(by)).await?;
    }
    Ok(())
}

pub fn take_offer(round: &mut PullRound<'_>, offer: Option<&Offer>) {
    if round.engine.job().is_none_or(|job| job.keeps_review_stacks()) {
        review_stacks::take_offer(&mut round.record.reviews.all, offer, round.repo, round.number);
    }
}
