//! Enforcing a sandbox's rules with Landlock, which needs no privileges and works in Docker.

use std::{io, os::unix::process::CommandExt, process::Command};

use anyhow::Result;
use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use stackturn_workspace::children;

use super::{Access, Rules, Support, mounts::open_without_links, seccomp};

/// Newest first.
const LEVELS: [(Support, ABI); 5] = [
    (Support::Sockets, ABI::V9),
    (Support::Signals, ABI::V6),
    (Support::Truncation, ABI::V3),
    (Support::Moves, ABI::V2),
    (Support::Files, ABI::V1),
];

/// Fails unless the kernel can enforce all of `abi`.
fn ruleset(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    ruleset.create()
}

pub fn support() -> Support {
    LEVELS.into_iter().find(|(_, abi)| ruleset(*abi).is_ok()).map_or(Support::Nothing, |(support, _)| support)
}

/// Makes `command` and all that it starts obey `rules`. The calling process must have only one thread.
#[allow(unsafe_code, reason = "the child must be confined between its fork and its exec")]
pub fn confine(command: &mut Command, rules: &Rules) -> Result<()> {
    let Some((_, abi)) = LEVELS.into_iter().find(|(support, _)| *support == rules.support) else {
        anyhow::bail!("this kernel cannot enforce the sandbox")
    };
    let mut ruleset = ruleset(abi)?;
    let filters = seccomp::filters(rules)?;
    for (path, access) in rules.grants(&children) {
        // A link's target has the access of the place where it is.
        let Ok(file) = open_without_links(&path) else { continue };
        let found = file.metadata()?;
        let mut rights = if access == Access::Write { AccessFs::from_all(abi) } else { AccessFs::from_read(abi) };
        if !found.is_dir() {
            rights &= AccessFs::from_file(abi);
        }
        ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
    }
    let mut ruleset = Some(ruleset);
    let restrict = move || {
        let status = ruleset.take().ok_or(io::ErrorKind::InvalidInput)?.restrict_self().map_err(io::Error::other)?;
        if status.ruleset != RulesetStatus::FullyEnforced {
            return Err(io::ErrorKind::Unsupported.into());
        }
        for filter in &filters {
            seccompiler::apply_filter(filter).map_err(io::Error::other)?;
        }
        // Root's powers reach past Landlock, and with no new privileges an exec cannot bring them back.
        let none = CapabilitySet::empty();
        Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
    };
    // SAFETY: the process has one thread, so the child finds no lock held.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}
