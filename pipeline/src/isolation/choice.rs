//! How a worker confines its programs, given its settings and its machine.

use stackturn_core::Problem;

use super::Support;

#[derive(Debug, Clone, Copy, Default)]
pub struct Wishes {
    /// `STACKTURN_SANDBOX`.
    pub sandbox: Option<bool>,
    pub has_run_as: bool,
}

#[derive(Debug, Clone)]
pub struct Abilities {
    pub landlock: Support,
    /// Why programs cannot get users that the worker makes by itself.
    pub obstacle_to_users: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Means {
    pub landlock: bool,
    pub users: bool,
}

pub fn choose(wishes: Wishes, machine: &Abilities) -> Result<Means, Problem> {
    if wishes.sandbox == Some(false) {
        return Ok(Means { landlock: false, users: wishes.has_run_as });
    }
    let users = wishes.has_run_as || machine.obstacle_to_users.is_none();
    let is_demanded = wishes.sandbox == Some(true);
    match (machine.landlock, &machine.obstacle_to_users) {
        (Support::Nothing, _) if is_demanded => Err(Problem::usage(
            "`STACKTURN_SANDBOX=true` cannot be enforced, because this kernel has no Landlock",
            "Use Linux 5.13 or later with Landlock on. Or remove the setting, and start the worker as root.",
        )),
        (Support::Nothing, Some(obstacle)) if !users => Err(Problem::usage(
            format!("programs cannot be confined here: this kernel has no Landlock, and {obstacle}"),
            "Use Linux 5.13 or later with Landlock on, or start the worker as root with its data and tools outside \
             root's home. If whoever can open a pull request may read all of this worker's secrets, set \
             `STACKTURN_SANDBOX=false`.",
        )),
        (Support::Nothing, _) => Ok(Means { landlock: false, users }),
        // Some package managers must move files between folders, and users alone let them.
        (Support::Files, _) if users && !is_demanded => Ok(Means { landlock: false, users }),
        _ => Ok(Means { landlock: true, users }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_get_the_strongest_means_or_the_worker_refuses() {
        let both = Some(Means { landlock: true, users: true });
        let only_landlock = Some(Means { landlock: true, users: false });
        let only_users = Some(Means { landlock: false, users: true });
        // The setting, whether there is a `STACKTURN_RUN_AS`, the kernel, and whether the worker can make users.
        let cases = [
            (None, false, Support::Sockets, true, both),
            (None, false, Support::Moves, true, both),
            (None, false, Support::Moves, false, only_landlock),
            (None, false, Support::Files, false, only_landlock),
            (None, false, Support::Files, true, only_users),
            (Some(true), false, Support::Files, true, both),
            (None, false, Support::Nothing, true, only_users),
            (None, true, Support::Nothing, false, only_users),
            (None, false, Support::Nothing, false, None),
            (Some(true), true, Support::Nothing, true, None),
            (Some(false), true, Support::Sockets, true, only_users),
            (Some(false), false, Support::Sockets, true, Some(Means { landlock: false, users: false })),
        ];
        for (sandbox, has_run_as, landlock, can_make_users, expected) in cases {
            let wishes = Wishes { sandbox, has_run_as };
            let machine = Abilities { landlock, obstacle_to_users: (!can_make_users).then(|| "it is not root".into()) };
            assert_eq!(choose(wishes, &machine).ok(), expected, "{wishes:?} {machine:?}");
        }
    }
}
