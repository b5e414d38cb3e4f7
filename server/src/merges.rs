//! Pushes to a deploy branch. Whichever push prompts it, what deploys is the branch's present tip.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    CommitSha, RepoName, RunId,
    lane::{Lane, Merge},
    run::{Op, Options, Origin, Outcome, Run, Source},
};
use stackturn_github::webhook::Event;
use stackturn_project::{Query, survey::Stack};

use crate::{
    Access, Coordinator, answerable,
    runs::Trigger,
    tasks::{Message, Next, Subject},
};

struct Push<'a> {
    repo: &'a RepoName,
    branch: &'a str,
    before: Option<&'a CommitSha>,
    after: &'a CommitSha,
    by: &'a str,
}

impl Coordinator {
    pub(crate) async fn tend_branch(&self, repo: &RepoName, branch: &str, inbox: &[Message]) -> Result<Next> {
        for message in inbox {
            let Message::Event(Event::Push { before, after, by, .. }, _) = message else { continue };
            let Err(problem) =
                answerable(self.deploy_push(&Push { repo, branch, before: before.as_ref(), after, by }).await)?
            else {
                continue;
            };
            tracing::warn!(%repo, branch, "nothing deploys: {}", problem.cause);
            for number in self.forge()?.merged_pulls(repo, after, branch).await? {
                self.post(&Subject::Pull(repo.clone(), number), Some(Message::NotDeployed(problem.sentence()))).await?;
            }
        }
        Ok(Next::Done)
    }

    async fn deploy_push(&self, push: &Push<'_>) -> Result<()> {
        let access = self.access(push.repo).await?;
        if !self
            .repos
            .config(&access.remote, &access.trusted)
            .await?
            .may_deploy_from(push.branch, &access.default_branch)
        {
            return Ok(());
        }
        let (tip, repo) = (self.branch_tip(&access, push.branch).await?, &access.remote.repo);
        let lanes: BTreeMap<_, _> = self.store.list::<Lane>(&format!("{} ", repo.key())).await?.into_iter().collect();
        let mut since: Vec<_> =
            lanes.values().filter_map(|lane| Some(lane.last_merge.as_ref()?.commit.clone())).collect();
        since.sort();
        since.dedup();
        since.splice(..0, push.before.cloned());
        let query = Query { head: tip.clone(), base: None, trusted: access.trusted.clone(), since };
        let survey = self.repos.survey(&access.remote, &query).await?;
        let pulls = self.forge()?.merged_pulls(push.repo, push.after, push.branch).await?;
        let references = self.previewed_references(push.repo, &pulls).await?;

        let (mut drafts, mut under_way) = (Vec::new(), Vec::new());
        let deploys_here = |stack: &&Stack| {
            stack.settings.deploy.on_merge()
                && stack.settings.branch.as_ref().unwrap_or(&access.default_branch) == push.branch
        };
        for stack in survey.stacks.iter().filter(deploys_here).collect::<Vec<_>>() {
            let lane =
                lanes.get(&Lane::id(repo, &stack.stack)).cloned().unwrap_or_else(|| Lane::new(repo, &stack.stack));
            let changed_since =
                |commit: &CommitSha| stack.reasons[query.since.iter().position(|since| since == commit)?].clone();
            let in_push = push.before.map_or(Some("the branch is new".into()), changed_since);
            if let Some(newest) = lane.newest_merge.as_ref().filter(|newest| newest.commit == tip) {
                // A repeat of this push, or an earlier push that has arrived after a later one.
                under_way.extend((in_push.is_some() || lane.owes_deploy()).then(|| newest.run.clone()));
                continue;
            }
            let changed = lane.last_merge.as_ref().map_or(in_push, |last| changed_since(&last.commit));
            let Some(reason) =
                changed.or_else(|| lane.owes_deploy().then(|| "it is not at its last merge deploy".into()))
            else {
                continue;
            };
            if let Some(newest) = &lane.newest_merge
                && self.is_newer(&access, &newest.commit, &tip).await?
            {
                continue;
            }
            let mut run = self.draft_merge(&access, push.branch, &tip, push.by, stack, &reason).await?;
            run.pulls = self.inherited_pulls(lane.newest_merge.as_ref(), &pulls).await?;
            drafts.push((run, references.get(&stack.stack).cloned().unwrap_or_default()));
        }
        let mut told: BTreeMap<u64, Vec<RunId>> = pulls.iter().map(|number| (*number, under_way.clone())).collect();
        for (run, _) in &drafts {
            run.pulls.iter().for_each(|number| told.entry(*number).or_default().push(run.id.clone()));
        }
        for id in &under_way {
            let add = |run: &mut Run| {
                pulls.iter().for_each(|number| run.pulls.extend((!run.pulls.contains(number)).then_some(*number)))
            };
            self.store.edit(id.as_str(), add).await?;
        }
        for id in under_way.iter().chain(&self.store_together(drafts).await?) {
            self.start(id).await?;
        }
        for (number, runs) in told.into_iter().filter(|(_, runs)| !runs.is_empty()) {
            self.post(&Subject::Pull(push.repo.clone(), number), Some(Message::Deploys(runs))).await?;
        }
        for number in pulls.iter().filter(|_| !survey.errors.is_empty()) {
            self.post(&Subject::Pull(push.repo.clone(), *number), Some(Message::NotDeployed(survey.errors.join(" "))))
                .await?;
        }
        Ok(())
    }

    /// False also when a forced push has taken `commit` away for good.
    async fn is_newer(&self, access: &Access, commit: &CommitSha, tip: &CommitSha) -> Result<bool> {
        Ok(!self.repos.includes(&access.remote, tip, commit).await?
            && self.repos.includes(&access.remote, commit, tip).await.unwrap_or(false))
    }

    /// The stack's next merge deploy.
    pub(crate) async fn draft_merge(
        &self,
        access: &Access,
        branch: &str,
        commit: &CommitSha,
        actor: &str,
        stack: &Stack,
        reason: &str,
    ) -> Result<Run> {
        let sequence =
            self.lane(&access.remote.repo, &stack.stack).await?.newest_merge.map_or(1, |newest| newest.sequence + 1);
        let trigger = Trigger {
            cause: format!("merge {commit} {sequence}"),
            op: Op::Up,
            source: Source {
                repo: access.remote.repo.clone(),
                head: commit.clone(),
                base: None,
                trusted: access.trusted.clone(),
            },
            origin: Origin::Merge { branch: branch.to_owned(), sequence },
            actor: actor.to_owned(),
            options: Options::default(),
        };
        self.draft(&trigger, stack, reason).await
    }

    /// A deploy that takes the place of one that has not happened also reports to that one's pull requests.
    async fn inherited_pulls(&self, earlier: Option<&Merge>, own: &[u64]) -> Result<Vec<u64>> {
        let earlier = self.runs(earlier.iter().map(|merge| merge.run.clone()).collect()).await?;
        let undone =
            earlier.iter().filter(|run| !run.reached_applying() && matches!(run.outcome(), None | Some(Outcome::Held)));
        let inherited = undone.flat_map(|run| &run.pulls).filter(|number| !own.contains(number)).take(20);
        Ok(own.iter().chain(inherited).copied().collect())
    }
}
