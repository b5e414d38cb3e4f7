//! One pull request's review stacks, while this job has their lock.

use anyhow::{Result, bail, ensure};
use stackturn_core::{
    Fault, Problem, StackId,
    command::Command,
    gates::{PullRequest, PullState},
    render::{Comment, Status, review_stacks::Shown, text::prose},
    review_stacks::{Offer, ReviewStacks, Step},
    rules::review_stacks::{self as rule, Ended, Plan},
    run::{Op, Outcome},
};
use stackturn_lock::Permit;
use stackturn_pipeline::deploy::Conclusion;
use stackturn_project::lifecycle::review_stack;

use super::record::{self, LABEL, Record};
use crate::{
    Finish, StepResult,
    auto::{Context, Item, Work, execute::run_items, previews::MergedPull, status, work::Deploy},
};

pub struct PullReviews<'a> {
    context: &'a Context<'a>,
    permit: Permit,
    pull: PullRequest,
    /// `None` unless the pull request is open and can be read.
    merged: Option<MergedPull>,
    all: ReviewStacks,
    is_recorded: bool,
    /// The templates that have no room.
    full: Vec<StackId>,
    /// The templates whose last step in this job has failed.
    failed: Vec<StackId>,
}

impl<'a> PullReviews<'a> {
    pub async fn open(context: &'a Context<'a>, number: u64, permit: Permit) -> Result<Self> {
        let pull = context.forge.pull(&context.repo, number).await?;
        let recorded = record::read(context, number).await?;
        if recorded.is_none() && pull.has_label(LABEL) {
            bail!(Problem::new(
                format!(
                    "Pull request #{number} has the label `{LABEL}`, but the comment that recorded its review stacks is gone"
                ),
                format!("Destroy and remove any stack named `*-pr-{number}` with Pulumi, then take the label off."),
            ));
        }
        let is_recorded = recorded.is_some();
        let all = recorded.unwrap_or_default();
        Ok(Self { context, permit, pull, merged: None, all, is_recorded, full: Vec::new(), failed: Vec::new() })
    }

    pub async fn run(mut self, command: Option<&Command>) -> Result<Finish> {
        self.read_templates().await?;
        if let Some(command) = command
            && !self.obey(command).await?
        {
            return Ok(Finish::nothing(StepResult::REFUSED));
        }
        if self.context.rerun_by.is_some() {
            rule::retry_failed(&mut self.all);
        }
        while let Some(step) = self.next_step().await? {
            self.take(&step).await?;
            self.pull = self.context.forge.pull(&self.context.repo, self.pull.number).await?;
            self.read_templates().await?;
        }
        self.save(None).await?;
        // A pull request that waits for room keeps the label, so that the schedule comes back to it.
        self.set_label(self.all.has_remains() || !self.full.is_empty()).await?;
        let comment = self.comment(&self.all, None);
        self.context.machine.show(&comment)?;
        let result = if self.failed.is_empty() { StepResult::SUCCEEDED } else { StepResult::FAILED };
        Ok(Finish { comment, result, ..Finish::default() })
    }

    fn offer(&self) -> Option<Offer> {
        let merged = self.merged.as_ref()?;
        merged.survey.review_offer(&merged.query, self.pull.number)
    }

    fn take_offer(&mut self) {
        let offer = self.offer();
        rule::take_offer(&mut self.all, offer.as_ref(), &self.context.repo, self.pull.number);
    }

    async fn read_templates(&mut self) -> Result<()> {
        self.merged = None;
        if self.pull.state == PullState::Open {
            match MergedPull::load(self.context, &self.pull).await.map_err(Fault::from) {
                Ok(merged) => self.merged = Some(merged),
                Err(Fault::User(problem)) => self.context.machine.print(&problem.sentence()),
                Err(Fault::Transient(error)) => return Err(error),
            }
            self.take_offer();
            self.drop_removed_templates().await?;
        }
        Ok(())
    }

    async fn drop_removed_templates(&mut self) -> Result<()> {
        if self.all.code.is_some() || self.all.stacks.is_empty() {
            return Ok(());
        }
        let Context { repos, remote, .. } = self.context;
        match repos.config(remote, &self.context.trusted().await?.tip).await.map_err(Fault::from) {
            Ok(config) => rule::drop_removed_templates(&mut self.all, &config),
            // Settings that cannot be read remove nothing.
            Err(Fault::User(_)) => {}
            Err(Fault::Transient(error)) => return Err(error),
        }
        Ok(())
    }

    /// False if it was refused.
    async fn obey(&mut self, command: &Command) -> Result<bool> {
        let offer = self.offer();
        let now = self.context.clock.now();
        let mut answer = command.check_sha(&self.pull.head).map(|()| String::new());
        if answer.is_ok() {
            answer = rule::obey(&mut self.all, command, &self.pull, offer.as_ref(), now);
        }
        match &answer {
            Ok(reply) => {
                self.take_offer();
                self.save(None).await?;
                self.tell(reply).await?;
            }
            Err(problem) => self.tell(&format!("🚫 {}", problem.sentence())).await?,
        }
        Ok(answer.is_ok())
    }

    async fn next_step(&mut self) -> Result<Option<Step>> {
        // The next event or the schedule goes on from the record.
        while !self.context.machine.cancel().is_cancelled() {
            let now = self.context.clock.now();
            for notice in rule::update(&mut self.all, &self.pull, now) {
                self.tell(&notice).await?;
            }
            match Plan::new(&self.all, &self.pull, now, &self.full).next {
                Some(step) if !self.has_room(&step.template).await? => self.full.push(step.template),
                next => return Ok(next),
            }
        }
        Ok(None)
    }

    async fn has_room(&self, template: &StackId) -> Result<bool> {
        let Some(stack) = self.all.find(template).filter(|stack| stack.live.is_none()) else { return Ok(true) };
        let mut others = self.context.forge.labelled_pulls(&self.context.repo, LABEL).await?;
        others.retain(|number| *number != self.pull.number);
        if others.len() < stack.rule.max {
            return Ok(true);
        }
        let mut count = 0;
        for number in others {
            let theirs = record::read(self.context, number).await?.unwrap_or_default();
            count += usize::from(theirs.find(template).is_some_and(|theirs| theirs.live.is_some()));
        }
        Ok(count < stack.rule.max)
    }

    async fn take(&mut self, step: &Step) -> Result<()> {
        self.save(Some(step)).await?;
        self.set_label(true).await?;
        let mut applying = self.all.clone();
        rule::note_applying(&mut applying, step, self.context.clock.now());
        let conclusion = match self.work(step, &applying).await.map_err(Fault::from) {
            Ok(work) => self.execute(work).await,
            Err(Fault::User(problem)) => Conclusion::new(Outcome::Failed, problem.sentence(), Default::default()),
            Err(Fault::Transient(error)) => return Err(error),
        };
        let Conclusion { outcome, message, report } = &conclusion;
        if report.applied {
            self.all = applying;
        }
        self.failed.retain(|template| *template != step.template);
        if Status::of(step.op, *outcome).0 == Status::Failed || *outcome == Outcome::Refused {
            self.failed.push(step.template.clone());
        }
        let ended = Ended { outcome: *outcome, message, report };
        if let Some(notice) = rule::note_end(&mut self.all, step, &ended, self.pull.number, self.context.clock.now()) {
            self.tell(&notice).await?;
        }
        self.save(None).await
    }

    async fn work(&self, step: &Step, applying: &ReviewStacks) -> Result<Work> {
        let Context { repos, remote, .. } = self.context;
        let (stack, survey, query) = review_stack(*repos, remote, step, self.pull.number).await?;
        let PullRequest { author, base_branch, number, .. } = &self.pull;
        let deploy =
            Deploy { op: step.op, actor: author.clone(), branch: base_branch.clone(), tip: step.code.base.clone() };
        Ok(Work {
            deploy: Some(deploy),
            items: vec![Item { options: self.all.options(step), ..Item::new(&stack, rule::REASON) }],
            pull: Some(self.pull.clone()),
            review: Some(Record::new(*number, applying, &self.comment(applying, Some(step)))?),
            ..Work::on(&survey, query)
        })
    }

    /// A deploy counts for the commit status. A teardown only takes that back, once it has succeeded.
    async fn execute(&self, mut work: Work) -> Conclusion {
        let checklist = self.merged.as_ref().map(MergedPull::checklist);
        if work.op() == Op::Up {
            work.checklist = self.merged.as_ref().map(MergedPull::checklist);
        }
        let conclusion = run_items(self.context, &mut work).await.remove(0);
        if work.op() == Op::Up || conclusion.outcome == Outcome::Succeeded {
            work.checklist = checklist;
            work.head = Some(self.pull.head.clone());
            let outcome = if conclusion.outcome == Outcome::Refused { Outcome::Failed } else { conclusion.outcome };
            status::publish(self.context, &work, &[Some(outcome)]).await;
        }
        conclusion
    }

    fn comment(&self, all: &ReviewStacks, running: Option<&Step>) -> Comment {
        let mut comment = Comment::default();
        let plan = &Plan::new(all, &self.pull, self.context.clock.now(), &self.full);
        Shown { all, plan, pull: &self.pull, running }.add_to(&mut comment);
        comment
    }

    async fn save(&mut self, running: Option<&Step>) -> Result<()> {
        ensure!(self.permit.is_valid(), "the lock on the review stacks of #{} was lost", self.pull.number);
        let comment = self.comment(&self.all, running);
        let has_wish = self.all.stacks.iter().any(|stack| stack.wish.is_some());
        self.is_recorded |= !comment.rows.is_empty() || has_wish;
        if self.is_recorded {
            Record::new(self.pull.number, &self.all, &comment)?.write(self.context).await?;
        }
        Ok(())
    }

    async fn set_label(&self, is_wanted: bool) -> Result<()> {
        if self.pull.has_label(LABEL) != is_wanted {
            self.context.forge.set_label(&self.context.repo, self.pull.number, LABEL, is_wanted).await?;
        }
        Ok(())
    }

    async fn tell(&self, sentence: &str) -> Result<()> {
        self.context.machine.print(sentence);
        self.context.forge.add_comment(&self.context.repo, self.pull.number, &prose(sentence)).await.map(drop)
    }
}
