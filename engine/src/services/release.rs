//! Letting a merge deploy go ahead after it was held, or repeating one that failed.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem,
    report::Report,
    rules::recheck,
    run::{Actor, Cause, Consent, Outcome, Run, RunKind},
    stack_record::StackRecord,
};

use super::{after, merges, runs, runs::draft::Draft, stacks};
use crate::{Engine, context::sources::Access};

/// A merge deploy that stopped short or waits for a freeze, and is still its stack's newest.
pub struct Stopped {
    pub run: Run,
    pub report: Report,
    stack_record: StackRecord,
}

impl Stopped {
    pub async fn of(engine: &Engine, stack_record: StackRecord) -> Result<Option<Self>> {
        let newest = engine.records.newest_merge_run(&stack_record).await?;
        let Some(run) = newest else { return Ok(None) };
        if matches!(run.outcome(), None | Some(Outcome::Succeeded)) && !run.waits_for_freeze() {
            return Ok(None);
        }
        let report = engine.records.report(&run).await?.unwrap_or_default();
        Ok(Some(Self { run, report, stack_record }))
    }

    pub fn is_held(&self) -> bool {
        self.run.outcome() == Some(Outcome::Held)
    }

    /// Whether it was held at a preview of its own, as by the guard.
    pub fn shows_its_changes(&self) -> bool {
        self.is_held() && self.report.has_changes() && !self.report.applied
    }

    pub fn loses_data(&self) -> bool {
        self.is_held() && self.report.guarded().next().is_some()
    }

    /// The run that takes its place. The caller has checked that `actor` may, and has confirmed any loss of data.
    pub async fn repeat(self, engine: &Engine, access: &Access, actor: Actor) -> Result<Draft> {
        let run = &self.run;
        let Cause::Merge { branch, .. } = &run.cause else { bail!("run {} is no merge deploy", run.id) };
        let mut trigger = merges::trigger(access, &self.stack_record, branch, &run.source.head, actor.clone());
        // A decision that a crash undid may have stored someone else's release of the same run.
        trigger.key += &format!(" by {actor}");
        let cannot = |why: String| Problem::new(format!("`{}` cannot be deployed", run.stack.id), why);
        let stack = stacks::find(engine, access, &trigger.source, &run.stack).await?;
        let stack = stack.ok_or_else(|| cannot("The default branch's settings no longer include it.".into()))?;
        if let Some(why) = recheck::merge_refusal(&stack.settings, branch, &access.default_branch) {
            return Err(cannot(why).into());
        }
        // Repeating a deploy that failed overrules no gate.
        if let Cause::Merge { released_by, .. } = &mut trigger.cause {
            *released_by = if self.is_held() { Some(actor.to_string()) } else { run.cause.released_by().cloned() };
        }
        let consent = Consent { confirmed: self.loses_data().then(|| run.id.clone()), ..Consent::default() };
        trigger.kind = if run.kind.is_undo() { RunKind::Undo(consent) } else { RunKind::Deploy(consent) };
        let mut draft = runs::draft(engine, &trigger, &stack, &run.reason).await?;
        draft.run.pulls.clone_from(&run.pulls);
        draft.run.approved_by.clone_from(&run.approved_by);
        draft.run.approvals.clone_from(&run.approvals);
        if self.is_held() {
            draft.run.releases_rules_at = Some(run.source.trusted.clone());
            // What it has shown is what those options lead to.
            draft.run.options.flags = run.options.flags.clone();
        }
        if !draft.run.settings.after.is_empty() {
            let all = stacks::survey(engine, access, &stacks::query(&trigger.source)).await?.stacks;
            for first in after::firsts(&draft.run.stack.id, &draft.run.settings, &all)? {
                if after::is_behind_its_branch(engine, &draft.run, first).await? {
                    draft.undeployed_firsts.push(first.stack.id.clone());
                }
            }
        }
        draft.references = self.report.references;
        Ok(draft)
    }
}

/// Starts the run that [`Stopped::repeat`] has made, and tells its pull requests.
pub async fn launch(engine: &Engine, mut draft: Draft, confirms: bool) -> Result<Run> {
    if let Some(why) = after::refusal(&mut draft, &[], confirms) {
        bail!(Problem::new(format!("`{}` was not deployed", draft.run.stack.id), why));
    }
    let run = runs::launch(engine, draft.run).await?;
    if let Some(repo) = &run.source.repo.github {
        merges::show_runs(engine, repo, std::slice::from_ref(&run.id)).await?;
    }
    Ok(run)
}
