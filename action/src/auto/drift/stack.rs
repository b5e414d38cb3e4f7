//! One stack's check or repair in a job, and what its issue then says.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault,
    drift::{Checked, DriftState, Ended},
    gates,
    notice::Event,
    render::{Comment, Row, Status},
    rules::{
        recheck::refused,
        repair::{self, Asker, Situation, Verdict},
    },
    run::{Ending, Op, Outcome},
};
use stackturn_github::webhook::CommandComment;
use stackturn_pipeline::deploy::Conclusion;
use stackturn_project::{Query, survey::Stack};

use super::{DriftJob, Issues};
use crate::auto::{Context, Item, Work, execute::run_items, history::History, notices, report, work::Deploy};

const CANNOT_WRITE: &str = "The token cannot keep its drift issue, which takes `issues: write`.";
/// The Action has no claims.
const DEPLOYED: Situation = Situation { claim: None, has_deployed_code: true };

pub(super) struct StackDrift<'a> {
    context: &'a Context<'a>,
    /// The stack as the job found it, which is not at the commit that runs.
    item: &'a Item,
    issues: &'a mut Issues,
    comment: &'a mut Comment,
    state: DriftState,
    /// Something was refused, or could not be reported.
    pub has_errors: bool,
}

/// `None` if the commit cannot be read, or lacks the stack.
async fn work_at(context: &Context<'_>, query: Query, item: &Item) -> Result<Option<Work>> {
    let survey = match context.survey(&query).await.map_err(Fault::from) {
        Ok(survey) => survey,
        Err(Fault::User(_)) => return Ok(None),
        Err(Fault::Transient(error)) => return Err(error),
    };
    let Some(stack) = survey.stacks.iter().find(|stack| stack.identity() == item.stack.identity()) else {
        return Ok(None);
    };
    let items = vec![Item::new(stack, &item.reason)];
    Ok(Some(Work { drift: Some(DriftJob::Check), items, notes: Vec::new(), ..Work::on(&survey, query) }))
}

/// The run of the stack's last deploy, and work on its code if that can still be read.
async fn last_deploy(context: &Context<'_>, item: &Item) -> Result<(Option<String>, Option<Work>)> {
    let history = History::read(context, &item.stack).await?;
    let Some(last) = history.last_deploy() else { return Ok((None, None)) };
    let work = work_at(context, last.query(&context.trusted().await?.tip), item).await?;
    Ok((Some(last.payload.run.clone()), work))
}

async fn branch_work(context: &Context<'_>, item: &Item) -> Result<Work> {
    let trusted = context.trusted().await?;
    let branch = item.stack.settings.deploy_branch(&trusted.branch);
    let query = Query::at(&context.tip(branch).await?, &trusted.tip);
    Ok(work_at(context, query, item).await?.ok_or_else(|| repair::no_code(&item.stack.stack.id, branch))?)
}

/// Why `login`, or whoever has run the job again, may not repair the stack.
async fn actor_refusal(context: &Context<'_>, login: &str, stack: &Stack) -> Result<Option<String>> {
    for login in std::iter::once(login).chain(context.rerun_by.as_deref()) {
        let actor = stackturn_github::actor(context.forge, &context.repo, login, &[&stack.settings]).await?;
        if let Some(why) = gates::actor_refusal(&stack.settings, &actor) {
            return Ok(Some(why));
        }
    }
    Ok(None)
}

/// Under the lock.
pub(in crate::auto) async fn recheck(context: &Context<'_>, deploy: &Deploy, item: &Item) -> Result<Option<Ending>> {
    let (run, work) = last_deploy(context, item).await?;
    let Some(work) = work.filter(|_| run == item.repairs) else {
        return Ok(Some(refused(&repair::deployed_meanwhile())));
    };
    let present = &work.items[0].stack;
    let is_automatic = item.options.is_automatic_repair();
    let mut why = repair::refusal(&present.settings, DEPLOYED, is_automatic);
    if why.is_none() && !is_automatic {
        why = actor_refusal(context, &deploy.actor, present).await?;
    }
    Ok(why.map(|why| refused(&why)))
}

impl<'a> StackDrift<'a> {
    pub fn new(context: &'a Context<'a>, item: &'a Item, issues: &'a mut Issues, comment: &'a mut Comment) -> Self {
        let state = issues.state(&item.stack.identity());
        Self { context, item, issues, comment, state, has_errors: false }
    }

    fn complain(&mut self, why: &str) {
        let note = format!("`{}`: {why}", self.item.stack.stack.id);
        if !self.comment.notes.contains(&note) {
            self.context.machine.warn(&note);
            self.comment.notes.push(note);
        }
        self.has_errors = true;
    }

    async fn keep_issue(&mut self) {
        // Without a schedule, nothing would ever close an issue.
        if self.item.stack.settings.drift_period().is_none() {
            return;
        }
        match self.issues.keep(self.context, &self.item.stack.identity(), &self.state).await {
            Ok(true) => {}
            Ok(false) => self.complain(CANNOT_WRITE),
            Err(error) => self.complain(&format!("Its drift issue was not written. {error:#}")),
        }
    }

    async fn run(&mut self, work: &mut Work) -> Conclusion {
        let ended = run_items(self.context, work).await;
        let table = report::table(work, &ended);
        self.comment.rows.extend(table.rows);
        self.comment.notes.extend(table.notes);
        ended.into_iter().next().expect("the work has one item")
    }

    /// True if it had a result.
    pub async fn check(&mut self) -> bool {
        let context = self.context;
        let item = self.item;
        let found = async {
            match last_deploy(context, item).await? {
                (deploy, Some(work)) => anyhow::Ok((deploy, work)),
                (deploy, None) => Ok((deploy, branch_work(context, item).await?)),
            }
        };
        let mut checked_work = None;
        let (deploy, conclusion) = match found.await {
            Ok((deploy, work)) => (deploy, self.run(checked_work.insert(work)).await),
            Err(error) => {
                let conclusion = Conclusion::from_error(&error);
                let row =
                    Row::ended(item.stack.stack.id.as_str(), Op::Drift, Outcome::Failed, conclusion.report.clone());
                self.comment.rows.push(row);
                (None, conclusion)
            }
        };
        let Conclusion { outcome, message, report } = &conclusion;
        let ended = Ended { outcome: *outcome, message, report, deploy: deploy.as_deref() };
        let now = context.clock.now();
        let before = self.state.clone();
        let checked = self.state.note_check(&ended, &item.stack.settings, now);
        if let Some((work, event)) = checked_work.zip(Event::of_check(&before, &self.state)) {
            notices::tell(context, &work, item, &conclusion, event);
        }
        match (checked, outcome) {
            // No job knows when the last result was, so one that has none must not pass in silence.
            (Checked::ThrownAway, _) => self.has_errors = true,
            (Checked::Known, Outcome::Failed) => {
                self.comment.rows.pop();
                self.comment.rows.push(Row::new(item.stack.stack.id.as_str(), Status::Idle, "not created yet", ""));
            }
            _ => {}
        }
        self.keep_issue().await;
        checked == Checked::Known
    }

    pub fn wants_repair(&self) -> bool {
        repair::decide(&self.state, &self.item.stack.settings, DEPLOYED, Asker::Schedule) != Verdict::Nothing
    }

    /// `asked` is the comment, and whether it has `--confirm`.
    pub async fn repair(&mut self, asked: Option<(&CommandComment, bool)>) {
        if asked.is_none() && (!self.wants_repair() || self.state.failure.is_some()) {
            return;
        }
        let mut work = match self.repair_work(asked).await.map_err(Fault::from) {
            Ok(work) => work,
            Err(Fault::User(problem)) if asked.is_none() => {
                self.state.note_refusal(&problem.hint);
                return self.keep_issue().await;
            }
            Err(Fault::User(problem)) => return self.complain(&problem.sentence()),
            Err(Fault::Transient(error)) => return self.complain(&format!("Nothing was repaired. {error:#}")),
        };
        let Item { options, repairs, .. } = work.items[0].clone();
        let Conclusion { outcome, message, report } = self.run(&mut work).await;
        let ended = Ended { outcome, message: &message, report: &report, deploy: repairs.as_deref() };
        self.state.note_repair(&ended, &options, report.applied);
        self.has_errors |= outcome != Outcome::Succeeded && asked.is_some();
        if report.applied {
            self.check().await;
        } else {
            self.keep_issue().await;
        }
    }

    /// A refusal is a problem whose hint says why.
    async fn repair_work(&self, asked: Option<(&CommandComment, bool)>) -> Result<Work> {
        let stack = &self.item.stack;
        let mut asker = Asker::Schedule;
        if let Some((said, confirms)) = asked {
            if let Some(why) = actor_refusal(self.context, &said.author, stack).await? {
                bail!(repair::refused(why));
            }
            let shown = self.issues.of(&stack.identity()).map(|(_, kept)| kept.awaiting_since);
            // GitHub gives a comment's time in whole seconds.
            let in_time = shown.is_some_and(|since| since.0 / 1000 <= said.at.0 / 1000);
            asker = Asker::Person { confirms, in_time };
        }
        let (run, work) = last_deploy(self.context, self.item).await?;
        let situation = Situation { has_deployed_code: work.is_some(), ..DEPLOYED };
        let (options, mut work) = match (repair::decide(&self.state, &stack.settings, situation, asker), work) {
            (Verdict::Repair(options), Some(work)) => (*options, work),
            (Verdict::Refuse(why), _) => bail!(repair::refused(why)),
            _ => bail!(repair::refused("There is nothing to repair.".into())),
        };
        let actor = asked.map_or(repair::SCHEDULE, |(said, _)| &said.author).to_owned();
        let trusted = self.context.trusted().await?;
        work.deploy = Some(Deploy { op: Op::Up, actor, branch: trusted.branch, tip: trusted.tip });
        work.items[0].options = options;
        work.items[0].repairs = run;
        work.items[0].reason = "it has drifted".into();
        Ok(work)
    }
}
