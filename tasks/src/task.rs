//! A task's record, and every change that is made to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stackturn_core::record::Record;

use crate::{Next, Retry, Subject};

const MAX_INBOX: usize = 60;
/// Refusals in a row until the messages are given up. With the usual lease of 30 seconds, they last a week.
const MAX_REFUSALS: u32 = 2000;
/// The panics after which a message is dropped. All but the first come from a round that had only that message.
const MAX_PANICS: u32 = 3;

/// A round's id, and its heartbeat.
pub type Holder = (String, u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Task<S: Subject> {
    pub subject: S,
    pub inbox: Vec<S::Message>,
    /// How many of the messages the holder's round has.
    in_hand: usize,
    /// Posted to since the last round began.
    pub woken: bool,
    pub holder: Option<Holder>,
    /// The last round, and the pause that it asked for.
    pub round: String,
    pub pause: Duration,
    /// Rounds in a row that have not succeeded, and how many of them were refused or panicked.
    pub failures: u32,
    #[serde(default)]
    refusals: u32,
    #[serde(default)]
    panics: u32,
}

impl<S: Subject> Record for Task<S> {
    const KIND: &'static str = "task";
    const LISTED: bool = true;
}

#[derive(Debug, Clone, Copy)]
pub enum RoundEnd {
    Succeeded(Next),
    Failed(Retry),
    Panicked,
}

impl<S: Subject> Task<S> {
    pub fn new(subject: &S) -> Self {
        Self {
            subject: subject.clone(),
            inbox: Vec::new(),
            in_hand: 0,
            woken: true,
            holder: None,
            round: String::new(),
            pause: Duration::ZERO,
            failures: 0,
            refusals: 0,
            panics: 0,
        }
    }

    /// The messages of the round in progress.
    pub fn in_hand(&self) -> &[S::Message] {
        match self.holder {
            Some(_) => &self.inbox[..self.in_hand],
            None => &[],
        }
    }

    /// False if the inbox is full. Equal messages merge, but never with one that a round may have dealt with.
    pub fn post(&mut self, message: Option<&S::Message>) -> bool {
        let waiting = &self.inbox[self.in_hand().len()..];
        if let Some(message) = message.filter(|message| !waiting.contains(message)) {
            if self.inbox.len() >= MAX_INBOX {
                return false;
            }
            self.inbox.push(message.clone());
        }
        self.woken = true;
        true
    }

    pub fn is_held_by(&self, round: &str) -> bool {
        self.holder.as_ref().is_some_and(|(holder, _)| holder == round)
    }

    /// Starts a round, unless another has the task. `lapsed` is a holder that has gone quiet.
    pub fn take(&mut self, round: &str, lapsed: Option<&Holder>) {
        if self.holder.is_none() || self.holder.as_ref() == lapsed {
            self.holder = Some((round.to_owned(), 0));
            self.woken = false;
            // After a panic, the messages go one at a time to find the one that causes it.
            self.in_hand = if self.panics > 0 { self.inbox.len().min(1) } else { self.inbox.len() };
        }
    }

    /// Whether a round that ends so gives its messages up.
    pub fn gives_up(&self, end: RoundEnd) -> bool {
        match end {
            RoundEnd::Failed(Retry::Slowly) => self.refusals + 1 >= MAX_REFUSALS,
            RoundEnd::Panicked => self.panics + 1 >= MAX_PANICS && !self.in_hand().is_empty(),
            RoundEnd::Succeeded(_) | RoundEnd::Failed(_) => false,
        }
    }

    /// Ends the holder's round. After [`Next::Done`] the task must be deleted.
    pub fn finish(&mut self, end: RoundEnd, lease: Duration) -> Next {
        let backoff = Duration::from_millis(250 << self.failures.min(16));
        let pause = match end {
            RoundEnd::Succeeded(next) => return self.move_on(next),
            RoundEnd::Panicked if self.gives_up(end) => return self.move_on(Next::After(Duration::ZERO)),
            RoundEnd::Failed(_) if self.gives_up(end) => return self.move_on(Next::Done),
            RoundEnd::Failed(Retry::Soon) => backoff.min(lease * 2),
            RoundEnd::Failed(Retry::After(pause)) => pause,
            RoundEnd::Failed(Retry::Slowly) => {
                self.refusals += 1;
                backoff.min(lease * 10)
            }
            RoundEnd::Panicked => {
                self.panics += 1;
                // With no message to blame, only a new version will mend it.
                if self.panics >= MAX_PANICS { lease * 120 } else { backoff.min(lease * 2) }
            }
        };
        self.failures += 1;
        // The next round starts from the first message, so the copies that came meanwhile are needless.
        for message in std::mem::take(&mut self.inbox) {
            if !self.inbox.contains(&message) {
                self.inbox.push(message);
            }
        }
        self.rest(pause)
    }

    fn move_on(&mut self, next: Next) -> Next {
        self.inbox.drain(..self.in_hand().len());
        self.in_hand = 0;
        self.failures = 0;
        self.refusals = 0;
        self.panics = 0;
        match next {
            _ if self.woken || !self.inbox.is_empty() => self.rest(Duration::ZERO),
            Next::After(pause) => self.rest(pause),
            Next::Done => Next::Done,
        }
    }

    fn rest(&mut self, pause: Duration) -> Next {
        if let Some((round, _)) = self.holder.take() {
            self.round = round;
        }
        self.in_hand = 0;
        self.pause = pause;
        Next::After(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(30);
    const DONE: RoundEnd = RoundEnd::Succeeded(Next::Done);

    impl Subject for () {
        type Message = char;

        fn key(&self) -> String {
            String::new()
        }

        fn group(&self) -> String {
            String::new()
        }

        fn is_usually_new(&self) -> bool {
            false
        }
    }

    fn task(messages: &str) -> Task<()> {
        let mut task = Task::new(&());
        for message in messages.chars() {
            task.post(Some(&message));
        }
        task
    }

    fn round(task: &mut Task<()>, end: RoundEnd) -> Next {
        task.take("round", None);
        task.finish(end, LEASE)
    }

    #[test]
    fn a_message_equal_to_one_in_hand_is_kept_even_after_another_wake_up() {
        let mut task = task("pp");
        task.take("round", None);
        task.post(None);
        task.post(Some(&'p'));
        task.post(Some(&'p'));
        assert_eq!(task.finish(DONE, LEASE), Next::After(Duration::ZERO));
        assert_eq!(task.inbox, ['p']);
    }

    #[test]
    fn failing_rounds_gather_no_copies() {
        let mut task = task("p");
        for _ in 0..100 {
            task.take("round", None);
            assert!(task.post(Some(&'p')));
            task.finish(RoundEnd::Failed(Retry::Soon), LEASE);
        }
        assert_eq!(task.inbox, ['p']);
    }

    #[test]
    fn refusals_keep_the_inbox_for_days_and_outages_do_not_count() {
        let mut task = task("u");
        for _ in 0..MAX_REFUSALS {
            round(&mut task, RoundEnd::Failed(Retry::Soon));
        }
        let mut waited = Duration::ZERO;
        while let Next::After(pause) = round(&mut task, RoundEnd::Failed(Retry::Slowly)) {
            assert_eq!(task.inbox, ['u']);
            waited += pause;
        }
        assert_eq!(waited.as_secs() / 3600, 166);
    }

    #[test]
    fn only_the_message_that_panics_is_dropped() {
        let mut task = task("a!b");
        let mut handled = String::new();
        for _ in 0..10 {
            task.take("round", None);
            let panics = task.in_hand().contains(&'!');
            if !panics {
                handled.extend(task.in_hand());
            }
            if task.finish(if panics { RoundEnd::Panicked } else { DONE }, LEASE) == Next::Done {
                break;
            }
        }
        assert_eq!(handled, "ab");
    }

    #[test]
    fn a_panic_with_no_message_is_tried_once_an_hour() {
        let mut task = task("");
        round(&mut task, RoundEnd::Panicked);
        round(&mut task, RoundEnd::Panicked);
        assert_eq!(round(&mut task, RoundEnd::Panicked), Next::After(Duration::from_secs(3600)));
    }
}
