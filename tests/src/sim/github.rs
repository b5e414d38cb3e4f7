//! GitHub and git. Everyone may write, and each commit adds one resource to some of the stacks.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;
use stackturn_core::{
    CommitSha, RepoName, Secret, StackId, StackRef, Timestamp,
    config::Config,
    gates::{CheckState, PullRequest, Stance},
};
use stackturn_github::{Check, Comment, Deployment, Forge, Repository};
use stackturn_project::{
    Query, Repos,
    git::Remote,
    survey::{Stack, Survey},
};

use super::world::{Outside, State};

const CONFIG: &str = "stacks: [{match: '*/*', deploy: both}, {match: app/1, pool: large, after: [app/0]}]";

impl Outside {
    fn write_comment(&self, state: &mut State, id: u64, body: &str) -> Comment {
        let updated = Timestamp(self.now().0 / 1000 * 1000);
        // While an older `up` is still going the row tells of that, and the new preview is only in the diff below.
        let is_previewed =
            |sha: &CommitSha| body.contains("previewed") || body.contains(&format!("create {}", sha.short()));
        let heads: Vec<_> =
            state.touches.keys().filter(|sha| body.contains(sha.as_str()) && is_previewed(sha)).cloned().collect();
        heads.into_iter().for_each(|head| _ = state.shown.entry(head).or_insert(updated));
        Comment { id, body: body.into(), updated }
    }
}

#[async_trait]
impl Forge for Outside {
    async fn repository(&self, _: &RepoName) -> Result<Repository> {
        self.call(|_| Repository { clone_url: "/simulated".into(), default_branch: "main".into() }).await
    }

    async fn read_token(&self, _: &RepoName) -> Result<Secret> {
        self.call(|_| Secret::new("token")).await
    }

    async fn pull(&self, _: &RepoName, number: u64) -> Result<PullRequest> {
        self.call(|state| state.pulls[&number].clone()).await
    }

    async fn merged_pulls(&self, _: &RepoName, commit: &CommitSha, _: &str) -> Result<Vec<u64>> {
        self.call(|state| state.merged_as.get(commit).copied().into_iter().collect()).await
    }

    async fn can_read(&self, repo: &RepoName, login: &str) -> Result<bool> {
        self.can_write(repo, login).await
    }

    async fn can_write(&self, _: &RepoName, _: &str) -> Result<bool> {
        self.call(|_| true).await
    }

    async fn in_team(&self, _: &RepoName, _: &str, _: &str) -> Result<bool> {
        self.call(|_| false).await
    }

    async fn reviews(&self, _: &RepoName, _: u64) -> Result<Vec<(String, Stance)>> {
        self.call(|_| Vec::new()).await
    }

    async fn other_checks(&self, _: &RepoName, _: &CommitSha) -> Result<Vec<(String, CheckState)>> {
        self.call(|_| Vec::new()).await
    }

    async fn own_comments(&self, _: &RepoName, number: u64) -> Result<Vec<Comment>> {
        self.call(|state| {
            state.comments.iter().filter(|(pull, _)| *pull == number).map(|(_, comment)| comment.clone()).collect()
        })
        .await
    }

    async fn add_comment(&self, _: &RepoName, number: u64, body: &str) -> Result<Comment> {
        self.call(|state| {
            let id = state.comments.len() as u64;
            let comment = self.write_comment(state, id, body);
            state.comments.push((number, comment.clone()));
            comment
        })
        .await
    }

    async fn edit_comment(&self, _: &RepoName, id: u64, body: &str) -> Result<Option<Comment>> {
        self.call(|state| {
            state.comments[id as usize].1 = self.write_comment(state, id, body);
            Some(state.comments[id as usize].1.clone())
        })
        .await
    }

    async fn react(&self, _: &RepoName, _: u64) -> Result<()> {
        self.call(|_| ()).await
    }

    async fn open_check(&self, _: &RepoName, _: &CommitSha, _: &str) -> Result<Option<u64>> {
        self.call(|_| None).await
    }

    async fn put_check(&self, _: &RepoName, _: Option<u64>, _: &Check) -> Result<u64> {
        self.call(State::id).await
    }

    async fn record_deployment(&self, _: &RepoName, _: &Deployment) -> Result<()> {
        self.call(|_| ()).await
    }

    async fn dispatch(&self, _: &RepoName, _: &Value) -> Result<()> {
        self.call(|_| ()).await
    }

    /// The workload itself repeats a delivery that was not acknowledged.
    async fn redeliver_failed(&self, _: Timestamp) -> Result<usize> {
        self.call(|_| 0).await
    }
}

impl State {
    /// The commit and those before it. A pull request's head has only itself.
    pub fn history(&self, commit: &CommitSha) -> Vec<CommitSha> {
        self.main.iter().position(|known| known == commit).map_or(vec![commit.clone()], |at| self.main[..=at].to_vec())
    }
}

#[async_trait]
impl Repos for Outside {
    async fn resolve(&self, _: &Remote, _: &str) -> Result<Option<CommitSha>> {
        self.call(|state| state.main.last().cloned()).await
    }

    async fn config(&self, _: &Remote, _: &CommitSha) -> Result<Config> {
        static PARSED: std::sync::LazyLock<Config> =
            std::sync::LazyLock::new(|| Config::parse("stackturn.yaml", CONFIG).unwrap());
        self.call(|_| PARSED.clone()).await
    }

    async fn survey(&self, remote: &Remote, query: &Query) -> Result<Survey> {
        let (config, state) = (self.config(remote, &query.trusted).await?, self.state());
        let stack = |number: usize| {
            let stack = StackRef { id: StackId::new("app", &number.to_string()).unwrap(), dir: String::new() };
            let changed = |since: &CommitSha| {
                state
                    .history(&query.head)
                    .iter()
                    .any(|commit| !state.history(since).contains(commit) && state.touches[commit].contains(&number))
            };
            let reasons = query.since.iter().map(|since| changed(since).then(|| "it changed".into())).collect();
            Stack {
                settings: config.settings(&stack).unwrap(),
                stack,
                runtime: String::new(),
                known_from: String::new(),
                lock: None,
                guess: None,
                reasons,
            }
        };
        Ok(Survey { stacks: (0..self.0.stacks).map(stack).collect(), max_previews: 50, ..Survey::default() })
    }

    async fn includes(&self, _: &Remote, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool> {
        self.call(|state| state.history(commit).contains(ancestor)).await
    }
}
