//! The contents of the layers' files, each under its hash. Whoever reads one checks that hash.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{Read, Seek},
    path::PathBuf,
};

use anyhow::Result;

use crate::{files::children, layer::Hash};

#[derive(Debug, Clone)]
pub struct Objects {
    pub(super) dir: PathBuf,
}

impl Objects {
    fn path(&self, hash: &Hash) -> PathBuf {
        let name = blake3::Hash::from_bytes(*hash).to_hex();
        self.dir.join(&name[..2]).join(name.as_str())
    }

    pub fn put(&self, mut content: impl Read + Seek) -> Result<Hash> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(&mut content)?;
        let hash = *hasher.finalize().as_bytes();
        let path = self.path(&hash);
        if path.metadata().is_ok_and(|found| found.len() == hasher.count()) {
            return Ok(hash);
        }
        let folder = path.parent().unwrap_or(&self.dir);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        content.rewind()?;
        std::io::copy(&mut content, draft.as_file_mut())?;
        draft.persist(path)?;
        Ok(hash)
    }

    pub fn open(&self, hash: &Hash) -> Option<File> {
        File::open(self.path(hash)).ok()
    }

    pub fn discard(&self, hash: &Hash) {
        let _ = fs::remove_file(self.path(hash));
    }

    /// Also removes the drafts that a crash has left.
    pub(super) fn keep_only(&self, wanted: &HashSet<Hash>) {
        for file in children(&self.dir).iter().flat_map(|folder| children(folder)) {
            let hash = file.file_name().and_then(|name| blake3::Hash::from_hex(name.as_encoded_bytes()).ok());
            if hash.is_none_or(|hash| !wanted.contains(hash.as_bytes())) {
                let _ = fs::remove_file(file);
            }
        }
    }
}
