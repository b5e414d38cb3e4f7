//! The outputs of a stack's last deploy.

use anyhow::Result;
use maud::{Markup, html};
use serde_json::Value;
use stackturn_core::{run::Run, stack_record::StackRecord};
use stackturn_engine::context::Engine;

use crate::http::dashboard::parts::{empty, name};

/// A text as it is, and anything else as JSON.
fn shown(value: &Value) -> Markup {
    let is_address = |text: &str| {
        !text.contains(char::is_whitespace) && (text.starts_with("https://") || text.starts_with("http://"))
    };
    html! { code.wrapped { @match value {
        Value::String(text) if is_address(text) => a href=(text) rel="noreferrer nofollow" { (text) },
        Value::String(text) if !text.is_empty() => (text),
        other if other.to_string().len() <= 60 => (other),
        other => (format!("{other:#}")),
    } } }
}

pub async fn describe(engine: &Engine, stack_record: &StackRecord, last: Option<&Run>) -> Result<Markup> {
    if stack_record.last_deploy.is_none() || stack_record.destroyed().is_some() {
        return Ok(empty("They appear here after a successful deploy."));
    }
    let Some(run) = last else {
        return Ok(empty("They are not known, because the run of its last deploy has expired."));
    };
    let outputs = engine.records.report(run).await?.unwrap_or_default().outputs;
    Ok(html! {
        dl { @for (key, value) in &outputs { dt { (name(key)) } dd { (shown(value)) } } }
        p.quiet { @if outputs.is_empty() { "It has none to show. " } "Outputs that hold a secret are left out." }
    })
}
