//! The secrets of a review stack on Pulumi Cloud, which has a key for each stack and so cannot read the template's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use stackturn_core::{
    events::values::{child_path, lookup},
    yaml,
};

use super::{Pulumi, Unmade, lacks_stack, succeeded};
use crate::runner::{Call, words};

#[derive(Default, Deserialize)]
#[serde(default)]
struct StackFile {
    secretsprovider: Option<String>,
    encryptionsalt: Option<String>,
    config: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shown {
    value: Option<String>,
    object_value: Option<Value>,
}

/// Adds the path of each `secure:` value. That of `value` itself is empty.
fn find_secure(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(map) if map.len() == 1 && map.contains_key("secure") => found.push(path.to_owned()),
        Value::Object(map) => {
            for (key, item) in map {
                find_secure(item, &child_path(path, key), found);
            }
        }
        Value::Array(items) => {
            for (place, item) in items.iter().enumerate() {
                find_secure(item, &format!("{path}[{place}]"), found);
            }
        }
        _ => {}
    }
}

impl Pulumi {
    /// Encrypts the secrets in the copy of the template's file again, with the review stack's key.
    pub(super) async fn take_over_secrets(&self, review: &Unmade) -> Result<()> {
        let Some(copy) = &self.config_file else { return Ok(()) };
        if !self.is_on_cloud().await? {
            return Ok(());
        }
        let read = Call { command: words(["cat", copy]), capture: true, ..Call::default() };
        let text = yaml::decode_text(&succeeded(self.runner.run(read).await?)?);
        let file: StackFile = yaml::parse::<Option<_>>("the template's stack file", &text)?.unwrap_or_default();
        let has_shared_key =
            file.encryptionsalt.is_some() || file.secretsprovider.is_some_and(|name| name != "default");
        let mut secrets = Vec::new();
        for (key, value) in file.config.iter().flatten().filter(|_| !has_shared_key) {
            let mut paths = Vec::new();
            find_secure(value, "", &mut paths);
            secrets.extend(paths.into_iter().map(|path| (key, path)));
        }
        if secrets.is_empty() {
            return Ok(());
        }

        let project = review.id.project();
        let mut show = self.call(&["config", "--json", "--show-secrets", "--config-file", copy]);
        show.command.push(format!("--stack={}/{project}/{}", self.organisation().await?, review.template));
        let finished = self.runner.run(show).await?;
        // A teardown must outlast its template. A program that needs the values says so.
        if lacks_stack(&finished) {
            for (key, _) in secrets {
                self.config_command(&["rm"], Some((key, ""))).await?;
            }
            return Ok(());
        }
        let printed = succeeded(finished).context("cannot read the template's secrets")?;
        let shown: BTreeMap<String, Shown> = serde_json::from_slice(&printed)?;
        for (key, path) in secrets {
            let entry = shown.get(key).or_else(|| shown.get(&format!("{project}:{key}")));
            let entry = entry.with_context(|| format!("the template has no `{key}`"))?;
            if path.is_empty() {
                self.set_value(&["--secret"], key, entry.value.as_deref().unwrap_or_default(), true).await?;
                continue;
            }
            let value = entry.object_value.as_ref().and_then(|whole| lookup(whole, &path)).and_then(Value::as_str);
            let value = value.with_context(|| format!("the template's `{key}` has no `{path}`"))?;
            let dot = if path.starts_with('[') { "" } else { "." };
            self.set_value(&["--secret", "--path"], &format!("{key}{dot}{path}"), value, true).await?;
        }
        Ok(())
    }
}
