//! The stack's config.

use stackturn_core::config::{ConfigEdit, ConfigValues};
use std::collections::BTreeMap;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::de::IgnoredAny;

use super::{Pulumi, succeeded};
use crate::runner::{Call, words};

impl Pulumi {
    pub(super) fn config_file_flag(&self) -> Option<String> {
        self.config_file.as_ref().map(|file| format!("--config-file={file}"))
    }

    /// Whether Pulumi finds config for a stack that has no file, as it does when Pulumi Cloud holds that config.
    pub(crate) async fn has_remote_config(&self) -> Result<bool> {
        let keys = async |more: &[&str]| {
            let finished = self.runner.run(self.call(&[&["config", "--json"], more].concat())).await?;
            let values: BTreeMap<String, IgnoredAny> = serde_json::from_slice(&finished.stdout).unwrap_or_default();
            anyhow::Ok(values.into_keys().collect::<Vec<_>>())
        };
        let Some(copy) = &self.config_file else { return Ok(false) };
        Ok(keys(&[]).await? != keys(&["--config-file", copy]).await?)
    }

    /// Makes later operations use a copy of `stack_file` (a path in the checkout), or an empty one.
    pub async fn copy_config(&mut self, stack_file: &str) -> Result<()> {
        let extension = stack_file.rsplit('.').next().unwrap_or("yaml");
        let copy = self.runner.scratch_dir("config")?.join(format!("Pulumi.stack.{extension}")).display().to_string();
        // Copied as the children's user, since the build may have put a link to one of our own files there.
        let script = r#"if [ -e "$1" ]; then cat "$1"; else echo '{}'; fi > "$2""#;
        let command = words(["sh", "-ec", script, "sh", &format!("./{stack_file}"), &copy]);
        succeeded(self.runner.run(Call { command, capture: true, ..Call::default() }).await?)?;
        self.config_file = Some(copy);
        Ok(())
    }

    /// `project` is the namespace of the keys that name none.
    pub async fn set_config(&self, project: &str, values: &ConfigValues, secret: bool) -> Result<()> {
        let mut present = BTreeSet::new();
        if values.has_paths() {
            let printed = self.config_command(&["--json"], None).await.context("cannot read the stack's config")?;
            present.extend(serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(&printed)?.into_keys());
        }
        let secrecy = if secret { "--secret" } else { "--plaintext" };
        for edit in values.edits(project, &present) {
            let (key, result) = match &edit {
                ConfigEdit::Set { key, text } => (key, self.set_value(&[secrecy], key, text, secret).await),
                ConfigEdit::SetPath { path, text, kind } => {
                    let kind = kind.filter(|_| !secret).map(|kind| format!("--type={kind}"));
                    (path, self.set_value(&["--path", kind.as_deref().unwrap_or(secrecy)], path, text, secret).await)
                }
                ConfigEdit::RemovePath(path) => (path, self.config_command(&["rm", "--path"], Some((path, ""))).await),
            };
            result.with_context(|| format!("cannot set the config value `{key}`"))?;
        }
        Ok(())
    }

    pub(super) async fn set_value(&self, flags: &[&str], key: &str, text: &str, secret: bool) -> Result<Vec<u8>> {
        if secret {
            self.runner.mask(text);
        }
        // Pulumi drops one line ending from what it reads, and that must not be the value's own.
        self.config_command(&[&["set"], flags].concat(), Some((key, &format!("{text}\n")))).await
    }

    /// `entry` is a key and its input. That goes in on stdin, since arguments show in `ps`.
    pub(super) async fn config_command(&self, arguments: &[&str], entry: Option<(&str, &str)>) -> Result<Vec<u8>> {
        let run = || {
            let mut call = self.call(&[&["config"], arguments].concat());
            call.command.extend(self.config_file_flag());
            if let Some((key, input)) = entry {
                call.command.extend(words(["--", key]));
                call.stdin = Some(input);
            }
            self.runner.run(call)
        };
        let mut finished = run().await?;
        if self.created_missing_stack(&finished).await? {
            finished = run().await?;
        }
        succeeded(finished)
    }
}
