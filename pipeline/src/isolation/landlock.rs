//! Enforcing a sandbox's rules with Landlock, which needs no privileges and works in Docker.

use std::{
    fs::File,
    io,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::Command,
};

use anyhow::Result;
use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use nix::libc::{O_NOFOLLOW, O_PATH};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use stackturn_workspace::children;

use super::{Access, Rules, Support};

/// Newest first.
const LEVELS: [(Support, ABI); 3] =
    [(Support::Sockets, ABI::V9), (Support::Signals, ABI::V6), (Support::Files, ABI::V3)];

/// Fails unless the kernel can enforce all of `abi`.
fn ruleset(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    ruleset.create()
}

fn best() -> Option<(Support, ABI, RulesetCreated)> {
    LEVELS.into_iter().find_map(|(support, abi)| Some((support, abi, ruleset(abi).ok()?)))
}

pub fn support() -> Support {
    best().map_or(Support::Nothing, |(support, ..)| support)
}

/// Makes `command` and all that it starts obey `rules`. The calling process must have only one thread.
#[allow(unsafe_code, reason = "the child must be confined between its fork and its exec")]
pub fn confine(command: &mut Command, rules: &Rules) -> Result<()> {
    let Some((_, abi, mut ruleset)) = best() else { anyhow::bail!("this kernel cannot enforce the sandbox") };
    for (path, access) in rules.grants(&children) {
        let Ok(file) = File::options().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(&path) else { continue };
        let found = file.metadata()?;
        // A link's target has the access of the place where it is.
        if found.is_symlink() {
            continue;
        }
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
        // Root's powers reach past Landlock, and with no new privileges an exec cannot bring them back.
        let none = CapabilitySet::empty();
        Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
    };
    // SAFETY: the process has one thread, so the child finds no lock held.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}
