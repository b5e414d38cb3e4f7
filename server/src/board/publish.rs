//! Tells GitHub where a board stands: the one comment and the check.
//!
//! It always writes the present state, so a slow run cannot overwrite a newer one. Before anything is created it
//! looks for what an earlier try may have left.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Timestamp, digest,
    gates::PullState,
    render::{COMMENT_LIMIT, Comment},
};
use stackturn_github::{ApiError, Check};

use super::{
    Request, Session,
    view::{Runs, View},
};
use crate::tasks::Next;

const MARKER: &str = "<!-- stackturn -->";

impl Session<'_> {
    pub(super) async fn publish(&mut self) -> Result<Next> {
        let runs = self.load_runs().await?;
        let active = runs.values().any(|run| run.ending().is_none());
        let has_ended =
            |request: &mut Request| request.runs.iter().all(|id| runs.get(id).is_none_or(|run| run.ending().is_some()));
        let answered: Vec<_> = self.board.requests.extract_if(.., has_ended).collect();
        for request in &answered {
            let markdown = self.outcome(request, &runs).await?;
            self.board.reply(&request.key, markdown);
        }
        // Progress is shown less and less often, so that many stacks cost few writes. Results are shown at once.
        let (shown, now) = (&self.board.shown, self.server.clock.now());
        let pause = Duration::from_secs((1u64 << shown.edits.min(7)).min(120));
        let due = !active
            || !answered.is_empty()
            || shown.edits == 0
            || now.since(shown.edited) >= pause
            || now < shown.edited;
        let shown = if due { self.show(&runs).await } else { Ok(()) };
        // A refusal, such as for a missing permission, may last. Commands must get their answers all the same.
        if shown.as_ref().err().is_none_or(|error| ApiError::refusal(error).is_some()) {
            self.save().await?;
            self.send_replies().await?;
        }
        shown?;
        Ok(if active { Next::After(pause.clamp(Duration::from_secs(2), Duration::from_secs(15))) } else { Next::Done })
    }

    async fn show(&mut self, runs: &Runs) -> Result<()> {
        let Some(pull) = self.board.pull.clone() else { return Ok(()) };
        let view = self.view(runs).await?;
        let at = self.write_comment(&view.comment).await?;
        self.board.published.retain(|id, _| runs.contains_key(id));
        view.results.iter().for_each(|id| _ = self.board.published.entry(id.clone()).or_insert(at));
        self.save().await?;
        if pull.state == PullState::Open || self.board.shown.check.is_some() {
            self.write_check(&pull.head, format!("pull-{}", self.number), view).await?;
        }
        Ok(())
    }

    /// Returns the time from which a reader can have seen it.
    async fn write_comment(&mut self, comment: &Comment) -> Result<Timestamp> {
        let (forge, shown, now) = (self.server.forge()?, &mut self.board.shown, self.server.clock.now());
        let body = |limit: usize| format!("{MARKER}\n{}", comment.render(limit - MARKER.len() - 1));
        let (full, whole_second) = (body(COMMENT_LIMIT), Timestamp(now.0 / 1000 * 1000));
        if digest([&full]) == shown.comment_digest {
            shown.edits = shown.edits.max(1);
            return Ok(whole_second);
        }
        if shown.comment.is_none() {
            let found =
                forge.own_comments(self.repo, self.number).await?.into_iter().find(|own| own.body.starts_with(MARKER));
            shown.comment = found.as_ref().map(|own| own.id);
            if let Some(written) = found.filter(|own| own.body == full) {
                shown.comment_digest = digest([&full]);
                return Ok(written.updated);
            }
        }
        let (repo, number, known) = (self.repo, self.number, shown.comment);
        let write = |body: String| async move {
            let edited = match known {
                Some(id) => forge.edit_comment(repo, id, &body).await?,
                None => None,
            };
            match edited {
                None if comment.is_news() => forge.add_comment(repo, number, &body).await.map(Some),
                edited => Ok(edited),
            }
        };
        let written = match write(full.clone()).await {
            Err(error) if ApiError::refusal(&error) == Some(422) => write(body(COMMENT_LIMIT / 4)).await,
            other => other,
        };
        let written = match written {
            Ok(written) => written,
            Err(error) => {
                // It may have been deleted and made anew without our hearing, so the next try looks again.
                (shown.comment, shown.comment_digest) = (None, String::new());
                return self.save().await.and(Err(error));
            }
        };
        (shown.comment, shown.comment_digest) = (written.as_ref().map(|written| written.id), digest([&full]));
        (shown.edits, shown.edited) = (if written.is_some() { shown.edits + 1 } else { 1 }, now);
        Ok(written.map_or(whole_second, |written| written.updated))
    }

    /// Two writes for each time that work begins: one to say so, and one with the result.
    pub(super) async fn write_check(&mut self, commit: &CommitSha, external_id: String, view: View) -> Result<()> {
        let (forge, shown, comment) = (self.server.forge()?, &mut self.board.shown, &view.comment);
        let (title, summary) = match view.conclusion {
            Some(_) => (comment.title(), comment.render(COMMENT_LIMIT)),
            None => ("in progress".into(), "The pull request's comment and the run's page show the progress.".into()),
        };
        let results = view.conclusion.map(|conclusion| (conclusion, &view.results));
        let state = digest([commit.as_str(), &format!("{results:?}"), &title]);
        if state == shown.check_digest {
            return Ok(());
        }
        let mut check = Check {
            commit: commit.clone(),
            external_id,
            conclusion: view.conclusion,
            title,
            summary,
            link: comment.link.clone(),
            annotations: Vec::new(),
        };
        if let Some((old, id)) = shown.check.take_if(|(old, _)| old != commit) {
            let (title, summary) = ("superseded".into(), format!("A newer commit, {commit}, took its place."));
            let superseded = Check {
                commit: old,
                conclusion: Some(stackturn_github::CheckConclusion::Cancelled),
                title,
                summary,
                ..check.clone()
            };
            forge.put_check(self.repo, Some(id), &superseded).await?;
        }
        check.annotations = view.conclusion.map(|_| view.annotations).unwrap_or_default();
        let open = match &shown.check {
            Some((_, id)) => Some(*id),
            None => forge.open_check(self.repo, commit, &check.external_id).await?,
        };
        let id = forge.put_check(self.repo, open, &check).await?;
        (shown.check, shown.check_digest) = (check.conclusion.is_none().then(|| (commit.clone(), id)), state);
        Ok(())
    }
}
