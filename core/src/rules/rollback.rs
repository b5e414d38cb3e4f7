//! Where a rollback goes, and what a paused stack may still do.

use crate::{
    Problem, StackId,
    config::{RollbackMode, Settings},
    deploys::{self, DeployCause, PastDeploy},
    run::{Cause, Run, RunKind},
    stack_record::StackRecord,
    verification::Verification,
};

/// The deploy to go back to: that of the commit which starts with `to`, or else the last verified one before the present.
/// `deploys` are newest first.
pub fn target<'a>(
    id: &StackId,
    settings: &Settings,
    deploys: &'a [PastDeploy],
    to: Option<&str>,
) -> Result<&'a PastDeploy, Problem> {
    let applied = deploys::applied(deploys);
    let see_history = format!("`stackturn history {id}` lists its deploys.");
    if let Some(to) = to {
        let mut named = applied.into_iter().filter(|deploy| deploy.is_live() && deploy.commit.as_str().starts_with(to));
        let missing = || Problem::usage(format!("`{id}` has never been deployed at `{to}`"), &see_history);
        let newest = named.next().ok_or_else(missing)?;
        if named.any(|other| other.commit != newest.commit) {
            return Err(Problem::usage(format!("several commits of `{id}` start with `{to}`"), "Give more digits."));
        }
        return Ok(newest);
    }
    let undone = deploys::rolled_back(deploys);
    let is_fit = |deploy: &&PastDeploy| {
        // Where merges deploy, a pull request's code was either merged since or given up.
        let is_lasting = deploy.base.is_none() || !settings.deploy.on_merge();
        let is_present = applied[0].has_same_source(deploy) && applied[0].is_live();
        // One from before the stack had its hook has at least not failed it.
        deploy.verified_since(false).is_some() && is_lasting && !is_present && !undone.contains(&deploy.run)
    };
    let mut earlier = applied.iter().copied().skip(1).filter(is_fit);
    let verified = earlier.clone().find(|deploy| deploy.verified_since(settings.hooks.verify.is_some()).is_some());
    verified.or(earlier.next()).ok_or_else(|| {
        Problem::new(
            format!("`{id}` has no earlier verified deploy to go back to"),
            format!("Name one with `--to`. {see_history}"),
        )
    })
}

/// The deploys that going back to `target` takes back.
pub fn undone_by<'a>(target: &PastDeploy, deploys: &'a [PastDeploy]) -> Vec<&'a PastDeploy> {
    deploys::applied(deploys).into_iter().take_while(|deploy| deploy.run != target.run).collect()
}

/// Whether the stack goes back by itself now. A rollback is never rolled back.
pub fn is_due(settings: &Settings, deploys: &[PastDeploy]) -> bool {
    let Some(present) = deploys::applied(deploys).first().copied() else { return false };
    settings.rollback == RollbackMode::Auto
        && Verification::has_failed(present.verification)
        && present.cause != DeployCause::Rollback
}

/// Why the stack's pause stops this run, if it does.
pub fn paused(run: &Run, stack_record: &StackRecord) -> Option<String> {
    let pause = stack_record.pause.as_ref()?;
    let is_stopped = match &run.kind {
        RunKind::Deploy(_) => !matches!(run.cause, Cause::Rollback { .. }),
        RunKind::Undo(_) => true,
        // After a rollback that has stopped part-way, a repair would run the code from before it.
        RunKind::Repair(repair) => {
            repair.is_automatic || stack_record.last_deploy.as_ref().is_none_or(|last| last.run != pause.run)
        }
        // These bring no code.
        RunKind::Preview
        | RunKind::CountResources
        | RunKind::FindReads
        | RunKind::DriftCheck
        | RunKind::Refresh(_)
        | RunKind::Destroy(_)
        | RunKind::DestroyAndRemove(_)
        | RunKind::RemoveIfEmpty
        | RunKind::ReviewDeploy(_)
        | RunKind::Teardown(_)
        | RunKind::Recover(_)
        | RunKind::StateEdit
        | RunKind::Edit(_)
        | RunKind::Rehearsal(_)
        | RunKind::ReaderPreview(_)
        | RunKind::Encrypt
        | RunKind::Verify { .. }
        | RunKind::FailureHook(_) => false,
    };
    is_stopped.then(|| pause.refusal(&run.stack.id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploys::examples::history;

    fn settings() -> Settings {
        let mut settings = Settings { rollback: RollbackMode::Auto, ..Settings::default() };
        settings.hooks.verify = Some("./smoke.sh".into());
        settings
    }

    #[test]
    fn it_goes_to_the_last_verified_deploy_before_the_present() {
        for (words, to, expected) in [
            ("a b c", None, "b"),
            ("a b! c!", None, "a"),
            ("a b cx", None, "b"),
            ("a b b", None, "a"),
            ("a b bx", None, "b"),
            ("a b~ c", None, "a"),
            ("a b? c", None, "a"),
            ("a? b!", None, "a"),
            ("a b c b<", None, "a"),
            ("a b a< c", None, "a"),
            ("a! b", None, "none"),
            ("a", None, "none"),
            ("a b! c", Some("bbbb"), "b"),
            ("a bx c", Some("bbbb"), "none"),
        ] {
            let deploys = history(words);
            let found = target(&"site/prod".parse().unwrap(), &settings(), &deploys, to);
            assert_eq!(found.map_or("none", |found| &found.commit.as_str()[..1]), expected, "{words}");
        }
    }

    #[test]
    fn a_rollback_is_never_rolled_back_by_itself() {
        let mut deploys = history("a b c! b!");
        assert!(is_due(&settings(), &deploys) && !is_due(&Settings::default(), &deploys));
        deploys[0].cause = DeployCause::Rollback;
        assert!(!is_due(&settings(), &deploys) && !is_due(&settings(), &history("a! b")));
    }
}
