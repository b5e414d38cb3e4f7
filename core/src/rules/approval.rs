//! Which of a pull request's approvals count for one of its stacks.

use crate::{
    CommitSha, Timestamp,
    consent::{Proposal, Yes},
    gates::Facts,
};

/// What an approval must have been about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// The pull request's own change to the stack.
    Change,
    /// A run of a stack that the pull request does not change. The time is that from which a comment has shown it.
    Run { shown_since: Option<Timestamp> },
}

/// `same` are the commits at which the pull request's change to the stack is what it is now.
pub fn counting(facts: &Facts, same: &[&CommitSha], subject: Subject) -> Facts {
    let mut counting = Facts { approvals: Vec::new(), ..facts.clone() };
    for approval in &facts.approvals {
        let by = &approval.by;
        let yes = Yes::To(approval.commit.as_str());
        if !same.iter().any(|commit| yes.covers(Proposal::named(commit.as_str()))) {
            let commit = approval.commit.short();
            counting.uncounted =
                Some(format!("`{by}` approved `{commit}`, but the change to this stack is no longer the same."));
        } else if let Subject::Run { shown_since } = subject
            && !Yes::At(approval.at).covers(Proposal::shown_since(shown_since))
        {
            counting.uncounted = Some(format!(
                "The pull request does not change this stack, and `{by}` approved it before this run was shown."
            ));
        } else {
            counting.approvals.push(approval.clone());
        }
    }
    counting
}

pub const SHOWN_FOR_APPROVAL: &str = "Nothing was changed. The pull request does not change this stack, so this destroy needs \
                                      its own approval. Get a new approval, then repeat the command.";
