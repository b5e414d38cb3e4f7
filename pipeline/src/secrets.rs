//! Where the `secrets` of `stackturn.yaml` come from. A repository can name only its own.

use std::path::PathBuf;

use anyhow::{Context, Result};
use aws_sdk_secretsmanager::Client;
use stackturn_core::{Problem, RepoName, Secret, run::Repo};

#[derive(Clone, Default)]
pub struct Secrets {
    /// Holds files `OWNER/REPO/NAME`.
    pub dir: Option<PathBuf>,
    /// Secrets Manager, and the prefix of ids `PREFIX/OWNER/REPO/NAME`.
    pub manager: Option<(Client, String)>,
}

/// `owner/name` in lower case. Off GitHub, the last two parts of the URL.
fn scope(repo: &Repo) -> Result<RepoName, Problem> {
    let key = repo.key().to_lowercase();
    let mut parts = key.rsplit(['/', ':']);
    let name = parts.next().unwrap_or_default();
    let owner = parts.next().unwrap_or_default();
    format!("{owner}/{name}").parse()
}

impl Secrets {
    pub fn use_manager(&mut self, config: &aws_config::SdkConfig, prefix: &str) {
        self.manager = Some((Client::new(config), prefix.to_owned()));
    }

    /// `name` was checked when the config was read, so it cannot leave the repository's folder.
    pub async fn get(&self, repo: &Repo, name: &str) -> Result<Secret> {
        let id = format!("{}/{name}", scope(repo)?);
        let mut places = Vec::new();
        if let Some(dir) = &self.dir {
            match tokio::fs::read_to_string(dir.join(&id)).await {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    places.push(format!("the file `{id}` in `STACKTURN_SECRETS_DIR`"))
                }
                other => return other.map(Secret::new).with_context(|| format!("cannot read the secret `{id}`")),
            }
        }
        if let Some((client, prefix)) = &self.manager {
            let id = format!("{prefix}/{id}");
            match client.get_secret_value().secret_id(&id).send().await {
                Err(error) if error.as_service_error().is_some_and(|error| error.is_resource_not_found_exception()) => {
                    places.push(format!("`{id}` in Secrets Manager"));
                }
                other => {
                    let reply = other.with_context(|| format!("cannot read `{id}` from Secrets Manager"))?;
                    return reply
                        .secret_string
                        .map(Secret::new)
                        .with_context(|| format!("the secret `{id}` is not text"));
                }
            }
        }
        let hint = if places.is_empty() {
            format!("Set `STACKTURN_SECRETS_DIR` for the server and its workers, and create the file `{id}` in it.")
        } else {
            format!("Create {}.", places.join(" or "))
        };
        Err(Problem::usage(format!("the secret `{name}` does not exist"), hint).into())
    }
}
