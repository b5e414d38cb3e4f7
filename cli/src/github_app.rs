//! From the App's settings to a client for GitHub, and to signing in with it.

use anyhow::Result;
use stackturn_core::{Problem, Secret};
use stackturn_github::{Auth, GitHub};
use stackturn_server::http::OAuth;

use crate::args::GitHubApp;

impl GitHubApp {
    pub fn oauth(&self) -> Option<OAuth> {
        let (client_id, client_secret) = self.github_client_id.clone().zip(self.github_client_secret.clone())?;
        Some(OAuth { client_id, client_secret, api_url: self.github_api_url.trim_end_matches('/').to_owned() })
    }

    /// `None` when no part of an App is set. Some parts without the rest are an error.
    pub fn connect(&self) -> Result<Option<GitHub>> {
        let read = |file: &std::path::PathBuf| {
            let unreadable = |error| {
                Problem::usage(
                    format!("cannot read the App's key {}: {error}", file.display()),
                    "Check `STACKTURN_GITHUB_APP_KEY_FILE`.",
                )
            };
            std::fs::read_to_string(file).map(Secret::new).map_err(unreadable)
        };
        let key = self.github_app_key_file.as_ref().map(read).transpose()?.or(self.github_app_key.clone());
        let has_secret = self.webhook_secret.as_ref().is_some_and(|secret| !secret.expose().trim().is_empty());
        let missing = |what: &str, why: &str| Err(Problem::usage(format!("`STACKTURN_{what}` is not set"), why).into());
        match (self.github_app_id, key) {
            (None, None) if !has_secret => Ok(None),
            (None, _) => missing("GITHUB_APP_ID", "`stackturn setup github` creates the App."),
            (_, None) => missing(
                "GITHUB_APP_KEY_FILE",
                "Give it the App's `.pem` file, or put the key in `STACKTURN_GITHUB_APP_KEY`.",
            ),
            _ if !has_secret => missing(
                "WEBHOOK_SECRET",
                "Without one, anyone could forge a command. Give it the App's webhook secret.",
            ),
            _ if self.repos.iter().all(|glob| glob.trim().is_empty()) => {
                missing("REPOS", "List the repositories that may run code here, such as `acme/*`.")
            }
            (Some(id), Some(key)) => GitHub::new(&self.github_api_url, Auth::App { id, key }).map(Some),
        }
    }
}
