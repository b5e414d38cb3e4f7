//! Pulumi's own lock, which stays on as a second fence. It never expires, and only an error message reveals it.

use std::{fmt, sync::LazyLock};

use anyhow::Result;
use regex_lite::Regex;
use stackturn_core::Timestamp;
use stackturn_lock::{Holder, Permit};

use super::Pulumi;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NativeLock {
    pub user: String,
    pub host: String,
    pub pid: Option<u32>,
    pub since: String,
}

impl NativeLock {
    /// The locks that an error reports, if it is about locks. Their URLs, which can hold credentials, are left out.
    pub fn in_error(stderr: &str) -> Option<Vec<Self>> {
        static LINE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"created by (.*)@(\S*) \(pid (\d+)\) at (\S+)").expect("the pattern is valid")
        });
        if !stderr.contains("the stack is currently locked by")
            && !stderr.contains("Another update is currently in progress")
        {
            return None;
        }
        let read = |found: regex_lite::Captures| Self {
            user: found[1].into(),
            host: found[2].into(),
            pid: found[3].parse().ok(),
            since: found[4].into(),
        };
        let locks: Vec<_> = LINE.captures_iter(stderr).map(read).collect();
        Some(if locks.is_empty() { vec![Self::default()] } else { locks })
    }

    /// Whether the Pulumi that took it is known to be dead. Both times come from the same machine's clock.
    pub fn left_by(&self, dead: &[Holder]) -> bool {
        let taken_after =
            |holder: &Holder| Timestamp::parse(&self.since).is_none_or(|taken| holder.since.since(taken).as_secs() < 2);
        dead.iter().any(|holder| {
            self.pid.is_some() && holder.pulumi_pid == self.pid && holder.host == self.host && taken_after(holder)
        })
    }
}

impl fmt::Display for NativeLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => write!(f, "`{}` on `{}` (process {pid}, since {})", self.user, self.host, self.since),
            None => f.write_str("another update"),
        }
    }
}

impl Pulumi {
    /// No command lists the locks. A refresh of a resource that cannot exist takes the lock, fails in its preview
    /// and writes nothing.
    pub(super) async fn probe_lock(&self, permit: &Permit) -> Result<Vec<NativeLock>> {
        let mut call =
            self.call(&["refresh", "--yes", "--target=urn:pulumi:none::none::stackturn:index:LockProbe::none"]);
        call.command.extend(self.config_file.iter().map(|file| format!("--config-file={file}")));
        let finished = self.run_locking(call, Some(permit)).await?;
        Ok(NativeLock::in_error(&finished.stderr.text()).unwrap_or_default())
    }
}
