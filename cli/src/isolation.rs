//! From settings to the users and the sandbox that keep programs apart.

use std::path::PathBuf;

use anyhow::Result;
use stackturn_core::Problem;
use stackturn_pipeline::{
    environment,
    isolation::{self, Abilities, Means, Places, Sandbox, Users, Wishes, passages},
};
use stackturn_worker::Isolation;

use crate::{args::Service, backend};

/// How programs would be confined here. Making it changes nothing on the machine.
pub struct Plan {
    pub means: Means,
    pub machine: Abilities,
    wishes: Wishes,
    places: Places,
    can_mount: bool,
    /// Those of `STACKTURN_RUN_AS`.
    pub named_users: Option<Users>,
}

impl Service {
    pub fn workspace_root(&self) -> Result<PathBuf> {
        match self.workspace.as_ref().filter(|root| !root.as_os_str().is_empty()) {
            Some(root) => Ok(std::path::absolute(root)?),
            None => Ok(backend::data_dir(self.locking.data_dir.as_deref())?.join("workspaces")),
        }
    }

    pub fn passed_names(&self) -> Vec<String> {
        self.pass_env.iter().map(|name| name.trim().to_owned()).collect()
    }

    fn places(&self, key_file: Option<&PathBuf>) -> Result<Places> {
        let own_env = environment::own();
        let named_key = own_env.get("STACKTURN_GITHUB_APP_KEY_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut secrets = Vec::new();
        for path in self.secrets_dir.iter().chain(key_file).chain(&named_key) {
            secrets.push(std::path::absolute(path)?);
        }
        let mut read = self.sandbox_read.clone();
        // Supervisors run it outside the sandbox, so no program may replace it.
        read.push(std::env::current_exe()?);
        Ok(Places {
            own: vec![backend::data_dir(self.locking.data_dir.as_deref())?, self.workspace_root()?],
            secrets,
            read,
            write: self.sandbox_write.clone(),
            own_env,
            passed_env: environment::for_programs(&self.passed_names()),
        })
    }
}

fn obstacle_to_users(places: &Places, can_mount: bool) -> Option<String> {
    if !nix::unistd::geteuid().is_root() {
        return Some("only root can give them users of their own".into());
    }
    if can_mount {
        return None;
    }
    let pulumi = environment::find_program(&places.own_env, "pulumi").and_then(|path| path.canonicalize().ok());
    for path in places.own.iter().chain(&pulumi) {
        if let Some(closed) = passages::closed_above(path, passages::STRANGER) {
            return Some(format!("other users cannot enter `{}`, which holds `{}`", closed.display(), path.display()));
        }
    }
    None
}

impl Plan {
    /// `key_file` is the App's key, if this process was given one.
    pub fn new(service: &Service, key_file: Option<&PathBuf>) -> Result<Self> {
        let named_users = service.run_as.as_deref().filter(|name| !name.is_empty()).map(Users::named).transpose()?;
        let places = service.places(key_file)?;
        let can_mount = isolation::can_mount();
        let wishes = Wishes { sandbox: service.sandbox, has_run_as: named_users.is_some() };
        let machine =
            Abilities { landlock: isolation::support(), obstacle_to_users: obstacle_to_users(&places, can_mount) };
        let plan =
            Self { means: isolation::choose(wishes, &machine)?, machine, wishes, places, can_mount, named_users };
        plan.check_secrets()?;
        Ok(plan)
    }

    /// With users alone, only their modes keep the secrets closed.
    fn check_secrets(&self) -> Result<(), Problem> {
        if self.means.landlock || self.wishes.sandbox == Some(false) {
            return Ok(());
        }
        let user = self.named_users.as_ref().map_or(passages::STRANGER, |users| users.first);
        let ways = if self.can_mount { passages::to(&self.places.needed(), user) } else { Vec::new() };
        for secret in &self.places.secrets {
            if let Some(file) = passages::first_readable(secret, user, &ways) {
                let cause = format!("programs could read `{}`, and no Landlock hides it here", file.display());
                return Err(Problem::usage(cause, format!("Run `chmod -R go-rwx {}`.", secret.display())));
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> String {
        match self.means {
            Means { landlock: true, users: true } => "Landlock confines programs, and they have users of their own".into(),
            Means { landlock: false, users: true } => "programs have users of their own".into(),
            Means { landlock: true, users: false } => {
                let why = self.machine.obstacle_to_users.as_deref().unwrap_or_default();
                format!("Landlock confines programs. They run as this user, because {why}")
            }
            Means { landlock: false, users: false } => {
                "`STACKTURN_SANDBOX=false` lets programs read this worker's credentials, so whoever can preview can deploy".into()
            }
        }
    }

    /// Creates the users that it needs. The worker's folders must exist by now.
    pub fn carry_out(mut self) -> Result<Isolation> {
        let mut users = self.named_users.take();
        if self.means.users && users.is_none() {
            match Users::unclaimed() {
                Ok(own) => users = Some(own),
                Err(error) => {
                    self.machine.obstacle_to_users = Some(format!("{error:#}"));
                    self.means = isolation::choose(self.wishes, &self.machine)?;
                }
            }
        }
        if self.means.landlock || self.means.users {
            tracing::info!("{}", self.describe());
        } else {
            tracing::warn!("{}", self.describe());
        }

        let sandbox = self.means.landlock.then(|| Sandbox::new(&self.places, self.machine.landlock, users.is_none()));
        let passages =
            users.as_ref().filter(|_| self.can_mount).map(|users| passages::to(&self.places.needed(), users.first));
        Ok(Isolation { users, sandbox, passages })
    }
}
