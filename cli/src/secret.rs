//! `stackturn secret set`.

use std::path::{Component, Path};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use stackturn_core::Problem;
use stackturn_project::local::checkout_root;
use stackturn_server::{http::api::RunView, state::NewSecret};

use crate::{
    args::SecretAction,
    client::Client,
    runs::read_secret,
    state::one_stack,
    terminal::{note, print_json},
};

pub async fn run(SecretAction::Set { of, key, path }: SecretAction) -> Result<u8> {
    let parts: Vec<_> = if path { key.split('.').collect() } else { vec![&key] };
    if parts.iter().any(|part| part.is_empty() || (path && part.contains('['))) {
        bail!(Problem::usage(
            format!("this command cannot set the key `{key}`"),
            "Write a name, or with `--path` names with dots between them."
        ));
    }
    let client = Client::new(&of.server)?;
    let new = NewSecret { of: one_stack(&of), value: read_secret(&key)?, by: Some(stackturn_pipeline::account()) };
    let started: RunView = client.send(client.request(Method::POST, "/secrets").json(&new)).await?;
    let (run, report) = client.ended(&started).await?;
    let Some(encrypted) = report.encrypted else {
        bail!(Problem::new("the value was not encrypted", run.detail.unwrap_or_default()))
    };
    let is_inside = Path::new(&encrypted.file).components().all(|part| matches!(part, Component::Normal(_)));
    let file = checkout_root(&std::env::current_dir()?).join(&encrypted.file);
    let Some(text) = std::fs::read_to_string(&file).ok().filter(|_| is_inside) else {
        let hint = format!("Run this in a checkout that has it, or put `{}` under the key by hand.", encrypted.line());
        bail!(Problem::usage(format!("cannot read `{}` as UTF-8 text here", encrypted.file), hint));
    };
    let written = encrypted.write_into(&text, run.stack.project(), &parts)?;
    std::fs::write(&file, written).with_context(|| format!("cannot write {}", file.display()))?;
    note(format_args!("Set `{key}` in {}. Commit that file to deploy it.", encrypted.file));
    if of.server.json {
        print_json(&encrypted)?;
    }
    Ok(0)
}
