//! The folders in which attempts run, and the cache that fills them. Unless it is `async`, everything here blocks.
//!
//! Programs store absolute paths in state, so each stack has one *workspace*, at a path that never changes. Its files
//! are a [`Tree`]: a plain, writable copy, which needs no mounts. Copying gigabytes for each attempt would be too slow,
//! so each slot keeps its tree afterwards. Whatever the attempt touched is thrown out, and the rest is renamed into the
//! next attempt's workspace and brought to what that one needs.
//!
//! What a tree is filled from is a commit and some *layers*. A layer lists the files that one install or build left,
//! and their contents are stored once, under their hash. Programs can reach neither.

mod assembly;
mod cache;
mod files;
mod layer;
mod owner;
mod tree;
mod workspaces;

pub use assembly::{Assembly, Start};
pub use cache::{Cache, DownloadFolder, DownloadState, RepoCache, Scope};
pub use files::{children, name_of};
pub use layer::{LayerName, LayerOwner};
pub use owner::Account;
pub use stackturn_project::FileLock;
pub use tree::{CACHES, PROGRAM, SOURCES, Tree};
pub use workspaces::{SECRET_PREFIX, Slot, Turn, Workspaces};
