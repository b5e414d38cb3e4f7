//! Which commits a `deploy: promote` stack may take.
//!
//! A push deploys only the stacks that it affects, so stacks rarely have the very same commit. A `from` stack has
//! therefore had a commit if it has had one that gives it the same code.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    CommitSha, StackId, Timestamp,
    deploys::{self, PastDeploy},
    run::Op,
    verification::Verification,
};

/// A stack further up the chain, as far as one commit goes.
pub struct Upstream<'a> {
    pub id: &'a StackId,
    /// It is in the stack's own `from`.
    pub is_direct: bool,
    pub has_hook: bool,
    /// Newest first.
    pub deploys: &'a [PastDeploy],
    /// The commits among them that give it the same code as the one that is asked about.
    pub same_code: BTreeSet<&'a CommitSha>,
}

/// Why a commit is not eligible.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    NotDeployed(StackId),
    DeployFailed(StackId),
    VerificationFailed(StackId),
    /// The stack has got its `verify` hook since.
    NotVerified(StackId),
    RolledBack(StackId),
    Soaking(StackId, Timestamp),
    /// Something else was deployed there before the soak was over.
    LeftEarly(StackId),
}

impl Obstacle {
    pub fn sentence(&self) -> String {
        match self {
            Self::NotDeployed(id) => format!("It has not been deployed to `{id}`."),
            Self::DeployFailed(id) => format!("Its deploy to `{id}` has failed."),
            Self::VerificationFailed(id) => format!("Its verification has failed on `{id}`."),
            Self::NotVerified(id) => format!("It has not been verified on `{id}`. Run `verify` there."),
            Self::RolledBack(id) => format!("It was rolled back on `{id}`."),
            Self::Soaking(id, until) => format!("It must run on `{id}` until {until}."),
            Self::LeftEarly(id) => format!("It did not stay on `{id}` for as long as `soak` asks."),
        }
    }
}

impl Upstream<'_> {
    fn has_code(&self, deploy: &PastDeploy) -> bool {
        deploy.op == Op::Up && deploy.base.is_none() && deploy.is_whole && self.same_code.contains(&deploy.commit)
    }

    /// Its newest deploy of that code, and those before it.
    pub fn up_to_code(&self) -> Vec<&PastDeploy> {
        deploys::applied(self.deploys).into_iter().skip_while(|deploy| !self.has_code(deploy)).collect()
    }

    fn obstacle(&self, soak: Duration, now: Timestamp) -> Option<Obstacle> {
        let id = self.id.clone();
        let newest = self.up_to_code().first().copied();
        if newest.is_some_and(|newest| deploys::rolled_back(self.deploys).contains(&newest.run)) {
            return Some(Obstacle::RolledBack(id));
        }
        if !self.is_direct {
            return None;
        }
        let Some(newest) = newest else { return Some(Obstacle::NotDeployed(id)) };
        if !newest.is_live() {
            Some(Obstacle::DeployFailed(id))
        } else if Verification::has_failed(newest.verification) {
            Some(Obstacle::VerificationFailed(id))
        } else if newest.verified_since(self.has_hook).is_none() {
            Some(Obstacle::NotVerified(id))
        } else {
            self.unfinished_soak(soak, now)
        }
    }

    /// One unbroken stay must have lasted for `soak`. Deploying the same code again does not break it.
    fn unfinished_soak(&self, soak: Duration, now: Timestamp) -> Option<Obstacle> {
        let mut since: Option<Timestamp> = None;
        for deploy in deploys::applied(self.deploys).into_iter().rev() {
            let verified = deploy.verified_since(self.has_hook).filter(|_| self.has_code(deploy));
            if verified.is_none() && since.is_some_and(|since| deploy.at.since(since) >= soak) {
                return None;
            }
            since = verified.and(since.or(verified));
        }
        match since {
            Some(since) if now.since(since) >= soak => None,
            Some(since) => Some(Obstacle::Soaking(self.id.clone(), since.plus(soak))),
            None => Some(Obstacle::LeftEarly(self.id.clone())),
        }
    }
}

/// `None` if the commit is eligible. An obstacle that time will not remove comes before the soak that ends last.
pub fn obstacle(upstreams: &[Upstream], soak: Duration, now: Timestamp) -> Option<Obstacle> {
    let all = upstreams.iter().filter_map(|upstream| upstream.obstacle(soak, now));
    all.max_by_key(|obstacle| match obstacle {
        Obstacle::Soaking(_, until) => (0, *until),
        Obstacle::RolledBack(_) => (2, now),
        _ => (1, now),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploys::examples::{commit, history};

    /// For the commit `b`, five minutes after the last deploy.
    fn judged(words: &str, is_direct: bool, soak_minutes: u64) -> String {
        let deploys = history(words);
        let asked = commit('b');
        let id = "site/staging".parse().unwrap();
        let upstream = Upstream { id: &id, is_direct, has_hook: true, deploys: &deploys, same_code: [&asked].into() };
        let now = deploys[0].at.plus(Duration::from_secs(300));
        let found = obstacle(&[upstream], Duration::from_secs(soak_minutes * 60), now);
        found.map_or("eligible".into(), |found| format!("{found:?}").split('(').next().unwrap().to_owned())
    }

    #[test]
    fn the_newest_deploy_of_the_code_decides() {
        for (words, expected) in [
            ("a b", "eligible"),
            ("b c", "eligible"),
            ("b! b", "eligible"),
            ("a", "NotDeployed"),
            ("a b~", "NotDeployed"),
            ("a bx", "DeployFailed"),
            ("b b!", "VerificationFailed"),
            ("a b?", "NotVerified"),
            ("a b a<", "RolledBack"),
            ("a b c a< d", "RolledBack"),
            ("a b c b< a<", "RolledBack"),
            ("a b c b<", "eligible"),
            ("a b a< b", "eligible"),
        ] {
            assert_eq!(judged(words, true, 0), expected, "{words}");
        }
    }

    #[test]
    fn further_up_the_chain_only_a_rollback_counts() {
        assert_eq!([judged("a b!", false, 60), judged("a b a<", false, 0)], ["eligible", "RolledBack"]);
    }

    #[test]
    fn a_soak_is_one_unbroken_stay() {
        for (words, soak, expected) in [
            ("a b", 5, "eligible"),
            ("a b", 6, "Soaking"),
            ("b b b", 25, "eligible"),
            ("b c", 10, "eligible"),
            ("b c", 11, "LeftEarly"),
            ("b c~", 11, "LeftEarly"),
            ("b c b", 11, "Soaking"),
            ("b b! b", 11, "Soaking"),
            ("b b c b", 20, "eligible"),
        ] {
            assert_eq!(judged(words, true, soak), expected, "{words}, {soak}");
        }
    }
}
