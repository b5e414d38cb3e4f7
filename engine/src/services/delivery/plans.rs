//! What a person's `promote`, `rollback` or `resume` comes to, behind every front door.

use anyhow::{Result, bail};
use stackturn_core::{
    CommitSha, Problem, RunId,
    config::Settings,
    consent::{Proposal, Yes},
    render::offers,
    report::Report,
    rules::{merge, rollback},
    run::{Actor, Cause, Consent, Offer, Op, Outcome, Run, RunKind, Wish},
    stack_record::{Pause, StackRecord},
};
use stackturn_project::survey::{Stack, Survey};

use super::{
    chain::{Chain, Judgement},
    gates,
    pause::{self, Resume},
    promotions, redeploys,
    rollbacks::{self, Rollback},
};
use crate::{
    Access, Engine,
    services::{
        freezes, in_force, merges,
        runs::{self, Draft},
        stacks,
    },
};

pub struct Request<'a> {
    pub access: &'a Access,
    /// The default branch's stacks, and the one of them that is meant.
    pub all: &'a Survey,
    pub stack: &'a Stack,
    pub wish: Wish,
    /// The start of a commit's id.
    pub commit: Option<&'a str>,
    /// The same key gives the same runs.
    pub key: &'a str,
    pub actor: Actor,
}

/// A deploy that no one has said yes to yet.
pub struct Plan {
    draft: Draft,
    pub offer: Offer,
}

pub enum Planned {
    Deploy(Box<Plan>),
    /// The stack is to be resumed, and nothing would deploy then.
    OnlyResume(Pause),
}

impl Request<'_> {
    fn refusal(&self, why: impl Into<String>) -> Problem {
        let deed = match self.wish {
            Wish::Promote => "promoted",
            Wish::Rollback { .. } => "rolled back",
            Wish::Resume => "resumed",
            Wish::Redeploy => "deployed again",
        };
        Problem::new(format!("It was not {deed}"), why)
    }

    /// It fails with a [`Problem`] if this person cannot have that now.
    pub async fn plan(&self, engine: &Engine) -> Result<Planned> {
        let identity = self.stack.identity();
        let in_force = Box::pin(in_force::rules(engine, self.access, &identity, &self.stack.settings)).await?;
        // A release is what lets a looser `deploy` count.
        let settings = Settings { deploy: self.stack.settings.deploy, ..in_force.settings };
        let mut record = engine.records.stack_record(&self.access.remote.repo, &identity).await?;
        let mut draft = match &self.wish {
            Wish::Promote => Box::pin(self.promotion(engine, &settings)).await?,
            Wish::Rollback { reason } => {
                let wanted =
                    Rollback { stack: &identity, to: self.commit, reason, key: self.key, actor: self.actor.clone() };
                Box::pin(rollbacks::draft(engine, self.access, wanted)).await?
            }
            Wish::Redeploy => {
                Box::pin(redeploys::draft(engine, self.access, &identity, self.key, self.actor.clone())).await?
            }
            Wish::Resume => {
                let pause = record.pause.take().ok_or_else(|| self.refusal("It is not paused."))?;
                let Some(mut draft) = Box::pin(self.after_resume(engine, &settings, &record)).await? else {
                    return self.only_resume(engine, &settings, pause).await;
                };
                draft.run.ends_pause = Some(pause.run);
                draft
            }
        };
        if let Some(why) =
            gates::person_refusal(engine, &draft.run, &settings).await?.or(rollback::paused(&draft.run, &record))
        {
            bail!(self.refusal(why));
        }
        if let Some(freeze) = freezes::binding(engine, &draft.run, &settings).await? {
            bail!(self.refusal(freeze.refusal()));
        }
        let mut objections = Vec::new();
        if matches!(self.wish, Wish::Promote | Wish::Resume) {
            let arrivals = Box::pin(runs::gates::arrivals(engine, &draft.run, &settings)).await?;
            objections = merge::objections(&runs::gates::judged_by(&draft.run, &settings), &arrivals);
            objections.extend(in_force.pending.map(|pending| pending.why));
        }
        if !objections.is_empty() {
            draft.run.reason += "; some of it lacks an approval or a check";
        }
        Ok(Planned::Deploy(Box::new(Plan { draft, offer: Offer { wish: self.wish.clone(), objections } })))
    }

    async fn promotion(&self, engine: &Engine, settings: &Settings) -> Result<Draft> {
        if !settings.deploy.is_promoted() {
            bail!(self.refusal(format!(
                "It has `deploy: {}`. Only `promote` and `tag` take promotions.",
                settings.deploy.name()
            )));
        }
        let chain = Chain::load(engine, self.access, self.all, self.stack, settings.clone()).await?;
        let candidate = match self.commit {
            Some(start) => match chain.judge(&self.named_commit(engine, &chain, start).await?).await? {
                Judgement::Eligible(candidate) => *candidate,
                Judgement::Blocked { obstacle, .. } => {
                    bail!(self.refusal(format!("`{start}` is not eligible. {}", obstacle.sentence())))
                }
                Judgement::Unfit(why) => bail!(self.refusal(why)),
            },
            None => {
                let next = chain.next().await?;
                let why = match next.blocked {
                    Some((commit, why)) => format!("`{}` is not eligible. {why}", commit.short()),
                    None => "There is nothing new for it.".into(),
                };
                next.eligible.ok_or_else(|| self.refusal(why))?
            }
        };
        promotions::draft(engine, &chain, candidate, self.key, self.actor.clone()).await
    }

    async fn named_commit(&self, engine: &Engine, chain: &Chain<'_>, start: &str) -> Result<CommitSha> {
        let known = chain.commits().into_iter().find(|commit| commit.as_str().starts_with(start));
        if let Some(commit) = start.parse().ok().or(known) {
            return Ok(commit);
        }
        // A branch may have a name that looks like the start of an id.
        let found = engine.sources.repos.resolve(&self.access.remote, start).await?;
        let missing = || self.refusal(format!("The repository has no commit `{start}`. Give its whole id."));
        Ok(found.filter(|commit| commit.as_str().starts_with(start)).ok_or_else(missing)?)
    }

    /// What the stack would take by itself, if it were not paused.
    async fn after_resume(&self, engine: &Engine, settings: &Settings, record: &StackRecord) -> Result<Option<Draft>> {
        if settings.deploy.on_merge() {
            let branch = settings.deploy_branch(&self.access.default_branch);
            let tip = engine.sources.branch_tip(self.access, branch).await?;
            let mut trigger = merges::trigger(self.access, record, branch, &tip, self.actor.clone());
            trigger.key += self.key;
            let Some(stack) = stacks::find(engine, self.access, &trigger.source, &record.stack).await? else {
                return Ok(None);
            };
            let mut draft = runs::draft(engine, &trigger, &stack, &format!("the resume at `{}`", tip.short())).await?;
            if let Some(refused) =
                engine.records.newest_merge_run(record).await?.filter(|_| record.is_behind_its_branch())
            {
                draft.run.pulls = refused.pulls;
            }
            return Ok(Some(draft));
        }
        if !settings.follows_by_itself() {
            return Ok(None);
        }
        let chain = Chain::load(engine, self.access, self.all, self.stack, settings.clone()).await?;
        let Some(candidate) = chain.next().await?.eligible else { return Ok(None) };
        promotions::draft(engine, &chain, candidate, self.key, self.actor.clone()).await.map(Some)
    }

    async fn only_resume(&self, engine: &Engine, settings: &Settings, pause: Pause) -> Result<Planned> {
        if let (Some(login), Some(key)) = (self.actor.login(), &self.access.remote.repo.github) {
            let (forge, name) = engine.github(key).await?;
            let person = stackturn_github::actor(forge, &name, login, &[settings]).await?;
            if let Some(why) = stackturn_core::gates::actor_refusal(settings, &person) {
                bail!(self.refusal(why));
            }
        }
        Ok(Planned::OnlyResume(pause))
    }

    /// Carries out [`Planned::OnlyResume`], and returns what to say.
    pub async fn resume(&self, engine: &Engine, pause: &Pause) -> Result<String> {
        let pause = &pause.run;
        let access = self.access;
        let stack = &self.stack.identity();
        let resume = Resume {
            repo: &access.remote.repo,
            stack,
            pause,
            by: &self.actor,
            at: engine.clock.now(),
            trusted: &access.trusted,
        };
        pause::end(engine, resume).await?;
        Ok(format!("`{}` is no longer paused. Nothing deploys to it now.", stack.id))
    }
}

impl Plan {
    /// The run that shows it.
    pub fn preview(self) -> Draft {
        let deploy = self.draft.run;
        let id = RunId::derive(&[deploy.id.as_str(), Op::Preview.name()]);
        let run = Run {
            id,
            kind: RunKind::Preview,
            cause: Cause::Offer(self.offer),
            ends_pause: None,
            pulls: Vec::new(),
            ..deploy
        };
        Draft { run, references: Default::default(), undeployed_firsts: Vec::new() }
    }

    /// Whether `preview` has shown this very plan. Each plan's reason names its commit and what that brings.
    pub fn is_shown_by(&self, preview: &Run) -> bool {
        let is_same_wish = matches!(&preview.cause, Cause::Offer(offer) if offer.wish.name() == self.offer.wish.name());
        is_same_wish
            && preview.outcome() == Some(Outcome::Succeeded)
            && preview.source.head == self.draft.run.source.head
            && Yes::To(&preview.reason).covers(Proposal::named(&self.draft.run.reason))
    }

    /// The deploy, pinned to a preview that [`Self::is_shown_by`] has passed. `None` if that takes `--confirm`.
    pub fn accept(mut self, preview: &Run, report: &Report, confirms: bool) -> Option<Draft> {
        if offers::needs_confirm(&self.offer, report) && !confirms {
            return None;
        }
        let run = &mut self.draft.run;
        run.kind = RunKind::Deploy(Consent {
            reviewed: Some(preview.id.clone()),
            confirmed: confirms.then(|| preview.id.clone()),
            has_confirm_flag: confirms,
            ..Consent::default()
        });
        if !self.offer.objections.is_empty()
            && let Cause::Promotion { released_by, .. } | Cause::Merge { released_by, .. } = &mut run.cause
        {
            *released_by = Some(run.actor.to_string());
            run.releases_rules_at = Some(preview.source.trusted.clone());
        }
        self.draft.references.clone_from(&report.references);
        Some(self.draft)
    }
}
