//! The words for what a run does, where it is and how it ended.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Gives a field-less enum its names, for `Display` and for serde alike.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub enum $name { $($(#[$variant_doc])* #[serde(rename = $text)] $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named!(Op {
    Preview = "preview",
    Up = "up",
    Refresh = "refresh",
    Destroy = "destroy",
    Recover = "recover",
    Drift = "drift",
    /// An edit of the state.
    State = "state",
    /// The encryption of a value with the stack's key.
    Secret = "secret",
    /// Only `hooks.on_failure`, after a state change that has failed.
    Hook = "hook",
    /// Only `hooks.verify`, for the stack's last deploy.
    Verify = "verify",
});

named!(Phase {
    Queued = "queued",
    Checkout = "checkout",
    Install = "install",
    Build = "build",
    LockWait = "lock_wait",
    Preview = "preview",
    /// From here on Pulumi may change state, so the run is never repeated.
    Applying = "applying",
    Verifying = "verifying",
});

named!(Outcome {
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
    /// A newer commit took its place, or a deploy overlapped a drift check.
    Superseded = "superseded",
    /// A stack that it comes after did not deploy.
    Skipped = "skipped",
    /// Its worker was lost while Pulumi may have been changing state.
    Interrupted = "interrupted",
    /// The head, a gate or the claim no longer stood under the lock.
    Refused = "refused",
    /// The fresh preview showed changes that were not reviewed.
    Changed = "changed",
    /// It would delete or replace data, and that was not confirmed.
        Held = "held",
    /// The stack is deployed, but `hooks.verify` has failed.
    Unverified = "unverified",
});

impl Outcome {
    /// The end of a sentence about a run, as in "The deploy was cancelled".
    pub fn words(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "was cancelled",
            Self::Superseded => "gave way to a newer run",
            Self::Skipped => "was skipped",
            Self::Interrupted => "was interrupted",
            Self::Refused => "was refused",
            Self::Changed => "stopped at changes that no one had reviewed",
            Self::Held => "was held",
            Self::Unverified => "failed its verification",
        }
    }

    /// Whether Pulumi has done all that it was asked to.
    pub fn has_done_its_work(self) -> bool {
        matches!(self, Self::Succeeded | Self::Unverified)
    }
}

impl Phase {
    pub fn activity(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Checkout => "checking out",
            Self::Install => "installing",
            Self::Build => "building",
            Self::LockWait => "taking the lock",
            Self::Preview => "previewing",
            Self::Applying => "applying",
            Self::Verifying => "verifying",
        }
    }
}

impl Op {
    /// What a sentence calls such a run.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Preview => "preview",
            Self::Up => "deploy",
            Self::Refresh => "refresh",
            Self::Destroy => "destroy",
            Self::Recover => "recovery",
            Self::Drift => "drift check",
            Self::State => "state edit",
            Self::Secret => "encryption",
            Self::Hook => "failure hook",
            Self::Verify => "verification",
        }
    }

    /// Whether it takes its turn in the stack's queue, and runs under the lock.
    pub fn changes_state(self) -> bool {
        !matches!(self, Self::Preview | Self::Drift | Self::Hook | Self::Secret)
    }

    /// Whether it gets `role.up`, and the secrets that have `only: up`.
    pub fn has_deploy_credentials(self) -> bool {
        self.changes_state() || self == Self::Hook
    }
}
