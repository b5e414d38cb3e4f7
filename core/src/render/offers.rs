//! What follows the preview of a promotion, a rollback or a resume.

use crate::{
    report::Report,
    rules::policy,
    run::{Cause, Offer, Outcome, Run, Wish},
};

pub fn needs_confirm(offer: &Offer, report: &Report) -> bool {
    !offer.objections.is_empty() || report.guarded().next().is_some()
}

/// `run` is the preview, which has succeeded.
pub fn next_step(run: &Run, offer: &Offer, report: &Report) -> String {
    let id = &run.stack.id;
    if report.breaks_policy() {
        return format!("This cannot be deployed to `{id}`. {}", policy::how_to_pass(&run.settings));
    }
    let commit = run.source.head.short();
    let (deed, option) = match offer.wish {
        Wish::Promote => (format!("deploy this to `{id}`"), format!(" --sha {commit}")),
        Wish::Rollback { .. } => (format!("roll `{id}` back and pause it"), format!(" --to {commit}")),
        Wish::Redeploy => (format!("deploy this to `{id}`"), String::new()),
        Wish::Resume => (format!("end the pause of `{id}` and deploy this"), String::new()),
    };
    let command = format!("/pulumi {} {id}{option}", offer.wish.name());
    if !needs_confirm(offer, report) {
        return format!("To {deed}, comment `{command}`.");
    }
    let mut sentences = offer.objections.clone();
    if report.guarded().next().is_some() {
        sentences.push("It has guarded changes.".into());
    }
    sentences.push(format!("To {deed} anyway, comment `{command} --confirm`."));
    sentences.join(" ")
}

/// What to do after a promotion or a rollback has ended.
pub fn after_stop(run: &Run) -> Option<String> {
    let id = &run.stack.id;
    let command = match &run.cause {
        Cause::Rollback { .. } if run.reached_applying() => {
            return Some(format!("`{id}` is paused until someone comments `/pulumi resume {id}`."));
        }
        Cause::Rollback { .. } => "rollback",
        Cause::Promotion { .. } => "promote",
        Cause::Redeploy { .. } | Cause::Follow { .. } => "redeploy",
        _ => return None,
    };
    let has_new_changes = matches!(run.outcome()?, Outcome::Held | Outcome::Changed);
    has_new_changes.then(|| format!("To preview it again, comment `/pulumi {command} {id}`."))
}
