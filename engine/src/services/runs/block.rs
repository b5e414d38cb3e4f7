//! What keeps a run from going ahead.

use stackturn_core::{
    run::{Ending, Outcome, Run},
    stack_record::Merge,
};

pub enum Block {
    Wait(String),
    /// A wait with no deadline.
    Frozen(String),
    /// A freeze, for which a job cannot wait.
    PutOff(Ending),
    End(Ending),
}

pub fn superseded_by(run: &Run, newer: &Merge) -> Ending {
    if newer.commit == run.source.head {
        return Ending::new(Outcome::Superseded, "Another deploy of the same commit has taken its place.");
    }
    Ending::new(Outcome::Superseded, format!("The deploy of the newer commit `{}` includes it.", newer.commit.short()))
}
