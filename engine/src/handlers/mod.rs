//! One handler for each kind of subject. Each reads the present state and is safe to repeat.

pub mod branch;
pub mod delivery;
pub mod drift;
pub mod maintenance;
pub mod notifications;
pub mod promotions;
pub mod pull_request;
pub mod review_sweep;
pub mod run;
pub mod stack_index;
pub mod stages;
pub(crate) mod stale;
