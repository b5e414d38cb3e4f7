//! From settings to a store, a queue and lock tables.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use aws_config::SdkConfig;
use stackturn_core::{Problem, Secret};
use stackturn_lock::{Tables, aws::aws_config, random_id};
use stackturn_pipeline::secrets::Secrets;
use stackturn_queue::{Queue, sqlite::SqliteQueue, sqs::SqsQueue};
use stackturn_store::{Store, dynamo::DynamoTable, files::FileBlobs, s3::S3Blobs, sqlite::SqliteTable};

use crate::args::{Locking, Service};

pub fn records_table(prefix: &str) -> String {
    format!("{prefix}-records")
}

pub fn bucket(prefix: &str) -> String {
    format!("{prefix}-data")
}

pub fn data_dir(given: Option<&Path>) -> Result<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let default = || {
        variable("XDG_DATA_HOME")
            .or_else(|| Some(variable("HOME")?.join(".local/share")))
            .map(|dir| dir.join("stackturn"))
    };
    let dir = given
        .map(Path::to_owned)
        .or_else(default)
        .ok_or_else(|| Problem::usage("there is no home folder", "Set `STACKTURN_DATA_DIR`."))?;
    Ok(std::path::absolute(dir)?)
}

/// The part of the data folder that only we can enter. The rest holds checkouts, which programs must reach.
pub fn private_dir(given: Option<&Path>) -> Result<PathBuf> {
    let dir = data_dir(given)?.join("state");
    let create = || {
        fs::create_dir_all(dir.parent().unwrap_or(&dir))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o700))
    };
    create().map_err(|error| {
        Problem::usage(
            format!("cannot use {}: {error}", dir.display()),
            "Set `STACKTURN_DATA_DIR` to a folder that you can write to.",
        )
    })?;
    Ok(dir)
}

/// Writes a new file, whole, that only its owner can read. False if there already is one.
pub fn save_private(path: &Path, content: &[u8]) -> Result<bool> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(error) if error.error.kind() == std::io::ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|_| true).with_context(|| format!("cannot write {}", path.display())),
    }
}

/// The token that was given, or the one in the data folder.
pub fn known_token(given: Option<&Secret>, dir: Option<&Path>, name: &str) -> Option<Secret> {
    let saved = || Some(Secret::new(fs::read_to_string(data_dir(dir).ok()?.join("state").join(name)).ok()?));
    given
        .cloned()
        .or_else(saved)
        .map(|token| Secret::new(token.expose().trim()))
        .filter(|token| !token.expose().is_empty())
}

/// [`known_token`], or a new one that is saved for next time.
pub fn token(given: Option<&Secret>, dir: Option<&Path>, name: &str) -> Result<Secret> {
    let path = private_dir(dir)?.join(name);
    if known_token(given, dir, name).is_none()
        && save_private(&path, format!("{}{}\n", random_id(), random_id()).as_bytes())?
    {
        tracing::info!("made a token and saved it in {}", path.display());
    }
    Ok(known_token(given, dir, name)
        .ok_or_else(|| Problem::usage(format!("`{name}` is empty"), "Give it a value, or leave it unset."))?)
}

impl Locking {
    pub fn table(&self) -> Option<String> {
        self.lock_table
            .clone()
            .filter(|name| !name.is_empty())
            .or_else(|| Some(format!("{}-locks", self.aws_prefix.as_ref()?)))
    }

    pub fn tables(&self) -> Result<Arc<Tables>> {
        self.own_tables().map(Arc::new)
    }

    pub fn own_tables(&self) -> Result<Tables> {
        Ok(Tables::new(self.table(), private_dir(self.data_dir.as_deref())?.join("locks.db"), self.lease))
    }
}

pub struct Backend {
    pub store: Store,
    pub queue: Arc<dyn Queue>,
    pub tables: Arc<Tables>,
    pub aws: Option<SdkConfig>,
}

impl Backend {
    pub async fn open(settings: &Locking) -> Result<Self> {
        let tables = settings.tables()?;
        let Some(prefix) = &settings.aws_prefix else {
            let dir = private_dir(settings.data_dir.as_deref())?;
            let store = Store {
                table: Arc::new(SqliteTable::open(&dir.join("store.db"))?),
                blobs: Arc::new(FileBlobs(dir.join("blobs"))),
            };
            return Ok(Self { store, queue: Arc::new(SqliteQueue::open(&dir.join("queue.db"))?), tables, aws: None });
        };
        let config = aws_config(None).await?;
        let store = Store {
            table: Arc::new(DynamoTable::new(&config, &records_table(prefix))),
            blobs: Arc::new(S3Blobs::new(&config, &bucket(prefix))),
        };
        Ok(Self { store, queue: Arc::new(SqsQueue::new(&config, prefix)), tables, aws: Some(config) })
    }

    pub fn secrets(&self, service: &Service) -> Secrets {
        let mut secrets = Secrets { dir: service.secrets_dir.clone(), manager: None };
        if let Some((config, prefix)) = self.aws.as_ref().zip(service.locking.aws_prefix.as_ref()) {
            secrets.use_manager(config, prefix);
        }
        secrets
    }

    /// Fails at the start, with the fix, and not on the first run.
    pub async fn check(&self, pools: &[String]) -> Result<()> {
        for pool in pools {
            self.queue.depth(pool).await?;
        }
        let reached = tokio::try_join!(self.store.table.get("worker", "-"), self.store.blobs.list("readyz"));
        reached.map(drop).map_err(|error| {
            Problem::new(format!("{error:#}"), "Run `stackturn setup aws`, and check the credentials.").into()
        })
    }
}
