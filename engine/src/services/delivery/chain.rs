//! What a stack with `deploy: promote` or `deploy: tag` can take next.

use std::{cmp::Reverse, collections::BTreeSet};

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, Problem, StackId, Timestamp,
    config::{DeployMode, Settings, delivery},
    deploys::{self, PastDeploy},
    precedents::Precedents,
    rules::promotion::{self, Obstacle, Upstream},
    stack_record::{StackRecord, Tagged},
};
use stackturn_project::{
    Query,
    survey::{Stack, Survey},
};

use crate::{Access, Engine, db::deploys::RECENT, services::after};

/// Each costs a reading of its commit.
const MAX_CANDIDATES: usize = 12;

pub struct Chain<'a> {
    engine: &'a Engine,
    pub access: &'a Access,
    pub stack: &'a Stack,
    /// Those that are in force.
    pub settings: Settings,
    pub record: StackRecord,
    tip: CommitSha,
    own: Vec<PastDeploy>,
    upstreams: Vec<(&'a Stack, Vec<PastDeploy>)>,
    /// The stacks that it comes after.
    firsts: Vec<(&'a Stack, StackRecord)>,
}

/// A commit that the stack may take.
pub struct Candidate {
    pub commit: CommitSha,
    pub tag: Option<Tagged>,
    pub precedents: Option<Precedents>,
    /// False if the stack has its code already.
    pub is_change: bool,
    /// The last try, if it had the same code and has not deployed it.
    pub stopped: Option<PastDeploy>,
    /// The stacks that it comes after, and that lack their part of the commit.
    pub undeployed_firsts: Vec<StackId>,
}

pub enum Judgement {
    Eligible(Box<Candidate>),
    /// It would change the stack, or would not.
    Blocked {
        obstacle: Obstacle,
        is_change: bool,
    },
    /// It will never be eligible, for this reason.
    Unfit(String),
}

#[derive(Default)]
pub struct Next {
    /// The newest commit that is eligible and would change the stack.
    pub eligible: Option<Candidate>,
    /// The newest one that is not eligible, with why.
    pub blocked: Option<(CommitSha, String)>,
    /// When the first of the newer commits will have soaked.
    pub soak_ends: Option<Timestamp>,
}

/// One commit, compared with those that the stacks have had.
struct Comparison {
    query: Query,
    survey: Survey,
}

impl Comparison {
    fn has_same_code(&self, id: &StackId, other: &CommitSha) -> bool {
        let stack = self.survey.stacks.iter().find(|stack| stack.stack.id == *id);
        stack.is_some_and(|stack| stack.reason_since(&self.query, other).is_none())
    }
}

impl<'a> Chain<'a> {
    /// `all` are the default branch's stacks.
    pub async fn load(
        engine: &'a Engine,
        access: &'a Access,
        all: &'a Survey,
        stack: &'a Stack,
        settings: Settings,
    ) -> Result<Self> {
        let records = &engine.records;
        let repo = &access.remote.repo;
        let mut chains = all.chains();
        chains.retain(|(id, _)| **id != stack.stack.id);
        chains.push((&stack.stack.id, &settings));
        if let Some(why) = delivery::chain_problem(chains.len() - 1, &chains) {
            return Err(Problem::new("Its settings have a mistake", why).into());
        }
        let above: Vec<_> =
            delivery::upstream_of(chains.len() - 1, &chains).iter().map(|place| chains[*place].0.clone()).collect();
        let mut upstreams = Vec::new();
        for upstream in all.stacks.iter().filter(|other| above.contains(&other.stack.id)) {
            lead_on(engine, access, upstream).await?;
            upstreams.push((upstream, records.deploys(repo, &upstream.identity(), RECENT).await?));
        }
        let mut firsts = Vec::new();
        for first in after::firsts(&stack.stack.id, &settings, &all.stacks)? {
            firsts.push((first, lead_on(engine, access, first).await?));
        }
        let tip = engine.sources.branch_tip(access, settings.deploy_branch(&access.default_branch)).await?;
        let record = records.stack_record(repo, &stack.identity()).await?;
        let own = records.deploys(repo, &stack.identity(), RECENT).await?;
        Ok(Self { engine, access, stack, settings, record, tip, own, upstreams, firsts })
    }

    /// The commit of the stack's last deploy.
    pub fn deployed(&self) -> Option<&CommitSha> {
        self.record.last_deploy.as_ref().map(|deploy| &deploy.commit)
    }

    pub fn upstream_ids(&self) -> Vec<StackId> {
        self.upstreams.iter().map(|(stack, _)| stack.stack.id.clone()).collect()
    }

    pub fn own_deploys(&self) -> &[PastDeploy] {
        &self.own
    }

    /// A job knows only of the tag that has started it, and of one whose deploy has stopped short.
    pub fn tag(&self) -> Option<Tagged> {
        let stopped = self.own.first().filter(|newest| !newest.is_live()).and_then(|newest| {
            Some(Tagged { name: newest.tag.clone()?, commit: newest.commit.clone(), by: newest.actor.clone() })
        });
        self.record.tagged.clone().or(stopped)
    }

    /// Newest first.
    pub fn commits(&self) -> Vec<CommitSha> {
        if self.settings.deploy == DeployMode::Tag {
            return Vec::from_iter(self.tag().map(|tag| tag.commit));
        }
        let mut above: Vec<_> = self.upstreams.iter().flat_map(|(_, deploys)| deploys).collect();
        above.retain(|deploy| deploy.is_live() && deploy.base.is_none());
        above.sort_by_key(|deploy| Reverse(deploy.at));
        // The tip may differ from all of those in this stack's own files.
        let mut commits = vec![self.tip.clone()];
        for deploy in above {
            if !commits.contains(&deploy.commit) {
                commits.push(deploy.commit.clone());
            }
        }
        commits
    }

    /// False also for a commit that a forced push has taken away.
    async fn includes(&self, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool> {
        match self.engine.sources.repos.includes(&self.access.remote, commit, ancestor).await.map_err(Fault::from) {
            Ok(includes) => Ok(includes),
            Err(Fault::User(_)) => Ok(false),
            Err(Fault::Transient(error)) => Err(error),
        }
    }

    /// Whether the stack has been deployed at `commit`, or at a later one of its branch.
    async fn has_passed(&self, commit: &CommitSha) -> Result<bool> {
        match self.record.last_deploy.as_ref().filter(|deploy| deploy.base.is_none()) {
            Some(deploy) => self.includes(&deploy.commit, commit).await,
            None => Ok(false),
        }
    }

    /// Why the stack can never take the commit, whatever has been verified.
    pub async fn unfitness(&self, commit: &CommitSha) -> Result<Option<String>> {
        let short = commit.short();
        if !self.includes(&self.tip, commit).await? {
            return Ok(Some(format!(
                "`{short}` is not on `{}`.",
                self.settings.deploy_branch(&self.access.default_branch)
            )));
        }
        if self.deployed() != Some(commit) && self.has_passed(commit).await? {
            return Ok(Some(format!("`{short}` is older than the commit that it has. To go back, use `rollback`.")));
        }
        Ok(None)
    }

    async fn compare(&self, commit: &CommitSha) -> Result<Comparison> {
        let mut since: BTreeSet<_> =
            self.deployed().into_iter().chain(self.own.first().map(|newest| &newest.commit)).collect();
        for (_, deploys) in &self.upstreams {
            since.extend(deploys.iter().filter(|deploy| deploy.base.is_none()).map(|deploy| &deploy.commit));
        }
        since.extend(self.firsts.iter().filter_map(|(_, record)| Some(&record.last_deploy.as_ref()?.commit)));
        let query = Query { since: since.into_iter().cloned().collect(), ..Query::at(commit, &self.access.trusted) };
        Ok(Comparison { survey: self.engine.sources.repos.survey(&self.access.remote, &query).await?, query })
    }

    pub async fn judge(&self, commit: &CommitSha) -> Result<Judgement> {
        if let Some(why) = self.unfitness(commit).await? {
            return Ok(Judgement::Unfit(why));
        }
        let id = &self.stack.stack.id;
        let comparison = self.compare(commit).await?;
        if !comparison.survey.has(id) {
            return Ok(Judgement::Unfit(format!("`{}` does not have the stack.", commit.short())));
        }
        let has_failed_part_way =
            deploys::applied(&self.own).first().is_some_and(|last| !last.outcome.has_done_its_work());
        let mut candidate = Candidate {
            commit: commit.clone(),
            tag: None,
            precedents: None,
            is_change: has_failed_part_way
                || self.deployed().is_none_or(|deployed| !comparison.has_same_code(id, deployed)),
            stopped: self.own.first().filter(|newest| !newest.outcome.has_done_its_work()).cloned(),
            undeployed_firsts: self.undeployed_firsts(&comparison).await?,
        };
        if self.settings.deploy == DeployMode::Tag {
            return self.judge_tag(candidate).await;
        }
        candidate.stopped.take_if(|stopped| !comparison.has_same_code(id, &stopped.commit));
        let upstreams = self.upstreams(&comparison);
        if let Some(obstacle) = promotion::obstacle(&upstreams, self.settings.promote.soak, self.engine.clock.now()) {
            return Ok(Judgement::Blocked { obstacle, is_change: candidate.is_change });
        }
        let mut steps = BTreeSet::new();
        for upstream in upstreams.iter().filter(|upstream| upstream.is_direct) {
            steps.extend(deploys::steps_of(self.not_yet_followed(upstream.up_to_code()).await?));
        }
        candidate.precedents = Some(Precedents::Upstream(steps));
        Ok(Judgement::Eligible(Box::new(candidate)))
    }

    async fn judge_tag(&self, mut candidate: Candidate) -> Result<Judgement> {
        let Some(tag) = self.tag().filter(|tag| tag.commit == candidate.commit && self.settings.deploys_tag(&tag.name))
        else {
            return Ok(Judgement::Unfit(format!(
                "`{}` is not the commit of its newest tag.",
                candidate.commit.short()
            )));
        };
        if self.engine.sources.repos.tag(&self.access.remote, &tag.name).await?.as_ref() != Some(&tag.commit) {
            return Ok(Judgement::Unfit(format!("The tag `{}` has been moved or deleted. Push a new one.", tag.name)));
        }
        candidate.is_change |= self.deployed() != Some(&tag.commit);
        candidate.stopped.take_if(|stopped| stopped.tag.as_ref() != Some(&tag.name));
        Ok(Judgement::Eligible(Box::new(Candidate { tag: Some(tag), ..candidate })))
    }

    fn upstreams(&self, comparison: &Comparison) -> Vec<Upstream<'_>> {
        let mut upstreams = Vec::new();
        for (stack, deploys) in &self.upstreams {
            let id = &stack.stack.id;
            let of_branch = deploys.iter().filter(|deploy| deploy.base.is_none()).map(|deploy| &deploy.commit);
            upstreams.push(Upstream {
                id,
                is_direct: self.settings.is_promoted_from(&self.stack.stack.id, id),
                has_hook: stack.settings.hooks.verify.is_some(),
                deploys,
                same_code: of_branch.filter(|commit| comparison.has_same_code(id, commit)).collect(),
            });
        }
        upstreams
    }

    /// Those of an upstream's deploys, newest first, that came after it had what this stack has now.
    async fn not_yet_followed<'d>(&self, deploys: Vec<&'d PastDeploy>) -> Result<Vec<&'d PastDeploy>> {
        let mut newer = Vec::new();
        for deploy in deploys {
            if deploy.base.is_none() && self.has_passed(&deploy.commit).await? {
                break;
            }
            newer.push(deploy);
        }
        Ok(newer)
    }

    /// The pull requests that have reached a stack further up, and not this one.
    pub async fn waiting_pulls(&self) -> Result<BTreeSet<u64>> {
        let mut pulls = BTreeSet::new();
        for (_, deploys) in &self.upstreams {
            for deploy in self.not_yet_followed(deploys.iter().collect()).await? {
                pulls.extend(deploy.pulls.iter().filter(|_| deploy.base.is_none()));
            }
        }
        Ok(pulls)
    }

    async fn undeployed_firsts(&self, comparison: &Comparison) -> Result<Vec<StackId>> {
        let mut undeployed = Vec::new();
        for (first, record) in &self.firsts {
            let id = &first.stack.id;
            let mut has_its_part = !first.settings.deploy.is_promoted() || !comparison.survey.has(id);
            if let Some(last) = record.last_deploy.as_ref().filter(|_| !has_its_part) {
                has_its_part = comparison.has_same_code(id, &last.commit)
                    || self.includes(&last.commit, &comparison.query.head).await?;
            }
            if !has_its_part || record.is_behind_its_branch() || record.has_failed_verification() {
                undeployed.push(id.clone());
            }
        }
        Ok(undeployed)
    }

    pub async fn next(&self) -> Result<Next> {
        let mut next = Next::default();
        let mut commits = self.commits();
        let is_newest = |commit: &CommitSha| *commit == self.tip || self.settings.deploy == DeployMode::Tag;
        commits.retain(|commit| is_newest(commit) || self.deployed() != Some(commit));
        for commit in commits.into_iter().take(MAX_CANDIDATES) {
            match self.judge(&commit).await? {
                Judgement::Eligible(candidate) if candidate.is_change => {
                    next.eligible = Some(*candidate);
                    break;
                }
                Judgement::Blocked { obstacle, is_change: true } => {
                    if let Obstacle::Soaking(_, until) = obstacle {
                        next.soak_ends = Some(next.soak_ends.map_or(until, |other| other.min(until)));
                    }
                    next.blocked.get_or_insert((commit, obstacle.sentence()));
                }
                Judgement::Unfit(why) if self.settings.deploy == DeployMode::Tag => next.blocked = Some((commit, why)),
                // The stack has all that its branch has for it.
                Judgement::Eligible(_) | Judgement::Blocked { .. } if is_newest(&commit) => break,
                Judgement::Eligible(_) | Judgement::Blocked { .. } | Judgement::Unfit(_) => {}
            }
        }
        Ok(next)
    }
}

/// Has the stack's later deploys wake the promotions. It comes before its deploys are read, so that none goes unnoticed.
async fn lead_on(engine: &Engine, access: &Access, stack: &Stack) -> Result<StackRecord> {
    let mark = |record: &mut StackRecord| {
        record.leads_on = true;
        record.clone()
    };
    engine.records.edit_stack_record(&access.remote.repo, &stack.identity(), mark).await
}
