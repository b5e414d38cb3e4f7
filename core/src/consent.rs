//! A person's yes covers exactly what that person was shown.
//!
//! Approvals, `--confirm`, `/pulumi approve`, releases, repairs and the dashboard's pages all ask [`Yes::covers`].

use crate::Timestamp;

/// What is about to be done.
#[derive(Debug, Clone, Copy, Default)]
pub struct Proposal<'a> {
    /// A commit, or the digest of a page.
    pub name: &'a str,
    /// From when people could read all of it. `None` if they never could.
    pub shown_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy)]
pub enum Yes<'a> {
    /// To whatever was shown at this time, as in a comment.
    At(Timestamp),
    /// To the one thing that it names, as an approval does.
    To(&'a str),
}

impl<'a> Proposal<'a> {
    pub fn named(name: &'a str) -> Self {
        Self { name, shown_since: None }
    }

    pub fn shown_since(shown_since: Option<Timestamp>) -> Self {
        Self { name: "", shown_since }
    }
}

impl Yes<'_> {
    pub fn covers(self, proposal: Proposal) -> bool {
        match self {
            Self::At(time) => proposal.shown_since.is_some_and(|since| since <= time),
            Self::To(name) => !name.is_empty() && name == proposal.name,
        }
    }
}
