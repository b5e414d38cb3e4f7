//! Which stack this is, creating it, and its config.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;
use stackturn_core::{Problem, config::LockBlock};
use stackturn_lock::{Lock, Tables};

use super::{Pulumi, succeeded};
use crate::runner::{Call, Finished, words};

const CREATE_TRIES: u32 = 3;

pub struct Identity {
    pub backend: String,
    /// As `pulumi stack --show-name -Q` prints it.
    pub qualified: String,
}

impl Identity {
    /// The stack's lock, and a warning if it cannot keep other machines out.
    pub async fn lock(&self, tables: &Tables, block: Option<&LockBlock>) -> Result<(Lock, Option<&'static str>)> {
        let lock = tables.lock(block, Tables::id(block, &self.backend, &self.qualified)).await?;
        let exposed = tables.address(block).table.is_none() && !self.backend.starts_with("file://");
        let warning = "The lock covers only this machine, and the state is remote. Set `STACKTURN_LOCK_TABLE`, or add \
                       a `lock:` block to the project file, to share it.";
        Ok((lock, exposed.then_some(warning)))
    }
}

/// One spelling for a folder, however the URL gives it.
fn absolute_backend(backend: &str, dir: &Path, home: Option<&String>) -> String {
    let Some(path) = backend.strip_prefix("file://").and_then(|rest| rest.split('?').next()) else {
        return backend.to_owned();
    };
    let path = match path.strip_prefix('~').zip(home) {
        Some((rest, home)) => Path::new(home).join(rest.trim_start_matches('/')),
        None => dir.join(path),
    };
    format!("file://{}", path.canonicalize().unwrap_or(path).display())
}

impl Pulumi {
    /// `project_backend` is the project file's `backend.url`.
    pub async fn identify(&self, project_backend: Option<&str>) -> Result<Identity> {
        let known = self
            .runner
            .env
            .get("PULUMI_BACKEND_URL")
            .map(String::as_str)
            .filter(|url| !url.is_empty())
            .or(project_backend);
        let backend = async {
            if let Some(known) = known {
                return Ok(known.to_owned());
            }
            let reply: Value = serde_json::from_slice(&self.ask(&["whoami", "--json"]).await?)?;
            reply["url"].as_str().map(str::to_owned).context("`pulumi whoami` named no backend")
        };
        let (name, backend) = tokio::join!(self.ask(&["stack", "--show-name", "-Q"]), backend);
        let qualified = String::from_utf8_lossy(&name?).trim().to_owned();
        Ok(Identity {
            backend: absolute_backend(&backend?, &self.runner.root.join(&self.dir), self.runner.env.get("HOME")),
            qualified,
        })
    }

    /// True if `finished` failed for lack of the stack, and it exists now.
    pub(super) async fn created_missing_stack(&self, finished: &Finished) -> Result<bool> {
        let stderr = finished.stderr.text();
        if finished.exit.code != 0 && stderr.contains("no stack selected") {
            return Err(
                Problem::usage("no stack is selected", "Add `-s STACK`, or run `pulumi stack select STACK`.").into()
            );
        }
        if finished.exit.code == 0 || !stderr.starts_with("error: no stack named") {
            return Ok(false);
        }
        let Some(arguments) = &self.create else {
            let hint = "Create it with `pulumi stack init`, or, for the server and the Action, set `create: true` in `stackturn.yaml`.";
            return Err(
                Problem::missing(format!("the stack `{}` does not exist on this backend", self.stack), hint).into()
            );
        };
        self.create_stack(arguments).await?;
        Ok(true)
    }

    /// Another machine may be creating it at the same moment. Then one of the two fails, or both, with any of several
    /// errors from the backend. So a failure counts only if the stack is still missing after a pause.
    async fn create_stack(&self, arguments: &[String]) -> Result<()> {
        let mut tries = 0;
        loop {
            tries += 1;
            let mut call = self.call(&["stack", "init", "--no-select"]);
            call.command.extend(arguments.iter().cloned());
            let Err(error) = succeeded(self.runner.run(call).await?) else {
                self.runner.say(&format!("Created the stack {}.", self.stack));
                return Ok(());
            };
            let jitter = u64::from(std::process::id() % 500);
            tokio::time::sleep(Duration::from_millis(500 + jitter)).await;
            let lookup = self.runner.run(self.call(&["stack", "--show-name"])).await?;
            if lookup.exit.code == 0 {
                return Ok(());
            }
            if tries == CREATE_TRIES {
                return Err(error);
            }
        }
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
            call.command.extend(self.config_file.iter().map(|file| format!("--config-file={file}")));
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
