//! Which webhooks to ask for again. GitHub never repeats one by itself, and keeps them for three days.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stackturn_core::Timestamp;

use crate::replies::Delivery;

const MINUTE: u64 = 60_000;
/// The minutes between one try and the next. Together they span two days, so a long outage loses nothing.
const PAUSES: [u64; 9] = [0, 2, 10, 30, 60, 180, 360, 720, 1440];
const KEPT_FOR: u64 = 3 * 24 * 60 * MINUTE;

/// The webhooks that have not arrived and are not given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missing {
    /// When the oldest was first sent.
    pub since: Timestamp,
    pub next_try: Timestamp,
}

impl Missing {
    pub fn and(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or(self);
        Self { since: self.since.min(other.since), next_try: self.next_try.min(other.next_try) }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// Oldest first.
    pub ask_for: Vec<u64>,
    pub missing: Option<Missing>,
}

pub(crate) fn plan(deliveries: &[Delivery], now: Timestamp) -> Plan {
    let mut by_guid: BTreeMap<&str, Vec<&Delivery>> = BTreeMap::new();
    for delivery in deliveries {
        by_guid.entry(&delivery.guid).or_default().push(delivery);
    }
    let mut plan = Plan::default();
    for tries in by_guid.values() {
        // GitHub's own filter for failures misses timeouts. A 400 or 413 would only be refused again.
        let is_settled = tries.iter().any(|one| matches!(one.status_code, 200..300 | 400 | 413));
        // Without the first try, the list does not reach back far enough to count them.
        let Some(first) = tries.iter().find(|one| !one.redelivery) else { continue };
        let Some(pause) = PAUSES.get(tries.len() - 1) else { continue };
        if is_settled || now.0 > first.delivered_at.0 + KEPT_FOR {
            continue;
        }
        let last = tries.iter().map(|one| one.delivered_at).max().unwrap_or(now);
        let next_try = Timestamp(last.0 + pause * MINUTE);
        if *pause == 0 || next_try <= now {
            plan.ask_for.push(first.id);
        }
        plan.missing = Some(Missing { since: first.delivered_at, next_try }.and(plan.missing));
    }
    plan.ask_for.sort_unstable();
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(id: u64, minute: u64, status_code: u16) -> Delivery {
        Delivery { id, guid: "one".into(), redelivery: id > 1, status_code, delivered_at: Timestamp(minute * MINUTE) }
    }

    #[test]
    fn a_webhook_that_keeps_failing_is_tried_for_two_days() {
        let mut tries = vec![delivery(1, 0, 502)];
        let mut minutes = Vec::new();
        for minute in 0..5000 {
            if plan(&tries, Timestamp(minute * MINUTE)).ask_for == [1] {
                tries.push(delivery(tries.len() as u64 + 1, minute, 0));
                minutes.push(minute);
            }
        }
        assert_eq!(minutes, [0, 2, 12, 42, 102, 282, 642, 1362, 2802]);
        assert_eq!(plan(&tries, Timestamp(2803 * MINUTE)), Plan::default());
    }

    #[test]
    fn one_that_has_arrived_or_cannot_is_left_alone() {
        let cases = [
            (vec![delivery(1, 0, 502), delivery(2, 1, 202)], 60),
            (vec![delivery(1, 0, 413)], 60),
            (vec![delivery(2, 0, 502)], 60),
            (vec![delivery(1, 0, 502)], 4400),
        ];
        for (tries, minute) in cases {
            assert_eq!(plan(&tries, Timestamp(minute * MINUTE)), Plan::default());
        }
    }
}
