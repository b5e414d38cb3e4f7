//! Edits of the state: the rehearsal, and the run that makes what it has shown. Every front door comes here.

pub mod endings;
pub mod gates;
pub mod secrets;

use anyhow::{Result, bail};
use stackturn_core::{
    Problem, RunId, StackRef, Timestamp,
    config::{DeployMode, PreviewMode},
    pattern::Pattern,
    run::{Actor, Cause, ConfirmedEdit, Destination, Edit, Passed, Run, RunKind, Source, StackEdit},
    state::EditReport,
};
use stackturn_project::survey::{Stack, Survey};

use crate::{
    Access, Engine,
    services::{
        runs::{self, Draft, Trigger},
        stacks,
    },
};

/// An edit whose stacks are known.
pub struct Request<'a> {
    pub access: &'a Access,
    pub wanted: StackEdit,
    /// As the default branch has them. A move's destination is the second.
    pub stacks: Vec<&'a Stack>,
    /// The same key gives the same runs.
    pub key: &'a str,
    pub actor: Actor,
    pub pull: Option<u64>,
}

/// The one stack of `all` that `name` means.
pub fn one_stack<'a>(all: &'a Survey, name: &str) -> Result<&'a Stack, Problem> {
    let hint = "An edit needs its stacks on the default branch. Write `PROJECT/STACK`.";
    let pattern = Pattern::stack(name)?;
    let found: Vec<_> = all.stacks.iter().filter(|stack| pattern.is_match(stack.stack.id.as_str())).collect();
    match found[..] {
        [stack] => Ok(stack),
        [] => Err(Problem::usage(format!("No stack matches `{name}`"), hint)),
        _ => Err(Problem::usage(format!("Several stacks match `{name}`"), hint)),
    }
}

/// The edit of `stack`, and the stacks that it changes.
pub fn with_stacks<'a>(
    all: &'a Survey,
    stack: &'a Stack,
    mut edit: Edit,
) -> Result<(StackEdit, Vec<&'a Stack>), Problem> {
    edit.check()?;
    let mut stacks = vec![stack];
    if let Edit::Move { to, .. } = &mut edit {
        let destination = one_stack(all, to)?;
        if destination.stack.id == stack.stack.id {
            return Err(Problem::usage("A move needs two stacks", "Name another destination."));
        }
        *to = destination.stack.id.to_string();
        stacks.push(destination);
    }
    if let Some(closed) = stacks.iter().find(|stack| stack.settings.deploy == DeployMode::Never) {
        let cause = format!("`{}` has `deploy: never`", closed.stack.id);
        return Err(Problem::new(cause, "Change that in `stackturn.yaml` on the default branch."));
    }
    Ok((StackEdit { stack: stack.stack.id.clone(), edit }, stacks))
}

/// The stack as the tip of its deploy branch has it. That code is reviewed, so its run may have any credentials.
pub async fn on_deploy_branch(engine: &Engine, access: &Access, stack: &Stack) -> Result<(Source, Stack)> {
    let branch = stack.settings.deploy_branch(&access.default_branch);
    let source = stacks::source_at(access, &engine.sources.branch_tip(access, branch).await?);
    let missing = || Problem::new(format!("`{branch}` does not have `{}`", stack.stack.id), "Merge its files first.");
    let found = stacks::find(engine, access, &source, &stack.identity()).await?.ok_or_else(missing)?;
    Ok((source, found))
}

impl Request<'_> {
    fn trigger(&self, kind: RunKind, source: Source) -> Trigger {
        Trigger::new(self.key.to_owned(), kind, source, Cause::Edit { pull: self.pull }, self.actor.clone())
    }

    pub fn identities(&self) -> Vec<StackRef> {
        self.stacks.iter().map(|stack| stack.identity()).collect()
    }

    /// One for each stack, which previews that stack's code: that of `proposed`, or else its deploy branch's.
    pub async fn rehearsals(&self, engine: &Engine, proposed: Option<&Source>) -> Result<Vec<Draft>> {
        let mut drafts = Vec::new();
        for stack in &self.stacks {
            if let Edit::Restore { snapshot } = &self.wanted.edit {
                endings::check_snapshot(engine, &self.access.remote.repo, &stack.identity(), snapshot).await?;
            }
            let mut code = None;
            if let Some(source) = proposed.filter(|_| stack.settings.preview != PreviewMode::Never) {
                code = stacks::find(engine, self.access, source, &stack.identity())
                    .await?
                    .map(|found| (source.clone(), found));
            }
            let (source, found) = match code {
                Some(code) => code,
                None => on_deploy_branch(engine, self.access, stack).await?,
            };
            let trigger = self.trigger(RunKind::Rehearsal(self.wanted.clone()), source);
            let reason = format!("its next preview after `state {}`", self.wanted.edit.verb());
            let mut draft = runs::draft(engine, &trigger, &found, &reason).await?;
            draft.run.pulls.extend(self.pull);
            drafts.push(draft);
        }
        Ok(drafts)
    }

    /// Whether `rehearsals` have shown this edit, one for each stack. Each has read the states with its own stack's
    /// settings, so their agreement also shows that the stacks of a move share a backend.
    pub async fn is_shown_by(&self, engine: &Engine, rehearsals: &[Run]) -> Result<bool> {
        let mut shown: Vec<EditReport> = Vec::new();
        for (run, stack) in rehearsals.iter().zip(self.identities()) {
            let is_of_it = run.stack == stack && run.source.repo.key() == self.access.remote.repo.key();
            if is_of_it && run.kind == RunKind::Rehearsal(self.wanted.clone()) {
                shown.extend(engine.records.report(run).await?.and_then(|report| report.edit));
            }
        }
        Ok(shown.len() == self.stacks.len() && shown.iter().all(|edit| *edit == shown[0]))
    }

    /// The run that makes what `rehearsal` has shown. It fails with a [`Problem`] if a gate is closed.
    pub async fn confirmed(&self, engine: &Engine, rehearsal: &RunId, shown_since: Option<Timestamp>) -> Result<Draft> {
        let (source, stack) = on_deploy_branch(engine, self.access, self.stacks[0]).await?;
        let mut destination = None;
        if let Some(other) = self.stacks.get(1) {
            let (_, other) = on_deploy_branch(engine, self.access, other).await?;
            destination = Some(Destination { stack: other.identity(), lock: other.lock });
        }
        let confirmed =
            ConfirmedEdit { wanted: self.wanted.clone(), rehearsal: rehearsal.clone(), shown_since, destination };
        let trigger = self.trigger(RunKind::Edit(Box::new(confirmed)), source);
        let mut draft = runs::draft(engine, &trigger, &stack, &format!("`state {}`", self.wanted.edit.verb())).await?;
        draft.run.pulls.extend(self.pull);
        if let Some(why) = Box::pin(gates::refusal(engine, self.access, &draft.run, &mut Passed::default())).await? {
            bail!(Problem::new("The state was not edited", why));
        }
        Ok(draft)
    }
}
