use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};
use time::{Date, format_description};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::{OffsetDateTime, format_description::well_known::Iso8601};

use crate::Problem;

/// The end of the year 9999, after which RFC 3339 cannot write a time.
const LAST_MILLISECOND: u64 = 253_402_300_799_999;

/// Milliseconds since 1970, UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis() as u64))
    }

    /// As the start of a key, in a list that is sorted by time.
    pub fn sort_key(self) -> String {
        format!("{:013}", self.0)
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis() as u64))
    }

    /// Reads RFC 3339 in UTC, as GitHub and Pulumi write it.
    pub fn parse(text: &str) -> Option<Self> {
        humantime::parse_rfc3339_weak(text).ok().map(Self::from)
    }

    /// Reads what a person has written: a date, or a date and a time. With no zone, it is UTC.
    pub fn read(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        // `04/01/2027` is not among them, since it has two meanings.
        for form in [
            "[year]/[month padding:none]/[day padding:none]",
            "[day padding:none] MONTH [year]",
            "MONTH [day padding:none] [year]",
        ] {
            for length in ["short", "long"] {
                let form = form.replace("MONTH", &format!("[month repr:{length} case_sensitive:false]"));
                let form = format_description::parse_borrowed::<2>(&form).expect("the form is valid");
                if let Ok(date) = Date::parse(&text.replace(',', ""), &form) {
                    return Ok(SystemTime::from(date.midnight().assume_utc()).into());
                }
            }
        }
        let written = text.replace('/', "-").replacen(' ', "T", 1);
        for rest in ["", "Z", "T00:00Z"] {
            if let Ok(time) = OffsetDateTime::parse(&format!("{written}{rest}"), &Iso8601::DEFAULT) {
                return Ok(SystemTime::from(time).into());
            }
        }
        Err(Problem::usage(format!("`{text}` is not a time"), "Write `2027-01-04` or `2027-01-04T09:00+01:00`."))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(self.0.min(LAST_MILLISECOND))).fmt(f)
    }
}

/// The time of day. It dates things for people and bounds long waits. No lease depends on it: those use the async
/// runtime's monotonic timer.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

impl<F: Fn() -> SystemTime + Send + Sync> Clock for F {
    fn now(&self) -> Timestamp {
        self().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_with_no_zone_is_utc() {
        let cases = [
            ("2026-12-20", "2026-12-20T00:00:00Z"),
            ("2027-01-04T09:00:00+01:00", "2027-01-04T08:00:00Z"),
            ("2027-01-04T09:00-05:00", "2027-01-04T14:00:00Z"),
            ("2027-01-04 09:00", "2027-01-04T09:00:00Z"),
            ("9999-12-31T23:59-05:00", "9999-12-31T23:59:59Z"),
        ];
        for (text, expected) in cases {
            assert_eq!(Timestamp::read(text).unwrap().to_string(), expected);
        }
        for text in ["", "monday", "2027-02-30", "04/01/2027"] {
            assert!(Timestamp::read(text).is_err(), "{text}");
        }
    }
}
