//! Which stack this is, and on which backend.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use stackturn_core::{Problem, StackId, config::LockBlock};
use stackturn_lock::{Lock, Tables};

use super::{Pulumi, succeeded};

pub struct Identity {
    pub backend: String,
    /// As `pulumi stack --show-name -Q` prints it.
    pub qualified: String,
}

impl Identity {
    /// That of another stack in the same organisation.
    pub fn beside(&self, other: &StackId) -> Self {
        let qualified = match self.qualified.split_once('/') {
            Some((organisation, _)) => format!("{organisation}/{other}"),
            // A backend in the legacy layout has no projects.
            None => other.stack().to_owned(),
        };
        Self { backend: self.backend.clone(), qualified }
    }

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
    pub(super) async fn backend_url(&self, project_backend: Option<&str>) -> Result<String> {
        let variable = self.runner.env.get("PULUMI_BACKEND_URL").filter(|url| !url.is_empty());
        if let Some(known) = variable.map(String::as_str).or(project_backend) {
            return Ok(known.to_owned());
        }
        let printed = succeeded(self.runner.run(self.call(&["whoami", "--json"])).await?)?;
        let reply: Value = serde_json::from_slice(&printed)?;
        reply["url"].as_str().map(str::to_owned).context("`pulumi whoami` named no backend")
    }

    /// Pulumi Cloud, hosted or not.
    pub(crate) async fn is_on_cloud(&self) -> Result<bool> {
        let backend = self.backend_url(None).await?;
        Ok(backend.starts_with("https://") || backend.starts_with("http://"))
    }

    async fn qualified_name(&self) -> Result<String> {
        let Some(unmade) = &self.review else {
            return Ok(String::from_utf8_lossy(&self.ask(&["stack", "--show-name", "-Q"]).await?).trim().to_owned());
        };
        if self.stack.contains('/') {
            return Ok(self.stack.clone());
        }
        if self.is_on_cloud().await? {
            bail!(Problem::usage("a review stack on Pulumi Cloud needs an organisation", "Give its template `org`."));
        }
        Ok(format!("organization/{}", unmade.id))
    }

    pub(super) async fn absolute_backend_url(&self, project_backend: Option<&str>) -> Result<String> {
        let backend = self.backend_url(project_backend).await?;
        Ok(absolute_backend(&backend, &self.runner.root.join(&self.dir), self.runner.env.get("HOME")))
    }

    pub async fn identify(&self, project_backend: Option<&str>) -> Result<Identity> {
        let (qualified, backend) = tokio::join!(self.qualified_name(), self.absolute_backend_url(project_backend));
        Ok(Identity { qualified: qualified?, backend: backend? })
    }
}
