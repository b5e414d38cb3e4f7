//! Which stacks and which repository someone means by a freeze.

use anyhow::{Result, bail};
use stackturn_core::{Problem, StackId, nearest, pattern::Pattern, run::Repo, stack_record::StackRecord};
use stackturn_engine::{
    Engine,
    db::{freezes::ServerFreeze, stack_index::Part},
};

use crate::submit::github_name;

/// Splits lists such as `pay/prod, net/{dev,prod}`.
pub fn globs(lists: &[String]) -> Vec<String> {
    let mut globs = Vec::new();
    for list in lists {
        let mut depth = 0;
        let is_separator = |letter: char| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            depth == 0 && (letter == ',' || letter.is_whitespace())
        };
        globs.extend(list.split(is_separator).filter(|glob| !glob.is_empty()).map(str::to_owned));
    }
    globs
}

/// The key of a repository that is given by its name or by any of its URLs.
pub async fn repo_key(engine: &Engine, given: Option<&String>) -> Result<Option<String>> {
    let Some(given) = given else { return Ok(None) };
    let name = github_name(engine, given).map_or(given.clone(), |name| name.to_string());
    Ok(Some(engine.records.key_for_filter(&name).await?))
}

/// The stacks that a default branch has, or that have had a run.
pub struct Known(Vec<(Repo, StackId)>);

impl Known {
    pub async fn load(engine: &Engine) -> Result<Self> {
        let store = &engine.records.store;
        let mut all = Vec::new();
        for (_, part) in store.list::<Part>("").await? {
            all.extend(part.stacks.into_iter().map(|listed| (part.repo.clone(), listed.stack.id)));
        }
        all.extend(store.list::<StackRecord>("").await?.into_iter().map(|(_, record)| (record.repo, record.stack.id)));
        all.sort_by_cached_key(|(repo, id)| (repo.key(), id.clone()));
        all.dedup_by_key(|(repo, id)| (repo.key(), id.clone()));
        Ok(Self(all))
    }

    fn in_repo_of<'a>(&'a self, set: &'a ServerFreeze) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(repo, _)| set.holds_in(repo)).map(|(_, id)| id.as_str())
    }

    pub fn count_covered(&self, set: &ServerFreeze) -> Result<usize> {
        let glob = Pattern::stack(&set.stacks)?;
        Ok(self.in_repo_of(set).filter(|id| glob.is_match(id)).count())
    }

    /// A freeze that covers nothing would look set, and stop no one.
    pub fn check(&self, set: &ServerFreeze) -> Result<()> {
        if self.count_covered(set)? > 0 {
            return Ok(());
        }
        if let Some(repo) = set.repo.as_ref().filter(|_| self.in_repo_of(set).next().is_none()) {
            let hint = "Give `owner/name`, or the URL that its runs have.";
            bail!(Problem::usage(format!("nothing was frozen, because the server knows no stack in `{repo}`"), hint));
        }
        let hint = match nearest(&set.stacks, self.in_repo_of(set)) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None => "The dashboard lists the stacks that the server knows.".into(),
        };
        bail!(Problem::usage(format!("nothing was frozen, because `{}` matches no stack", set.stacks), hint))
    }
}
