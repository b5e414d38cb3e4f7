//! A stack's backend, variables, secrets and role.

use anyhow::Result;
use stackturn_core::{
    Problem,
    config::{Only, Settings},
    redact::credentials_in,
    run::{Op, Repo},
};
use stackturn_workspace::SECRET_PREFIX;
use tokio_util::task::AbortOnDropHandle;

use crate::{role, runner::Runner, secrets::Secrets};

/// The fields are those of [`super::Preparation`].
pub struct Credentials<'a> {
    pub op: Op,
    pub settings: &'a Settings,
    pub secrets: Option<(&'a Secrets, &'a Repo)>,
    pub session: &'a str,
}

impl Credentials<'_> {
    /// The handle keeps the role's credentials fresh.
    pub async fn give_to(&self, runner: &mut Runner) -> Result<Option<AbortOnDropHandle<()>>> {
        let settings = self.settings;
        runner.env.extend(settings.backend.iter().map(|url| ("PULUMI_BACKEND_URL".into(), url.clone())));
        runner.env.extend(settings.env.clone());
        self.add_secrets(runner).await?;
        let role = if self.op.has_deploy_credentials() { &settings.role.up } else { &settings.role.preview };
        match role {
            Some(arn) => Ok(Some(role::assume(runner, arn, self.session).await?)),
            None => Ok(None),
        }
    }

    async fn add_secrets(&self, runner: &mut Runner) -> Result<()> {
        let stage = if self.op.has_deploy_credentials() { Only::Up } else { Only::Preview };
        for (variable, wanted) in &self.settings.secrets {
            let ambient = runner.env.remove(variable);
            if wanted.only.is_some_and(|only| only != stage) {
                continue;
            }
            let value = match self.secrets {
                Some((secrets, repo)) => secrets.get(repo, &wanted.name).await?.expose().to_owned(),
                None => ambient.ok_or_else(|| {
                    Problem::usage(format!("the stack needs the secret `{variable}`"), "Set it under the step's `env`.")
                })?,
            };
            runner.mask(&value);
            for credential in credentials_in(&value) {
                runner.mask(credential);
            }
            let value = if wanted.file {
                runner.scratch_file(&format!("{SECRET_PREFIX}{variable}"), value.as_bytes())?.0
            } else {
                // Editors end a file with a newline that is no part of the secret.
                value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            };
            runner.env.insert(variable.clone(), value);
        }
        Ok(())
    }
}
