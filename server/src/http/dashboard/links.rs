//! Links to GitHub. For a repository elsewhere, each is plain text.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{CommitSha, RepoName};
use stackturn_engine::context::Engine;

use super::parts::{name, sentence};

pub struct Links {
    github: String,
    /// The present name for each key.
    names: BTreeMap<String, RepoName>,
}

impl Links {
    /// For the repositories that have these keys.
    pub async fn load(engine: &Engine, keys: Vec<String>) -> Result<Self> {
        let mut names = BTreeMap::new();
        for key in keys {
            if engine.sources.forge.is_some()
                && !names.contains_key(&key)
                && let Ok(repo) = key.parse()
            {
                names.insert(key, engine.records.present_name(&repo).await?);
            }
        }
        Ok(Self { github: engine.settings.github_url.clone(), names })
    }

    /// `path` is below the repository's address.
    pub fn to(&self, repo: &str, path: &str, text: Markup) -> Markup {
        match self.names.get(repo) {
            Some(name) => html! { a href={ (self.github) "/" (name) (path) } { (text) } },
            None => text,
        }
    }

    pub fn repo(&self, repo: &str) -> Markup {
        self.to(repo, "", name(self.names.get(repo).map_or(repo, RepoName::as_str)))
    }

    pub fn commit(&self, repo: &str, commit: &CommitSha) -> Markup {
        self.to(repo, &format!("/commit/{commit}"), html! { code.whole { (commit.short()) } })
    }

    pub fn pulls(&self, repo: &str, numbers: &[u64]) -> Markup {
        html! { @for number in numbers { " " (self.to(repo, &format!("/pull/{number}"), html! { "#" (number) })) } }
    }

    /// One of our sentences, in which `#5` leads to that pull request.
    pub fn sentence(&self, repo: &str, text: &str) -> Markup {
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, _) in text.match_indices(" #") {
            let digits = text[at + 2..].bytes().take_while(u8::is_ascii_digit).count();
            let is_in_name = text[..at].matches('`').count() % 2 == 1;
            if let (Ok(number), false) = (text[at + 2..][..digits].parse(), is_in_name) {
                pieces.extend([sentence(&text[start..at]), self.pulls(repo, &[number])]);
                start = at + 2 + digits;
            }
        }
        html! { @for piece in pieces { (piece) } (sentence(&text[start..])) }
    }

    /// Not for the names that laptops and the API give, which are no logins.
    pub fn person(&self, repo: &str, login: &str) -> Markup {
        let is_login = login != "api" && login.chars().all(|one| one.is_ascii_alphanumeric() || "-_".contains(one));
        html! {
            @if is_login && self.names.contains_key(repo) { a href={ (self.github) "/" (login) } { (name(login)) } }
            @else { (name(login)) }
        }
    }

    pub fn people(&self, repo: &str, logins: &[String]) -> Markup {
        html! { @for (index, login) in logins.iter().enumerate() { @if index > 0 { ", " } (self.person(repo, login)) } }
    }
}
