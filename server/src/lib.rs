//! The server: it hosts the engine over a durable store, and adds the webhook, the API and the dashboard.

pub mod delivery;
pub mod drift;
mod freeze_scope;
pub mod freezes;
pub mod history;
pub mod http;
pub mod intake;
pub mod inventory;
pub mod laptops;
pub mod metrics;
pub mod operations;
mod overview;
pub mod receivers;
pub mod release;
pub mod resources;
mod review_stacks;
mod run_view;
pub mod state;
mod submit;
pub mod tokens;

pub use submit::{Submission, submit};
