//! `doctor`'s check of the GitHub App, and of each place where it is installed.

use anyhow::{Result, bail};
use stackturn_core::{Problem, text::plural};
use stackturn_github::{Grants, webhook::EVENTS};

use super::{
    doctor::Finding,
    github::{DRIFT_PERMISSION, OPTIONAL_EVENT, OPTIONAL_PERMISSION, PERMISSIONS},
};
use crate::args::GitHubApp;

const WHY_OPTIONAL: &str = "Until then, `require: [checks]` never opens, since it cannot see every workflow, and \
                            the comment does not follow commit statuses.";

const WHY_ISSUES: &str = "Without `issues: write`, drift shows in the API and the metrics, but opens no issue.";

fn lacks(grants: &Grants, permissions: &[(&str, &str)], events: &[&str]) -> Option<String> {
    let mut missing = Vec::new();
    for (name, level) in permissions {
        if !grants.permissions.get(*name).is_some_and(|granted| granted == level || granted == "write") {
            missing.push(format!("{name}: {level}"));
        }
    }
    for event in events {
        if !grants.events.iter().any(|known| known == event) {
            missing.push(format!("the event {event}"));
        }
    }
    (!missing.is_empty()).then(|| missing.join(", "))
}

pub(super) async fn check(settings: &GitHubApp) -> Result<Finding> {
    let Some(github) = settings.connect()? else {
        let problem =
            Problem::new("there is none, so only `submit` starts runs", "`stackturn setup github` creates one.");
        return Ok(Finding::Warning(problem));
    };
    let unreadable = |error| Problem::new(format!("{error:#}"), "Check the App's id, its key and the API's URL.");
    let app = github.app().await.map_err(unreadable)?;
    let installations = github.installations().await.map_err(unreadable)?;
    let needed_events: Vec<_> = EVENTS.into_iter().filter(|event| *event != OPTIONAL_EVENT).collect();
    let add = "Add them on the App's settings page, and accept them for each installation.";
    if let Some(missing) = lacks(&app, &PERMISSIONS, &needed_events) {
        bail!(Problem::new(format!("it lacks {missing}"), add));
    }
    if installations.is_empty() {
        bail!(Problem::new("it is installed nowhere", "Choose Install App on its settings page."));
    }
    for installation in &installations {
        let page = &installation.html_url;
        if installation.suspended_at.is_some() {
            bail!(Problem::new("an installation is suspended", format!("Unsuspend it at {page}.")));
        }
        if let Some(missing) = lacks(&installation.grants, &PERMISSIONS, &needed_events) {
            bail!(Problem::new(
                format!("an installation has not accepted {missing}"),
                format!("Accept them at {page}.")
            ));
        }
    }
    for installation in &installations {
        let grants = &installation.grants;
        let mut missing = Vec::new();
        let mut hint = add.to_owned();
        for (lack, why) in [
            (lacks(grants, &[OPTIONAL_PERMISSION], &[OPTIONAL_EVENT]), WHY_OPTIONAL),
            (lacks(grants, &[DRIFT_PERMISSION], &[]), WHY_ISSUES),
        ] {
            if let Some(lack) = lack {
                missing.push(lack);
                hint += &format!(" {why}");
            }
        }
        if !missing.is_empty() {
            return Ok(Finding::Warning(Problem::new(format!("it lacks {}", missing.join(", ")), hint)));
        }
    }
    Ok(Finding::Good(format!("it has its permissions and events in {}", plural(installations.len(), "installation"))))
}
