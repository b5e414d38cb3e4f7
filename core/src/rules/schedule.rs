//! When a stack's drift is checked. Each stack has its own place within its period, so that checks are spread out
//! and every server works out the same times.

use std::time::Duration;

use crate::{Timestamp, digest};

/// A new schedule's first check, and a check that was thrown away, come within this.
const SOON: Duration = Duration::from_secs(600);

fn place_within(stack: &str, period: Duration) -> u64 {
    u64::from_str_radix(&digest([stack])[..15], 16).expect("a digest is hex") % period.as_millis() as u64
}

/// The first turn after `now`. Those that were missed are not made up for.
pub fn next_turn(stack: &str, period: Duration, now: Timestamp) -> Timestamp {
    let length = period.as_millis() as u64;
    let since_last = (now.0 + length - place_within(stack, period)) % length;
    Timestamp(now.0 + length - since_last)
}

/// A turn out of order, unless the next comes first.
pub fn extra_turn(stack: &str, period: Duration, now: Timestamp) -> Timestamp {
    next_turn(stack, SOON, now).min(next_turn(stack, period, now))
}

/// `known` is when a check last had a result, or else when the schedule began. One missed turn is no cause for alarm.
pub fn is_overdue(period: Duration, known: Timestamp, now: Timestamp) -> bool {
    now.since(known) > period * 2 + SOON
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(6 * 3600);
    const NOW: Timestamp = Timestamp(1_800_000_000_000);

    #[test]
    fn turns_are_a_period_apart_however_late_they_are_taken() {
        let first = next_turn("app/dev", PERIOD, NOW);
        assert!(first > NOW && first <= NOW.plus(PERIOD));
        assert_eq!(next_turn("app/dev", PERIOD, first), first.plus(PERIOD));
        assert_eq!(next_turn("app/dev", PERIOD, first.plus(PERIOD * 7 / 2)), first.plus(PERIOD * 4));
    }

    #[test]
    fn stacks_are_spread_over_the_period() {
        let mut by_hour = [0; 6];
        for number in 0..6000 {
            let wait = next_turn(&format!("app/{number}"), PERIOD, NOW).since(NOW);
            by_hour[wait.as_secs() as usize / 3600] += 1;
        }
        assert!(by_hour.iter().all(|count| (900..1100).contains(count)), "{by_hour:?}");
    }
}
