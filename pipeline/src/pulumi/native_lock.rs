//! Pulumi's own lock, which stays on as a second fence. On a self-managed backend it never expires, and only an
//! error message reveals it.

use std::{fmt, sync::LazyLock};

use anyhow::Result;
use regex_lite::Regex;
use serde::Deserialize;
use stackturn_core::{Timestamp, short_stack_name};
use stackturn_lock::{Holder, Permit};

use super::{Pulumi, succeeded};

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedStack {
    name: String,
    #[serde(default)]
    update_in_progress: bool,
}

impl Pulumi {
    /// Pulumi Cloud lets any preview run beside an update, so there only its list of stacks tells.
    async fn update_on_cloud(&self) -> Result<Vec<NativeLock>> {
        let qualified = self.identify(None).await?.qualified;
        let organisation = format!("--organization={}", qualified.split('/').next().unwrap_or_default());
        let printed = succeeded(self.runner.run(self.call(&["stack", "ls", "--json", &organisation])).await?)?;
        let stacks: Vec<ListedStack> = serde_json::from_slice(&printed)?;
        let is_ours = |stack: &ListedStack| short_stack_name(&stack.name) == short_stack_name(&qualified);
        let is_busy = stacks.iter().any(|stack| is_ours(stack) && stack.update_in_progress);
        Ok(if is_busy { vec![NativeLock::default()] } else { Vec::new() })
    }

    /// No command lists the locks. A refresh of a resource that cannot exist takes the lock, fails in its preview
    /// and writes nothing.
    pub(super) async fn probe_lock(&self, permit: &Permit) -> Result<Vec<NativeLock>> {
        if self.is_on_cloud().await? {
            return self.update_on_cloud().await;
        }
        let mut call =
            self.call(&["refresh", "--yes", "--target=urn:pulumi:none::none::stackturn:index:LockProbe::none"]);
        call.command.extend(self.config_file_flag());
        let finished = self.run_locking(call, Some(permit)).await?;
        Ok(NativeLock::in_error(&finished.stderr.text()).unwrap_or_default())
    }
}
