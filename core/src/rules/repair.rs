//! Whether drift is repaired, and which of it. A repair is `up --refresh` of the last deployed code, limited to the
//! resources that a check has shown.

use super::{review::list, values};
use crate::{
    Problem, StackId,
    changes::{Change, kind_and_name},
    command::{Command, Verb},
    config::{DeployMode, Settings},
    drift,
    drift::DriftState,
    gates::DEPLOY_NEVER,
    run::{Ending, Flags, Op, Options, Outcome, Repair},
};

/// After this many repairs of the same drift in a row, only a person starts another.
pub const MAX_IN_A_ROW: u32 = 3;

/// The actor of what no person has asked for.
pub const SCHEDULE: &str = "the drift schedule";

pub const NEEDS_CONFIRM: &str =
    "The remaining resources held data, and new ones would be empty. To go ahead anyway, add `--confirm`.";

/// How the stack stands, apart from its drift.
#[derive(Debug, Clone, Copy)]
pub struct Situation {
    /// The pull request that has claimed it.
    pub claim: Option<u64>,
    /// The code of its last deploy is known, and can still be read.
    pub has_deployed_code: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Schedule,
    Person {
        confirms: bool,
        /// The issue showed the drift as it is now before the command was written.
        in_time: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Repair(Repair, Box<Options>),
    Refuse(String),
    Nothing,
}

pub fn decide(state: &DriftState, settings: &Settings, situation: Situation, asker: Asker) -> Verdict {
    let is_automatic = asker == Asker::Schedule;
    let mut confirmed = Vec::new();
    if let Asker::Person { confirms, in_time } = asker {
        if !in_time && state.drift.is_some() {
            return Verdict::Refuse("The issue changed after your comment. Read it, then comment again.".into());
        }
        if confirms {
            confirmed = state.awaiting_confirm();
        }
    }
    let mut wanted = Vec::new();
    for finding in state.findings() {
        let has_given_up = is_automatic && state.repairs_of(finding) >= MAX_IN_A_ROW;
        // Someone has refreshed, and may be about to put the change into the code.
        let needs_person = has_given_up || (is_automatic && finding.is_refreshed);
        // The schedule would only be held there again, and so never repair the rest.
        let was_held = is_automatic && state.held().contains(&finding.urn);
        if !needs_person && !was_held && (!finding.needs_confirm || confirmed.contains(&finding.urn)) {
            wanted.push(finding);
        }
    }
    // A repair that stopped part-way is like any interrupted `up`: it is never rerun by itself.
    if is_automatic && (!is_automatic_for(settings) || wanted.is_empty() || state.is_hidden()) {
        return Verdict::Nothing;
    }
    if state.drift.is_none() {
        return Verdict::Refuse("No drift is known. `/pulumi drift` checks again.".into());
    }
    if let Some(why) = refusal(settings, situation, is_automatic) {
        return Verdict::Refuse(why);
    }
    if wanted.is_empty() {
        return Verdict::Refuse(NEEDS_CONFIRM.into());
    }
    let repair = Repair {
        seen: state.findings().iter().map(|finding| finding.values.clone()).collect(),
        is_automatic,
        confirmed,
        with_dependents: wanted.iter().any(|finding| finding.is_gone),
        follows_failure: state.is_hidden() || wanted.iter().any(|finding| finding.is_refreshed),
    };
    Verdict::Repair(
        repair,
        Box::new(Options {
            targets: wanted.iter().map(|finding| finding.urn.clone()).collect(),
            flags: Flags { refresh: true, ..Flags::default() },

            ..Options::default()
        }),
    )
}

pub fn is_automatic_for(settings: &Settings) -> bool {
    settings.drift.as_ref().is_some_and(|drift| drift.repair)
}

/// Asked before the run, and again under the lock.
pub fn refusal(settings: &Settings, situation: Situation, is_automatic: bool) -> Option<String> {
    if settings.deploy == DeployMode::Never {
        return Some(DEPLOY_NEVER.into());
    }
    if is_automatic && !is_automatic_for(settings) {
        return Some("It no longer has `repair: true`.".into());
    }
    if let Some(number) = situation.claim {
        return Some(format!("Pull request #{number} has claimed the stack."));
    }
    if !situation.has_deployed_code {
        return Some(
            "A repair runs the code of the last deploy, and Stackturn knows of none. Deploy the stack first.".into(),
        );
    }
    None
}

/// Its hint says why.
pub fn refused(why: String) -> Problem {
    Problem::new("Nothing was repaired", why)
}

/// For a check that has neither the code of a deploy nor that of the deploy branch.
pub fn no_code(stack: &StackId, branch: &str) -> Problem {
    Problem::usage(
        format!("No deploy of `{stack}` is known, and `{branch}` does not have the stack"),
        "Deploy it first.",
    )
}

pub fn deployed_meanwhile() -> String {
    "The stack was deployed meanwhile, so its drift is to be checked again.".into()
}

/// `changes` are those of a preview without a refresh. Any at all means that the state is not this code's, as after
/// a deploy from a laptop or a change to `config`.
pub fn undeployed(changes: &[Change]) -> Option<Ending> {
    let message = format!(
        "Nothing was changed, because the repair would also deploy changes other than the drift: {}. Deploy the stack first.",
        list(changes)
    );
    (!changes.is_empty()).then(|| Ending::new(Outcome::Refused, message))
}

/// `check` is a drift check from under the lock, and `planned` is what the repair is about to do.
pub fn changed_since_check(repair: &Repair, check: &[Change], planned: &[Change]) -> Option<Ending> {
    let mut newer = Vec::new();
    for change in check.iter().filter(|change| planned.iter().any(|planned| planned.urn == change.urn)) {
        if repair.seen.contains(&drift::values_mark(change)) {
            continue;
        }
        let name = kind_and_name(&change.urn).1;
        if change.properties.is_empty() {
            newer.push(format!("`{name}` is {}", change.op.name_as_drift()));
        }
        for property in &change.properties {
            let value = values::brief(property.new.as_ref().unwrap_or_default());
            newer.push(format!("`{}` of `{name}` is {value}", property.path));
        }
    }
    let message = format!(
        "Nothing was changed, because the resources have changed again since the last check. Now {}. Read the issue, then comment `/pulumi up` there.",
        list(&newer)
    );
    (!newer.is_empty()).then(|| Ending::new(Outcome::Changed, message))
}

/// What a drift issue can be told.
#[derive(Debug, PartialEq, Eq)]
pub enum IssueCommand {
    Help,
    Check,
    Repair,
}

pub const ISSUE_HELP: &str = "\
| Command | Does |
|---|---|
| `/pulumi drift` | checks the stack again |
| `/pulumi up` | repairs the drift shown; `--confirm` also re-creates what held data |";

pub fn issue_command(command: &Command, stack: &StackId) -> Result<IssueCommand, Problem> {
    let hint = "Here, comment `/pulumi drift`, `/pulumi up` or `/pulumi up --confirm`.";
    let meant = match command.verb {
        Verb::Help => return Ok(IssueCommand::Help),
        Verb::Run(Op::Drift) => IssueCommand::Check,
        Verb::Run(Op::Up) => IssueCommand::Repair,
        other => return Err(Problem::usage(format!("`/pulumi {}` is for pull requests", other.name()), hint)),
    };
    if command.select(&[stack], |stack| stack).is_err() {
        return Err(Problem::usage(format!("This issue is only about `{stack}`"), hint));
    }
    // A repair refreshes in any case.
    let other_flags = Flags { refresh: false, ..command.flags.clone() };
    if !command.targets.is_empty() || !other_flags.is_empty() || command.sha.is_some() {
        return Err(Problem::usage("A command on a drift issue takes no option but `--confirm`", hint));
    }
    Ok(meant)
}

/// The part of a check's drift that a repair with the `planned` changes puts back, as a diff.
pub fn overwritten(mut check: crate::report::Report, planned: &[Change]) -> String {
    const ROOM: usize = 20_000;
    check.changes.retain(|found| planned.iter().any(|change| change.urn == found.urn));
    crate::diff::diff_within(&check, ROOM)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        changes::kind_and_name,
        drift::tests::{check, repair},
        rules::examples::settings,
    };

    const FREE: Situation = Situation { claim: None, has_deployed_code: true };
    const PERSON: Asker = Asker::Person { confirms: false, in_time: true };
    const AUTOMATIC: &str = "drift: {repair: true}";

    fn words(state: &DriftState, rule: &str, situation: Situation, asker: Asker) -> String {
        match decide(state, &settings(rule), situation, asker) {
            Verdict::Repair(_, options) => {
                options.targets.iter().map(|urn| kind_and_name(urn).1).collect::<Vec<_>>().join(" ")
            }
            Verdict::Refuse(why) => why,
            Verdict::Nothing => "nothing".into(),
        }
    }

    #[test]
    fn a_repair_covers_what_may_be_put_back() {
        let confirming = |in_time| Asker::Person { confirms: true, in_time };
        let never = "deploy: never, drift: {repair: true}";
        let claimed = Situation { claim: Some(7), ..FREE };
        let unknown = Situation { has_deployed_code: false, ..FREE };
        let cases: [(&[&str], _, _, _, _); 12] = [
            (&["web"], "drift: {}", FREE, Asker::Schedule, "nothing"),
            (&["web"], "drift: {}", FREE, PERSON, "web"),
            (&["db", "web"], AUTOMATIC, FREE, Asker::Schedule, "web"),
            (&["db", "web"], AUTOMATIC, FREE, PERSON, "web"),
            (&["db", "web"], AUTOMATIC, FREE, confirming(true), "db web"),
            (&["db"], AUTOMATIC, FREE, Asker::Schedule, "nothing"),
            (&["db"], AUTOMATIC, FREE, PERSON, NEEDS_CONFIRM),
            (&["db"], AUTOMATIC, FREE, confirming(false), "The issue changed after your comment."),
            (&[], AUTOMATIC, FREE, PERSON, "No drift is known."),
            (&["web"], never, FREE, Asker::Schedule, "It has `deploy: never`, so it is only ever previewed."),
            (&["web"], AUTOMATIC, claimed, PERSON, "Pull request #7 has claimed the stack."),
            (&["web"], AUTOMATIC, unknown, PERSON, "A repair runs the code of the last deploy"),
        ];
        for (names, rule, situation, asker, expected) in cases {
            let mut state = DriftState::default();
            check(&mut state, names, "first");
            let found = words(&state, rule, situation, asker);
            assert!(found.starts_with(expected), "{names:?} {rule} {asker:?}: {found}");
        }
    }

    #[test]
    fn the_same_drift_is_repaired_three_times_in_a_row() {
        let mut state = DriftState::default();
        for _ in 0..MAX_IN_A_ROW {
            check(&mut state, &["web"], "first");
            assert_eq!(words(&state, AUTOMATIC, FREE, Asker::Schedule), "web");
            repair(&mut state, Outcome::Succeeded);
            check(&mut state, &[], "first");
        }
        check(&mut state, &["other", "web"], "first");
        assert_eq!(words(&state, AUTOMATIC, FREE, Asker::Schedule), "other");
        assert_eq!(words(&state, AUTOMATIC, FREE, PERSON), "other web");
        check(&mut state, &[], "first");
        check(&mut state, &["web"], "first");
        assert_eq!(words(&state, AUTOMATIC, FREE, Asker::Schedule), "web");
    }

    #[test]
    fn a_repair_that_stopped_part_way_is_repeated_only_by_a_person() {
        let mut state = DriftState::default();
        check(&mut state, &["web"], "first");
        repair(&mut state, Outcome::Interrupted);
        check(&mut state, &[], "first");
        assert_eq!(words(&state, AUTOMATIC, FREE, Asker::Schedule), "nothing");
        assert_eq!(words(&state, AUTOMATIC, FREE, PERSON), "web");
    }
}
