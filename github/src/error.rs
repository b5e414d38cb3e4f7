//! What a reply that is no success means.

use std::time::Duration;

use serde::Deserialize;

/// GitHub's advice for a limit that names no time.
const UNSPECIFIED_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
#[error("GitHub answered {status} to {request}: {message}")]
pub struct ApiError {
    pub status: u16,
    pub request: String,
    pub message: String,
    /// Set when a rate limit was hit.
    pub retry_after: Option<Duration>,
}

/// Why the transport has no reply.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Answered(#[from] ApiError),
    #[error("cannot reach GitHub for {request}")]
    Unreachable { request: String, source: reqwest::Error },
}

/// Takes the cause out of octocrab's error, whose own text has a backtrace.
pub(crate) fn explain(error: octocrab::Error) -> anyhow::Error {
    const UNREADABLE: &str = "cannot read GitHub's reply";
    match error {
        octocrab::Error::Service { source, .. } => match source.downcast::<Failure>().map(|failure| *failure) {
            Ok(Failure::Answered(error)) => error.into(),
            Ok(unreachable) => unreachable.into(),
            Err(other) => anyhow::Error::from_boxed(other),
        },
        // The transport passes on no other refusal.
        octocrab::Error::GitHub { source, .. } => {
            let request = "a request with a new token".into();
            ApiError { status: source.status_code.as_u16(), request, message: source.message, retry_after: None }.into()
        }
        octocrab::Error::Json { source, .. } => anyhow::Error::new(source).context(UNREADABLE),
        octocrab::Error::Serde { source, .. } => anyhow::Error::new(source).context(UNREADABLE),
        other => other.into(),
    }
}

/// What a failed reply's headers add to its body.
#[derive(Default)]
pub(crate) struct Hints {
    /// From `Retry-After`, or until the reset of a quota that is used up.
    pub wait: Option<Duration>,
    /// From `X-Accepted-GitHub-Permissions`.
    pub permissions: Option<String>,
}

/// A proxy's error page has none of this.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    message: Option<String>,
    errors: Vec<Detail>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Detail {
    Text(String),
    Explained { message: String },
    Coded { field: Option<String>, code: String },
}

impl ApiError {
    pub(crate) fn read(request: String, status: u16, body: &[u8], hints: Hints) -> Self {
        let body: Body = serde_json::from_slice(body).unwrap_or_default();
        let mut parts = vec![body.message.unwrap_or("no message".into())];
        for detail in body.errors {
            parts.push(match detail {
                Detail::Text(message) | Detail::Explained { message } => message,
                Detail::Coded { field: Some(field), code } => format!("`{field}` is {code}"),
                Detail::Coded { field: None, code } => code,
            });
        }
        let mut message = parts.join(": ");
        let is_limit = match status {
            429 => true,
            403 => hints.wait.is_some() || message.contains("rate limit"),
            422 => message.contains("submitted too quickly"),
            _ => false,
        };
        let retry_after = is_limit.then(|| hints.wait.unwrap_or(UNSPECIFIED_WAIT).min(LONGEST_WAIT));
        if status == 403
            && !is_limit
            && let Some(permissions) = hints.permissions
        {
            message += &format!(" (it needs {permissions})");
        }
        Self { status, request, message, retry_after }
    }

    /// The status of a refusal that asking again will not change.
    pub fn refusal(error: &anyhow::Error) -> Option<u16> {
        let error = error.downcast_ref::<Self>()?;
        ((400..500).contains(&error.status) && error.retry_after.is_none()).then_some(error.status)
    }

    /// Whether the token lacks a permission. GitHub says 404 for what a token may not even see, and 410 where issues are turned off.
    pub fn is_forbidden(error: &anyhow::Error) -> bool {
        matches!(Self::refusal(error), Some(403 | 404 | 410))
    }

    pub fn is_too_long(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| error.status == 422 && error.message.contains("too long"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_its_reason_and_a_limit_its_wait() {
        let hints = |wait: Option<u64>| Hints {
            wait: wait.map(Duration::from_secs),
            permissions: Some("statuses=write".into()),
        };
        let invalid = |detail: &str| format!(r#"{{"message": "Validation Failed", "errors": [{detail}]}}"#);
        let plain = |message: &str| format!(r#"{{"message": "{message}"}}"#);
        let cases = [
            (422, invalid(r#"{"field": "ref", "code": "invalid"}"#), None, "Validation Failed: `ref` is invalid", None),
            (422, invalid(r#""No ref found""#), None, "Validation Failed: No ref found", None),
            (
                422,
                invalid(r#"{"code": "abuse", "message": "was submitted too quickly"}"#),
                None,
                "Validation Failed: was submitted too quickly",
                Some(60),
            ),
            (403, plain("Not accessible"), None, "Not accessible (it needs statuses=write)", None),
            (403, plain("A secondary rate limit"), None, "A secondary rate limit", Some(60)),
            (403, plain("Slow down"), Some(7), "Slow down", Some(7)),
            (404, plain("Not Found"), Some(7), "Not Found", None),
            (502, "<html>".into(), None, "no message", None),
        ];
        for (status, body, wait, message, retry_after) in cases {
            let error = ApiError::read(String::new(), status, body.as_bytes(), hints(wait));
            assert_eq!(error.message, message);
            assert_eq!(error.retry_after, retry_after.map(Duration::from_secs), "{message}");
        }
    }
}
