//! Drift: finding the schedules, starting checks when they are due, and keeping each stack's issue.
//!
//! A schedule is a key in one list that is sorted by time, and never a task. So an idle server reads the same little
//! however many stacks have one.

pub(crate) mod discover;
mod issue;
mod round;
pub(crate) mod scheduler;
pub(crate) mod stack;
