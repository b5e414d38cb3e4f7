//! `stackturn submit` and `stackturn runs`.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use reqwest::Method;
use stackturn_core::{
    Problem, RunId,
    diff::{Detail, tree},
    report::Report,
    run::{Op, Outcome},
    status,
    verification::Verdict,
};
use stackturn_server::{
    Submission,
    http::api::{LogPage, RunPage, RunView},
    release::Release,
};

use crate::{
    args::{RunAction, RunList, Runs, Submit},
    client::{Client, repo_for_server},
    terminal::{note, print, print_json, print_table},
};

const POLL: Duration = Duration::from_millis(500);
/// Two minutes of polls: following a run survives a restart of the server.
const MAX_MISSES: u32 = 240;

impl Client {
    pub async fn copy_log(&self, id: &RunId, follow: bool, out: &mut (dyn Write + Send)) -> Result<()> {
        let mut after = String::new();
        let mut misses = 0;
        let mut waiting = None;
        loop {
            match self.get::<LogPage>(&format!("/runs/{id}/log?after={after}")).await {
                Ok(page) => {
                    out.write_all(page.text.as_bytes())?;
                    after = page.next;
                    misses = 0;
                    if page.complete || (!follow && page.text.is_empty()) {
                        return Ok(());
                    }
                    if !page.text.is_empty() {
                        continue;
                    }
                }
                Err(error)
                    if !follow
                        || misses == MAX_MISSES
                        || Problem::kind_of(&error) == stackturn_core::ProblemKind::Usage =>
                {
                    return Err(error);
                }
                Err(_) => misses += 1,
            }
            if after.is_empty()
                && let Ok(RunView { status, detail: Some(detail), outcome: None, .. }) =
                    self.get(&format!("/runs/{id}")).await
                && waiting.as_ref() != Some(&detail)
            {
                note(format_args!("{status}: {}", waiting.insert(detail)));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn show(&self, id: &RunId, json: bool) -> Result<RunView> {
        let run: RunView = self.get(&format!("/runs/{id}")).await?;
        let report: Option<Report> = self.get(&format!("/runs/{id}/report")).await?;
        if json {
            let mut value = serde_json::to_value(&run)?;
            value["report"] = serde_json::to_value(report)?;
            return print_json(&value).map(|()| run);
        }
        let result = report
            .as_ref()
            .filter(|_| run.outcome == Some(Outcome::Succeeded))
            .map_or(String::new(), |report| format!(": {}", report.describe()));
        let state = match (run.outcome, &report) {
            (Some(outcome), Some(report)) if status::is_question(run.op, outcome, report) => status::QUESTION.into(),
            (Some(outcome), _) => outcome.words().into(),
            (None, _) => format!("is {}", run.status),
        };
        print(format_args!("The {} of {} {state}{result}", run.op.noun(), run.stack))?;
        let pool = run.pool_reason.as_ref().map_or(run.pool.clone(), |why| format!("{} ({why})", run.pool));
        let facts = [
            ("run", run.id.to_string()),
            ("commit", format!("{} of {}", run.commit.short(), run.repo)),
            ("by", format!("{} at {}", run.actor, run.created)),
            ("pool", pool),
        ];
        let mut facts = facts.to_vec();
        if !run.approved_by.is_empty() {
            facts.push(("gates", format!("approved by {}", run.approved_by.join(", "))));
        }
        if let Some(login) = &run.released_by {
            facts.push(("gates", format!("released by {login}")));
        }
        if run.verification == Some(Verdict::Passed) {
            facts.push(("verify", "passed".into()));
        }
        if let Some(detail) = &run.detail {
            facts.push(("detail", detail.clone()));
        }
        for (name, value) in facts {
            print(format_args!("  {name:7}{value}"))?;
        }
        if let Some(report) = &report {
            let pending = report.pending.iter().map(|pending| format!("pending: {pending}"));
            let parts =
                [tree(report, Detail::Values(200), usize::MAX)].into_iter().chain(report.errors.clone()).chain(pending);
            for part in parts.filter(|part| !part.is_empty()) {
                print(format_args!("\n{}", part.trim_end()))?;
            }
        }
        if run.outcome == Some(Outcome::Held) {
            if run.from_merge {
                note(format_args!("hint: `stackturn runs release {id}` lets it go ahead."));
            } else {
                note("hint: To go ahead anyway, submit it again with `--confirm`.");
            }
        }
        Ok(run)
    }
}

pub fn read_secret(key: &str) -> Result<String> {
    if std::io::stdin().is_terminal() {
        let hint = "Pipe it in or redirect a file, so that it does not show on the screen.";
        return Err(Problem::usage(format!("the value of `{key}` is read from standard input"), hint).into());
    }
    let text = std::io::read_to_string(std::io::stdin()).map_err(|error| {
        Problem::usage(format!("cannot read the value of `{key}`: {error}"), "Give it as UTF-8 text.")
    })?;
    // `echo` and editors add a line ending that is no part of the secret.
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

pub async fn submit(arguments: Submit) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    let mut secret_config = BTreeMap::new();
    if let Some(key) = arguments.secret_config {
        let value = read_secret(&key)?;
        secret_config.insert(key, value);
    }
    let submission = Submission {
        secret_config,
        op: arguments.op,
        repo: repo_for_server(&arguments.repo),
        reference: arguments.reference,
        stack: arguments.stack,
        dir: arguments.dir,
        config: arguments.config.into_iter().collect(),
        targets: arguments.target,
        options: arguments.options.into(),
        confirm: arguments.decisions.confirm,
        adopt: arguments.decisions.adopt,
        key: None,
    };
    let run: RunView = client.send(client.request(Method::POST, "/runs").json(&submission)).await?;
    if !arguments.wait {
        return if arguments.server.json { print_json(&run) } else { print(&run.id) }.map(|()| 0);
    }
    note(format_args!("run {}", run.id));
    client.copy_log(&run.id, true, &mut std::io::stderr()).await?;
    let run = client.show(&run.id, arguments.server.json).await?;
    Ok(match run.outcome {
        Some(Outcome::Succeeded) if run.op == Op::Drift && !run.counts.is_empty() => crate::drift::EXIT_CODE,
        Some(Outcome::Succeeded) => 0,
        _ => 1,
    })
}

pub async fn run(arguments: Runs) -> Result<u8> {
    let client = Client::new(&arguments.server)?;
    let json = arguments.server.json;
    let action = match arguments.action {
        None => RunAction::List(arguments.list),
        Some(_) if arguments.list != RunList::default() => {
            return Err(
                Problem::usage("that option must come after `list`", "Write `stackturn runs list` first.").into()
            );
        }
        Some(action) => action,
    };
    match action {
        RunAction::Show { id } => {
            client.show(&id, json).await?;
        }
        RunAction::Logs { id, follow } => client.copy_log(&id, follow, &mut std::io::stdout()).await?,
        RunAction::Cancel { id } => {
            let run: RunView = client.send(client.request(Method::POST, &format!("/runs/{id}/cancel"))).await?;
            if json {
                print_json(&run)?
            } else {
                print(
                    run.outcome.map_or("asked its worker to stop".into(), |outcome| format!("it {}", outcome.words())),
                )?
            }
        }
        RunAction::Release { id, confirm } => {
            let request = client.request(Method::POST, &format!("/runs/{id}/release")).json(&Release { confirm });
            let run: RunView = client.send(request).await?;
            if json { print_json(&run)? } else { print(&run.id)? }
        }
        RunAction::List(RunList { stack, repo, status, limit }) => {
            let limit = limit.unwrap_or(30);
            let mut runs = Vec::new();
            let mut after = None;
            while runs.len() < limit {
                let query = [
                    ("stack", &stack),
                    ("repo", &repo),
                    ("status", &status),
                    ("after", &after),
                    ("limit", &Some((limit - runs.len()).to_string())),
                ];
                let page: RunPage = client.send(client.request(Method::GET, "/runs").query(&query)).await?;
                runs.extend(page.runs);
                let Some(next) = page.next else { break };
                after = Some(next);
            }
            let row = |run: &RunView| {
                [
                    run.id.to_string(),
                    run.created.to_string(),
                    run.op.to_string(),
                    run.stack.to_string(),
                    run.commit.short().into(),
                    run.status.clone(),
                    run.actor.clone(),
                ]
            };
            if json {
                print_json(&runs)?
            } else {
                print_table(
                    ["RUN", "CREATED", "OP", "STACK", "COMMIT", "STATUS", "BY"],
                    runs.iter().map(row).collect(),
                )?
            }
        }
    }
    Ok(0)
}
