//! Keeps a board in step with its pull request, and its previews in step with the stacks.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Problem, RunId, StackRef,
    config::PreviewMode,
    gates::{PullRequest, PullState},
    render::text::{code, plural},
    run::{Ending, Op, Options, Origin, Outcome, Repo, Source},
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use super::{Request, Session};
use crate::{Access, answerable, runs::Trigger};

/// The pull request's code as it would deploy right now.
pub(super) struct Outlook {
    pub access: Access,
    pub source: Source,
    pub survey: Survey,
}

impl Session<'_> {
    /// An open pull request merged into its base. For any other, the base as it stands.
    pub(super) async fn outlook(&self, pull: &PullRequest) -> Result<Result<Outlook, Problem>> {
        let look = async {
            let access = self.server.access(self.repo).await?;
            let base = self.server.branch_tip(&access, &pull.base_branch).await?;
            let (head, base) =
                if pull.state == PullState::Open { (pull.head.clone(), Some(base)) } else { (base, None) };
            let query = Query {
                head: head.clone(),
                base: base.clone(),
                trusted: access.trusted.clone(),
                since: base.iter().cloned().collect(),
            };
            let survey = self.server.repos.survey(&access.remote, &query).await?;
            let source = Source { repo: access.remote.repo.clone(), head, base, trusted: query.trusted };
            Ok(Outlook { access, source, survey })
        };
        answerable(look.await)
    }

    pub(super) async fn sync(&mut self) -> Result<PullRequest> {
        let pull = self.server.forge()?.pull(self.repo, self.number).await?;
        let known = self.board.pull.replace(pull.clone());
        let was_open = known.as_ref().is_some_and(|known| known.state == PullState::Open);
        if pull.state != PullState::Open {
            self.server.release_claims(self.repo, self.number, None).await?;
            if was_open {
                self.drop_previews(Ending::new(Outcome::Cancelled, "The pull request is no longer open.")).await?;
            }
        } else if !was_open
            || known.is_some_and(|known| known.head != pull.head || known.base_branch != pull.base_branch)
        {
            self.begin(&pull, None).await?;
        }
        Ok(pull)
    }

    async fn drop_previews(&mut self, ending: Ending) -> Result<()> {
        let repo = Repo { url: String::new(), github: Some(self.repo.clone()) };
        for run in
            self.server.runs(self.board.entries.iter().filter_map(|entry| entry.preview.clone()).collect()).await?
        {
            self.server.edit_lane(&repo, &run.stack, |lane| lane.watchers.remove(&self.number)).await?;
            self.board.to_stop.extend(run.ending().is_none().then(|| (run.id, ending.clone())));
        }
        Ok(())
    }

    /// Starts over for a new head. `by` is someone who asked for it.
    async fn begin(&mut self, pull: &PullRequest, by: Option<&str>) -> Result<()> {
        self.drop_previews(Ending::new(
            Outcome::Superseded,
            format!("A preview of `{}` took its place.", pull.head.short()),
        ))
        .await?;
        let previewed: Vec<_> = self
            .board
            .entries
            .iter()
            .filter(|entry| by.is_some() && entry.preview.is_some())
            .map(|entry| entry.stack.clone())
            .collect();
        // A deploy in progress stays in sight.
        let changes =
            self.server.runs(self.board.entries.iter().filter_map(|entry| entry.change.clone()).collect()).await?;
        let board = &mut self.board;
        (board.entries, board.notes, board.errors) = Default::default();
        (board.generation, board.shown.edits) = (board.generation + 1, 0);
        for run in changes.iter().filter(|run| run.ending().is_none()) {
            board.set_change(&run.stack, &run.reason, &run.id);
        }
        let outlook = match self.outlook(pull).await? {
            Ok(outlook) => outlook,
            Err(problem) => {
                self.board.errors.push(problem.sentence());
                return Ok(());
            }
        };
        let survey = &outlook.survey;
        let affected: Vec<_> =
            survey.stacks.iter().filter(|stack| stack.reason().is_some() || previewed.contains(&stack.stack)).collect();
        let automatic = affected.iter().filter(|stack| stack.settings.preview == PreviewMode::Auto).count();
        self.board.errors.clone_from(&survey.errors);
        self.board.notes = survey
            .notes
            .iter()
            .chain(survey.warnings.iter().filter(|_| !affected.is_empty()))
            .take(50)
            .cloned()
            .collect();
        let mut wanted = Vec::new();
        for stack in affected {
            let idle = match stack.settings.preview {
                PreviewMode::Never => Some(("not previewed (`preview: never`)".into(), false)),
                _ if self.is_unvouched(pull) => Some(("waits for someone with write access".into(), true)),
                _ if previewed.contains(&stack.stack) => None,
                PreviewMode::Comment => Some(("waits for `/pulumi preview`".into(), true)),
                PreviewMode::Auto if automatic > survey.max_previews => {
                    Some((format!("waits for `/pulumi preview` (over {})", plural(survey.max_previews, "stack")), true))
                }
                PreviewMode::Auto => None,
            };
            wanted.extend(idle.is_none().then_some(stack));
            self.board.entry(&stack.stack, stack.reason().unwrap_or("it was asked for")).idle = idle;
        }
        let cause = format!("{} {}", pull.head, self.board.generation);
        self.preview(&outlook.source, &wanted, &cause, by.unwrap_or(&pull.author), Options::default()).await.map(drop)
    }

    pub(super) fn is_unvouched(&self, pull: &PullRequest) -> bool {
        pull.fork && pull.state == PullState::Open && self.board.vouched.as_ref() != Some(&pull.head)
    }

    pub(super) fn trigger(&self, source: &Source, op: Op, cause: &str, actor: &str, options: Options) -> Trigger {
        let origin = Origin::Pull { number: self.number };
        Trigger {
            cause: format!("pull {} {cause}", self.number),
            op,
            source: source.clone(),
            origin,
            actor: actor.to_owned(),
            options,
        }
    }

    pub(super) async fn preview(
        &mut self,
        source: &Source,
        stacks: &[&Stack],
        cause: &str,
        actor: &str,
        options: Options,
    ) -> Result<Vec<RunId>> {
        let (trigger, mut drafts) = (self.trigger(source, Op::Preview, cause, actor, options), Vec::new());
        for stack in stacks {
            // Before the preview starts, so that no deploy can slip between the two unnoticed.
            self.server.edit_lane(&source.repo, &stack.stack, |lane| lane.watchers.insert(self.number)).await?;
            let entry = self.board.entry(&stack.stack, stack.reason().unwrap_or("it was asked for"));
            let run = self.server.draft(&trigger, stack, &entry.reason).await?;
            let replaced = entry.preview.replace(run.id.clone()).filter(|old| *old != run.id);
            (entry.idle, entry.outdated, entry.previewed_since) = (None, false, true);
            self.board
                .to_stop
                .extend(replaced.map(|old| (old, Ending::new(Outcome::Superseded, "A newer preview took its place."))));
            drafts.push((run, Vec::new()));
        }
        let ids = self.server.store_together(drafts).await?;
        self.board.to_start.extend(ids.iter().cloned());
        self.board.shown.edits = 0;
        Ok(ids)
    }

    /// The check's "Re-run" button.
    pub(super) async fn rerun(&mut self, by: &str, commit: &CommitSha, delivery: &str) -> Result<()> {
        if !self.board.first_time(delivery) || !self.server.forge()?.can_write(self.repo, by).await? {
            return Ok(());
        }
        let (generation, pull) = (self.board.generation, self.sync().await?);
        if pull.state == PullState::Open && pull.head == *commit && generation == self.board.generation {
            self.board.shown.check_digest.clear();
            self.begin(&pull, Some(by)).await?;
        }
        Ok(())
    }

    /// Previews one stack again, if this pull request has a preview of it. Returns the pull request if so.
    async fn preview_again(&mut self, stack: &StackRef, cause: &str) -> Result<Option<PullRequest>> {
        let (generation, pull) = (self.board.generation, self.sync().await?);
        if pull.state != PullState::Open
            || !self.board.entries.iter().any(|entry| entry.stack == *stack && entry.preview.is_some())
        {
            return Ok(None);
        }
        if generation == self.board.generation {
            match self.outlook(&pull).await? {
                Ok(outlook) => {
                    let stacks: Vec<_> = outlook.survey.stacks.iter().filter(|found| found.stack == *stack).collect();
                    self.preview(&outlook.source, &stacks, cause, &pull.author, Options::default()).await?;
                }
                // The merge that was deployed conflicts with it.
                Err(_) => self.begin(&pull, None).await?,
            }
        }
        Ok(Some(pull))
    }

    pub(super) async fn outdated(&mut self, stack: &StackRef, by: &RunId) -> Result<()> {
        if self.board.first_time(by.as_str()) && self.preview_again(stack, &format!("after {by}")).await?.is_some() {
            self.board.entries.iter_mut().filter(|entry| entry.stack == *stack).for_each(|entry| entry.outdated = true);
        }
        Ok(())
    }

    pub(super) async fn freed(&mut self, stack: &StackRef) -> Result<()> {
        // Each refusal notes that it waits, and each release answers it once.
        let (waited, key) = (format!("waits {}", stack.key()), format!("freed-{}", self.board.revision));
        let before = self.board.handled.len();
        self.board.handled.retain(|handled| *handled != waited);
        if self.board.handled.len() < before
            && let Some(pull) = self.preview_again(stack, &key).await?
        {
            let text = format!(
                "@{} {} is free again. A fresh preview is on its way; once you have read it, comment `/pulumi up`.",
                pull.author,
                code(stack.id.as_str())
            );
            self.board.reply(&key, text);
        }
        Ok(())
    }

    pub(super) async fn deploys(&mut self, ids: &[RunId]) -> Result<()> {
        self.sync().await?;
        let mut runs = self.server.runs(ids.to_vec()).await?;
        runs.retain(|run| self.board.first_time(&format!("shows {}", run.id)));
        let Some(first) = runs.first() else { return Ok(()) };
        let (key, title) = (format!("merge-{}", first.id), format!("The deploy of `{}`", first.source.head.short()));
        for run in &runs {
            self.board.set_change(&run.stack, &run.reason, &run.id);
        }
        self.board.requests.push(Request {
            key,
            title,
            runs: runs.into_iter().map(|run| run.id).collect(),
            left_out: Vec::new(),
        });
        Ok(())
    }
}
