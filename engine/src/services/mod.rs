//! What several handlers, and the hosts, do in the same way.

pub mod access;
pub mod after;
pub mod approvals;
pub mod arrivals;
pub mod audit;
pub mod claims;
pub mod delivery;
pub mod drift_checks;
pub mod drift_turns;
pub mod freezes;
pub mod graph;
pub mod in_force;
pub mod merges;
pub mod names;
pub mod notifications;
pub mod post;
pub mod recheck;
pub mod release;
pub mod replies;
pub mod review_stacks;
pub mod runs;
pub mod stack_index;
pub mod stacks;
pub mod state;
pub mod worker_calls;
