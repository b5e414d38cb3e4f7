//! The filters that the lists of runs and of audit entries share.

use std::time::Duration;

use maud::{Markup, html};
use stackturn_core::{Problem, Timestamp};
use stackturn_engine::context::Engine;

use super::{Fields, parts::with_query};
use crate::inventory::Inventory;

/// What someone has typed for a name. The whole of a known name means only that one, so `app/dev` leaves out `app/dev2`.
pub enum Wanted {
    Any,
    Whole(String),
    Part(String),
}

impl Wanted {
    pub fn part(text: Option<&str>) -> Self {
        text.map_or(Self::Any, |text| Self::Part(text.to_lowercase()))
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Whole(whole) => name == whole,
            Self::Part(part) => name.to_lowercase().contains(part),
        }
    }
}

pub struct Filters {
    pub repo: Wanted,
    pub stack: Wanted,
    pub person: Wanted,
    pub pull: Option<u64>,
    pub since: Timestamp,
    /// The cursor, or else where the `until` begins in a list that is sorted by time.
    pub after: Option<String>,
}

impl Filters {
    pub async fn read(engine: &Engine, inventory: &Inventory, fields: &Fields) -> anyhow::Result<Self> {
        let mut repo = Wanted::part(fields.get("repo"));
        if let Some(text) = fields.get("repo") {
            let key = engine.records.key_for_filter(text).await?;
            if let Some(known) = inventory.repos.keys().find(|known| known.eq_ignore_ascii_case(&key)) {
                repo = Wanted::Whole(known.clone());
            }
        }
        let mut stack = Wanted::part(fields.get("stack"));
        if inventory.stacks.values().any(|known| known.stack_record.stack.id.as_str() == fields.text("stack")) {
            stack = Wanted::Whole(fields.text("stack").to_owned());
        }
        let until = fields.get("until").map(read_until).transpose()?;
        Ok(Self {
            repo,
            stack,
            person: Wanted::part(fields.get("person").map(|login| login.trim_start_matches('@'))),
            pull: fields.get("pull").map(read_pull).transpose()?,
            since: fields.get("since").map(Timestamp::read).transpose()?.unwrap_or_default(),
            after: fields.get("after").map(str::to_owned).or(until.map(Timestamp::sort_key)),
        })
    }
}

/// A date picker's last day is meant to count.
fn read_until(text: &str) -> Result<Timestamp, Problem> {
    let time = Timestamp::read(text)?;
    Ok(if is_date(text) { time.plus(Duration::from_secs(24 * 3600)) } else { time })
}

fn is_date(text: &str) -> bool {
    text.len() == "2027-01-04".len()
}

/// A number, with or without its `#`, or a pull request's address.
fn read_pull(text: &str) -> Result<u64, Problem> {
    let number = text.rsplit("/pull/").next().unwrap_or(text).split('/').next().unwrap_or(text);
    let mistake = |_| Problem::usage(format!("`{text}` is not a pull request"), "Give its number, as in `42`.");
    number.trim_start_matches('#').parse().map_err(mistake)
}

pub fn choice(fields: &Fields, label: &str, name: &str, options: &[&str]) -> Markup {
    let chosen = fields.text(name);
    html! { label { (label) select name=(name) {
        option value="" { "any" }
        @for option in options { option value=(option) selected[chosen == *option] { (option.replace('_', " ")) } }
        @if !chosen.is_empty() && !options.contains(&chosen) { option selected { (chosen) } }
    } } }
}

/// Every filter is shown, so none that a link has set is lost or hidden.
pub fn form(fields: &Fields, path: &str, choices: Markup) -> Markup {
    let texts = [("Stack", "stack"), ("Repository", "repo"), ("Person", "person"), ("Pull request", "pull")];
    html! { form.filters role="search" action=(path) {
        @for (label, name) in texts { label { (label) input name=(name) value=[fields.get(name)]; } }
        (choices)
        @for (label, name) in [("From (UTC)", "since"), ("To (UTC)", "until")] {
            label { (label) input type=[fields.get(name).is_none_or(is_date).then_some("date")] name=(name) value=[fields.get(name)]; }
        }
        .buttons { button.primary { "Filter" } a.button href=(path) { "Clear" } }
    } }
}

/// The same page with the same filters, from `after` on.
pub fn older(fields: &Fields, path: &str, after: &str) -> String {
    let mut pairs = vec![("after", after)];
    for name in fields.0.keys().filter(|name| *name != "after") {
        pairs.extend(fields.get(name).map(|value| (name.as_str(), value)));
    }
    pairs.sort();
    with_query(path, &pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_request_is_read_as_people_paste_it() {
        for text in
            ["42", "#42", "https://github.com/acme/infra/pull/42", "https://github.com/acme/infra/pull/42/files"]
        {
            assert_eq!(read_pull(text), Ok(42), "{text}");
        }
        assert!(read_pull("forty").is_err());
    }

    #[test]
    fn the_last_day_counts_whole() {
        assert_eq!(read_until("2027-01-04").unwrap().to_string(), "2027-01-05T00:00:00Z");
        assert_eq!(read_until("2027-01-04T09:00").unwrap().to_string(), "2027-01-04T09:00:00Z");
    }
}
