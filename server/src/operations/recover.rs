//! `recover` from the dashboard: what is known to be pending, and whose code settles it.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem,
    report::PendingOperation,
    rules::{access, access::Code},
    run::{Cause, RecoveryPlan, Run, RunKind, Source},
    stack_record::StackRecord,
};
use stackturn_engine::{
    context::{Engine, sources::Access},
    messages::Message,
    services::{post::tell_pull, runs, runs::draft::Trigger, stacks},
};
use stackturn_lock::random_id;

use super::{Answers, Operator};

pub struct Recovery {
    /// The run that has left the stack unsettled, or else its last deploy.
    pub cause: Option<Run>,
    /// As that run has found them. One that was interrupted has found none.
    pub pending: Vec<PendingOperation>,
    /// The pull request on which someone would comment `/pulumi recover`.
    pub pull: Option<u64>,
}

impl Recovery {
    pub(super) async fn load(engine: &Engine, stack_record: &StackRecord) -> Result<Self> {
        let records = &engine.records;
        let unsettled =
            stack_record.troubles.as_ref().and_then(|troubles| troubles.unsettled.as_ref()).map(|mark| &mark.run);
        let cause =
            records.run_if_any(unsettled.or(stack_record.last_deploy.as_ref().map(|deploy| &deploy.run))).await?;
        let mut pending = Vec::new();
        if let Some(run) = cause.as_ref()
            && unsettled.is_some()
        {
            pending = records.report(run).await?.unwrap_or_default().pending;
        }
        let pull = cause.as_ref().and_then(|run| run.pulls.first().copied()).or(records.claim_on(stack_record).await?);
        Ok(Self { cause, pending, pull })
    }

    /// Their URNs. A refresh settles every other kind of operation by itself.
    pub fn pending_creates(&self) -> Vec<&String> {
        self.pending.iter().filter(|pending| pending.action == "creating").map(|pending| &pending.urn).collect()
    }

    fn plan(&self, answers: &Answers) -> Result<RecoveryPlan, Problem> {
        let creates = self.pending_creates();
        if answers.decisions.len() != creates.len() || answers.decisions.iter().flatten().any(String::is_empty) {
            let hint = "Go back. Give each its id to adopt it, or choose to forget it.";
            return Err(Problem::usage("A pending create has no decision", hint));
        }
        let mut plan = RecoveryPlan {
            open_move: None,
            confirm: false,
            clears_lock: answers.confirm,
            adopt: Vec::new(),
            is_from_form: true,
        };
        for (urn, decision) in creates.into_iter().zip(&answers.decisions) {
            match decision {
                Some(id) => plan.adopt.push((urn.clone(), id.clone())),
                None => plan.confirm = true,
            }
        }
        Ok(plan)
    }

    /// The code that may be used, the best first.
    async fn sources(&self, engine: &Engine, access: &Access, stack_record: &StackRecord) -> Result<Vec<Source>> {
        let settings = stacks::present_settings(engine, access, &stack_record.stack).await?;
        let tip = engine.sources.branch_tip(access, settings.deploy_branch(&access.default_branch)).await?;
        let mut sources = vec![stacks::source_at(access, &tip)];
        let Some(cause) = self.cause.as_ref().filter(|run| run.cause != Cause::Laptop) else { return Ok(sources) };
        let its_code = Source { base: cause.source.base.clone(), ..stacks::source_at(access, &cause.source.head) };
        if cause.is_reviewed() {
            sources.push(its_code);
        } else if let (Some(number), Some(key)) = (cause.pulls.first(), &stack_record.repo.github) {
            let (forge, name) = engine.github(key).await?;
            let pull = forge.pull(&name, *number).await?;
            if access::code_for_recover(&settings, &pull) == Code::PullRequest {
                sources.insert(0, its_code);
            }
        }
        Ok(sources)
    }

    pub(super) async fn start(
        &self,
        engine: &Engine,
        stack_record: &StackRecord,
        by: &Operator,
        answers: &Answers,
    ) -> Result<Run> {
        let plan = self.plan(answers)?;
        let access = engine.access_to(&stack_record.repo).await?;
        for source in self.sources(engine, &access, stack_record).await? {
            let Some(stack) = stacks::find(engine, &access, &source, &stack_record.stack).await? else { continue };
            let cause = Cause::Submit { reference: source.head.to_string() };
            let trigger = Trigger::new(random_id(), RunKind::Recover(plan), source, cause, by.actor());
            let mut run = runs::draft(engine, &trigger, &stack, "it was asked for").await?.run;
            run.pulls.extend(self.pull);
            let run = runs::launch(engine, run).await?;
            if let (Some(repo), Some(number)) = (&stack_record.repo.github, self.pull) {
                let title = format!("The recovery that `{}` started in the dashboard", by.name());
                tell_pull(engine, repo, number, Message::Started { title, run: run.id.clone() }).await?;
            }
            return Ok(run);
        }
        bail!(Problem::new(
            format!(
                "Neither its deploy branch nor an open pull request that may deploy it has `{}`",
                stack_record.stack.id
            ),
            "Reopen the pull request that added it, or run `stackturn recover` in a checkout that has it.",
        ))
    }
}
