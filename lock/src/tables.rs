//! Which table and which row lock a stack.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use stackturn_core::{config::LockBlock, short_stack_name};
use tokio::sync::Mutex;

use crate::{Lock, LockTable, aws::aws_config_with, dynamo::DynamoLocks, sqlite::SqliteLocks};

/// A table, by name and region. No name is the local file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub table: Option<String>,
    pub region: Option<String>,
}

pub struct Tables {
    default_table: Option<String>,
    local_file: PathBuf,
    lease: Duration,
    variables: BTreeMap<String, String>,
    open: Mutex<HashMap<Address, Arc<dyn LockTable>>>,
}

impl Tables {
    pub fn new(default_table: Option<String>, local_file: PathBuf, lease: Duration) -> Self {
        Self { default_table, local_file, lease, variables: BTreeMap::new(), open: Mutex::default() }
    }

    /// Takes AWS's keys, region and endpoint from these variables, where this process's own do not have them.
    pub fn signed_in_with(self, variables: &BTreeMap<String, String>) -> Self {
        Self { variables: variables.clone(), ..self }
    }

    pub fn address(&self, block: Option<&LockBlock>) -> Address {
        match block {
            Some(block) => Address { table: Some(block.table.clone()), region: Some(block.region.clone()) },
            None => Address { table: self.default_table.clone(), region: None },
        }
    }

    /// The row's id. `qualified` is the stack's name as `pulumi stack --show-name -Q` prints it.
    pub fn id(block: Option<&LockBlock>, backend: &str, qualified: &str) -> String {
        match block {
            Some(block) if !block.qualified => short_stack_name(qualified).to_owned(),
            _ => format!("{}/{qualified}", normalise_backend(backend)),
        }
    }

    pub async fn table(&self, address: &Address) -> Result<Arc<dyn LockTable>> {
        let mut open = self.open.lock().await;
        if let Some(table) = open.get(address) {
            return Ok(table.clone());
        }
        let table: Arc<dyn LockTable> = match &address.table {
            Some(name) => {
                Arc::new(DynamoLocks::new(&aws_config_with(address.region.as_deref(), &self.variables).await?, name))
            }
            None => Arc::new(SqliteLocks::open(&self.local_file)?),
        };
        open.insert(address.clone(), table.clone());
        Ok(table)
    }

    pub async fn lock(&self, block: Option<&LockBlock>, id: String) -> Result<Lock> {
        Ok(Lock { table: self.table(&self.address(block)).await?, id, lease: self.lease })
    }
}

/// One spelling for a backend: no credentials, options or trailing slash, and one name for Pulumi Cloud's hosts.
pub fn normalise_backend(backend: &str) -> String {
    let backend = backend.trim().split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = backend.split_once("://").unwrap_or(("https", backend));
    let scheme = scheme.to_lowercase().replace("postgresql", "postgres");
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if scheme == "file" => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    let host = authority.rsplit('@').next().unwrap_or_default().to_lowercase();
    if scheme.starts_with("http") {
        // `whoami` gives the console's address, with the user's name as its path.
        return format!("{scheme}://{}", host.trim_start_matches("api.").trim_start_matches("app."));
    }
    std::iter::once(format!("{scheme}://{host}").as_str()).chain(parts).collect::<Vec<_>>().join("/")
}
