//! The whole conversation: which runs there are, when each may go ahead, and what people are told. The server and the
//! Action only host it.
//!
//! All work is a task for one [`Subject`]: a delivery, a pull request, a branch, a run or a stack's drift. Each handler
//! reads the present state and is safe to repeat, so recovering from a crash is the ordinary path, and any number of
//! servers can share one store. The rules themselves are in `stackturn_core::rules`.
//!
//! Imports point one way: `dispatch`, `handlers`, `services`, `context`, `messages`, `db`.

pub mod context;
pub mod db;
mod dispatch;
pub mod handlers;
pub mod messages;
pub mod services;

pub use context::{
    Engine,
    host::{Duty, Host, Job, Trouble},
    settings::Settings,
    sources::{Access, Notifier, Sources},
};
pub use db::Records;
pub use handlers::pull_request::summary::Summary;
pub use messages::{Message, Subject};
