//! The stacks that a change adds or removes, and the review stacks that a commit's templates give.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Problem, StackId, StackRef,
    config::Config,
    gates::PullRequest,
    review_stacks::{Code, Offer, Rule, Step, Template},
    rules::lifecycle::REMOVED_HERE,
    run::Life,
};

use crate::{
    Query, Repos,
    git::Remote,
    survey::{DECLARED, Stack, Survey},
};

impl Stack {
    pub fn is_removed(&self) -> bool {
        matches!(self.life, Life::Removed | Life::Renamed)
    }

    /// The review stack that the pull request `number` gets of it, if it is a template.
    pub fn for_review(&self, number: u64) -> Option<Self> {
        let id = self.stack.id.for_pull(number).ok().filter(|_| !self.is_removed())?;
        Some(Self {
            settings: self.settings.for_review(&self.stack.id, number)?,
            stack: StackRef { id, dir: self.stack.dir.clone() },
            life: Life::Kept,
            ..self.clone()
        })
    }
}

impl Survey {
    /// Leaves out the stacks that have no file, and whose declaration a change takes away. The settings that are in force
    /// still declare them.
    pub(crate) fn drop_undeclared(&mut self, before: &Config, after: &Config) {
        self.stacks.retain(|stack| {
            let id = &stack.stack.id;
            stack.known_from != DECLARED || !before.may_declare(id) || after.may_declare(id)
        });
    }

    /// Finds the stacks that were added and removed since `earlier`. `next_config` has the settings of
    /// code that is not on the default branch yet.
    /// While a project file cannot be read, no stack counts as removed.
    pub fn compare_with(&mut self, earlier: Self, next_config: Option<&Config>, is_broken: bool) -> Result<()> {
        if let Some(next_config) = next_config {
            for stack in &mut self.stacks {
                if earlier.stacks.iter().all(|old| old.stack.id != stack.stack.id) {
                    stack.life = Life::of_added(&stack.settings, &next_config.settings(&stack.stack)?);
                }
            }
        }
        if is_broken {
            return Ok(());
        }
        let count = |stacks: &[Stack], id: &StackId| stacks.iter().filter(|stack| stack.stack.id == *id).count();
        for old in &earlier.stacks {
            let is_there =
                self.stacks.iter().any(|stack| stack.stack == old.stack || stack.identity() == old.identity());
            let id = &old.stack.id;
            // With as many stacks of that name as before, its folder has only moved.
            if !is_there && count(&self.stacks, id) < count(&earlier.stacks, id) {
                let reasons = vec![Some(REMOVED_HERE.to_owned())];
                self.removed.push(Stack { life: Life::Removed, reasons, ..old.clone() });
            }
        }
        Ok(())
    }

    /// `renames` are old names, each with its new one.
    pub(crate) fn mark_renamed(&mut self, renames: &[(StackId, StackId)]) {
        for stack in &mut self.removed {
            if let Some((_, new)) = renames.iter().find(|(old, _)| *old == stack.stack.id) {
                stack.life = Life::Renamed;
                stack.reasons = vec![Some(format!("this pull request renames it to `{new}`"))];
            }
        }
    }

    /// Lists the removed stacks among the others, as a pull request shows them.
    pub fn with_removed(mut self) -> Self {
        self.stacks.append(&mut self.removed);
        self
    }

    pub fn has(&self, id: &StackId) -> bool {
        self.stacks.iter().any(|stack| stack.stack.id == *id && !stack.is_removed())
    }

    /// For the survey of an open pull request. `None` while it may lack a template that is still there.
    pub fn review_offer(&self, query: &Query, number: u64) -> Option<Offer> {
        let code = Code { head: query.head.clone(), base: query.base.clone()?, trusted: query.trusted.clone() };
        let mut templates: Vec<Template> = Vec::new();
        for stack in &self.stacks {
            let id = &stack.stack.id;
            if let Some(rule) = Rule::of(&stack.settings)
                && stack.for_review(number).is_some()
                && templates.iter().all(|known| known.id != *id)
            {
                templates.push(Template { id: id.clone(), rule, is_affected: stack.is_changed() });
            }
        }
        (self.errors.is_empty() && !self.has_no_settings).then_some(Offer { code, templates })
    }
}

/// The review stack as the step's code has it, with that code's survey.
pub async fn review_stack(
    repos: &dyn Repos,
    remote: &Remote,
    step: &Step,
    number: u64,
) -> Result<(Stack, Survey, Query)> {
    let query = Query { base: Some(step.code.base.clone()), ..Query::at(&step.code.head, &step.code.trusted) };
    let survey = repos.survey(remote, &query).await?;
    let mut namesakes = survey.stacks.iter().filter(|stack| stack.stack.id == step.template);
    let Some(stack) = namesakes.find_map(|stack| stack.for_review(number)) else {
        let cause = format!("`{}` no longer gives the template `{}`", step.code.head.short(), step.template);
        return Err(Problem::new(cause, "Destroy the review stack with Pulumi itself.").into());
    };
    Ok((stack, survey, query))
}

/// The stacks that a pull request's merge took off their deploy branch, and that are still gone. The query is for the
/// commit before the merge, whose settings they keep, since the merge may have removed their rules too.
pub async fn removed_by_merge(
    repos: &dyn Repos,
    remote: &Remote,
    pull: &PullRequest,
    default_branch: &str,
    trusted: &CommitSha,
) -> Result<Option<(Vec<Stack>, Query)>> {
    let Some(merge) = &pull.merge_commit else { return Ok(None) };
    let before = repos.parent(remote, merge).await?;
    let settings_at = if pull.base_branch == default_branch { &before } else { trusted };
    let query = Query { since: vec![before.clone()], ..Query::at(merge, settings_at) };
    let mut removed = repos.survey(remote, &query).await?.removed;
    removed.retain(|stack| stack.settings.deploy_branch(default_branch) == pull.base_branch);
    if removed.is_empty() {
        return Ok(None);
    }
    let tip = repos.tip(remote, &pull.base_branch).await?;
    let present = repos.survey(remote, &Query::at(&tip, trusted)).await?;
    removed.retain(|stack| !present.has(&stack.stack.id));
    Ok(Some((removed, Query::at(&before, settings_at))))
}
