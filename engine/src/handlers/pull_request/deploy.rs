//! Commands that change state: the gates, the pinned preview, the guard and the claim.

use anyhow::{Context, Result, bail};
use stackturn_core::{
    Problem, StackId, StackRef,
    audit::Action,
    config::Requirement,
    gates::{Intent, PullState},
    rules::{
        access,
        access::Code,
        command as rule,
        command::{Preview, Shown, Verdict},
        preview::ASKED_FOR,
    },
    run::{Cause, Consent, Op, Outcome, Run, RunKind},
    stack_record::Merge,
};
use stackturn_project::survey::Stack;

use super::{
    PullRound,
    asked::{Answer, RunCommand},
    audit,
    gates::{Gate, closed_gates},
    snapshot,
};
use crate::services::{after, post::reread_pull, runs, runs::draft::Draft, stacks};

/// What a command does about one stack.
pub(super) enum Step {
    Run(Box<Draft>),
    LeaveOut(String),
    Nothing,
}

#[derive(Default)]
pub(super) struct Steps {
    drafts: Vec<Draft>,
    /// Each with why.
    left_out: Vec<(StackId, String)>,
}

impl Steps {
    pub(super) fn add(&mut self, stack: &Stack, step: Step) {
        match step {
            Step::Run(draft) => self.drafts.push(*draft),
            Step::LeaveOut(why) => self.left_out.push((stack.stack.id.clone(), why)),
            Step::Nothing => {}
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.drafts.is_empty() && self.left_out.is_empty()
    }

    /// Leaves out each deploy that would go ahead of a stack that it comes after.
    pub(super) fn keep_order(&mut self, confirms: bool) {
        let mut place = 0;
        while place < self.drafts.len() {
            let together: Vec<_> = self.drafts.iter().map(|draft| draft.run.stack.id.clone()).collect();
            let Some(why) = after::refusal(&mut self.drafts[place], &together, confirms) else {
                place += 1;
                continue;
            };
            self.left_out.push((self.drafts.remove(place).run.stack.id, why));
            // An earlier one may have counted on it.
            place = 0;
        }
    }

    pub(super) async fn launch(self, round: &mut PullRound<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
        // A resume's deploy is also that of a merge which the pause has refused.
        let is_merged = asked.merged.pull.state == PullState::Merged;
        let is_its_own = |run: &&Run| !run.is_delivery() || (is_merged && Merge::of(run).is_some());
        for run in self.drafts.iter().map(|draft| &draft.run).filter(is_its_own) {
            round.record.set_change(run);
            round.record.unlocked_by.remove(&run.stack.key());
            let is_claimed = matches!(run.cause, Cause::Pull { .. }) && matches!(run.op(), Op::Up | Op::Destroy);
            if is_claimed && !round.record.changed.contains(&run.stack) {
                round.record.changed.push(run.stack.clone());
            }
        }
        let own: Vec<_> = self.drafts.iter().map(|draft| draft.run.id.clone()).collect();
        let mut ids = runs::store_together(&round.engine.records, self.drafts).await?;
        round.record.to_start.extend(ids.iter().cloned());
        // The reply leaves out the runs that only find the order.
        ids.retain(|id| own.contains(id));
        let mut left_out = Vec::new();
        for (stack, why) in self.left_out.iter().filter(|(stack, _)| round.engine.covers(stack)) {
            audit::record(round, asked.comment, Action::Refusal, stack, why).await?;
            left_out.push(format!("`{stack}`: {why}"));
        }
        Ok(asked.answer_after(ids, left_out))
    }
}

pub async fn change(round: &mut PullRound<'_>, asked: &RunCommand<'_>, op: Op) -> Result<Answer> {
    let stacks = asked.stacks(&round.record)?;
    let intent = if op == Op::Recover { Intent::Maintain } else { Intent::Deploy };
    let closed = Box::pin(closed_gates(round, asked, intent, &stacks)).await?;
    let mut steps = Steps::default();
    for (stack, gate) in stacks.iter().zip(closed) {
        let step = match gate {
            Gate::Closed(why) => Step::LeaveOut(why),
            Gate::Open | Gate::OpenToShow if op == Op::Up => up(round, asked, stack).await?,
            gate => other_change(round, asked, op, stack, stacks.len() == 1, gate).await?,
        };
        steps.add(stack, step);
    }
    if steps.is_empty() {
        bail!(rule::nothing_to_deploy());
    }
    steps.keep_order(asked.command.confirm);
    let taken: Vec<_> = steps.drafts.iter().map(|draft| draft.run.stack.clone()).collect();
    claim(round, op, &taken).await?;
    steps.launch(round, asked).await
}

/// The stack's last state change, unless a preview or a new head has come since.
pub(super) async fn last_change(round: &PullRound<'_>, stack: &Stack) -> Result<Option<Run>> {
    let entry = round.record.find(&stack.stack).filter(|entry| !entry.previewed_since);
    round.engine.records.run_if_any(entry.and_then(|entry| entry.change.as_ref())).await
}

/// The newest preview of the head. An `up` that stopped short has shown a newer one of its own.
pub(super) async fn last_preview(round: &PullRound<'_>, asked: &RunCommand<'_>, stack: &Stack) -> Result<Option<Run>> {
    let has_stopped = |run: &Run| run.op() == Op::Up && matches!(run.outcome(), Some(Outcome::Changed | Outcome::Held));
    let mut preview = last_change(round, stack).await?.filter(has_stopped);
    if preview.is_none() {
        let id = round.record.find(&stack.stack).and_then(|entry| entry.preview.as_ref());
        preview = round.engine.records.run_if_any(id).await?;
    }
    Ok(preview.filter(|run| run.source.head == asked.merged.pull.head))
}

/// The readers that the comment has shown the stack's preview to harm.
pub(super) async fn shown_harm(round: &PullRound<'_>, asked: &RunCommand<'_>, stack: &Stack) -> Result<Vec<String>> {
    let last =
        last_preview(round, asked, stack).await?.filter(|last| round.record.had_shown(&last.id, asked.comment.at));
    let Some(last) = last else { return Ok(Vec::new()) };
    let readers = snapshot::marked_report(round, &last).await?.unwrap_or_default().readers;
    Ok(readers.into_iter().filter(|reader| reader.is_harmed()).map(|reader| reader.name).collect())
}

/// Whether the stack's last deploy ran this very code, in full, and nothing has changed the stack since.
async fn is_deployed(round: &PullRound<'_>, asked: &RunCommand<'_>, stack: &Stack) -> Result<bool> {
    let records = &round.engine.records;
    let source = &asked.merged.source;
    let stack_record = records.stack_record(&source.repo, &stack.identity()).await?;
    let last = records.run_if_any(stack_record.last_deploy.as_ref().map(|deploy| &deploy.run)).await?;
    Ok(stack_record.is_at_last_deploy && last.is_some_and(|last| last.source == *source))
}

async fn up(round: &mut PullRound<'_>, asked: &RunCommand<'_>, stack: &Stack) -> Result<Step> {
    let command = asked.command;
    let last = last_preview(round, asked, stack).await?;
    let mut report = None;
    let mut preview = Preview::Missing;
    if let Some(last) = &last {
        report = snapshot::marked_report(round, last).await?;
        preview = match (last.outcome(), &report) {
            (None, _) => Preview::Running,
            (_, Some(report)) if report.is_uncreated => Preview::OfUncreated,
            _ if !last.options.flags.previews_like(&command.flags) => Preview::WithOtherFlags,
            (Some(Outcome::Succeeded | Outcome::Changed | Outcome::Held), Some(report)) if report.breaks_policy() => {
                Preview::BreaksPolicy
            }
            (Some(Outcome::Succeeded | Outcome::Changed | Outcome::Held), Some(report)) => {
                let shown = Shown {
                    in_time: round.record.had_shown(&last.id, asked.comment.at),
                    loses_data: rule::loses_data(report.guarded().map(|change| &change.urn), &command.options()),
                };
                Preview::succeeded(shown, report.has_changes(), is_deployed(round, asked, stack).await?)
            }
            (Some(Outcome::Succeeded | Outcome::Changed | Outcome::Held), None) => Preview::NotShown,
            (Some(outcome), _) => Preview::Unsuccessful(outcome),
        };
    }
    if stack.is_removed() {
        preview = Preview::OfRemoved;
    }
    match rule::up(command, &stack.stack.id, &stack.settings, &asked.merged.pull.head, preview)? {
        Verdict::LeaveOut(why) => return Ok(Step::LeaveOut(why)),
        Verdict::NothingToDo => return Ok(Step::Nothing),
        Verdict::Deploy => {}
    }
    if let Some(why) = report.as_ref().and_then(|report| rule::readers_refusal(command, &stack.stack.id, report)) {
        return Ok(Step::LeaveOut(why));
    }
    let reviewed = last.map(|last| last.id);
    let reason = asked.merged.reason(stack).unwrap_or(ASKED_FOR);
    round.record.entry(&stack.stack, reason).preview.clone_from(&reviewed);
    let confirmed = if command.confirm { reviewed.clone() } else { None };
    let shown_since = reviewed.as_ref().and_then(|id| round.record.shown_since(id));
    let consent = Consent { reviewed, confirmed, has_confirm_flag: command.confirm, shown_since, only_shows: false };
    let trigger = asked.trigger(RunKind::Deploy(consent));
    let mut draft = runs::draft(round.engine, &trigger, stack, reason).await?;
    draft.references = report.unwrap_or_default().references;
    for first in after::firsts(&stack.stack.id, &stack.settings, &asked.merged.survey.stacks)? {
        if lacks_change(round, asked, &draft.run, first).await? {
            draft.undeployed_firsts.push(first.stack.id.clone());
        }
    }
    Ok(Step::Run(Box::new(draft)))
}

/// Whether `first` is yet to be deployed with the code that `run` would deploy.
async fn lacks_change(round: &PullRound<'_>, asked: &RunCommand<'_>, run: &Run, first: &Stack) -> Result<bool> {
    if !first.is_changed() {
        return after::is_behind_its_branch(round.engine, run, first).await;
    }
    let records = &round.engine.records;
    let record = records.stack_record(&run.source.repo, &first.identity()).await?;
    let is_its_own = record.changed_by.as_ref().is_some_and(|change| change.number == round.number);
    if (is_its_own && !record.is_at_last_deploy) || record.has_failed_verification() {
        return Ok(true);
    }
    if record.is_at_last_deploy && record.last_deploy.is_some_and(|last| last.commit == run.source.head) {
        return Ok(false);
    }
    let Some(preview) = last_preview(round, asked, first).await? else { return Ok(true) };
    let has_passed = preview.outcome() == Some(Outcome::Succeeded);
    Ok(!has_passed || records.report(&preview).await?.is_none_or(|report| report.has_changes()))
}

/// With the confirmation of a held run that the comment has shown.
pub(super) async fn consent(round: &PullRound<'_>, asked: &RunCommand<'_>, op: Op, stack: &Stack) -> Result<Consent> {
    let mut consent = Consent { has_confirm_flag: asked.command.confirm, ..Consent::default() };
    if let Some(held) = last_change(round, stack).await?
        && held.op() == op
        && held.outcome() == Some(Outcome::Held)
        && round.record.had_shown(&held.id, asked.comment.at)
    {
        consent.shown_since = round.record.shown_since(&held.id);
        consent.confirmed = Some(held.id);
    }
    Ok(consent)
}

/// `refresh`, `destroy` or `recover`. `is_alone` says that the command covers no other stack.
async fn other_change(
    round: &PullRound<'_>,
    asked: &RunCommand<'_>,
    op: Op,
    stack: &Stack,
    is_alone: bool,
    gate: Gate,
) -> Result<Step> {
    let RunCommand { command, merged, .. } = asked;
    let mut consent = consent(round, asked, op, stack).await?;
    consent.only_shows = gate == Gate::OpenToShow;
    // The approval was of the destroy that was shown, so nothing else may go.
    let needs_approval = stack.settings.require.contains(&Requirement::Approved);
    if op == Op::Destroy && needs_approval && gate == Gate::Open && !stack.is_changed() {
        consent.reviewed.clone_from(&consent.confirmed);
    }
    let kind = RunKind::asked_as(op, consent, command.adopted_by(&stack.stack.id, is_alone));
    let mut trigger = asked.trigger(kind.context("no command runs a hook")?);
    let mut stack = stack.clone();
    let reason = merged.reason(&stack).unwrap_or(ASKED_FOR).to_owned();
    if op == Op::Recover && access::code_for_recover(&stack.settings, &merged.pull) == Code::DeployBranch {
        let branch = stack.settings.deploy_branch(&merged.access.default_branch);
        trigger.source =
            stacks::source_at(&merged.access, &round.engine.sources.branch_tip(&merged.access, branch).await?);
        match stacks::find(round.engine, &merged.access, &trigger.source, &stack.identity()).await? {
            Some(found) => stack = found,
            None => return Ok(Step::LeaveOut(access::not_on_deploy_branch(branch))),
        }
    }
    let mut draft = runs::draft(round.engine, &trigger, &stack, &reason).await?;
    if op == Op::Destroy
        && let Some(preview) = last_preview(round, asked, &stack).await?
    {
        draft.references = round.engine.records.report(&preview).await?.unwrap_or_default().references;
    }
    Ok(Step::Run(Box::new(draft)))
}

pub(super) async fn claim(round: &mut PullRound<'_>, op: Op, stacks: &[StackRef]) -> Result<()> {
    let records = &round.engine.records;
    let taken = match op {
        Op::Up | Op::Destroy | Op::State => {
            records.edit_claims(round.repo, |claims| claims.claim(round.number, stacks)).await?
        }
        Op::Refresh => records.claims(round.repo).await?.held_by_others(round.number, stacks),
        Op::Preview | Op::Recover | Op::Drift | Op::Secret | Op::Hook | Op::Verify => Vec::new(),
    };
    if taken.is_empty() {
        return Ok(());
    }
    let mut holders = Vec::new();
    for (stack, holder) in &taken {
        round.record.start_waiting(stack);
        if holders.len() < 8 {
            holders.push(format!("pull request #{holder} has claimed `{}`", stack.id));
            reread_pull(round.engine, round.repo, *holder).await?;
        }
    }
    bail!(Problem::new(
        format!("Nothing was run, because {}", holders.join(" and ")),
        "A claim ends when its pull request merges, closes or gets `/pulumi unlock`.",
    ))
}
