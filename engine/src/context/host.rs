//! Where the engine runs.

use stackturn_core::run::Run;

pub enum Host {
    /// It is told of each run's end, for its metrics.
    Server(Box<dyn Fn(&Run) + Send + Sync>),
}
