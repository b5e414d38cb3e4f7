//! Letting a merge deploy go ahead after it was held, or repeating one that failed.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem,
    lane::Lane,
    report::Report,
    rules::recheck,
    run::{Origin, Outcome, Run},
};

use crate::{
    Coordinator, merges,
    runs::{self, Draft},
    sources::Access,
    stacks,
};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Release {
    /// Allows the guarded changes at which the run was held.
    pub confirm: bool,
}

/// A merge deploy that stopped short or waits for a freeze, and is still its stack's newest.
pub struct Stopped {
    pub run: Run,
    pub report: Report,
    lane: Lane,
}

impl Stopped {
    pub async fn of(server: &Coordinator, lane: Lane) -> Result<Option<Self>> {
        let newest = server.records.run_if_any(lane.newest_merge.as_ref().map(|merge| &merge.run)).await?;
        let Some(run) = newest else { return Ok(None) };
        if matches!(run.outcome(), None | Some(Outcome::Succeeded)) && !run.waits_for_freeze() {
            return Ok(None);
        }
        let report = server.records.report(&run).await?.unwrap_or_default();
        Ok(Some(Self { run, report, lane }))
    }

    pub fn is_held(&self) -> bool {
        self.run.outcome() == Some(Outcome::Held)
    }

    pub fn loses_data(&self) -> bool {
        self.is_held() && self.report.guarded().next().is_some()
    }

    /// The run that takes its place. The caller has checked that `actor` may, and has confirmed any loss of data.
    pub(crate) async fn repeat(self, server: &Coordinator, access: &Access, actor: &str) -> Result<Draft> {
        let run = &self.run;
        let Origin::Merge { branch, .. } = &run.origin else { bail!("run {} is no merge deploy", run.id) };
        let mut trigger = merges::trigger(access, &self.lane, branch, &run.source.head, actor);
        // A decision that a crash undid may have stored someone else's release of the same run.
        trigger.cause += &format!(" by {actor}");
        let cannot = |why: String| Problem::new(format!("`{}` cannot be deployed", run.stack.id), why);
        let stack = stacks::find(server, access, &trigger.source, &run.stack).await?;
        let stack = stack.ok_or_else(|| cannot("The default branch's settings no longer give it.".into()))?;
        if let Some(why) = recheck::merge_refusal(&stack.settings, branch, &access.default_branch) {
            return Err(cannot(why).into());
        }
        // Repeating a deploy that failed overrules no gate.
        trigger.options.released_by =
            if self.is_held() { Some(actor.to_owned()) } else { run.options.released_by.clone() };
        trigger.options.is_undo = run.options.is_undo;
        if self.loses_data() {
            trigger.options.confirmed = Some(run.id.clone());
        }
        let mut draft = runs::draft(server, &trigger, &stack, &run.reason).await?;
        draft.run.pulls.clone_from(&run.pulls);
        draft.run.approved_by.clone_from(&run.approved_by);
        draft.references = self.report.references;
        Ok(draft)
    }
}

/// For the holder of the API's token, who passes every `allow`. Returns the run that takes the place of `held`.
pub async fn release(server: &Coordinator, held: &Run, wanted: &Release, actor: &str) -> Result<Run> {
    if !matches!(held.origin, Origin::Merge { .. }) {
        let hint = "Submit it again, or repeat the command on its pull request.";
        bail!(Problem::usage(format!("run `{}` is not a merge deploy", held.id), hint));
    }
    let lane = server.records.lane(&held.source.repo, &held.stack).await?;
    if let Some(newer) = lane.superseding(held) {
        let hint = format!("See `stackturn runs show {}`.", newer.run);
        bail!(Problem::new(format!("a newer deploy has taken the place of run `{}`", held.id), hint));
    }
    if held.waits_for_freeze() {
        let hint = "Lift the freeze, or have someone in its `except` comment `/pulumi up` on the merged pull request.";
        bail!(Problem::new(format!("run `{}` waits {}", held.id, held.detail().unwrap_or_default()), hint));
    }
    let Some(stopped) = Stopped::of(server, lane).await? else {
        let hint = "Only a merge deploy that stopped short can be released.";
        bail!(Problem::new(format!("run `{}` has the status `{}`", held.id, held.status()), hint));
    };
    if stopped.loses_data() && !wanted.confirm {
        let hint = format!("Read `stackturn runs show {}`. If that is meant, add `--confirm`.", held.id);
        bail!(Problem::new("it would delete, replace or re-create a guarded resource", hint));
    }
    let access = server.access_to(&held.source.repo).await?;
    launch(server, stopped.repeat(server, &access, actor).await?.run).await
}

/// Starts the run that [`Stopped::repeat`] has made, and tells its pull requests.
pub(crate) async fn launch(server: &Coordinator, run: Run) -> Result<Run> {
    let run = runs::launch(server, run).await?;
    if let Some(repo) = &run.source.repo.github {
        merges::show_runs(server, repo, std::slice::from_ref(&run.id)).await?;
    }
    Ok(run)
}
