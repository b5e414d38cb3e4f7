//! When a reader becomes stale, and whether it then follows its inputs by itself.

use crate::{
    Timestamp,
    config::Settings,
    stack_record::StackRecord,
    stale::{Progress, Shift, Stale},
};

/// Of each stack's changed outputs, only so many are named.
const MAX_NAMES: usize = 10;

impl StackRecord {
    /// Repeating it changes nothing.
    pub fn mark_stale(&mut self, shift: &Shift) {
        let has_read_it = self.inputs_at.is_some_and(|at| at > shift.at);
        if has_read_it || self.stale.as_ref().is_some_and(|stale| stale.by == shift.run) {
            return;
        }
        let earlier = self.stale.take();
        let since = earlier.as_ref().map_or(shift.at, |earlier| earlier.since.max(shift.at));
        let mut outputs = earlier.map(|earlier| earlier.outputs).unwrap_or_default();
        let names = outputs.entry(shift.stack.clone()).or_default();
        *names = names.union(&shift.outputs).take(MAX_NAMES).cloned().collect();
        self.stale =
            Some(Stale { by: shift.run.clone(), since, outputs, wave: shift.wave.clone(), progress: Progress::Due });
    }

    /// The whole stack is known to agree with the outputs that it reads, as they were at `at`.
    pub fn note_inputs_read(&mut self, at: Timestamp) {
        self.inputs_at = self.inputs_at.max(Some(at));
        self.stale.take_if(|stale| stale.since <= at);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reaction {
    Follow,
    /// Preview it, since it may use none of the outputs that have changed.
    Check,
    Wait(String),
    Leave(String),
}

/// For a stale stack with no run in its queue. `claim` is the pull request that has claimed it.
pub fn react(record: &StackRecord, stale: &Stale, settings: &Settings, claim: Option<u64>) -> Reaction {
    if !settings.follow {
        return Reaction::Check;
    }
    if stale.wave.contains(&StackRecord::id(&record.repo, &record.stack)) {
        return Reaction::Leave("It was not deployed again, because its own deploy caused this change.".into());
    }
    if let Some(pause) = &record.pause {
        return Reaction::Wait(pause.sentence());
    }
    if let Some(number) = claim {
        return Reaction::Wait(format!("Pull request #{number} has claimed it."));
    }
    // A deploy of its old commit would hide that.
    if record.is_behind_its_branch() || record.trouble().is_some() {
        return Reaction::Leave("It was not deployed again, because its last deploy was held or failed.".into());
    }
    Reaction::Follow
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{RunId, StackRef, run::Repo};

    fn shift(at: u64, output: &str) -> Shift {
        let outputs = [output.to_owned()].into();
        Shift {
            run: RunId::derive(&[output]),
            at: Timestamp(at),
            stack: "net/dev".parse().unwrap(),
            outputs,
            wave: BTreeSet::new(),
        }
    }

    #[test]
    fn only_a_deploy_that_began_after_the_last_change_ends_it() {
        let stack = StackRef { id: "app/dev".parse().unwrap(), dir: String::new() };
        let mut record = StackRecord::new(&Repo { url: String::new(), github: None }, &stack);
        record.mark_stale(&shift(30, "zone"));
        record.mark_stale(&shift(10, "id"));
        record.note_inputs_read(Timestamp(20));
        assert_eq!(record.stale.as_ref().unwrap().cause(), "`net/dev` has changed `id`, `zone`");
        record.note_inputs_read(Timestamp(40));
        record.mark_stale(&shift(35, "late"));
        assert_eq!(record.stale, None);
    }
}
