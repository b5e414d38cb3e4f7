//! A board as the renderer takes it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use stackturn_core::{
    RunId,
    gates::{self, Intent, PullState, quoted},
    render::{
        Comment, Row, Status,
        next::{self, Previewed},
    },
    report::{Annotation, Report},
    run::{Op, Origin, Outcome, Run, State},
};
use stackturn_github::CheckConclusion;
use stackturn_project::paths;

use super::{Entry, Session};

pub(super) type Runs = BTreeMap<RunId, Run>;

pub(super) struct View {
    pub comment: Comment,
    /// `None` while anything is in progress.
    pub conclusion: Option<CheckConclusion>,
    /// The ended runs whose results it shows.
    pub results: Vec<RunId>,
    pub annotations: Vec<Annotation>,
}

impl Entry {
    /// The run that says where the stack stands.
    fn current<'a>(&self, runs: &'a Runs) -> Option<&'a Run> {
        let change = self.change.as_ref().and_then(|id| runs.get(id));
        change
            .filter(|run| !self.previewed_since || run.ending().is_none())
            .or_else(|| runs.get(self.preview.as_ref()?))
    }
}

fn state(entry: &Entry, run: &Run) -> (Status, String) {
    let (status, words) = match run.outcome() {
        Some(outcome) => Status::of(run.op, outcome),
        None if entry.outdated && run.op == Op::Preview => {
            (Status::Active, "outdated by another deploy; previewing again".into())
        }
        None => {
            let detail = run.detail().map_or(String::new(), |detail| format!(": {detail}"));
            (Status::Active, format!("{} {}{detail}", run.op, run.status()).replace("waiting: ", "waiting "))
        }
    };
    (status, words + if run.options.targets.is_empty() { "" } else { " (`--target` only)" })
}

impl Session<'_> {
    pub(super) async fn load_runs(&self) -> Result<Runs> {
        let shown = self.board.entries.iter().flat_map(|entry| entry.preview.iter().chain(&entry.change));
        let ids: std::collections::BTreeSet<_> =
            shown.chain(self.board.requests.iter().flat_map(|request| &request.runs)).cloned().collect();
        Ok(self.server.runs(ids.into_iter().collect()).await?.into_iter().map(|run| (run.id.clone(), run)).collect())
    }

    pub(super) async fn view(&self, runs: &Runs) -> Result<View> {
        let (board, mut results, mut shown) = (&self.board, Vec::new(), Vec::new());
        let mut comment = Comment { notes: [board.errors.clone(), board.notes.clone()].concat(), ..Comment::default() };
        let mut needs_someone = false;
        for entry in &board.entries {
            let namesakes = board.entries.iter().filter(|other| other.stack.id == entry.stack.id).count();
            let name = if namesakes > 1 {
                format!("{} ({})", entry.stack.id, paths::shown(&entry.stack.dir))
            } else {
                entry.stack.id.to_string()
            };
            let mut row = Row::new(name, Status::Idle, "", &entry.reason);
            let Some(run) = entry.current(runs) else {
                let blocks;
                (row.state, blocks) =
                    entry.idle.clone().unwrap_or(("its preview has expired; comment `/pulumi preview`".into(), true));
                needs_someone |= blocks;
                comment.rows.push(row);
                continue;
            };
            ((row.status, row.state), row.link) = (state(entry, run), self.server.run_link(&run.id));
            row.reason
                .extend(run.placement.reason.as_ref().map(|why| format!("; pool `{}`: {why}", run.placement.pool)));
            needs_someone |= matches!(row.status, Status::Attention | Status::Idle)
                || (run.op == Op::Preview && !run.options.targets.is_empty());
            // Until a state change has something of its own to show, the preview stays.
            let has_own =
                run.ending().is_some_and(|ending| ending.report.is_some() && ending.outcome != Outcome::Refused);
            let source = if has_own {
                Some(run)
            } else {
                entry.preview.as_ref().and_then(|id| runs.get(id)).filter(|_| row.status != Status::Failed)
            };
            if let Some(source) = source.filter(|source| source.ending().is_some()) {
                row.report = self.server.report(source).await?.map(Arc::new);
                results.push(source.id.clone());
            }
            let has_errors = row.report.as_ref().is_some_and(|report| !report.errors.is_empty());
            if let Some(message) = run
                .detail()
                .filter(|_| run.ending().is_some() && !(has_errors && run.outcome() == Some(Outcome::Failed)))
            {
                comment.notes.push(format!("`{}`: {message}", row.name));
            }
            // These can last, so they are worth a comment even before there is a result.
            let stuck = match &run.state {
                State::Waiting { on: Some(on) } if run.after.is_empty() => {
                    Some(format!("The deploy of `{}` waits {on}.", row.name))
                }
                State::Ready { note: Some(_) } => Some(format!(
                    "No worker of the pool `{}` is running. Runs wait for one to start.",
                    run.placement.pool
                )),
                _ => None,
            };
            comment.notes.extend(stuck.filter(|note| !comment.notes.contains(note)));
            shown.extend(row.report.clone().map(|report| (run, report)));
            comment.rows.push(row);
        }
        comment.notes.extend(undeployed_upstreams(&shown));
        comment.next = self.next_steps(&shown, &comment).await?;
        if let Some(pull) = &board.pull {
            let merged = shown
                .iter()
                .find(|(run, _)| matches!(run.origin, Origin::Merge { .. }))
                .map(|(run, _)| run.source.head.clone());
            comment.base_branch = merged.is_none().then(|| pull.base_branch.clone());
            comment.commit = merged.or(Some(pull.head.clone()));
            comment.link = self
                .server
                .link(&format!("/runs?repo={}&pull={}", self.repo, self.number))
                .filter(|_| !comment.rows.is_empty());
        }
        let any = |status| comment.rows.iter().any(|row| row.status == status);
        let conclusion = match () {
            () if any(Status::Active) => None,
            () if any(Status::Failed) || !board.errors.is_empty() => Some(CheckConclusion::Failure),
            () if needs_someone => Some(CheckConclusion::ActionRequired),
            () if !any(Status::Done) && comment.is_news() => Some(CheckConclusion::Neutral),
            () => Some(CheckConclusion::Success),
        };
        let mut annotations: Vec<_> = shown.iter().flat_map(|(_, report)| report.annotations.clone()).collect();
        annotations.sort_by(|a, b| (&a.path, a.line, &a.message).cmp(&(&b.path, b.line, &b.message)));
        annotations.dedup();
        Ok(View { comment, conclusion, results, annotations })
    }

    async fn next_steps(&self, shown: &[(&Run, Arc<Report>)], comment: &Comment) -> Result<Vec<String>> {
        let Some(pull) = &self.board.pull else { return Ok(Vec::new()) };
        let named = |wanted: &dyn Fn(&Run, &Report) -> bool| -> Option<String> {
            let names: Vec<_> = shown
                .iter()
                .filter(|(run, report)| wanted(run, report))
                .map(|(run, _)| run.stack.id.as_str())
                .collect();
            (!names.is_empty()).then(|| names.iter().take(8).copied().collect::<Vec<_>>().join(" "))
        };
        let held = |run: &Run| {
            run.outcome() == Some(Outcome::Held) && (run.op == Op::Destroy || pull.state == PullState::Merged)
        };
        let mut steps = Vec::new();
        for op in [Op::Up, Op::Destroy] {
            steps.extend(
                named(&|run, _| held(run) && run.op == op)
                    .map(|names| format!("If that loss of data is meant, comment `/pulumi {op} {names} --confirm`.")),
            );
        }
        steps.extend(
            named(&|run, report| !report.pending.is_empty() && run.op != Op::Recover)
                .map(|names| format!("Comment `/pulumi recover {names}`.")),
        );
        if pull.state != PullState::Open {
            return Ok(steps);
        }
        if self.is_unvouched(pull) && !comment.rows.is_empty() {
            steps.push(format!("A preview runs this fork's code. Someone with write access should read it, then comment `/pulumi preview --sha {}`.", pull.head));
        }
        if comment.rows.iter().any(|row| row.status == Status::Failed) {
            steps.push("Push a fix, or repeat the command. `/pulumi preview` starts a new preview.".into());
        }
        let deployable = |(run, report): &&(&Run, Arc<Report>)| match (run.op, run.outcome()) {
            (Op::Preview, Some(Outcome::Succeeded))
            | (Op::Up, Some(Outcome::Changed | Outcome::Held | Outcome::Refused)) => report.has_changes(),
            _ => false,
        };
        let ready: Vec<_> = shown.iter().filter(deployable).collect();
        let facts = stackturn_github::facts(
            self.server.forge()?,
            self.repo,
            pull,
            &ready.iter().map(|(run, _)| &run.settings).collect::<Vec<_>>(),
        )
        .await?;
        let claims = self.server.claims(self.repo).await?;
        let previewed = ready.iter().map(|(run, report)| {
            let mut closed = gates::closed(&run.settings, Intent::Deploy, pull, &facts);
            closed.extend(
                claims
                    .holder(&run.stack)
                    .filter(|holder| *holder != self.number)
                    .map(|holder| format!("#{holder} has claimed it.")),
            );
            Previewed { name: run.stack.id.as_str(), settings: &run.settings, report, closed }
        });
        steps.extend(next::steps(&previewed.collect::<Vec<_>>()));
        Ok(steps)
    }

    pub(super) async fn status(&self) -> Result<String> {
        let mut comment = self.view(&self.load_runs().await?).await?.comment;
        let held = self.server.claims(self.repo).await?.held_by(self.number);
        let names: Vec<_> = held.iter().map(|stack| &stack.id).collect();
        comment.notes.extend((!held.is_empty()).then(|| format!("This pull request has claimed {}.", quoted(&names))));
        Ok(comment.summary(20_000))
    }
}

/// A StackReference reads what is deployed, so a preview cannot see what this pull request would change upstream.
fn undeployed_upstreams(shown: &[(&Run, Arc<Report>)]) -> Vec<String> {
    let pending: Vec<_> = shown
        .iter()
        .filter(|(_, report)| !report.applied && report.has_changes())
        .map(|(run, _)| &run.stack.id)
        .collect();
    let note = |(run, report): &(&Run, Arc<Report>)| {
        let reads = report.references.iter().filter_map(|name| run.stack.id.referenced(name));
        let upstream: Vec<_> =
            reads.filter(|id| !report.applied && *id != run.stack.id && pending.contains(&id)).collect();
        let text = format!(
            "`{}` reads {}, whose changes here are not deployed yet, so its preview does not show their effect.",
            run.stack.id,
            quoted(&upstream)
        );
        (!upstream.is_empty()).then_some(text)
    };
    shown.iter().filter_map(note).collect()
}
