//! Git, and repositories of a simple shape:
//!
//! - `stackturn.yaml` is read as it really is;
//! - `PROJECT/STACK` makes a stack, and holds the name of its folder;
//! - `PROJECT/STACK/NAME` is one of that stack's resources, and holds its value.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{CommitSha, Problem, StackId, StackRef, config::Config, run::Life};
use stackturn_project::{
    Query, Range, Repos,
    git::Remote,
    survey::{Stack, Survey},
};

use super::world::{Outside, Sabotage};

pub const CONFIG_FILE: &str = "stackturn.yaml";

pub type Files = BTreeMap<String, String>;

#[derive(Default)]
pub struct Git {
    commits: BTreeMap<CommitSha, Commit>,
    pub branches: BTreeMap<String, CommitSha>,
    pub tags: BTreeMap<String, CommitSha>,
    /// By base and head.
    merges: BTreeMap<(CommitSha, CommitSha), CommitSha>,
    /// Parsing is most of a seed's time otherwise.
    configs: BTreeMap<String, Result<Config, Problem>>,
}

struct Commit {
    parent: Option<CommitSha>,
    files: Files,
}

/// The values of a stack's resources, by name.
pub fn resources(files: &Files, stack: &str) -> Files {
    let prefix = format!("{stack}/");
    files.iter().filter_map(|(path, value)| Some((path.strip_prefix(&prefix)?.to_owned(), value.clone()))).collect()
}

pub fn stacks(files: &Files) -> Vec<&str> {
    files.keys().map(String::as_str).filter(|path| path.matches('/').count() == 1).collect()
}

impl Git {
    pub fn commit(&mut self, parent: Option<CommitSha>, files: Files) -> CommitSha {
        let sha: CommitSha = format!("{:07x}{}", 0xc00_0001 + self.commits.len(), "0".repeat(33)).parse().unwrap();
        self.commits.insert(sha.clone(), Commit { parent, files });
        sha
    }

    /// An empty value deletes its file.
    pub fn edit(&mut self, parent: &CommitSha, edits: &[(&str, &str)]) -> CommitSha {
        let mut files = self.files(parent).clone();
        files.extend(edits.iter().map(|(path, value)| ((*path).to_owned(), (*value).to_owned())));
        files.retain(|_, value| !value.is_empty());
        self.commit(Some(parent.clone()), files)
    }

    pub fn main(&self) -> &CommitSha {
        &self.branches["main"]
    }

    pub fn files(&self, commit: &CommitSha) -> &Files {
        &self.commits[commit].files
    }

    /// The commit and those before it, newest first.
    pub fn history<'a>(&'a self, commit: &'a CommitSha) -> impl Iterator<Item = &'a CommitSha> {
        std::iter::successors(Some(commit), |commit| self.commits[*commit].parent.as_ref())
    }

    pub fn includes(&self, commit: &CommitSha, ancestor: &CommitSha) -> bool {
        self.history(commit).any(|known| known == ancestor)
    }

    pub fn fork_point<'a>(&'a self, base: &CommitSha, head: &'a CommitSha) -> &'a CommitSha {
        self.history(head).find(|commit| self.includes(base, commit)).unwrap()
    }

    pub fn differs(&self, one: &CommitSha, other: &CommitSha, stack: &str) -> bool {
        let own = |commit| self.files(commit).iter().filter(|(path, _)| path.starts_with(stack));
        !own(one).eq(own(other))
    }

    /// Whether the commit itself changed the stack.
    pub fn touches(&self, commit: &CommitSha, stack: &str) -> bool {
        self.commits[commit].parent.as_ref().is_some_and(|parent| self.differs(parent, commit, stack))
    }

    /// As a squash on top of `base`.
    pub fn merge(&mut self, base: &CommitSha, head: &CommitSha) -> Result<CommitSha, Problem> {
        let key = (base.clone(), head.clone());
        if let Some(known) = self.merges.get(&key) {
            return Ok(known.clone());
        }
        let old = self.files(self.fork_point(base, head));
        let theirs = self.files(head);
        let mut files = self.files(base).clone();
        let paths: BTreeSet<_> = old.keys().chain(theirs.keys()).collect();
        for path in paths.into_iter().filter(|path| old.get(*path) != theirs.get(*path)) {
            if files.get(path) != old.get(path) && files.get(path) != theirs.get(path) {
                return Err(Problem::new(format!("`{path}` conflicts with the base"), "Resolve that."));
            }
            match theirs.get(path) {
                Some(value) => files.insert(path.clone(), value.clone()),
                None => files.remove(path),
            };
        }
        let merged = self.commit(Some(base.clone()), files);
        self.merges.insert(key, merged.clone());
        Ok(merged)
    }

    /// What runs for `head`, merged into `base` if there is one.
    pub fn code(&mut self, base: Option<&CommitSha>, head: &CommitSha) -> Result<CommitSha, Problem> {
        base.map_or(Ok(head.clone()), |base| self.merge(base, head))
    }

    pub fn config(&mut self, commit: &CommitSha) -> Result<&Config, Problem> {
        let text = self.files(commit).get(CONFIG_FILE).cloned().unwrap_or_default();
        let parsed = self.configs.entry(text).or_insert_with_key(|text| Config::parse(CONFIG_FILE, text));
        parsed.as_ref().map_err(Clone::clone)
    }

    fn survey(&mut self, query: &Query) -> Result<Survey> {
        let commit = self.code(query.base.as_ref(), &query.head)?;
        let files = self.files(&commit).clone();
        let max_previews = self.config(&query.trusted)?.max_previews;
        let mut survey = Survey { commit: Some(commit.clone()), max_previews, ..Survey::default() };
        for name in stacks(&files) {
            let id: StackId = name.parse()?;
            let home = self.files(&query.trusted).get(name).unwrap_or(&files[name]).clone();
            let reason = |since| self.differs(since, &commit, name).then(|| "it changed".to_owned());
            survey.stacks.push(Stack {
                reasons: query.since.iter().map(reason).collect(),
                settings: self.config(&query.trusted)?.settings(&StackRef { id: id.clone(), dir: home.clone() })?,
                stack: StackRef { id, dir: files[name].clone() },
                home,
                runtime: String::new(),
                known_from: String::new(),
                lock: None,
                guess: None,
                has_only_pack_change: false,
                life: Life::Kept,
            });
        }
        if let Some(since) = query.since.first() {
            let earlier = self.survey(&Query::at(since, &query.trusted))?;
            let next_config = if commit == query.trusted { None } else { self.config(&commit).ok().cloned() };
            survey.compare_with(earlier, next_config.as_ref(), false)?;
        }
        Ok(survey)
    }
}

impl Outside {
    async fn git<T>(&self, read: impl FnOnce(&mut Git) -> Result<T>) -> Result<T> {
        self.call(|state| {
            anyhow::ensure!(!state.git_is_down, "git cannot reach the repository");
            read(&mut state.git)
        })
        .await?
    }
}

#[async_trait]
impl Repos for Outside {
    async fn resolve(&self, _: &Remote, reference: &str) -> Result<Option<CommitSha>> {
        if let Some(tag) = reference.strip_prefix("refs/tags/") {
            return self.git(|git| Ok(git.tags.get(tag).cloned())).await;
        }
        let branch = reference.trim_start_matches("refs/heads/").replace("HEAD", "main");
        self.git(|git| Ok(git.branches.get(&branch).cloned())).await
    }

    async fn config(&self, remote: &Remote, commit: &CommitSha) -> Result<Config> {
        self.git(|git| Ok(git.config(commit)?.clone().under(&remote.rules))).await
    }

    async fn survey(&self, remote: &Remote, query: &Query) -> Result<Survey> {
        self.git(|git| {
            let mut survey = git.survey(query)?;
            if remote.rules.version.is_some() {
                let config = git.config(&query.trusted)?.clone().under(&remote.rules);
                for stack in &mut survey.stacks {
                    stack.settings = config.settings(&stack.identity())?;
                }
            }
            Ok(survey)
        })
        .await
    }

    async fn includes(&self, _: &Remote, commit: &CommitSha, ancestor: &CommitSha) -> Result<bool> {
        self.git(|git| Ok(git.includes(commit, ancestor))).await
    }

    async fn config_changes(&self, _: &Remote, tip: &CommitSha) -> Result<Vec<CommitSha>> {
        self.git(|git| {
            let is_change =
                |commit: &&CommitSha| git.commits[*commit].parent.is_none() || git.touches(commit, CONFIG_FILE);
            let most = if self.0.sabotage == Some(Sabotage::EarlierRules) { 1 } else { 100 };
            Ok(git.history(tip).filter(is_change).take(most).cloned().collect())
        })
        .await
    }

    async fn parent(&self, _: &Remote, commit: &CommitSha) -> Result<CommitSha> {
        self.git(|git| Ok(git.commits[commit].parent.clone().unwrap())).await
    }

    async fn pushed(&self, _: &Remote, before: Option<&CommitSha>, after: &CommitSha) -> Result<Vec<CommitSha>> {
        self.git(|git| {
            let mut commits: Vec<_> =
                git.history(after).take_while(|commit| Some(*commit) != before).cloned().collect();
            commits.reverse();
            Ok(commits)
        })
        .await
    }

    async fn commits_affecting(&self, _: &Remote, stack: &StackRef, range: &Range) -> Result<Option<Vec<CommitSha>>> {
        self.git(|git| {
            let between = git.history(&range.to).take_while(|commit| **commit != range.from);
            let mut commits: Vec<_> =
                between.filter(|commit| git.touches(commit, stack.id.as_str())).cloned().collect();
            commits.reverse();
            Ok(git.includes(&range.to, &range.from).then_some(commits))
        })
        .await
    }
}
