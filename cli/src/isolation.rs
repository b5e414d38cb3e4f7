//! From settings to the users and the sandbox that keep programs apart.

use std::path::PathBuf;

use anyhow::Result;
use stackturn_pipeline::{
    environment,
    isolation::{Places, Sandbox, Users},
};

use crate::{args::Service, backend};

impl Service {
    pub fn users(&self) -> Result<Option<Users>> {
        self.run_as.as_deref().filter(|name| !name.is_empty()).map(Users::named).transpose()
    }

    pub fn workspace_root(&self) -> Result<PathBuf> {
        match self.workspace.as_ref().filter(|root| !root.as_os_str().is_empty()) {
            Some(root) => Ok(std::path::absolute(root)?),
            None => Ok(backend::data_dir(self.locking.data_dir.as_deref())?.join("workspaces")),
        }
    }

    pub fn passed_names(&self) -> Vec<String> {
        self.pass_env.iter().map(|name| name.trim().to_owned()).collect()
    }

    /// `key_file` is the App's key, if this process was given one. The folders must exist by now.
    pub fn sandbox(&self, key_file: Option<&PathBuf>) -> Result<Option<Sandbox>> {
        if !self.sandbox {
            return Ok(None);
        }
        Sandbox::check_support(self.users()?.is_some())?;
        let own_env = environment::own();
        let mut protected = vec![backend::data_dir(self.locking.data_dir.as_deref())?, self.workspace_root()?];
        let named_key = own_env.get("STACKTURN_GITHUB_APP_KEY_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        for path in self.secrets_dir.iter().chain(key_file).chain(&named_key) {
            protected.push(std::path::absolute(path)?);
        }
        let mut read = self.sandbox_read.clone();
        // Supervisors run it outside the sandbox, so no program may replace it.
        read.push(std::env::current_exe()?);
        let passed_env = environment::for_programs(&self.passed_names());
        Ok(Some(Sandbox::new(&Places { protected, read, write: self.sandbox_write.clone(), own_env, passed_env })))
    }
}
