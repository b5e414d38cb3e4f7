//! Stackturn's types and rules. Nothing here does I/O, waits or reads a clock: callers bring a snapshot and act on
//! the plain data that comes back.

pub mod audit;
pub mod changes;
pub mod claims;
pub mod command;
pub mod config;
pub mod consent;
pub mod deploys;
pub mod diff;
pub mod drift;
pub mod events;
pub mod freeze;
pub mod gates;
pub mod guard;
pub mod health;
pub mod history;
mod ids;
pub mod notice;
pub mod oidc;
pub mod order;
pub mod outline;
pub mod pattern;
pub mod plugin;
pub mod policy;
pub mod pools;
pub mod precedents;
mod problem;
mod property_path;
pub mod readers;
pub mod record;
pub mod redact;
pub mod render;
pub mod report;
pub mod review_stacks;
pub mod rules;
pub mod run;
mod secret;
pub mod stack_file;
pub mod stack_record;
pub mod state;
pub mod status;
pub mod stored_secrets;
pub mod text;
mod time;
pub mod tokens;
pub mod tools;
pub mod troubles;
pub mod verification;
pub mod yaml;

pub use ids::{CommitSha, RepoName, RunId, StackId, StackRef, digest, short_stack_name};
pub use problem::{Fault, Problem, ProblemKind, nearest};
pub use secret::Secret;

pub use self::time::{Clock, Timestamp};
