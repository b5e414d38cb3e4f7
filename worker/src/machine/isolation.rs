//! What keeps one attempt's programs from everything else on the machine.

use std::path::{Path, PathBuf};

use stackturn_pipeline::{
    isolation::{
        Sandbox, Users,
        passages::{self, Passage},
    },
    supervisor::Confinement,
};
use stackturn_workspace::Account;

pub struct Isolation {
    pub users: Option<Users>,
    pub sandbox: Option<Sandbox>,
    /// To the machine's tools, if the users can be given any.
    pub passages: Option<Vec<Passage>>,
}

impl Isolation {
    pub(super) fn is_on(&self) -> bool {
        self.users.is_some() || self.sandbox.is_some()
    }

    /// For an attempt that may write `folder` and read `shared`.
    pub(super) fn confinement(&self, user: Option<Account>, folder: &Path, shared: &Path) -> Confinement {
        let mut confinement = Confinement {
            user,
            sandbox: self.sandbox.as_ref().map(|sandbox| sandbox.rules(folder, shared)),
            passages: self.passages.clone().unwrap_or_default(),
            ..Confinement::default()
        };
        self.make_reachable(&mut confinement, &[folder.to_owned(), shared.to_owned()]);
        confinement
    }

    pub(super) fn make_reachable(&self, confinement: &mut Confinement, paths: &[PathBuf]) {
        if let Some(user) = confinement.user.filter(|_| self.passages.is_some()) {
            confinement.passages.extend(passages::to(paths, user));
        }
    }
}
