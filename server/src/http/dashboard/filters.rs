//! The filters that the lists of runs and of audit entries share.

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use stackturn_core::{Fault, Problem, Timestamp, pattern::Pattern, text::quoted};
use stackturn_engine::context::Engine;

use super::{
    Fields,
    frame::Page,
    parts::{sentence, with_query},
};
use crate::inventory::Inventory;

/// What someone has typed for a name. The whole of a known name means only that one, so `app/dev` leaves out `app/dev2`.
pub enum Wanted {
    Any,
    Whole(String),
    Part(String),
    Glob(Pattern),
}

impl Wanted {
    /// Any part of a name, or else a glob.
    pub fn read(text: Option<&str>) -> Result<Self, Problem> {
        let Some(text) = text.map(str::to_lowercase) else { return Ok(Self::Any) };
        if text.contains(['*', '?', '{']) { Pattern::stack(&text).map(Self::Glob) } else { Ok(Self::Part(text)) }
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Whole(whole) => name.eq_ignore_ascii_case(whole),
            Self::Glob(glob) => glob.is_match(&name.to_lowercase()),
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
    async fn read(engine: &Engine, inventory: &Inventory, fields: &Fields) -> anyhow::Result<Self> {
        let mut repo = Wanted::read(fields.get("repo"))?;
        if let Some(text) = fields.get("repo") {
            let key = engine.records.key_for_filter(text).await?;
            if let Some(known) = inventory.repos.keys().find(|known| known.eq_ignore_ascii_case(&key)) {
                repo = Wanted::Whole(known.clone());
            }
        }
        let mut stack = Wanted::read(fields.get("stack"))?;
        if inventory.stacks.values().any(|known| known.stack_record.stack.id.as_str() == fields.text("stack")) {
            stack = Wanted::Whole(fields.text("stack").to_owned());
        }
        let until = fields.get("until").map(read_until).transpose()?;
        Ok(Self {
            repo,
            stack,
            person: fields
                .get("person")
                .map_or(Wanted::Any, |login| Wanted::Whole(login.trim_start_matches('@').to_owned())),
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
    let number = text.rsplit("/pull/").next().unwrap_or(text).trim_start_matches('#');
    let number = number.split(['/', '#', '?']).next().unwrap_or(number);
    let mistake = |_| Problem::usage(format!("`{text}` is not a pull request"), "Give its number, as in `42`.");
    number.parse().map_err(mistake)
}

fn choice(fields: &Fields, label: &str, name: &str, options: &[&str]) -> Markup {
    let chosen = fields.text(name);
    html! { label { (label) select name=(name) {
        option value="" { "any" }
        @for option in options { option value=(option) selected[chosen == *option] { (option.replace('_', " ")) } }
        @if !chosen.is_empty() && !options.contains(&chosen) { option selected { (chosen) } }
    } } }
}

const TEXTS: [(&str, &str); 4] =
    [("Stack", "stack"), ("Repository", "repo"), ("Person", "person"), ("Pull request", "pull")];
const DATES: [(&str, &str); 2] = [("From (UTC)", "since"), ("To (UTC)", "until")];

pub struct Form<'a> {
    pub path: &'a str,
    /// Each has a label, a name and its options.
    pub choices: [(&'a str, &'a str, &'a [&'a str]); 2],
}

impl Form<'_> {
    /// A filter that would be ignored must not look as if it had been applied.
    fn check(&self, fields: &Fields) -> Result<(), Problem> {
        let mut names: Vec<_> = TEXTS.iter().chain(&DATES).map(|(_, name)| *name).collect();
        for (_, name, options) in self.choices {
            names.push(name);
            if let Some(chosen) = fields.get(name).filter(|chosen| !options.contains(chosen)) {
                return Err(Problem::usage(format!("`{chosen}` is not a known `{name}`"), "Choose one from the list."));
            }
        }
        match fields
            .0
            .keys()
            .find(|name| !names.contains(&name.as_str()) && !["after", "live"].contains(&name.as_str()))
        {
            Some(unknown) => Err(Problem::usage(
                format!("This page has no filter `{unknown}`"),
                format!("It has {}.", quoted(&names)),
            )),
            None => Ok(()),
        }
    }

    /// The inner error is a mistake in a filter.
    pub async fn read(
        &self,
        engine: &Engine,
        inventory: &Inventory,
        fields: &Fields,
    ) -> anyhow::Result<Result<Filters, Problem>> {
        match Filters::read(engine, inventory, fields).await.map_err(Fault::from) {
            Ok(filters) => Ok(self.check(fields).map(|()| filters)),
            Err(Fault::User(mistake)) => Ok(Err(mistake)),
            Err(Fault::Transient(error)) => Err(error),
        }
    }

    /// It keeps all that was typed.
    pub fn with_mistake(&self, title: &str, fields: &Fields, mistake: &Problem) -> Response {
        let content = html! { (self.show(fields)) p.notice.bad role="alert" { (sentence(&mistake.sentence())) } };
        (StatusCode::BAD_REQUEST, Page::new(title, content)).into_response()
    }

    /// Every filter is shown, so none that a link has set is lost or hidden.
    pub fn show(&self, fields: &Fields) -> Markup {
        html! { form.filters role="search" action=(self.path) {
            @for (label, name) in TEXTS { label { (label) input name=(name) value=[fields.get(name)]; } }
            @for (label, name, options) in self.choices { (choice(fields, label, name, options)) }
            @for (label, name) in DATES {
                label { (label) input type=[fields.get(name).is_none_or(is_date).then_some("date")] name=(name) value=[fields.get(name)]; }
            }
            .buttons { button.primary { "Filter" } a.button href=(self.path) { "Clear" } }
        } }
    }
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
