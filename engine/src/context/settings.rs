//! What the operator has chosen.

use std::{sync::Arc, time::Duration};

use stackturn_core::{Problem, RunId, config::operator::OperatorRules, pattern::Pattern, pools::Pools};
use stackturn_store::Sealer;

pub struct Settings {
    /// Where people reach the dashboard. With none, comments carry no links.
    pub url: Option<String>,
    /// The page of a workflow's job, which has the logs of all its runs.
    pub job_link: Option<String>,
    /// Lower-case globs over `owner/name`, or over a whole URL. With none, any URL may be submitted.
    pub repos: Vec<Pattern>,
    /// `https://github.com`, by which a submitted URL is known to be one of the App's.
    pub github_url: String,
    pub pools: Pools,
    pub lease: Duration,
    /// How long a run waits on a pool that has no worker.
    pub queue_timeout: Duration,
    pub retention: Duration,
}

#[derive(Clone, Default)]
pub struct LoadedRules {
    /// The last that could be read.
    pub rules: Arc<OperatorRules>,
    /// Set while the file is broken.
    pub fault: Option<String>,
}

pub struct IssuerSettings {
    pub url: String,
    /// It has a secret that only the servers have.
    pub sealer: Sealer,
}

impl Settings {
    pub fn allows(&self, name: &str) -> bool {
        self.repos.iter().any(|glob| glob.is_match(&name.to_lowercase()))
    }

    pub fn check_listed(&self, name: &str) -> Result<(), Problem> {
        if self.repos.is_empty() || self.allows(name) {
            return Ok(());
        }
        Err(Problem::usage(format!("`{name}` is not on this server's allow-list"), "Add it to `STACKTURN_REPOS`."))
    }

    pub fn link(&self, path: &str) -> Option<String> {
        self.url.as_ref().map(|url| format!("{}{path}", url.trim_end_matches('/')))
    }

    pub fn run_link(&self, run: &RunId) -> Option<String> {
        self.job_link.clone().or(self.link(&format!("/runs/{run}")))
    }
}
