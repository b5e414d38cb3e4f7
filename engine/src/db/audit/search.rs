//! Reading the audit trail. No page reads more than a bounded number of entries, however many there are.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    StackId, Timestamp,
    audit::{Action, Entry},
    pattern::Pattern,
    record,
    run::Outcome,
};

use super::{ALL, GLOBS, list};
use crate::Records;

/// With several filters, a page may come back short, with a cursor, after this many entries.
const MAX_READ: usize = 2000;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditFilter {
    /// From this date or time on. With no zone it is UTC.
    pub since: Option<String>,
    /// Before this date or time.
    pub until: Option<String>,
    /// A glob over `project/stack`. Without a `/` it names stacks of any project.
    pub stack: Option<String>,
    /// Whoever acted, approved, released or accepted.
    pub person: Option<String>,
    /// `owner/name`, or the URL of a repository elsewhere.
    pub repo: Option<String>,
    pub action: Option<Action>,
    /// How its run ended.
    pub outcome: Option<Outcome>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// At most 1,000. Default: 100.
    pub limit: Option<usize>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// Pass it as `after` for the next page. A page can be short, or empty, and still have one.
    pub next: Option<String>,
}

struct Search {
    /// As it was written, with `*/` before a bare name.
    pattern: Option<String>,
    glob: Option<Pattern>,
    person: Option<String>,
    repo: Option<String>,
    action: Option<Action>,
    outcome: Option<Outcome>,
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

impl Search {
    /// The narrowest lists that hold every match.
    fn lists(&self) -> Vec<String> {
        let (project, name) = self.pattern.as_deref().and_then(|text| text.split_once('/')).unwrap_or(("*", "*"));
        let narrow = match (is_glob(project), is_glob(name), &self.person, &self.repo) {
            (false, false, ..) => list("stack", &format!("{project}/{name}")),
            (_, _, Some(person), _) => return vec![list("person", person)],
            (false, ..) => list("project", project),
            (_, false, ..) => list("name", name),
            (.., Some(repo)) => list("repo", repo),
            _ => return vec![ALL.into()],
        };
        vec![narrow, GLOBS.into()]
    }

    fn matches_stack(&self, entry: &Entry) -> bool {
        let (Some(pattern), Some(glob)) = (&self.pattern, &self.glob) else { return true };
        let Some(stack) = &entry.stack else { return false };
        if stack.parse::<StackId>().is_ok() {
            return glob.is_match(stack);
        }
        // A freeze is shown if it may cover one of the stacks that are asked for.
        is_glob(pattern) || Pattern::stack(stack).is_ok_and(|frozen| frozen.is_match(pattern))
    }

    fn matches(&self, entry: &Entry) -> bool {
        let has_person = |person: &String| entry.people().any(|login| login.eq_ignore_ascii_case(person));
        let has_repo = |repo: &String| entry.repo.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(repo));
        self.matches_stack(entry)
            && self.person.as_ref().is_none_or(has_person)
            && self.repo.as_ref().is_none_or(has_repo)
            && self.action.is_none_or(|action| entry.action == action)
            && self.outcome.is_none_or(|outcome| entry.outcome == Some(outcome))
    }
}

/// Keys begin with their time, so this sorts before every key of that moment.
fn boundary(time: Option<&String>) -> Result<Option<String>> {
    let Some(text) = time else { return Ok(None) };
    Ok(Some(Timestamp::read(text)?.sort_key()))
}

impl Records {
    pub async fn search_audit(&self, filter: &AuditFilter) -> Result<AuditPage> {
        let pattern =
            filter.stack.as_ref().map(|text| if text.contains('/') { text.clone() } else { format!("*/{text}") });
        let mut search = Search {
            glob: pattern.as_deref().map(Pattern::stack).transpose()?,
            pattern,
            person: filter.person.as_ref().map(|login| login.trim_start_matches('@').to_owned()),
            repo: None,
            action: filter.action,
            outcome: filter.outcome,
        };
        if let Some(name) = &filter.repo {
            search.repo = Some(self.key_for_filter(name).await?);
        }
        let since = boundary(filter.since.as_ref())?.unwrap_or_default();
        let limit = filter.limit.unwrap_or(100).clamp(1, 1000);
        let batch = limit.max(100) + 1;
        let lists = search.lists();
        let mut page = AuditPage::default();
        let mut after = filter.after.clone().filter(|after| !after.is_empty()).or(boundary(filter.until.as_ref())?);
        for _ in 0..MAX_READ.div_ceil(batch) {
            let items = self.newest_items(&lists, after.as_deref(), batch).await?;
            let has_more = items.len() == batch;
            for item in items {
                if item.key < since {
                    return Ok(page);
                }
                let entry: Entry = record::decode(item.body.as_bytes())?;
                if search.matches(&entry) {
                    if page.entries.len() == limit {
                        return Ok(AuditPage { next: after, ..page });
                    }
                    page.entries.push(entry);
                }
                after = Some(item.key);
            }
            if !has_more {
                return Ok(page);
            }
        }
        Ok(AuditPage { next: after, ..page })
    }
}
