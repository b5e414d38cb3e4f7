//! Commands that change state: the gates, the pinned preview, the guard and the claim.

use anyhow::Result;
use stackturn_core::{
    RunId,
    config::{PreviewMode, Settings},
    gates::{Intent, PullRequest},
    lane::Merge,
    report::Report,
    run::{Op, Options, Origin, Outcome, Run},
};
use stackturn_github::webhook::Said;
use stackturn_project::survey::Stack;

use super::{
    Session,
    command::{Answer, Order, refuse},
};

enum Verdict {
    Go(Options, Vec<String>),
    LeaveOut(String),
    NothingToDo,
}

impl Session<'_> {
    pub(super) async fn closed_gates(
        &self,
        said: &Said,
        pull: &PullRequest,
        intent: Intent,
        stacks: &[&Settings],
    ) -> Result<Vec<Option<String>>> {
        stackturn_github::closed_gates(self.server.forge()?, self.repo, &said.author, pull, intent, stacks).await
    }

    /// Whether the comment showed this run's result before the command was written.
    fn was_shown(&self, run: &RunId, said: &Said) -> bool {
        self.board.published.get(run).is_some_and(|at| *at <= said.at)
    }

    /// The stack's preview and last state change. The latter is left out once a newer preview has replaced it.
    async fn runs_of(&self, stack: &Stack) -> Result<(Option<Run>, Option<Run>)> {
        let Some(entry) = self.board.entries.iter().find(|entry| entry.stack == stack.stack) else {
            return Ok((None, None));
        };
        let change = entry.change.iter().filter(|_| !entry.previewed_since).cloned().collect();
        Ok((
            self.server.runs(entry.preview.iter().cloned().collect()).await?.pop(),
            self.server.runs(change).await?.pop(),
        ))
    }

    pub(super) async fn change(&mut self, order: &Order<'_>, op: Op) -> Result<Answer> {
        let (command, stacks) = (order.command, self.select(order)?);
        let intent = if op == Op::Recover { Intent::Maintain } else { Intent::Deploy };
        let closed = self
            .closed_gates(
                order.said,
                order.pull,
                intent,
                &stacks.iter().map(|stack| &stack.settings).collect::<Vec<_>>(),
            )
            .await?;
        let (mut drafts, mut left_out) = (Vec::new(), Vec::new());
        for (stack, closed) in stacks.iter().zip(closed) {
            let options = Options { targets: command.targets.clone(), confirm: command.confirm, ..Options::default() };
            let verdict = match (closed, op) {
                (Some(why), _) => Verdict::LeaveOut(why),
                (None, Op::Up) => self.pin_preview(order, stack, options).await?,
                (None, _) => {
                    let held =
                        self.runs_of(stack).await?.1.filter(|run| run.op == op && run.outcome() == Some(Outcome::Held));
                    let confirmed = held.map(|run| run.id).filter(|id| self.was_shown(id, order.said));
                    let own = format!("urn:pulumi:{}::{}::", stack.stack.id.stack(), stack.stack.id.project());
                    let adopt = command
                        .adopt
                        .iter()
                        .filter(|(urn, _)| stacks.len() == 1 || urn.starts_with(&own))
                        .cloned()
                        .collect();
                    Verdict::Go(Options { confirmed, adopt, ..options }, Vec::new())
                }
            };
            match verdict {
                Verdict::Go(options, references) => {
                    let trigger = self.trigger(&order.outlook.source, op, order.key, &order.said.author, options);
                    drafts.push((
                        self.server.draft(&trigger, stack, stack.reason().unwrap_or("it was asked for")).await?,
                        references,
                    ));
                }
                Verdict::LeaveOut(why) => left_out.push(format!("`{}`: {why}", stack.stack.id)),
                Verdict::NothingToDo => {}
            }
        }
        if drafts.is_empty() && left_out.is_empty() {
            return Err(refuse(
                "Nothing was deployed, because the preview shows no changes",
                "To run `up` anyway, name the stack.",
            ));
        }
        self.claim(op, &drafts).await?;
        self.launch(order, drafts, left_out).await
    }

    async fn pin_preview(&mut self, order: &Order<'_>, stack: &Stack, options: Options) -> Result<Verdict> {
        let (preview, change) = self.runs_of(stack).await?;
        // An `up` that stopped short has shown a newer preview of its own.
        let stopped =
            change.filter(|run| run.op == Op::Up && matches!(run.outcome(), Some(Outcome::Changed | Outcome::Held)));
        let (name, head) = (&stack.stack.id, order.pull.head.short());
        let Some(preview) = stopped.or(preview).filter(|run| run.source.head == order.pull.head) else {
            let hint = if stack.settings.preview == PreviewMode::Never {
                "It has `preview: never`."
            } else {
                "Comment `/pulumi preview` first."
            };
            return Ok(Verdict::LeaveOut(format!("It has no preview of `{head}`. {hint}")));
        };
        let report: Option<Report> = self.server.report(&preview).await?;
        let report = match (preview.outcome(), report) {
            (None, _) => {
                return Err(refuse(
                    format!("Nothing was deployed, because the preview of `{name}` at `{head}` is still running"),
                    "Read it when it is done, then comment again.",
                ));
            }
            (Some(Outcome::Succeeded | Outcome::Changed | Outcome::Held), Some(report)) => report,
            (Some(outcome), _) => {
                return Ok(Verdict::LeaveOut(format!(
                    "Its preview ended as {outcome}. Comment `/pulumi preview` for a new one."
                )));
            }
        };
        if !self.was_shown(&preview.id, order.said) {
            return Err(refuse(
                format!(
                    "Nothing was deployed, because the preview of `{name}` at `{head}` appeared after your comment"
                ),
                "Read it, then comment again.",
            ));
        }
        if !report.has_changes() && order.command.stacks.is_empty() {
            return Ok(Verdict::NothingToDo);
        }
        if let Some(change) = report
            .guarded()
            .find(|change| !options.confirm && (options.targets.is_empty() || options.targets.contains(&change.urn)))
        {
            return Ok(Verdict::LeaveOut(format!(
                "It would {change}, which holds data. If that is meant, add `--confirm`."
            )));
        }
        self.board.entry(&stack.stack, "").preview = Some(preview.id.clone());
        let confirmed = options.confirm.then(|| preview.id.clone());
        Ok(Verdict::Go(
            Options { reviewed: Some(preview.id), confirmed, ..options },
            report.references.into_iter().collect(),
        ))
    }

    async fn claim(&mut self, op: Op, drafts: &[(Run, Vec<String>)]) -> Result<()> {
        let (stacks, number): (Vec<_>, _) = (drafts.iter().map(|(run, _)| run.stack.clone()).collect(), self.number);
        let taken = match op {
            Op::Up | Op::Destroy => self.server.edit_claims(self.repo, |claims| claims.claim(number, &stacks)).await?,
            Op::Refresh => self.server.claims(self.repo).await?.held_by_others(number, &stacks),
            Op::Preview | Op::Recover => Vec::new(),
        };
        if taken.is_empty() {
            return Ok(());
        }
        taken.iter().for_each(|(stack, _)| _ = self.board.first_time(&format!("waits {}", stack.key())));
        let holders: Vec<_> =
            taken.iter().take(8).map(|(stack, holder)| format!("#{holder} has claimed `{}`", stack.id)).collect();
        Err(refuse(
            format!("Nothing was run, because {}", holders.join(" and ")),
            "A claim ends when its pull request merges, closes or gets `/pulumi unlock`.",
        ))
    }

    async fn launch(
        &mut self,
        order: &Order<'_>,
        drafts: Vec<(Run, Vec<String>)>,
        left_out: Vec<String>,
    ) -> Result<Answer> {
        for (run, _) in &drafts {
            self.board.set_change(&run.stack, &run.reason, &run.id);
        }
        let ids = self.server.store_together(drafts).await?;
        self.board.to_start.extend(ids.iter().cloned());
        Ok(order.request(ids, left_out))
    }

    /// `/pulumi up` on a merged pull request: confirms a held merge deploy, or repeats one that did not succeed.
    pub(super) async fn redeploy(&mut self, order: &Order<'_>) -> Result<Answer> {
        let stacks = self.select(order)?;
        let closed = self
            .closed_gates(
                order.said,
                order.pull,
                Intent::Maintain,
                &stacks.iter().map(|stack| &stack.settings).collect::<Vec<_>>(),
            )
            .await?;
        let (mut drafts, mut left_out) = (Vec::new(), Vec::new());
        for (stack, closed) in stacks.iter().zip(closed) {
            let newest = self.server.lane(&order.outlook.source.repo, &stack.stack).await?.newest_merge;
            let Some(last) = self
                .runs(newest.as_ref())
                .await?
                .filter(|run| run.outcome().is_some_and(|outcome| outcome != Outcome::Succeeded))
            else {
                continue;
            };
            let Origin::Merge { branch, .. } = &last.origin else { continue };
            let held = last.outcome() == Some(Outcome::Held);
            let refusal = closed.or_else(|| match () {
                () if !last.pulls.contains(&self.number) => {
                    Some(format!("The newer commit `{}` is to be deployed instead.", last.source.head.short()))
                }
                () if !stack.settings.deploy.on_merge() => Some("It no longer deploys on merge.".into()),
                () if held && !order.command.confirm => {
                    Some("It would lose data. If that is meant, add `--confirm`.".into())
                }
                () if held && !self.was_shown(&last.id, order.said) => {
                    Some("Its changes appeared after your comment. Read them, then comment again.".into())
                }
                () => None,
            });
            if let Some(why) = refusal {
                left_out.push(format!("`{}`: {why}", stack.stack.id));
                continue;
            }
            let mut run = self
                .server
                .draft_merge(&order.outlook.access, branch, &last.source.head, &order.said.author, stack, &last.reason)
                .await?;
            (run.pulls, run.options.confirmed) = (vec![self.number], held.then(|| last.id.clone()));
            drafts.push((run, self.server.report(&last).await?.unwrap_or_default().references.into_iter().collect()));
        }
        if drafts.is_empty() && left_out.is_empty() {
            return Err(refuse(
                "This pull request is merged, and none of its deploys is held or has failed",
                "Open a new one to deploy again.",
            ));
        }
        self.launch(order, drafts, left_out).await
    }

    async fn runs(&self, merge: Option<&Merge>) -> Result<Option<Run>> {
        Ok(self.server.runs(merge.iter().map(|merge| merge.run.clone()).collect()).await?.pop())
    }
}
