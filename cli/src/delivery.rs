//! `stackturn promote`, `rollback`, `resume` and `verify`.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use reqwest::Method;
use stackturn_core::{
    Problem,
    diff::{Detail, tree},
    run::Outcome,
};
use stackturn_server::{
    delivery::{Acceptance, Answer, DeliveryRequest},
    http::api::RunView,
};

use crate::{
    args::{self, Agreement, Chosen},
    client::{Client, repo_for_server},
    terminal::{note, print, print_json},
};

fn request(chosen: &Chosen) -> DeliveryRequest {
    let by = Some(stackturn_pipeline::account());
    DeliveryRequest {
        stack: chosen.stack.clone(),
        repo: chosen.repo.as_deref().map(repo_for_server),
        by,
        ..DeliveryRequest::default()
    }
}

pub async fn promote(arguments: args::Promote) -> Result<u8> {
    let wanted = DeliveryRequest { commit: arguments.commit, ..request(&arguments.chosen) };
    preview_and_deploy("/promotions", &wanted, &arguments.chosen, &arguments.agreement).await
}

pub async fn roll_back(arguments: args::Rollback) -> Result<u8> {
    let wanted = DeliveryRequest { commit: arguments.to, reason: Some(arguments.reason), ..request(&arguments.chosen) };
    preview_and_deploy("/rollbacks", &wanted, &arguments.chosen, &arguments.agreement).await
}

pub async fn resume(arguments: args::Resume) -> Result<u8> {
    preview_and_deploy("/resumes", &request(&arguments.chosen), &arguments.chosen, &arguments.agreement).await
}

pub async fn redeploy(arguments: args::Resume) -> Result<u8> {
    preview_and_deploy("/redeploys", &request(&arguments.chosen), &arguments.chosen, &arguments.agreement).await
}

pub async fn verify(arguments: args::Verify) -> Result<u8> {
    let client = Client::new(&arguments.chosen.server)?;
    let (runs, has_refusal) = ask(&client, "/verifications", &request(&arguments.chosen)).await?;
    let has_failed = finish(&client, runs, arguments.wait, arguments.chosen.server.json).await?;
    Ok(u8::from(has_refusal || has_failed))
}

/// Returns the runs that have started, and whether any stack was refused.
async fn ask(client: &Client, path: &str, wanted: &DeliveryRequest) -> Result<(Vec<RunView>, bool)> {
    let answers: Vec<Answer> = client.send(client.request(Method::POST, path).json(wanted)).await?;
    for answer in &answers {
        if let Some(done) = &answer.done {
            note(done);
        }
        if let Some(why) = &answer.refusal {
            note(format_args!("{}: {why}", answer.stack));
        }
    }
    let has_refusal = answers.iter().any(|answer| answer.refusal.is_some());
    Ok((answers.into_iter().filter_map(|answer| answer.run).collect(), has_refusal))
}

/// Waits for the preview and shows it. `None` if it has not succeeded, and otherwise whether it needs `--confirm`.
async fn show_preview(client: &Client, started: &RunView) -> Result<Option<bool>> {
    note(format_args!("{} in {}: previewing {} (run {})", started.stack, started.repo, started.reason, started.id));
    let (run, report) = client.ended(started).await?;
    if run.outcome != Some(Outcome::Succeeded) {
        note(format_args!(
            "The preview {}. {}",
            run.outcome.map_or("has not ended", Outcome::words),
            run.detail.unwrap_or_default()
        ));
        return Ok(None);
    }
    note(format_args!("\n{}", [tree(&report, Detail::Values(200), usize::MAX), report.describe()].join("\n").trim()));
    for change in report.guarded() {
        note(format_args!(
            "warning: it would {change}, though {}",
            change.doubt.map_or("it holds data", |doubt| doubt.words())
        ));
    }
    for warning in run.objections.iter().chain(&report.policies) {
        note(format_args!("warning: {warning}"));
    }
    note("");
    Ok(Some(report.guarded().next().is_some() || !run.objections.is_empty()))
}

pub fn agrees(question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        bail!(Problem::usage("nothing was changed, because there is no terminal to ask at", "Add `--yes`."));
    }
    note(format_args!("{question} [y/N]"));
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}

async fn preview_and_deploy(
    path: &str,
    wanted: &DeliveryRequest,
    chosen: &Chosen,
    agreement: &Agreement,
) -> Result<u8> {
    let client = Client::new(&chosen.server)?;
    let (previews, mut has_trouble) = ask(&client, path, wanted).await?;
    let mut runs = Vec::new();
    let mut needs_confirm = false;
    for preview in &previews {
        match show_preview(&client, preview).await? {
            Some(is_guarded) => {
                needs_confirm |= is_guarded;
                runs.push(preview.id.clone());
            }
            None => has_trouble = true,
        }
    }
    if runs.is_empty() {
        return Ok(u8::from(has_trouble));
    }
    if needs_confirm && !agreement.confirm {
        bail!(Problem::new(
            "nothing was deployed, because of the warnings above",
            "To go ahead anyway, add `--confirm`."
        ));
    }
    if !agreement.yes && !agrees(if runs.len() == 1 { "Deploy this?" } else { "Deploy all of these?" })? {
        note("Nothing was deployed.");
        return Ok(1);
    }
    let acceptance = Acceptance { runs, confirm: agreement.confirm, by: wanted.by.clone() };
    let deploys = client.send(client.request(Method::POST, "/acceptances").json(&acceptance)).await?;
    let has_failed = finish(&client, deploys, agreement.wait, chosen.server.json).await?;
    Ok(u8::from(has_trouble || has_failed))
}

/// Prints the runs, and returns whether one that it has waited for has not succeeded.
pub async fn finish(client: &Client, mut runs: Vec<RunView>, waits: bool, json: bool) -> Result<bool> {
    for run in &mut runs {
        if waits {
            client.copy_log(&run.id, true, &mut std::io::stderr()).await?;
            *run = if json {
                client.get(&format!("/runs/{}", run.id)).await?
            } else {
                client.show(&run.id, false).await?
            };
        } else if !json {
            print(&run.id)?;
        }
    }
    if json {
        print_json(&runs)?;
    }
    Ok(waits && runs.iter().any(|run| run.outcome != Some(Outcome::Succeeded)))
}
