//! Keeps a board in step with its pull request, and starts its previews.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, RunId, StackRef,
    config::PreviewMode,
    gates::{PullRequest, PullState},
    lane::Lane,
    review_stacks::Offer,
    rules::{
        preview,
        preview::{ASKED_FOR, DEPLOYED_HERE, Decision, Situation},
        review_stacks,
    },
    run::{Actor, Cause, Ending, Outcome, RunKind, Source},
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use super::OpenBoard;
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
    pub async fn load(open: &OpenBoard<'_>, pull: &PullRequest) -> Result<Self> {
        let engine = open.engine;
        let access = engine.access(open.repo).await?;
        let base = engine.sources.branch_tip(&access, &pull.base_branch).await?;
        let mut source = stacks::source_at(&access, &base);
        if pull.state == PullState::Open {
            source.head = pull.head.clone();
            source.base = Some(base);
        }
        let query = Query { since: source.base.iter().cloned().collect(), ..stacks::query(&source) };
        let survey = stacks::survey_with_removed(engine, &access, &query).await?;
        let claimed = engine.records.claims(open.repo).await?.held_by(open.number);
        Ok(Self { pull: pull.clone(), access, source, survey, claimed })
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
pub async fn sync(open: &mut OpenBoard<'_>) -> Result<PullRequest> {
    let mut pull = open.forge()?.pull(&open.name, open.number).await?;
    let is_job = open.engine.job().is_some();
    // A job stays at the head that it has begun with. A newer one has a job of its own.
    if let Some(known) = open.board.pull.as_ref().filter(|_| is_job) {
        pull.head = known.head.clone();
    }
    let known = open.board.pull.replace(pull.clone()).filter(|known| known.state == PullState::Open);
    let records = &open.engine.records;
    if let Some(known) = known.as_ref().filter(|known| known.head != pull.head || pull.state != PullState::Open) {
        records.remove_head(open.repo, &known.head, open.number).await?;
    }
    if pull.state == PullState::Open {
        records.add_head(open.repo, &pull.head, open.number).await?;
    }
    if pull.state != PullState::Open {
        claims::release(open.engine, open.repo, open.number, None).await?;
        if known.is_some() {
            drop_previews(open, Ending::new(Outcome::Cancelled, "The pull request is no longer open.")).await?;
        }
    } else if !is_job && known.is_none_or(|known| known.head != pull.head || known.base_branch != pull.base_branch) {
        start_over(open, &pull, None).await?;
    }
    Ok(pull)
}

/// A job previews each time, and again whatever someone has asked for at this head. So running it again after
/// `/pulumi preview` gives its own check a result.
pub async fn for_event(open: &mut OpenBoard<'_>, head: Option<&CommitSha>) -> Result<()> {
    let mut pull = sync(open).await?;
    if pull.state != PullState::Open {
        return Ok(());
    }
    // The job's check belongs to that commit, even where GitHub's API has an older or a newer one.
    if let Some(head) = head {
        pull.head = head.clone();
    }
    open.board.pull = Some(pull.clone());
    // GitHub itself keeps the secrets from a fork's job.
    open.board.vouched = Some(pull.head.clone());
    start_over(open, &pull, Some(&pull.author)).await
}

async fn drop_previews(open: &mut OpenBoard<'_>, ending: Ending) -> Result<()> {
    let records = &open.engine.records;
    for run in records.runs(open.board.previews()).await? {
        records.edit_lane(&run.source.repo, &run.stack, |lane| lane.watchers.remove(&open.number)).await?;
        if run.ending().is_none() {
            open.board.to_stop.push((run.id, ending.clone()));
        }
    }
    Ok(())
}

/// For a new head, or for the same one when someone has asked.
pub async fn start_over(open: &mut OpenBoard<'_>, pull: &PullRequest, asked_by: Option<&str>) -> Result<()> {
    let replaced = format!("A preview of `{}` took its place.", pull.head.short());
    drop_previews(open, Ending::new(Outcome::Superseded, replaced)).await?;
    let changes = open.engine.records.runs(open.board.changes()).await?;
    let board = &mut open.board;
    let mut asked = Vec::new();
    for entry in std::mem::take(&mut board.entries) {
        if asked_by.is_some() && entry.preview.is_some() {
            asked.push(entry.stack);
        }
    }
    board.notes.clear();
    board.errors.clear();
    board.generation += 1;
    board.shown.edits = 0;
    // A deploy in progress stays in sight, but its end says nothing about the new head.
    for run in changes.iter().filter(|run| run.ending().is_none()) {
        board.set_change(run);
        board.entry(&run.located(), &run.reason).previewed_since = true;
    }
    let merged = match MergedPull::load(open, pull).await.map_err(Fault::from) {
        Ok(merged) => merged,
        Err(Fault::Transient(error)) => return Err(error),
        Err(Fault::User(problem)) => {
            open.board.errors.push(problem.sentence());
            return Ok(());
        }
    };
    let wanted = list_stacks(open, &merged, &asked);
    let cause = format!("{} {}", pull.head, open.board.generation);
    let actor = Actor::Event(asked_by.unwrap_or(&pull.author).to_owned());
    let trigger = merged.trigger(RunKind::Preview, &cause, actor);
    start(open, &merged, &trigger, &wanted).await.map(drop)
}

/// Gives every affected stack an entry, so that the check covers them all. Returns those that are due a preview and
/// have none; their entries say that they wait until the caller starts one.
pub fn list_stacks<'a>(open: &mut OpenBoard<'_>, merged: &'a MergedPull, asked: &[StackRef]) -> Vec<&'a Stack> {
    take_offer(open, merged.review_offer().as_ref());
    let board = &mut open.board;
    board.errors.clone_from(&merged.survey.errors);
    board.notes = merged.notes();
    let affected = || merged.survey.stacks.iter().filter(|stack| merged.reason(stack).is_some());
    let situation = Situation {
        untrusted_fork: board.is_unvouched(&merged.pull),
        automatic: affected().filter(|stack| stack.settings.preview == PreviewMode::Auto).count(),
        max_previews: merged.survey.max_previews,
    };
    let mut wanted = Vec::new();
    for stack in &merged.survey.stacks {
        let is_asked = asked.contains(&stack.stack);
        let Some(reason) = merged.reason(stack).or(is_asked.then_some(ASKED_FOR)) else { continue };
        let entry = board.entry(&stack.stack, reason);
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
    open: &mut OpenBoard<'_>,
    merged: &MergedPull,
    trigger: &Trigger,
    stacks: &[&Stack],
) -> Result<Vec<RunId>> {
    let engine = open.engine;
    let mut drafts = Vec::new();
    for stack in stacks {
        let deploys_on_merge =
            stack.settings.deploys_on_merge_into(&merged.pull.base_branch, &merged.access.default_branch);
        let watch = |lane: &mut Lane| {
            lane.watchers.insert(open.number);
            // The stack's first merge is then judged even if pushes reach us out of order.
            if deploys_on_merge && lane.newest_merge.is_none() {
                lane.start_gates_after(merged.source.base.as_ref().unwrap_or(&merged.source.head));
            }
        };
        // Before the preview starts, so that no deploy can slip between the two unnoticed.
        engine.records.edit_lane(&merged.source.repo, &stack.identity(), watch).await?;
        let entry = open.board.entry(&stack.stack, merged.reason(stack).unwrap_or(ASKED_FOR));
        let draft = runs::draft(engine, trigger, stack, &entry.reason).await?;
        let replaced = entry.preview.replace(draft.run.id.clone());
        entry.idle = None;
        entry.outdated = false;
        entry.previewed_since = true;
        if let Some(old) = replaced.filter(|old| *old != draft.run.id) {
            open.board.to_stop.push((old, Ending::new(Outcome::Superseded, "A newer preview took its place.")));
        }
        drafts.push(draft);
    }
    let ids = runs::store_together(&engine.records, drafts).await?;
    open.board.to_start.extend(ids.iter().cloned());
    open.board.shown.edits = 0;
    Ok(ids)
}

/// The check's "Re-run" button.
pub async fn rerun(open: &mut OpenBoard<'_>, by: &str, commit: &CommitSha, delivery: &str) -> Result<()> {
    if !open.board.first_time(delivery) || !open.forge()?.can_write(&open.name, by).await? {
        return Ok(());
    }
    let generation = open.board.generation;
    let pull = sync(open).await?;
    if pull.state == PullState::Open && pull.head == *commit && generation == open.board.generation {
        open.board.shown.check_digest.clear();
        review_stacks::retry_failed(&mut open.board.reviews.all);
        start_over(open, &pull, Some(by)).await?;
    }
    Ok(())
}

pub fn take_offer(open: &mut OpenBoard<'_>, offer: Option<&Offer>) {
    if open.engine.job().is_none_or(|job| job.keeps_review_stacks()) {
        review_stacks::take_offer(&mut open.board.reviews.all, offer, open.repo, open.number);
    }
}
