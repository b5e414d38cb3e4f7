//! What each event asks for.

use anyhow::{Context, Result};
use stackturn_core::{
    CommitSha, Problem,
    config::PreviewMode,
    gates::{PullRequest, PullState},
    render::{Row, Status},
};
use stackturn_github::{
    ApiError, Forge,
    webhook::{self, Event},
};
use stackturn_project::survey::Survey;

use super::{Change, Decision, Site, Work};

impl Site<'_> {
    pub(super) async fn decide(&self) -> Result<Decision> {
        let (name, payload) = (self.job.variable("GITHUB_EVENT_NAME"), &self.job.event);
        let work = match (name, webhook::parse(name, payload.to_string().as_bytes())?) {
            ("pull_request", _) => {
                self.pull_request(payload["pull_request"]["number"].as_u64().context("the event has no pull request")?)
                    .await?
            }
            (_, Some((_, Event::Command { number, said }))) => return self.command(number, &said).await,
            (_, Some((_, Event::Push { branch, before, after, by }))) => {
                Some(self.push(branch, before, &after, by).await?)
            }
            (_, Some((_, Event::MergeGroup { head, base, wanted: true }))) => {
                Some(previews(&self.survey(&head, None, vec![base]).await?, &head, false))
            }
            ("issue_comment" | "push" | "merge_group", _) => None,
            ("pull_request_target", _) => {
                return Err(Problem::usage(
                    "a preview runs the pull request's code, and `pull_request_target` would give a fork your secrets",
                    "Use `pull_request`.",
                )
                .into());
            }
            _ => {
                return Err(Problem::usage(
                    format!("`command: auto` has nothing to do on `{name}`"),
                    "Give `command` and `stack-name`.",
                )
                .into());
            }
        };
        Ok(work.map_or(Decision::Nothing("This event asks for nothing.".into()), |work| Decision::Work(work.into())))
    }

    /// The pull request merged into its base as that stands now, and the base.
    pub(super) async fn outlook(&self, pull: &PullRequest) -> Result<(Survey, CommitSha)> {
        let base = self.tip(&pull.base_branch).await?;
        Ok((self.survey(&pull.head, Some(&base), vec![base.clone()]).await?, base))
    }

    async fn pull_request(&self, number: u64) -> Result<Option<Work>> {
        let mut pull = self.github.pull(&self.repo, number).await?;
        if pull.state != PullState::Open {
            return Ok(None);
        }
        // This job's check belongs to the event's commit, even if there is a newer one.
        pull.head = self.job.event["pull_request"]["head"]["sha"].as_str().map_or(Ok(pull.head), str::parse)?;
        let mut work = match self.outlook(&pull).await.map_err(anyhow::Error::downcast::<Problem>) {
            Ok((survey, _)) => previews(&survey, &pull.head, self.share().is_empty()),
            Err(problem) => Work {
                notes: vec![problem?.sentence()],
                head: Some(pull.head.clone()),
                incomplete: true,
                ..Work::default()
            },
        };
        if pull.fork {
            work.notes.push(format!("A fork's run has no secrets. For a preview with them, someone with write access comments `/pulumi preview --sha {}`.", pull.head));
        }
        Ok(Some(Work {
            tell: vec![number],
            comment_name: Some(format!("preview {}", self.share())),
            pull: Some(pull),
            ..work
        }))
    }

    /// Deploys the branch's present tip, so that a late or repeated job cannot bring back an older commit.
    async fn push(&self, branch: String, before: Option<CommitSha>, after: &CommitSha, actor: String) -> Result<Work> {
        let (tip, default_branch) =
            (self.tip(&branch).await?, self.github.repository(&self.repo).await?.default_branch);
        let mut stacks = self.survey(&tip, None, Vec::new()).await?.stacks;
        stacks.retain(|stack| {
            stack.settings.deploy.on_merge() && *stack.settings.branch.as_ref().unwrap_or(&default_branch) == branch
        });
        let mut last = Vec::new();
        for stack in &stacks {
            last.push(match self.github.last_deployment(&self.repo, stack.stack.id.as_str()).await {
                Err(error) if ApiError::refusal(&error).is_some() => None,
                other => other?,
            });
        }
        let since: Vec<_> = before.iter().chain(last.iter().flatten().flatten()).cloned().collect();
        let survey = self.survey(&tip, None, since.clone()).await?;
        let mut work = Work::from_survey(&survey, &tip);
        for (wanted, last) in stacks.iter().zip(last) {
            let Some(stack) = survey.stacks.iter().find(|stack| stack.stack == wanted.stack) else { continue };
            let changed_since =
                |commit: &CommitSha| stack.reasons[since.iter().position(|since| since == commit)?].clone();
            let reason = match last {
                Some(Ok(commit)) => changed_since(&commit),
                Some(Err(_)) => Some("it is not at its last merge deploy".into()),
                None => before.as_ref().map_or(Some("the branch is new".into()), changed_since),
            };
            reason.into_iter().for_each(|reason| _ = work.add(stack, &reason));
        }
        let tell = self.github.merged_pulls(&self.repo, after, &branch).await.unwrap_or_default();
        Ok(Work { change: Some(Change { actor, branch, tip }), tell, ..work })
    }
}

/// `can_wait` says that someone could still ask by comment.
fn previews(survey: &Survey, head: &CommitSha, can_wait: bool) -> Work {
    let mut work = Work::from_survey(survey, head);
    let affected: Vec<_> = survey.stacks.iter().filter_map(|stack| Some((stack, stack.reason()?))).collect();
    let too_many =
        affected.iter().filter(|(stack, _)| stack.settings.preview == PreviewMode::Auto).count() > survey.max_previews;
    for (stack, reason) in affected {
        let state = match stack.settings.preview {
            PreviewMode::Never => "not previewed (`preview: never`)",
            mode if can_wait && (too_many || mode == PreviewMode::Comment) => "waits for `/pulumi preview`",
            _ => {
                work.add(stack, reason);
                continue;
            }
        };
        work.idle.push(Row::new(stack.stack.id.as_str(), Status::Idle, state, reason));
    }
    work
}
