//! What the rules of `stackturn.yaml` come to for a stack.

use maud::{Markup, html};
use serde_json::Value;
use stackturn_core::config::effective;

use super::branch::Branch;
use crate::http::dashboard::parts::{empty, name, sentence, span};

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.values().all(is_unset),
        _ => false,
    }
}

/// On one line, much as it is written in YAML.
fn written(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(written).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let set = entries.iter().filter(|(_, value)| !is_unset(value));
            format!(
                "{{{}}}",
                set.map(|(key, value)| format!("{key}: {}", written(value))).collect::<Vec<_>>().join(", ")
            )
        }
        other => other.to_string(),
    }
}

/// What the key is for, as the schema of `stackturn.yaml` says.
fn meaning(key: &str) -> &'static str {
    static SCHEMA: std::sync::LazyLock<Value> = std::sync::LazyLock::new(stackturn_core::config::schema);
    SCHEMA["$defs"]["Rule"]["properties"][key]["description"].as_str().unwrap_or_default()
}

pub fn describe(branch: &Branch) -> Markup {
    let Some(settings) = branch.settings() else { return empty("They have not been read from the default branch.") };
    let mut shown = effective(settings, None);
    // These are stored in milliseconds and seconds.
    shown["freeze"] = settings.freeze.iter().map(|freeze| freeze.extent().replace('`', "")).collect();
    if let Some(review) = &settings.review {
        shown["review"]["ttl"] = span(review.ttl).into();
    }
    html! {
        @if let Some(why) = &settings.enforced.refusal { p.notice.bad { (sentence(why)) } }
        dl { @for (key, value) in shown.as_object().into_iter().flatten().filter(|(_, value)| !is_unset(value)) {
            dt { (name(key)) }
            dd {
                code { (written(value)) }
                @if !branch.origins(key).is_empty() { " " small { "from " (sentence(&branch.origins(key).join(" and "))) } } @else { " " small { "by default" } }
                div { small { (sentence(meaning(key))) } }
            }
        } }
    }
}
