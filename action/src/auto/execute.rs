//! Runs the work, one stack after another, and reports on it.

use std::sync::Arc;

use anyhow::Result;
use stackturn_core::{
    gates::{self, Intent, PullState},
    render::{
        Comment, Row,
        next::{self, Previewed},
    },
    report::Report,
    run::{Op, Outcome},
};

use stackturn_pipeline::deploy::Conclusion;

use super::{Site, Work, running::Running};
use crate::{
    Finish,
    comment::{Post, Reviewed, Shown},
};

impl Site<'_> {
    pub(super) async fn execute(&self, work: &Work) -> Result<Finish> {
        let baseline = self.baseline(work).await?;
        let layers = baseline.as_ref().map(|baseline| &baseline.layers);
        let mut reads = Vec::new();
        // Deploys need every stack's references before the first can start.
        if work.change.is_some() && work.items.len() > 1 {
            for item in &work.items {
                // A stack that cannot be read fails in its turn, and says why.
                reads.push(Running { site: self, work, item, layers }.references().await.unwrap_or_default());
            }
        }
        let (order, mut ended) = (work.order(&reads), vec![None::<Conclusion>; work.items.len()]);
        for index in order.iter().flat_map(|order| &order.sequence).copied() {
            let running = Running { site: self, work, item: &work.items[index], layers };
            let undone =
                |first: &&usize| ended[**first].as_ref().is_some_and(|first| first.outcome != Outcome::Succeeded);
            ended[index] = Some(match order.iter().flat_map(|order| &order.after[index]).find(undone) {
                Some(first) => Conclusion::new(
                    Outcome::Skipped,
                    format!("It comes after `{}`, which was not deployed.", work.items[*first].stack.stack.id),
                    Report::default(),
                ),
                None => running.run().await,
            });
        }
        let cycle = || {
            Conclusion::new(
                Outcome::Failed,
                order.as_ref().err().map(|cycle| cycle.sentence()).unwrap_or_default(),
                Report::default(),
            )
        };
        self.report(work, ended.into_iter().map(|conclusion| conclusion.unwrap_or_else(cycle)).collect()).await
    }

    pub(super) async fn report(&self, work: &Work, ended: Vec<Conclusion>) -> Result<Finish> {
        let open = work.pull.as_ref().filter(|pull| pull.state == PullState::Open);
        let mut comment = Comment {
            rows: work.idle.clone(),
            notes: work.notes.clone(),
            commit: work.head.clone(),
            link: Some(self.job.run_link()),
            ..Comment::default()
        };
        comment.base_branch = open.map(|pull| pull.base_branch.clone());
        let (mut shown, mut finish) = (
            Shown { head: work.head.clone(), ..Shown::default() },
            Finish::nothing(if work.incomplete { "failed" } else { "succeeded" }),
        );
        let mut deployable = Vec::new();
        for (item, Conclusion { outcome, message, report }) in work.items.iter().zip(ended) {
            let (name, report) = (item.stack.stack.id.to_string(), Arc::new(report));
            if !matches!(outcome, Outcome::Succeeded | Outcome::Superseded) && finish.result == "succeeded" {
                finish.result = if outcome == Outcome::Skipped { "failed".into() } else { outcome.to_string() };
            }
            comment
                .notes
                .extend((!message.is_empty() && report.errors.is_empty()).then(|| format!("`{name}`: {message}")));
            let is_preview = matches!(
                (work.op(), outcome),
                (Op::Preview, Outcome::Succeeded) | (_, Outcome::Changed | Outcome::Held)
            );
            if is_preview || work.op() == Op::Preview {
                shown
                    .stacks
                    .insert(item.stack.stack.key(), is_preview.then(|| Reviewed::of(&report, work.items.len())));
            }
            comment.next.extend(
                (outcome == Outcome::Held && open.is_none())
                    .then(|| format!("If that loss of data is meant, comment `/pulumi up {name} --confirm`.")),
            );
            deployable.extend(is_preview.then(|| (item, report.clone())));
            finish.outputs.insert(name.clone(), serde_json::to_value(&report.outputs)?);
            comment.rows.push(Row { reason: item.reason.clone(), ..Row::ended(name, work.op(), outcome, report) });
        }
        if let Some(pull) = open {
            let settings: Vec<_> = deployable.iter().map(|(item, _)| &item.stack.settings).collect();
            // `checks` and `approved` may need permissions that a preview's job does not have.
            let facts = stackturn_github::facts(&self.github, &self.repo, pull, &settings).await.unwrap_or_default();
            let previewed = deployable.iter().map(|(item, report)| {
                let settings = &item.stack.settings;
                Previewed {
                    name: item.stack.stack.id.as_str(),
                    settings,
                    report,
                    closed: gates::closed(settings, Intent::Deploy, pull, &facts),
                }
            });
            comment.next.extend(next::steps(&previewed.collect::<Vec<_>>()));
        }
        self.job.show(&comment, true)?;
        let only_news = !work.answers_command && (work.change.is_none() || work.items.is_empty());
        for number in &work.tell {
            self.job
                .post(Post {
                    number: *number,
                    name: work.comment_name.clone(),
                    comment: &comment,
                    shown: &shown,
                    only_news,
                })
                .await?;
        }
        Ok(Finish { comment, ..finish })
    }
}
