//! Git, and what a checkout holds: its projects and stacks, which of them a change affects, how to build each, and
//! how much memory that takes. It reads files and runs none of the repository's code.

mod affected;
pub mod checkout;
pub mod discover;
pub mod git;
mod history;
pub mod inputs;
pub mod lifecycle;
pub mod local;
mod locks;
pub mod memory;
mod moves;
pub mod packs;
pub mod paths;
pub mod plan;
pub mod renames;
mod repos;
pub mod survey;
pub mod tools;
mod tree;

pub use history::Range;
pub use locks::FileLock;
pub use repos::{GitRepos, Query, Repos};
pub use tree::Tree;
