//! Creating a stack that the backend lacks.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use stackturn_core::{Problem, StackId, config::Settings, short_stack_name, yaml};
use stackturn_lock::Permit;
use stackturn_project::discover::Project;

use super::{Pulumi, error_text, lacks_stack, succeeded};
use crate::runner::{Call, Finished, words};

const TRIES: u32 = 3;
/// These take the stack file, its copy, and the file that `stack init` is to find in its place. They run as the program's user, who may have put a link in the file's place.
const SAVE: &str = r#"rm -f "$2"; if [ -e "$1" ]; then cat "$1" > "$2"; fi
if [ "$3" != "$1" ]; then rm -f "$1"; if [ -e "$3" ]; then cat "$3" > "$1"; fi; fi
if [ -e "$1" ]; then cat "$1"; fi"#;
const RESTORE: &str = r#"if [ -e "$2" ]; then cat "$2" > "$1"; else rm -f "$1"; fi"#;

#[derive(Debug, Clone)]
pub struct Creation {
    /// From the checkout's root.
    stack_file: String,
    /// The file with its config and its key, which for a review stack is the template's.
    config_file: String,
    secrets_provider: Option<String>,
    asked_by: AskedBy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum AskedBy {
    /// `create: true`. The commit's stack file is what every later run gets, so it has the last word and stays as it is.
    Rule,
    /// A pipeline's own step, which may go on to use the file that `stack init` writes.
    Upsert,
}

#[derive(Default, Deserialize)]
struct Encryption {
    secretsprovider: Option<String>,
    encryptionsalt: Option<String>,
}

impl Creation {
    pub fn by_rule(project: &Project, stack: &StackId, settings: &Settings) -> Self {
        Self {
            stack_file: project.stack_file(stack.stack()),
            config_file: project.stack_file(settings.config_stack(stack)),
            secrets_provider: settings.secrets_provider.clone(),
            asked_by: AskedBy::Rule,
        }
    }

    /// `stack` may have its organisation before it.
    pub fn upsert(project: &Project, stack: &str, secrets_provider: Option<&str>) -> Self {
        let stack_file = project.stack_file(short_stack_name(stack));
        Self {
            config_file: stack_file.clone(),
            stack_file,
            secrets_provider: secrets_provider.map(str::to_owned),
            asked_by: AskedBy::Upsert,
        }
    }

    /// With none, `stack init` would replace the file's provider by the backend's default.
    fn provider(&self, file: Encryption) -> Result<Option<String>, Problem> {
        let in_file = file.secretsprovider.or(file.encryptionsalt.map(|_| "passphrase".to_owned()));
        match (&self.secrets_provider, in_file) {
            (Some(wanted), Some(in_file)) if *wanted != in_file && self.asked_by == AskedBy::Rule => {
                Err(Problem::usage(
                    format!("`secrets_provider` is `{wanted}`, but `{}` uses `{in_file}`", self.config_file),
                    "Make them the same, or remove `secrets_provider` for this stack.",
                ))
            }
            (wanted, in_file) => Ok(wanted.clone().or(in_file)),
        }
    }
}

impl Pulumi {
    /// True if `finished` failed for lack of the stack, and it exists now.
    pub(super) async fn created_missing_stack(&self, finished: &Finished) -> Result<bool> {
        if finished.exit.code == 0 {
            return Ok(false);
        }
        let error = error_text(finished);
        if error.contains("no stack selected") {
            let hint = "Add `-s STACK`, or run `pulumi stack select STACK`.";
            return Err(Problem::usage("no stack is selected", hint).into());
        }
        if !lacks_stack(finished) {
            return Ok(false);
        }
        self.refuse_if_renamed().await?;
        let Some(creation) = &self.create else {
            let hint = "Create it with `pulumi stack init`, or, for the server and the Action, set `create: true` in `stackturn.yaml`.";
            return Err(self.missing(hint).into());
        };
        if creation.asked_by == AskedBy::Rule {
            self.require_org().await?;
        }
        self.create_stack(creation, None).await?;
        Ok(true)
    }

    fn missing(&self, hint: &str) -> Problem {
        Problem::missing(format!("the stack `{}` does not exist on this backend", self.stack), hint)
    }

    /// For a missing stack that has `create: true`.
    pub(super) async fn require_org(&self) -> Result<()> {
        if !self.stack.contains('/') && self.is_on_cloud().await? {
            let hint = "Set `org` in `stackturn.yaml`. Without it, `create` could make an empty twin in the token's own account.";
            return Err(self.missing(hint).into());
        }
        Ok(())
    }

    pub(super) async fn create_stack(&self, creation: &Creation, permit: Option<&Permit>) -> Result<()> {
        let config = format!("./{}", creation.config_file);
        let file = format!("./{}", creation.stack_file);
        let copy = self.runner.scratch_dir("config")?.join("before-init").display().to_string();
        let on_file = async |script: &str| {
            let command = words(["sh", "-ec", script, "sh", &file, &copy, &config]);
            succeeded(self.runner.run(Call { command, capture: true, ..Call::default() }).await?)
        };
        let text = yaml::decode_text(&on_file(SAVE).await?);
        let encryption: Option<Encryption> = yaml::parse(&creation.config_file, &text)?;
        let created = self.init(creation.provider(encryption.unwrap_or_default())?, permit).await;
        if creation.asked_by == AskedBy::Rule {
            on_file(RESTORE).await?;
        }
        created
    }

    /// Another machine may be creating it at the same moment. Then one of the two fails, or both, with any of several
    /// errors from the backend. So a failure counts only if the stack is still missing after a pause.
    async fn init(&self, secrets_provider: Option<String>, permit: Option<&Permit>) -> Result<()> {
        let mut tries = 0;
        loop {
            tries += 1;
            let mut call = self.call(&["stack", "init", "--no-select"]);
            call.command.extend(secrets_provider.iter().map(|provider| format!("--secrets-provider={provider}")));
            let Err(error) = succeeded(self.runner.run(Call { permit, ..call }).await?) else {
                self.runner.say(&format!("Created the stack {}.", self.stack));
                return Ok(());
            };
            // Under the lock, a stack that has appeared is someone else's.
            if permit.is_some() {
                return Err(error);
            }
            let jitter = u64::from(std::process::id() % 500);
            tokio::time::sleep(Duration::from_millis(500 + jitter)).await;
            let lookup = self.runner.run(self.call(&["stack", "--show-name"])).await?;
            if lookup.exit.code == 0 {
                return Ok(());
            }
            if tries == TRIES {
                return Err(error);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_stack_gets_the_provider_that_its_file_or_its_rule_names() {
        let cases = [
            (AskedBy::Rule, None, "{}", Ok(None)),
            (AskedBy::Rule, None, "secretsprovider: kms", Ok(Some("kms"))),
            (AskedBy::Rule, None, "encryptionsalt: v1", Ok(Some("passphrase"))),
            (AskedBy::Rule, Some("kms"), "{}", Ok(Some("kms"))),
            (AskedBy::Rule, Some("kms"), "encryptionsalt: v1", Err(())),
            (AskedBy::Upsert, Some("kms"), "secretsprovider: other", Ok(Some("kms"))),
        ];
        for (asked_by, wanted, file, expected) in cases {
            let secrets_provider = wanted.map(str::to_owned);
            let creation = Creation {
                config_file: String::new(),
                stack_file: "Pulumi.dev.yaml".into(),
                secrets_provider,
                asked_by,
            };
            let found = creation.provider(yaml::parse("file", file).unwrap());
            assert_eq!(found.as_ref().map(Option::as_deref).map_err(drop), expected, "{wanted:?} {file}");
        }
    }
}
