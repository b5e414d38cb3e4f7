//! Which submodules a commit has, where they are, and which of them may be fetched with credentials.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use stackturn_core::{CommitSha, Problem, RepoName, run::Repo};
use url::Url;

use super::{Layout, Login, MAX_DEPTH, Part, Request, index::SUBMODULE_MODE};
use crate::git::{Outage, check_url};

pub struct Submodule {
    /// From the checkout's root.
    pub path: PathBuf,
    pub repo: Repo,
    pub commit: CommitSha,
}

#[derive(Default)]
struct Section {
    path: PathBuf,
    url: String,
    /// `update = none`, which git's own recursive clone leaves out too.
    skipped: bool,
}

fn sections(part: &Part) -> Vec<Section> {
    let blob = format!("{}:.gitmodules", part.commit);
    let listing = part.git.run(["config", "--no-includes", "--blob", &blob, "--list", "-z"]).unwrap_or_default();
    let mut sections: BTreeMap<&str, Section> = BTreeMap::new();
    for (key, value) in listing.split('\0').filter_map(|entry| entry.split_once('\n')) {
        let Some((name, field)) = key.strip_prefix("submodule.").and_then(|rest| rest.rsplit_once('.')) else {
            continue;
        };
        let section = sections.entry(name).or_default();
        match field {
            "path" => section.path = value.into(),
            "url" => section.url = value.to_owned(),
            "update" => section.skipped = value == "none",
            _ => {}
        }
    }
    sections.into_values().collect()
}

/// The submodules directly in `part`. `top` is the repository of the whole checkout.
pub fn of(part: &Part, top: &Repo) -> Result<Vec<Submodule>> {
    let links: Vec<_> = part.files.iter().filter(|file| file.mode == SUBMODULE_MODE).collect();
    if links.is_empty() {
        return Ok(Vec::new());
    }
    let sections = sections(part);
    let mut submodules = Vec::new();
    for link in links {
        let path = part.path.join(&link.path);
        let refusal = |why: &str, hint: &str| Problem::usage(format!("the submodule `{}` {why}", path.display()), hint);
        let Some(section) = sections.iter().find(|section| link.path == section.path) else {
            let hint = "Add it there, or remove it with `git rm --cached`.";
            return Err(refusal("is not in `.gitmodules`", hint).into());
        };
        if section.skipped {
            continue;
        }
        let Some(repo) = locate(&section.url, &part.remote.repo.url, top) else {
            let hint = "Give it an https or ssh URL that holds no password, or one relative to this repository's.";
            return Err(refusal("has a URL that cannot be used", hint).into());
        };
        submodules.push(Submodule { path, repo, commit: link.object.parse()? });
    }
    Ok(submodules)
}

/// The repository that a submodule's `url` names. `parent` is the URL of the repository that holds the submodule.
///
/// One on the same GitHub as `top` gets a URL of our own making, which is the only kind that a token is ever sent to.
fn locate(url: &str, parent: &str, top: &Repo) -> Option<Repo> {
    let url = absolute(url, parent)?;
    if let Some(sibling) = on_same_github(&url, top) {
        return Some(sibling);
    }
    check_url(&url).ok()?;
    let is_local = |url: &str| url.starts_with('/') || url.starts_with("file://");
    if is_local(&url) && !is_local(&top.url) {
        return None;
    }
    Some(Repo { url, github: None })
}

fn absolute(url: &str, parent: &str) -> Option<String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Some(url.to_owned());
    }
    let mut base = format!("{}/", parent.trim_end_matches('/'));
    let mut rest = url;
    loop {
        if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else if let Some(after) = rest.strip_prefix("../") {
            let cut = base[..base.len() - 1].rfind(['/', ':'])?;
            base.truncate(cut + 1);
            rest = after;
        } else {
            return (!base.ends_with("//")).then(|| base + rest);
        }
    }
}

fn on_same_github(url: &str, top: &Repo) -> Option<Repo> {
    top.github.as_ref()?;
    let home = Url::parse(&top.url).ok()?;
    let parsed = if url.contains("://") {
        Url::parse(url).ok()?
    } else {
        Url::parse(&format!("ssh://{}", url.replacen(':', "/", 1))).ok()?
    };
    let same_host = parsed.host_str()?.eq_ignore_ascii_case(home.host_str()?);
    let same_port = !parsed.scheme().starts_with("http") || parsed.port() == home.port();
    if !same_host || !same_port {
        return None;
    }
    let name: RepoName = parsed.path().trim_matches('/').trim_end_matches(".git").parse().ok()?;
    Some(Repo { url: format!("{}/{name}.git", home.origin().ascii_serialization()), github: Some(name) })
}

pub fn not_fetched(submodule: &Submodule, vouched: bool, login: &Login, error: &anyhow::Error) -> Problem {
    let hint = match login {
        Login::Anonymous if !vouched => {
            "A pull request gets credentials only for submodules that its base and the default branch already name. \
             If this one is private, first merge a change that only adds it to `.gitmodules`."
        }
        Login::Anonymous => "If it is private, add it to `STACKTURN_REPOS` and install the App on it.",
        Login::Token(_) | Login::Machine => "Check that the commit was pushed, and that Stackturn may read it.",
    };
    let cause = format!(
        "the checkout lacks the submodule `{}`, commit `{}` of `{}`: {}",
        submodule.path.display(),
        submodule.commit.short(),
        submodule.repo.url,
        error.to_string().lines().next().unwrap_or_default()
    );
    Problem::usage(cause, hint)
}

/// The repositories that reviewed commits name, read only when a commit has a submodule.
pub struct Vouchers<'a> {
    request: &'a Request<'a>,
    /// By commit, and whether its submodules' own submodules were read too.
    named: BTreeMap<(CommitSha, bool), BTreeSet<String>>,
}

impl<'a> Vouchers<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        Self { request, named: BTreeMap::new() }
    }

    /// Whether `repo` may be fetched with credentials.
    pub fn name(&mut self, repo: &Repo) -> Result<bool> {
        let Request { git, remote, unreviewed, .. } = self.request;
        let Some(unreviewed) = unreviewed else { return Ok(true) };
        if repo.key() == remote.repo.key() {
            return Ok(true);
        }
        if let Some(base) = &unreviewed.base
            && !self.commit_names(base, repo)?
        {
            return Ok(false);
        }
        if self.commit_names(&unreviewed.trusted, repo)? {
            return Ok(true);
        }
        for branch in &unreviewed.deploy_branches {
            let Some(tip) = git.resolve(remote, &format!("refs/heads/{branch}"))? else { continue };
            git.fetch(remote, &[&tip])?;
            if self.commit_names(&tip, repo)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn commit_names(&mut self, commit: &CommitSha, repo: &Repo) -> Result<bool> {
        // Looking deeper means fetching, so it comes second.
        for deep in [false, true] {
            let key = (commit.clone(), deep);
            if !self.named.contains_key(&key) {
                let Request { git, remote, .. } = *self.request;
                let top = Part::read(PathBuf::new(), git.clone(), remote.clone(), false, commit.clone())?;
                let mut names = BTreeSet::new();
                self.collect(&top, if deep { MAX_DEPTH } else { 0 }, &mut names)?;
                self.named.insert(key.clone(), names);
            }
            if self.named[&key].contains(&repo.key()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What cannot be read vouches for nothing, but stops nothing: the pull request may be the one that mends it.
    fn collect(&self, part: &Part, levels: usize, names: &mut BTreeSet<String>) -> Result<()> {
        let top = &self.request.remote.repo;
        for section in sections(part) {
            if let Some(repo) = locate(&section.url, &part.remote.repo.url, top) {
                names.insert(repo.key());
            }
        }
        if levels == 0 {
            return Ok(());
        }
        for submodule in of(part, top).unwrap_or_default() {
            let login = (self.request.login)(&submodule.repo)?;
            match self.request.open(&submodule, &login, Layout::Mirrors) {
                Ok(inner) => self.collect(&inner, levels - 1, names)?,
                Err(error) if error.is::<Outage>() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(url: &str, top: &Repo) -> String {
        match locate(url, &top.url, top) {
            Some(Repo { url, github: Some(_) }) => format!("token {url}"),
            Some(Repo { url, github: None }) => format!("no token {url}"),
            None => "refused".into(),
        }
    }

    #[test]
    fn only_a_repository_on_the_same_github_can_get_a_token() {
        let top = Repo { url: "https://github.com/acme/infra.git".into(), github: "acme/infra".parse().ok() };
        let sibling = "token https://github.com/acme/lib.git";
        let cases = [
            ("../lib.git", sibling),
            ("./../../acme/lib", sibling),
            ("https://github.com/acme/lib/", sibling),
            ("http://GitHub.com/acme/lib.git", sibling),
            ("git@github.com:acme/lib.git", sibling),
            ("ssh://git@github.com/acme/lib.git", sibling),
            ("https://github.com.example.com/acme/lib", "no token https://github.com.example.com/acme/lib"),
            ("https://github.com:8443/acme/lib", "no token https://github.com:8443/acme/lib"),
            ("https://example.com/github.com/acme/lib", "no token https://example.com/github.com/acme/lib"),
            ("https://github.com@example.com/acme/lib", "refused"),
            ("../../../example.com/acme/lib", "refused"),
            ("/var/lib/stackturn/cache/git/other.git", "refused"),
            ("file:///etc", "refused"),
            ("ext::sh -c id", "refused"),
            ("--upload-pack=id:", "refused"),
            ("", "refused"),
        ];
        for (url, expected) in cases {
            assert_eq!(located(url, &top), expected, "{url}");
        }
    }

    #[test]
    fn a_relative_url_follows_its_parent_off_github() {
        let at = |url: &str| Repo { url: url.into(), github: None };
        assert_eq!(located("../lib", &at("/srv/git/infra")), "no token /srv/git/lib");
        assert_eq!(located("../lib.git", &at("git@host:infra.git")), "no token git@host:lib.git");
    }
}
