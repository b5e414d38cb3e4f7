//! Plugins that no SDK declares: those in the stack's state, and those that its last attempt was seen to use.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{CommitSha, plugin::Plugin, run::Run};
use stackturn_pipeline::pulumi::Pulumi;
use stackturn_project::git::Git;
use stackturn_workspace::RepoCache;
use tokio::task::spawn_blocking;

use super::workspace::Opened;

/// Each costs two searches of the commit.
const MAX_SEEN: usize = 20;

#[derive(Clone)]
pub struct KnownPlugins {
    cache: RepoCache,
    git: Git,
    commit: CommitSha,
    note: String,
}

impl KnownPlugins {
    pub fn of(run: &Run, opened: &Opened) -> Self {
        Self {
            cache: opened.layers.cache.clone(),
            git: opened.git.clone(),
            commit: opened.layers.commit.clone(),
            note: format!("plugins of {}", run.stack.key()),
        }
    }

    /// A later one of the same name and version replaces an earlier one.
    pub async fn list(self, pulumi: &Pulumi) -> Result<Vec<Plugin>> {
        let seen: BTreeSet<Plugin> = self.cache.note(&self.note).unwrap_or_default();
        // Read each time: a pull request chooses its own backend, so what it finds there must not be remembered.
        let in_state = pulumi.plugins_in_state().await.unwrap_or_default();
        let mut plugins: Vec<_> = seen.into_iter().filter(|plugin| !in_state.contains(plugin)).take(MAX_SEEN).collect();
        let check = move || {
            plugins.retain(|plugin| self.is_named_by_commit(plugin));
            plugins.extend(in_state);
            plugins
        };
        Ok(spawn_blocking(check).await?)
    }

    /// The last attempt may have been any pull request's, and must not choose a plugin for other code.
    fn is_named_by_commit(&self, plugin: &Plugin) -> bool {
        let is_in_source = |text: &str| {
            let search =
                ["grep", "--quiet", "--fixed-strings", "--word-regexp", "-I", "-e", text, self.commit.as_str()];
            self.git.run(search.into_iter().chain(["--", ":!*.md", ":!*lock*"])).is_ok()
        };
        let is_one_line = |server: &str| !server.contains('\n');
        is_in_source(&plugin.version)
            && plugin.server.as_deref().is_none_or(|server| is_one_line(server) && is_in_source(server))
    }

    pub fn remember(&self, seen: &BTreeSet<Plugin>) -> Result<()> {
        if seen.is_empty() {
            return Ok(());
        }
        self.cache.set_note(&self.note, seen)
    }
}
