//! Promotions, tag deploys, rollbacks, pauses and verifications.
//!
//! Each is an ordinary run, which takes its turn in the stack's queue and is judged again under the lock. A person first
//! gets a preview, and their deploy is pinned to that.

pub mod chain;
pub mod endings;
pub mod gates;
pub mod pause;
pub mod plans;
pub mod promotions;
pub mod redeploys;
pub mod rollbacks;
pub mod verifications;
