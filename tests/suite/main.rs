//! One test binary, since each would link the AWS SDK anew.

mod action;
mod builds;
mod chaos;
mod commands;
mod concourse;
mod contract;
mod dashboard;
mod discovery;
mod full;
mod infra;
mod intake;
mod lock_faults;
mod merges;
mod pools;
mod properties;
mod reference;
mod rendering;
mod reporting;
mod run_faults;
mod setup;
mod simulation;
mod spine;
mod stored;
mod watch;
mod wrapper;
