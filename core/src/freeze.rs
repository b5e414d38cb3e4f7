//! Times in which a stack's state may not change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Problem, Timestamp,
    text::{one_line, quoted},
};

const MAX_REASON: usize = 300;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    pub from: Option<Timestamp>,
    /// With none, it lasts until it is lifted.
    pub until: Option<Timestamp>,
    pub reason: String,
    /// The logins and teams that may change the stack anyway.
    pub except: Vec<String>,
}

impl Freeze {
    pub fn new(
        from: Option<Timestamp>,
        until: Option<Timestamp>,
        reason: &str,
        except: Vec<String>,
    ) -> Result<Self, Problem> {
        // Our sentences use backticks to mark names.
        let reason = one_line(reason).replace('`', "'").trim().trim_end_matches('.').to_owned();
        if reason.is_empty() || reason.chars().count() > MAX_REASON {
            let hint = format!("Whoever it stops will read that. Keep it to {MAX_REASON} characters.");
            return Err(Problem::usage("a freeze needs a short reason", hint));
        }
        if let (Some(from), Some(until)) = (from, until)
            && until <= from
        {
            let cause = format!("the freeze would end at {until}, which is not after its start");
            return Err(Problem::usage(
                cause,
                "A date means that day's first moment, so name the day after the last one.",
            ));
        }
        Ok(Self { from, until, reason, except })
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now) && !self.is_over(now)
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// As in `until 2027-01-04T08:00:00Z (holidays)`.
    pub fn term(&self) -> String {
        match self.until {
            Some(until) => format!("until {until} ({})", self.reason),
            None => format!("until further notice ({})", self.reason),
        }
    }

    /// Its term, and who is excepted.
    pub fn extent(&self) -> String {
        if self.except.is_empty() {
            return self.term();
        }
        format!("{}, except for {}", self.term(), quoted(&self.except))
    }

    pub fn refusal(&self) -> String {
        format!("It is frozen {}.", self.extent())
    }

    /// What a merge deploy is waiting for.
    pub fn wait(&self) -> String {
        format!("for a freeze that lasts {}", self.term())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Config,
        gates::Person,
        rules::{examples::settings, freeze::binding},
    };

    #[test]
    fn the_freeze_that_ends_last_binds_all_but_its_exceptions() {
        let windows = "freeze: [
            {from: 2026-12-20, until: '2027-01-04T09:00:00+01:00', reason: holidays, except: ['@acme/oncall']},
            {from: 2026-12-24, until: 2026-12-26, reason: christmas}]";
        let freezes = settings(windows).freeze;
        let oncall = Person { login: "lead".into(), teams: vec!["acme/oncall".into()], ..Person::default() };
        let cases = [
            ("2026-12-19T23:59:59", None, None),
            ("2026-12-20", None, Some("holidays")),
            ("2026-12-20", Some(&Person::default()), Some("holidays")),
            ("2026-12-20", Some(&oncall), None),
            ("2026-12-25", None, Some("holidays")),
            ("2026-12-25", Some(&oncall), Some("christmas")),
            ("2027-01-04T07:59:59", None, Some("holidays")),
            ("2027-01-04T08:00", None, None),
        ];
        for (now, actor, expected) in cases {
            let found = binding(&freezes, Timestamp::read(now).unwrap(), actor);
            assert_eq!(found.map(|freeze| freeze.reason.as_str()), expected, "{now} {actor:?}");
        }
    }

    #[test]
    fn a_reason_is_measured_in_characters() {
        assert!(Freeze::new(None, None, &"凍".repeat(MAX_REASON), Vec::new()).is_ok());
        assert!(Freeze::new(None, None, &"x".repeat(MAX_REASON + 1), Vec::new()).is_err());
    }

    #[test]
    fn a_freeze_that_could_never_hold_is_an_error() {
        for (freeze, expected) in [
            ("[{from: 2026-12-20, until: 2026-12-20, reason: x}]", "the day after"),
            ("[{until: tomorrow, reason: x}]", "is not a time"),
            ("[{until: 2026-12-20, reason: ' '}]", "needs a short reason"),
            ("null", "value"),
        ] {
            let problem = Config::parse("stackturn.yaml", &format!("stacks: [{{match: '*', freeze: {freeze}}}]"));
            let text = problem.unwrap_err().sentence();
            assert!(text.contains(expected), "{text}");
        }
    }
}
