//! Which of a pull request's stacks are previewed, and why the others wait.

use crate::{StackId, config::PreviewMode, text::plural};

/// Why a stack stays with a pull request that no longer changes it: the preview is then of the rollback.
pub const DEPLOYED_HERE: &str = "this pull request has deployed it";

pub const ASKED_FOR: &str = "it was asked for";

/// What holds for all the stacks of one head.
#[derive(Default)]
pub struct Situation {
    /// It is a fork's, and no one with write access has named the commit.
    pub untrusted_fork: bool,
    /// The affected stacks that have `preview: auto`, whatever filter a workflow has.
    pub automatic: usize,
    pub max_previews: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Preview,
    /// With the words for its row. It does not hold up the check.
    Exempt(String),
    Wait(String),
}

pub fn waits_for_command() -> String {
    "waits for `/pulumi preview`".into()
}

/// The note for a stack that a pull request has deployed and then removed, so that no rollback can be previewed.
pub fn deployed_and_dropped(stack: &StackId) -> String {
    format!("This pull request has deployed `{stack}` and no longer has it. Whatever was not destroyed is still live.")
}

/// `asked` says that someone has asked for this stack's preview at this head.
pub fn decide(mode: PreviewMode, asked: bool, situation: &Situation) -> Decision {
    if mode == PreviewMode::Never {
        Decision::Exempt("not previewed (`preview: never`)".into())
    } else if situation.untrusted_fork {
        Decision::Wait("waits for someone with write access".into())
    } else if asked {
        Decision::Preview
    } else if mode == PreviewMode::Comment {
        Decision::Wait(waits_for_command())
    } else if situation.automatic > situation.max_previews {
        Decision::Wait(format!("{} (over {})", waits_for_command(), plural(situation.max_previews, "stack")))
    } else {
        Decision::Preview
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_previewed_unless_something_makes_it_wait() {
        let usual = Situation { untrusted_fork: false, automatic: 2, max_previews: 2 };
        let crowded = Situation { automatic: 3, ..usual };
        let fork = Situation { untrusted_fork: true, ..usual };
        let wait = |words: &str| Decision::Wait(words.into());
        let cases = [
            (PreviewMode::Auto, false, &usual, Decision::Preview),
            (PreviewMode::Auto, false, &crowded, wait("waits for `/pulumi preview` (over 2 stacks)")),
            (PreviewMode::Auto, true, &crowded, Decision::Preview),
            (PreviewMode::Auto, true, &fork, wait("waits for someone with write access")),
            (PreviewMode::Comment, false, &usual, wait("waits for `/pulumi preview`")),
            (PreviewMode::Comment, true, &usual, Decision::Preview),
            (PreviewMode::Never, true, &fork, Decision::Exempt("not previewed (`preview: never`)".into())),
        ];
        for (mode, asked, situation, expected) in cases {
            assert_eq!(decide(mode, asked, situation), expected, "{mode:?}, asked: {asked}");
        }
    }
}
