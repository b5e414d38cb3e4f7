//! What one installation may still ask of GitHub, and who gets it.
//!
//! GitHub allows so many requests an hour, and about 80 writes a minute and 500 an hour that create content. A limit
//! that is hit stops everything, so less urgent work stops short of it.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// GitHub allows 900 reads a minute, also those that it answers with 304.
const MANY_READS: usize = 300;

tokio::task_local! {
    static IS_GATE_CHECK: ();
}

/// Lets the requests that `check` makes use the quota's reserve.
pub async fn using_reserve<T>(check: impl Future<Output = T>) -> T {
    IS_GATE_CHECK.scope((), check).await
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Edit,
    Create,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Only GitHub's own refusal holds it back.
    Urgent,
    Normal,
    /// Deployments and drift issues, which come by the hundred and which no one waits for.
    Bulk,
}

impl Priority {
    pub fn of_this_task() -> Self {
        if IS_GATE_CHECK.try_with(|()| ()).is_ok() { Self::Urgent } else { Self::Normal }
    }
}

/// How far one priority may go.
struct Share {
    /// The part of the hourly quota that it leaves to others.
    leaves_percent: u64,
    writes_a_minute: usize,
    creates_an_hour: usize,
}

const NORMAL: Share = Share { leaves_percent: 10, writes_a_minute: 75, creates_an_hour: 480 };
const BULK: Share = Share { leaves_percent: 30, writes_a_minute: 40, creates_an_hour: 360 };

/// As of the last reply.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    pub limit: u64,
    pub remaining: u64,
    pub resets: Instant,
}

#[derive(Default)]
pub struct Budget {
    /// An Enterprise Server whose limits are off reports none, and nothing is held back then.
    pub quota: Option<Quota>,
    no_requests_until: Option<Instant>,
    no_writes_until: Option<Instant>,
    /// Oldest first.
    writes: VecDeque<Instant>,
    creates: VecDeque<Instant>,
    reads: VecDeque<Instant>,
}

/// When `times` will have fewer than `most` entries within the last `window`.
fn room_at(times: &VecDeque<Instant>, most: usize, window: Duration) -> Option<Instant> {
    Some(times[times.len().checked_sub(most)?] + window)
}

fn push(times: &mut VecDeque<Instant>, now: Instant, most: usize) {
    times.push_back(now);
    if times.len() > most {
        times.pop_front();
    }
}

impl Budget {
    /// How long such a request must wait.
    pub fn wait(&self, kind: Kind, priority: Priority, now: Instant) -> Duration {
        let mut until = self.no_requests_until;
        if kind != Kind::Read {
            until = until.max(self.no_writes_until);
        }
        let share = match priority {
            Priority::Urgent => None,
            Priority::Normal => Some(NORMAL),
            Priority::Bulk => Some(BULK),
        };
        if let (Some(share), Some(quota)) = (share, self.quota) {
            if quota.remaining <= quota.limit * share.leaves_percent / 100 {
                until = until.max(Some(quota.resets));
            }
            if kind != Kind::Read {
                until = until.max(room_at(&self.writes, share.writes_a_minute, MINUTE));
            }
            if kind == Kind::Create {
                until = until.max(room_at(&self.creates, share.creates_an_hour, HOUR));
            }
        }
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now))
    }

    pub fn has_many_reads(&self, now: Instant) -> bool {
        room_at(&self.reads, MANY_READS, MINUTE).is_some_and(|room| room > now)
    }

    pub fn spend(&mut self, kind: Kind, now: Instant) {
        if kind == Kind::Read {
            push(&mut self.reads, now, MANY_READS);
        } else {
            push(&mut self.writes, now, NORMAL.writes_a_minute);
        }
        if kind == Kind::Create {
            push(&mut self.creates, now, NORMAL.creates_an_hour);
        }
    }

    /// GitHub has refused a request for a limit. One on writes leaves reads alone, so gates can still be checked.
    pub fn refused(&mut self, kind: Kind, until: Instant) {
        let is_used_up = self.quota.is_some_and(|quota| quota.remaining == 0);
        if kind == Kind::Read || is_used_up {
            self.no_requests_until = Some(until);
        } else {
            self.no_writes_until = Some(until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, Priority::*, *};

    fn budget(remaining: u64, now: Instant) -> Budget {
        Budget { quota: Some(Quota { limit: 5000, remaining, resets: now + MINUTE * 10 }), ..Budget::default() }
    }

    #[test]
    fn the_last_of_the_quota_is_kept_for_gate_checks() {
        let now = Instant::now();
        let cases = [(1501, Bulk, 0), (1500, Bulk, 600), (501, Normal, 0), (500, Normal, 600), (1, Urgent, 0)];
        for (remaining, priority, wait) in cases {
            assert_eq!(budget(remaining, now).wait(Read, priority, now).as_secs(), wait, "{remaining} {priority:?}");
        }
        assert_eq!(budget(0, now).wait(Read, Normal, now + MINUTE * 10), Duration::ZERO);
    }

    #[test]
    fn writes_stay_under_the_content_limits_however_many_are_wanted() {
        let mut now = Instant::now();
        let mut budget = budget(5000, now);
        let mut sent = Vec::new();
        for _ in 0..2000 {
            now += budget.wait(Create, Normal, now);
            budget.spend(Create, now);
            sent.push(now);
        }
        assert!(sent.windows(81).all(|run| run[80] - run[0] >= MINUTE));
        assert!(sent.windows(501).all(|run| run[500] - run[0] >= HOUR));
        assert!(now - sent[0] < HOUR * 5);
    }

    #[test]
    fn deployments_leave_room_for_comments() {
        let mut now = Instant::now();
        let mut budget = budget(5000, now);
        for _ in 0..1000 {
            now += budget.wait(Create, Bulk, now);
            budget.spend(Create, now);
            assert_eq!(budget.wait(Create, Normal, now), Duration::ZERO);
        }
    }

    #[test]
    fn a_refused_write_does_not_silence_reads() {
        let now = Instant::now();
        for (remaining, refused, wait) in [(900, Create, 0), (0, Create, 60), (900, Read, 60)] {
            let mut budget = budget(remaining, now);
            budget.refused(refused, now + MINUTE);
            assert_eq!(budget.wait(Read, Urgent, now).as_secs(), wait);
            assert_eq!(budget.wait(Edit, Urgent, now), MINUTE);
        }
    }
}
