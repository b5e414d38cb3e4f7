//! The stack's config.

use std::collections::BTreeMap;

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

    /// The value goes in on stdin, since arguments show in `ps`.
    pub async fn set_config(&self, key: &str, value: &str, secret: bool) -> Result<()> {
        if secret {
            self.runner.mask(value);
        }
        // Pulumi drops one line ending from what it reads, and that must not be the value's own.
        let input = format!("{value}\n");
        let run = || {
            let mut call = self.call(&["config", "set", if secret { "--secret" } else { "--plaintext" }]);
            call.command.extend(self.config_file_flag());
            call.command.extend(words(["--", key]));
            self.runner.run(Call { stdin: Some(&input), ..call })
        };
        let mut finished = run().await?;
        if self.created_missing_stack(&finished).await? {
            finished = run().await?;
        }
        succeeded(finished).map(drop).with_context(|| format!("cannot set the config value `{key}`"))
    }
}
