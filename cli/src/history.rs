//! `stackturn history`.

use std::{
    cmp::Reverse,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use reqwest::Method;
use stackturn_core::{Timestamp, verification::Verification};
use stackturn_server::history::{HistoryFilter, StackHistory};

use crate::{
    args::History,
    client::{Client, repo_for_server},
    terminal::{print, print_json, print_table},
};

pub async fn run(arguments: History) -> Result<u8> {
    let chosen = &arguments.chosen;
    let client = Client::new(&chosen.server)?;
    let limit = arguments.limit.or(chosen.server.json.then_some(usize::MAX));
    let filter =
        HistoryFilter { stack: chosen.stack.clone(), repo: chosen.repo.as_deref().map(repo_for_server), limit };
    let stacks: Vec<StackHistory> = client.send(client.request(Method::GET, "/history").query(&filter)).await?;
    if chosen.server.json {
        return print_json(&stacks).map(|()| 0);
    }
    let has_several_repos = stacks.iter().any(|one| one.repo != stacks[0].repo);
    let name = |one: &StackHistory| {
        if has_several_repos { format!("{} in {}", one.stack, one.repo) } else { one.stack.to_string() }
    };
    print_table(
        ["STACK", "COMMIT", "VERIFICATION", "SOAKED", "WAITING"],
        stacks.iter().map(|one| state(name(one), one)).collect(),
    )?;
    let mut deploys = Vec::new();
    for one in &stacks {
        deploys.extend(one.deploys.iter().map(|deploy| (name(one), deploy)));
    }
    deploys.sort_by_key(|(_, deploy)| Reverse(deploy.at));
    let mut rows = Vec::new();
    for (name, deploy) in deploys {
        let cause = deploy.tag.as_ref().map_or(deploy.cause.name().into(), |tag| format!("tag {tag}"));
        let commit = deploy.commit.short().to_owned();
        let verification = verification(deploy.verification);
        rows.push([
            deploy.at.to_string(),
            name,
            commit,
            deploy.actor.clone(),
            cause,
            deploy.result().into(),
            verification,
            deploy.run.to_string(),
        ]);
    }
    print("")?;
    print_table(["WHEN", "STACK", "COMMIT", "BY", "CAUSE", "RESULT", "VERIFICATION", "RUN"], rows).map(|()| 0)
}

fn verification(verification: Option<Verification>) -> String {
    verification.map_or("-", |_| Verification::words(verification)).to_owned()
}

fn state(name: String, one: &StackHistory) -> [String; 5] {
    let soaked = one.soaking_since.map(|since| {
        let minutes = Timestamp::from(SystemTime::now()).since(since).as_secs() / 60;
        humantime::format_duration(Duration::from_secs(minutes * 60)).to_string()
    });
    let next = one.waiting_commit.as_ref().map_or(String::new(), |commit| format!("{}: ", commit.short()));
    [
        name,
        one.last_deploy.as_ref().map_or("-", |deploy| deploy.commit.short()).to_owned(),
        verification(one.last_deploy.as_ref().and_then(|deploy| deploy.verification)),
        soaked.unwrap_or("-".into()),
        one.waiting_because.as_ref().map_or("-".into(), |why| format!("{next}{why}")),
    ]
}
