//! How many rules and globs one file may have. Each glob is compiled, which takes far more memory than its text.

use std::collections::BTreeSet;

use super::raw::File;
use crate::Problem;

const MAX_RULES: usize = 5000;
const MAX_GLOBS: usize = 10_000;
const MAX_GLOB_BYTES: usize = 250_000;

/// Every glob that a rule is compiled from, and each of the others once.
fn globs(file: &File) -> Vec<&String> {
    let mut compiled: Vec<&String> = file.ignore.iter().flatten().collect();
    let mut others = BTreeSet::new();
    for rule in file.stacks.iter().flatten() {
        compiled.extend(rule.stack.iter().chain(&rule.pattern));
        let ignored_drift = rule.drift.as_ref().and_then(|drift| drift.ignore.as_ref());
        for list in [rule.after.as_ref(), rule.paths.as_ref(), rule.guard.as_ref(), ignored_drift] {
            others.extend(list.into_iter().flatten());
        }
    }
    compiled.extend(others);
    compiled
}

pub(super) fn check(path: &str, file: &File) -> Result<(), Problem> {
    let globs = globs(file);
    let excess = if file.stacks.as_ref().is_some_and(|rules| rules.len() > MAX_RULES) {
        format!("{MAX_RULES} rules")
    } else if globs.len() > MAX_GLOBS {
        format!("{MAX_GLOBS} globs")
    } else if globs.iter().map(|glob| glob.len()).sum::<usize>() > MAX_GLOB_BYTES {
        format!("{} kB of globs", MAX_GLOB_BYTES / 1000)
    } else {
        return Ok(());
    };
    Err(Problem::usage(format!("`{path}` has more than {excess}"), "Use fewer and shorter ones, such as `*/prod`."))
}
