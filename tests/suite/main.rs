//! One test binary, since each would link the AWS SDK anew.

mod action;
mod builds;
mod commands;
mod contract;
mod discovery;
mod infra;
mod intake;
mod lock_faults;
mod merges;
mod pools;
mod properties;
mod rendering;
mod reporting;
mod run_faults;
mod spine;
mod wrapper;
mod concourse;
mod full;
mod watch;
