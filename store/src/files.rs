//! Blobs as files in a folder.

use std::{
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

use crate::Blobs;

pub struct FileBlobs(pub PathBuf);

impl FileBlobs {
    fn path(&self, path: &str) -> Result<PathBuf> {
        ensure!(
            path.split('/').all(|part| !part.is_empty() && !part.starts_with('.')),
            "`{path}` is not a blob's path"
        );
        Ok(self.0.join(path))
    }
}

fn unless_missing<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Whole or not at all. The temporary name starts with a dot, which `list` leaves out.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}

#[async_trait]
impl Blobs for FileBlobs {
    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let file = self.path(path)?;
        tokio::task::spawn_blocking(move || write(&file, &bytes)).await?.with_context(|| format!("cannot store {path}"))
    }

    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        unless_missing(tokio::fs::read(self.path(path)?).await)
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let Some(mut entries) = unless_missing(tokio::fs::read_dir(self.path(folder)?).await)? else {
            return Ok(Vec::new());
        };
        let mut names = Vec::new();
        while let Some(entry) = entries.next_entry().await? {
            if entry.file_type().await?.is_file() {
                names.extend(entry.file_name().into_string().ok().filter(|name| !name.starts_with('.')));
            }
        }
        names.sort();
        Ok(names)
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        unless_missing(tokio::fs::remove_dir_all(self.path(folder)?).await).map(drop)
    }
}
