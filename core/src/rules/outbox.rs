//! When a receiver gets its next message.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Timestamp,
    config::receiver::{Event, Format},
    notice::{Notice, Undelivered},
};

/// How long a chat's notice waits for others that may share its message.
const GATHERING: Duration = Duration::from_secs(5);
/// After this long with no message, the pauses start afresh.
const QUIET: Duration = Duration::from_secs(600);
/// What has gathered is sent once nothing has been added for this long.
const LULL: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// A notice that has not arrived by then is dropped.
const PATIENCE: Duration = Duration::from_secs(3 * 24 * 3600);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pace {
    pub last_sent: Option<Timestamp>,
    /// How many messages have followed each other with no quiet time between them.
    streak: u32,
    /// How many tries have failed in a row.
    pub failures: u32,
    pub next_try: Timestamp,
}

pub fn is_too_old(notice: &Notice, now: Timestamp) -> bool {
    now.since(notice.at) > PATIENCE
}

impl Pace {
    /// `waiting` are the notices that have not been sent.
    pub fn due(&self, format: Format, waiting: &[Notice]) -> Timestamp {
        let last_sent = self.last_sent.unwrap_or_default();
        if format == Format::Json {
            return self.next_try.max(last_sent.plus(Duration::from_millis(100)));
        }
        // During a long rollout the messages get rarer, but bad news does not wait for long.
        let is_urgent = waiting.iter().any(|notice| notice.event != Event::Deployed);
        let longest = Duration::from_secs(if is_urgent { 30 } else { 300 });
        let pause = (GATHERING * 2u32.pow(self.streak.min(10))).min(longest);
        let oldest = waiting.iter().map(|notice| notice.at).min().unwrap_or_default();
        // Nor does the end of a rollout, or a single deploy that follows it.
        let newest = waiting.iter().map(|notice| notice.at).max().unwrap_or_default();
        self.next_try.max(last_sent.plus(pause).min(newest.plus(LULL))).max(oldest.plus(GATHERING))
    }

    pub fn note_sent(&mut self, now: Timestamp) {
        let follows = self.last_sent.is_some_and(|last| now.since(last) < QUIET);
        *self = Self { last_sent: Some(now), streak: if follows { self.streak + 1 } else { 0 }, ..Self::default() };
    }

    pub fn note_failure(&mut self, failure: &Undelivered, now: Timestamp) {
        let mut pause = GATHERING * 2u32.pow(self.failures.min(12));
        if failure.is_final() {
            pause = GATHERING;
        }
        self.next_try = now.plus(pause.max(failure.retry_after.unwrap_or_default()).min(LONGEST_RETRY));
        self.failures += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::notices::tests::notice;

    /// The times, in seconds, of the messages for 300 stacks that end six seconds apart.
    fn messages(event: Event) -> Vec<u64> {
        let mut pace = Pace::default();
        let mut waiting = Vec::new();
        let mut sent = Vec::new();
        for second in 1000..4000 {
            if second < 2800 && second % 6 == 0 {
                waiting.push(notice(second, event, ""));
            }
            if !waiting.is_empty() && pace.due(Format::Slack, &waiting) <= Timestamp(second * 1000) {
                pace.note_sent(Timestamp(second * 1000));
                waiting.clear();
                sent.push(second);
            }
        }
        assert!(waiting.is_empty());
        sent
    }

    #[test]
    fn a_single_deploy_after_a_busy_spell_is_told_within_half_a_minute() {
        let pace = Pace { last_sent: Some(Timestamp(1_000_000)), streak: 10, ..Pace::default() };
        assert_eq!(pace.due(Format::Slack, &[notice(1010, Event::Deployed, "")]), Timestamp(1_040_000));
    }

    #[test]
    fn a_rollout_takes_few_messages_and_a_failure_waits_half_a_minute_at_most() {
        assert_eq!(messages(Event::Deployed).len(), 12);
        assert!(messages(Event::Failed).windows(2).all(|pair| (5..=30).contains(&(pair[1] - pair[0]))));
    }

    #[test]
    fn tries_get_rarer_and_obey_the_receiver() {
        let mut pace = Pace::default();
        let mut pauses = Vec::new();
        for asked in [None, None, Some(90), None, Some(1_000_000)] {
            let failure = Undelivered { retry_after: asked.map(Duration::from_secs), ..Undelivered::because("") };
            pace.note_failure(&failure, Timestamp(0));
            pauses.push(pace.due(Format::Json, &[]).0 / 1000);
        }
        assert_eq!(pauses, [5, 10, 90, 40, 3600]);
    }
}
