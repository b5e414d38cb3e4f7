//! Runs that are asked for through the API, for any git URL.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, Problem, RepoName, StackId,
    config::DeployMode,
    gates::quoted,
    run::{Op, Options, Origin, Repo, Run, Source},
};
use stackturn_project::{
    Query,
    git::{Remote, check_url},
    survey::{Stack, Survey},
};

use crate::{Coordinator, runs::Trigger, tasks::Subject};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub op: Op,
    /// A git URL, or a path on the server and its workers.
    pub repo: String,
    /// A branch, a tag or a full commit id.
    #[serde(rename = "ref")]
    pub reference: String,
    pub stack: StackId,
    /// The project's folder, where two projects have one name.
    pub dir: Option<String>,
    /// Stored with the run in the clear, so not for secrets.
    #[serde(default)]
    pub config: BTreeMap<String, String>,
    #[serde(default)]
    pub targets: Vec<String>,
    /// Allows the guarded changes at which the stack's last run was held. For `recover`, forgets pending creates.
    #[serde(default)]
    pub confirm: bool,
    /// For `recover`: pairs of URN and id.
    #[serde(default)]
    pub adopt: Vec<(String, String)>,
    /// Submitting the same key again gives the same run.
    pub key: Option<String>,
}

impl Submission {
    fn find<'a>(&self, survey: &'a Survey) -> Result<&'a Stack, Problem> {
        let in_dir = |stack: &Stack| {
            self.dir.as_ref().is_none_or(|dir| dir.trim_matches(['.', '/']) == stack.stack.dir.trim_matches('.'))
        };
        match &survey.stacks.iter().filter(|stack| stack.stack.id == self.stack && in_dir(stack)).collect::<Vec<_>>()[..]
        {
            [stack] => Ok(stack),
            [] => {
                let known: Vec<_> = survey.stacks.iter().map(|stack| &stack.stack.id).collect();
                let has = if known.is_empty() { "It has none.".into() } else { format!("It has {}.", quoted(&known)) };
                let hint = [vec![has], survey.errors.clone(), survey.notes.clone()].concat().join(" ");
                Err(Problem::usage(format!("there is no stack `{}` at `{}`", self.stack, self.reference), hint))
            }
            several => {
                let dirs: Vec<_> = several.iter().map(|stack| &stack.stack.dir).collect();
                Err(Problem::usage(
                    format!("`{}` is in several folders: {}", self.stack, quoted(&dirs)),
                    "Choose one with `--dir`.",
                ))
            }
        }
    }
}

impl Coordinator {
    /// One of the App's repositories, however its URL is spelt, so that its claims and lanes apply.
    fn github_name(&self, url: &str) -> Option<RepoName> {
        let web = url::Url::parse(&self.settings.github_url).ok().filter(|_| self.forge.is_some())?;
        let as_url = if url.contains("://") { url.to_owned() } else { format!("ssh://{}", url.replacen(':', "/", 1)) };
        let url = url::Url::parse(&as_url).ok().filter(|url| url.host() == web.host())?;
        url.path().trim_matches('/').trim_end_matches(".git").to_lowercase().parse().ok()
    }

    async fn remote_for(&self, url: &str) -> Result<(Remote, CommitSha)> {
        check_url(url)?;
        let (name, repo) = (self.github_name(url), Repo { url: url.to_owned(), github: None });
        let listed = name.as_ref().map_or(repo.key(), ToString::to_string);
        if !self.settings.repos.is_empty() && !self.allows(&listed) {
            return Err(Problem::usage(
                format!("`{listed}` is not on this server's allow-list"),
                "Add it to `STACKTURN_REPOS`.",
            )
            .into());
        }
        if let Some(name) = name {
            return self.access(&name).await.map(|access| (access.remote, access.trusted));
        }
        let remote = Remote { repo, token: None };
        let unreadable = |why: String| {
            Problem::usage(format!("cannot read `{url}`: {why}"), "Check the URL, and that the server may read it.")
        };
        let head = self.repos.resolve(&remote, "HEAD").await.map_err(|error| unreadable(error.to_string()))?;
        Ok((remote, head.ok_or_else(|| unreadable("it has no default branch".into()))?))
    }

    pub async fn submit(&self, wanted: &Submission, actor: &str) -> Result<Run> {
        let (remote, trusted) = self.remote_for(&wanted.repo).await?;
        let unknown = || {
            Problem::usage(
                format!("the repository has no `{}`", wanted.reference),
                "Give a branch, a tag or a full commit id that has been pushed.",
            )
        };
        let head = match wanted.reference.parse::<CommitSha>() {
            Ok(commit) => {
                self.repos.includes(&remote, &commit, &commit).await.map(|_| commit).map_err(|_| unknown())?
            }
            Err(_) => self.repos.resolve(&remote, &wanted.reference).await?.ok_or_else(unknown)?,
        };
        let survey = self
            .repos
            .survey(&remote, &Query { head: head.clone(), base: None, trusted: trusted.clone(), since: Vec::new() })
            .await?;
        let stack = wanted.find(&survey)?;
        let mut options = Options {
            targets: wanted.targets.clone(),
            config: wanted.config.clone(),
            confirm: wanted.confirm,
            adopt: wanted.adopt.clone(),
            ..Options::default()
        };
        if wanted.op.changes_state() {
            self.check_submission(wanted, &remote, stack, &head).await?;
            let held = self.runs(self.lane(&remote.repo, &stack.stack).await?.held.into_iter().collect()).await?.pop();
            options.confirmed = held
                .filter(|held| wanted.confirm && held.op == wanted.op && held.source.head == head)
                .map(|held| held.id);
        }
        let trigger = Trigger {
            cause: format!("submit {}", wanted.key.clone().unwrap_or_else(stackturn_lock::random_id)),
            op: wanted.op,
            source: Source { repo: remote.repo, head, base: None, trusted },
            origin: Origin::Submit { reference: wanted.reference.clone() },
            actor: actor.to_owned(),
            options,
        };
        let run = self.draft(&trigger, stack, "it was submitted").await?;
        // Nothing else would come back for the run if we crashed while starting it.
        self.post(&Subject::Run(run.id.clone()), None).await?;
        self.store.create(run.id.as_str(), &run).await?;
        self.start(&run.id).await?;
        Ok(self.run(&run.id).await?.unwrap_or(run))
    }

    async fn check_submission(
        &self,
        wanted: &Submission,
        remote: &Remote,
        stack: &Stack,
        head: &CommitSha,
    ) -> Result<()> {
        let name = &stack.stack.id;
        if stack.settings.deploy == DeployMode::Never {
            return Err(Problem::usage(
                format!("`{name}` has `deploy: never`"),
                "Change that in `stackturn.yaml` on the default branch.",
            )
            .into());
        }
        if let Some(branch) =
            stack.settings.branch.as_ref().filter(|_| wanted.op != Op::Recover || wanted.reference != "HEAD")
            && self.tip(remote, branch).await? != *head
        {
            return Err(Problem::usage(
                format!("`{name}` deploys only from the tip of `{branch}`"),
                format!("Use `--ref {branch}`."),
            )
            .into());
        }
        if let Some(repo) = remote.repo.github.as_ref().filter(|_| wanted.op != Op::Recover)
            && let Some(number) = self.claims(repo).await?.holder(&stack.stack)
        {
            let hint = "Wait until it merges or closes, or comment `/pulumi unlock` on it.";
            return Err(Problem::new(format!("pull request #{number} has claimed `{name}`"), hint).into());
        }
        Ok(())
    }
}
