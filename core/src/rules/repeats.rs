//! Previews that another's deploy has outdated, previews of a base, and scheduled drift checks. They come by the dozen
//! and no one is waiting for them, so they are let into their pool's queue a few at a time.

use serde::{Deserialize, Serialize};

use crate::{RunId, record::Record};

/// Keeps the record far below DynamoDB's item limit. Further previews join once there is room.
const MAX_LENGTH: usize = 5000;

/// One pool's repeated previews that have not ended, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepeatLine(pub Vec<RunId>);

impl Record for RepeatLine {
    const KIND: &'static str = "repeats";
}

impl RepeatLine {
    /// Returns the runs that are ahead of `run`.
    pub fn join(&mut self, run: &RunId) -> Vec<RunId> {
        if !self.0.contains(run) && self.0.len() < MAX_LENGTH {
            self.0.push(run.clone());
        }
        self.0.iter().take_while(|other| *other != run).cloned().collect()
    }
}

/// How many of the line may be queued or running. One slot is left for people, and one preview always gets its turn.
pub fn at_a_time(slots: usize, others_are_queued: bool) -> usize {
    if others_are_queued { 1 } else { slots.saturating_sub(1).max(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_previews_leave_a_slot_free_and_never_starve() {
        for (slots, others_are_queued, expected) in
            [(0, false, 1), (1, false, 1), (2, false, 1), (8, false, 7), (8, true, 1)]
        {
            assert_eq!(at_a_time(slots, others_are_queued), expected, "{slots} {others_are_queued}");
        }
    }
}
