//! What a row of the lock table holds. `owner` and `guid` are as npm's `dynamodb-lock-client` writes them.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use stackturn_core::{Timestamp, record};

use crate::random_id;

/// Ids of the rows that sit beside a lock's own. A stack's name cannot hold `#`.
pub const LINE_PREFIX: &str = "stackturn-line#";
pub const DEAD_PREFIX: &str = "stackturn-dead#";
pub const COUNTER_PREFIX: &str = "stackturn-counter#";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub owner: String,
    /// New with every write of ours.
    pub guid: Vec<u8>,
    /// Missing from rows that others wrote.
    pub body: Option<String>,
    /// Written by `dynamodb-lock-client` in FailOpen mode.
    pub fail_open: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub who: String,
    pub host: String,
    pub what: String,
    pub since: Timestamp,
    /// Pulumi's process, by which a lock that it leaves behind can be traced.
    pub pulumi_pid: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseBody {
    /// The same through all of one holder's writes.
    pub id: String,
    pub holder: Holder,
    pub lease: Duration,
    pub revoked: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Occupant {
    Lease(Holder),
    /// A row with no lease. It never expires.
    Foreign {
        owner: String,
    },
}

impl Row {
    pub(crate) fn new(owner: String, body: &impl Serialize) -> Self {
        Self { owner, guid: random_id().into_bytes(), body: Some(record::encode_for_lock(body)), fail_open: false }
    }

    pub(crate) fn of(lease: &LeaseBody) -> Self {
        Self::new(format!("stackturn_{}@{}", lease.holder.who, lease.holder.host), lease)
    }

    /// `None` also for a lease in a newer format, which is then left alone like any foreign row.
    pub(crate) fn read<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        record::decode(self.body.as_ref()?.as_bytes()).ok()
    }

    pub fn occupant(&self) -> Occupant {
        self.read::<LeaseBody>()
            .map_or_else(|| Occupant::Foreign { owner: self.owner.clone() }, |lease| Occupant::Lease(lease.holder))
    }
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease(Holder { who, host, what, since, .. }) => {
                write!(f, "`{who}` on `{host}` ({what}, since {since})")
            }
            Self::Foreign { owner } => write!(f, "`{owner}` (not Stackturn, so it never expires)"),
        }
    }
}
