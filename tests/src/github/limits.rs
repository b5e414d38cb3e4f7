//! What GitHub refuses a token: what its permissions do not cover, and what is over its limits.

use std::time::{Duration, Instant, SystemTime};

use axum::{
    http::{HeaderMap, HeaderName},
    response::Response,
};
use stackturn_core::Timestamp;

use super::{Grant, State, refusal};

pub struct Limits {
    /// As on an Enterprise Server that has none.
    pub are_off: bool,
    pub quota: u64,
    /// The requests that have counted against it. One that gets a 304 does not.
    pub used: u64,
    resets: u64,
    writes: Vec<Instant>,
}

impl Default for Limits {
    fn default() -> Self {
        let resets = Timestamp::from(SystemTime::now()).0 / 1000 + 3600;
        Self { are_off: false, quota: 5000, used: 0, resets, writes: Vec::new() }
    }
}

fn with_header(mut response: Response, name: &'static str, value: &str) -> Response {
    response.headers_mut().insert(name, value.parse().unwrap());
    response
}

impl Limits {
    pub fn headers(&self) -> HeaderMap {
        let all = [
            ("x-ratelimit-limit", self.quota),
            ("x-ratelimit-remaining", self.quota.saturating_sub(self.used)),
            ("x-ratelimit-reset", self.resets),
        ];
        all.into_iter()
            .filter(|_| !self.are_off)
            .map(|(name, value)| (HeaderName::from_static(name), value.into()))
            .collect()
    }

    pub fn refusal(&mut self, is_write: bool) -> Option<Response> {
        if self.are_off {
            return None;
        }
        if self.used >= self.quota {
            return Some(refusal(403, "API rate limit exceeded"));
        }
        self.writes.retain(|at| at.elapsed() < Duration::from_secs(60));
        if is_write && self.writes.len() >= 80 {
            return Some(with_header(refusal(403, "You have exceeded a secondary rate limit"), "retry-after", "60"));
        }
        if is_write {
            self.writes.push(Instant::now());
        }
        None
    }
}

pub fn lacking_permission(state: &State, grant: &Grant, route: &str) -> Option<Response> {
    let is_write = !route.starts_with("GET");
    let needs = [
        ("/deployments", "deployments"),
        ("/check-runs", "checks"),
        ("/status", "statuses"),
        ("/actions/", "actions"),
        ("/pulls", "pull-requests"),
        ("/comments", "pull-requests"),
        ("/issues", "issues"),
    ];
    let permission = needs.iter().find(|(part, _)| route.contains(part)).map_or("metadata", |(_, name)| name);
    let is_granted = match (grant, &state.workflow_permissions) {
        (Grant::ReadCode | Grant::ReadOther(_) | Grant::Workflow { writes: false }, _) if is_write => false,
        (Grant::Workflow { .. }, Some(granted)) if permission != "metadata" => {
            granted.get(permission).is_some_and(|level| level == "write" || !is_write)
        }
        _ => true,
    };
    let needed = format!("{permission}={}", if is_write { "write" } else { "read" });
    let refused = refusal(403, "Resource not accessible by integration");
    (!is_granted).then(|| with_header(refused, "x-accepted-github-permissions", &needed))
}
