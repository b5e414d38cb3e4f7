//! What each operation's page says before anything is done.

use std::collections::BTreeSet;

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{
    Timestamp,
    changes::kind_and_name,
    deploys::PastDeploy,
    drift::DriftState,
    render::offers,
    report::{LeftBecause, Report},
    run::{Cause, Outcome, Phase, Run, State, Wish},
    stack_record::StackRecord,
    verification::Verification,
};
use stackturn_engine::{context::Engine, services::release::Stopped};
use stackturn_lock::Occupant;

use super::{
    diff,
    links::Links,
    parts::{ago, freeze_term, name, run_badge, sentence, span},
};
use crate::{
    operations::{Holds, Kind, Operation, Preview, Recovery, What},
    review_stacks::ReviewStackView,
};

pub fn verb(operation: &Operation) -> &'static str {
    match &operation.what {
        What::Cancel(_) => "Cancel",
        What::Release(stopped) if stopped.is_held() => "Deploy anyway",
        What::Release(stopped) if stopped.run.waits_for_freeze() => "Deploy now",
        What::Release(_) => "Deploy again",
        What::Recover(_) => "Recover",
        What::Repair(_) => "Repair",
        What::Check => "Check for drift",
        What::Promote => "Preview the promotion",
        What::Rollback(_) => "Preview a rollback",
        What::Resume(_) => "Resume",
        What::Verify => "Verify again",
        What::Redeploy => "Redeploy",
        What::Encrypt => "Encrypt a secret",
        What::Accept(_) => "Deploy this",
        What::Unlock(_) => "Unlock",
        What::Freeze => "Freeze",
        What::Unfreeze(_) => "Lift the freeze",
        What::Review(_) if operation.kind == Kind::Teardown => "Tear down",
        What::Review(_) => "Forget",
    }
}

pub fn subject(operation: &Operation) -> String {
    match &operation.what {
        What::Cancel(run) => format!("{} of {}", run.op().noun(), run.stack.id),
        What::Review(view) => view.stack.clone(),
        _ => operation.stack_record.stack.id.to_string(),
    }
}

pub async fn explain(engine: &Engine, operation: &Operation) -> Result<Markup> {
    let repo = operation.stack_record.repo.key();
    let links = Links::load(engine, vec![repo.clone()]).await?;
    Ok(match &operation.what {
        What::Cancel(run) => html! { p { "This stops " (run_link(run)) } (stop_warning(run)) },
        What::Release(stopped) => release(&links, &repo, stopped),
        What::Recover(recovery) => recover(recovery),
        What::Repair(state) => {
            let id = StackRecord::id(&operation.stack_record.repo, &operation.stack_record.stack);
            let record: Option<stackturn_engine::db::drift::DriftRecord> = engine.records.store.get(&id).await?;
            repair(state, record.and_then(|record| record.checked), engine.clock.now())
        }
        What::Check => html! { p { "This compares the real resources with the state, and changes nothing." } },
        What::Promote => html! {
            p { "This previews the newest commit that is ready to be promoted, and lists the pull requests that it brings. You can then deploy it from the preview's page." }
        },
        What::Rollback(earlier) => rollback(earlier),
        What::Resume(pause) => html! {
            p { (sentence(&pause.sentence())) }
            p { "If the end of the pause would deploy something, you get a preview of that first. Otherwise the pause ends now." }
        },
        What::Verify => {
            html! { p { "This runs the stack's " code { "verify" } " hook for its last deploy, and deploys nothing." } }
        }
        What::Redeploy => html! {
            p { "This previews the deployed commit with the present values of the stack's " code { "secrets" } ". You can then deploy it from the preview's page." }
        },
        What::Encrypt => html! {
            p { "A worker encrypts the value with the stack's own key, and you get the line for the stack file. Nothing here can decrypt it again." }
            label { "Value" textarea name="value" required rows="3" autocomplete="off" spellcheck="false" {} }
        },
        What::Accept(offered) => accept(&offered.0, &offered.1),
        What::Unlock(holds) => unlock(&links, &repo, holds),
        What::Freeze => html! {
            p { "Nothing can deploy, refresh or destroy the stack while it is frozen, and merges wait. A deploy that has begun goes on." }
            (freeze_fields())
        },
        What::Unfreeze(set) => html! {
            p { strong { (set.by) } " has frozen it: " (freeze_term(&set.freeze)) "." }
            p { "A merge that has been waiting deploys at once, unless another freeze covers the stack." }
        },
        What::Review(view) => review(&links, operation.kind, view),
    })
}

/// What the operation would deploy, where that takes a preview.
pub fn previewed(operation: &Operation, preview: &Preview) -> Markup {
    let link = |run: &Run, text: &str| html! { a href={ "/runs/" (run.id) } { (text) } };
    html! { @match preview {
        Preview::NotNeeded => {}
        Preview::Needed(source) => p.notice {
            "That would deploy " code { (source.head.short()) } ". Preview it first. Nothing changes until you confirm it afterwards."
        },
        Preview::Running(run) => p.notice.busy role="status" { (link(run, "The preview")) " is running. Its result will appear here." },
        Preview::Ended(run, _) if run.outcome() != Some(Outcome::Succeeded) => p.notice.bad {
            "It is not known what this would change, because " (link(run, "the preview")) " did not succeed. "
            (sentence(run.detail().unwrap_or_default()))
        },
        Preview::Ended(run, report) if !report.has_changes() => p.notice.good { (link(run, "The preview")) " shows that no resource would change." },
        Preview::Ended(_, report) => {
            (diff::changes("What will be deployed", report))
            @if report.guarded().next().is_some() {
                @if operation.kind == Kind::Release { (tick(LOSE_DATA, true)) }
                @else { p.notice.warning { "That would lose data, so the deploy will be held until someone confirms it." } }
            }
        }
    } }
}

const LOSE_DATA: &str = "Delete or replace the resources that hold data, as shown above.";

pub fn freeze_fields() -> Markup {
    html! {
        label { "Reason" input name="reason" required maxlength="300"; }
        label { "Until (UTC; leave it empty to lift it by hand)" input type="datetime-local" name="until"; }
    }
}

fn tick(text: &str, is_required: bool) -> Markup {
    html! { label.tick { input type="checkbox" name="confirm" required[is_required]; span { (text) } } }
}

fn run_link(run: &Run) -> Markup {
    html! { a href={ "/runs/" (run.id) } { (sentence(&run.label())) } ". " (run_badge(run)) }
}

fn stop_warning(run: &Run) -> Markup {
    let State::Running(attempt) = &run.state else {
        return html! { p { "No worker has it yet, so it ends at once." } };
    };
    html! {
        @if !run.op().changes_state() {
            p { "It changes nothing, so it is safe to stop." }
        } @else { p.notice.warning {
            @if attempt.phase == Phase::Applying { "Pulumi is changing the stack. It finishes " }
            @else { "Nothing has been changed yet. If Pulumi has begun by then, it finishes " }
            "the steps in flight and starts no more, so the stack may be left partly deployed. If those steps take longer than "
            strong.whole { (attempt.grace.map_or("its worker allows".into(), span)) }
            ", Pulumi is killed, and the stack then needs recovery."
        } }
    }
}

fn unlock(links: &Links, repo: &str, holds: &Holds) -> Markup {
    html! {
        @if let Some(number) = holds.claim { p {
            "Pull request" (links.pulls(repo, &[number])) " has claimed the stack. This ends its claim, so that others can deploy, and tells it that you did so. "
            "A stack that deploys on merge then gets its branch again, which takes the pull request's change back."
        } }
        @if let Some(run) = holds.locking_run() {
            p { "A deploy has the lock, and will be stopped: " (run_link(run)) }
            (stop_warning(run))
        } @else {
            @if let Some(holder) = &holds.lease { p.notice.warning {
                "The lock is held by " (sentence(&Occupant::Lease(holder.clone()).to_string())) ". "
                "Its lease is revoked. If Pulumi is running there, it is stopped within seconds, and the stack may then need recovery."
            } }
            @if let Some(run) = &holds.run { p { "Next in line is " (run_link(run)) } }
        }
    }
}

fn release(links: &Links, repo: &str, stopped: &Stopped) -> Markup {
    let run = &stopped.run;
    html! {
        p {
            "This deploys " (links.commit(repo, &run.source.head))
            @if run.kind.is_undo() { " in your name, which takes back what" (links.pulls(repo, &run.pulls)) " has deployed." }
            @else { (links.pulls(repo, &run.pulls)) " in your name." }
        }
        p.notice.warning {
            a href={ "/runs/" (run.id) } { "The last attempt" } " " (run.outcome().map_or("has not started", Outcome::words)) ". "
            (links.sentence(repo, &run.explanation().unwrap_or_default()))
        }
        @if stopped.shows_its_changes() { (diff::changes("What will be deployed", &stopped.report)) }
        @if stopped.loses_data() { (tick(LOSE_DATA, true)) }
    }
}

fn rollback(earlier: &[PastDeploy]) -> Markup {
    html! {
        p { "This previews the way back. You can then deploy it from the preview's page, which pauses the stack." }
        label { "Go back to" select name="commit" {
            option value="" { "the last verified deploy before the present" }
            @for deploy in earlier {
                option value=(deploy.commit) { (deploy.commit.short()) ", " (deploy.at) ", " (Verification::words(deploy.verification)) }
            }
        } }
        label { "Reason" input name="reason" required maxlength="200"; }
    }
}

fn accept(preview: &Run, report: &Report) -> Markup {
    let Cause::Offer(offer) = &preview.cause else { return html! {} };
    html! {
        p { "This deploys " (sentence(&preview.reason)) " in your name. It stops if a fresh preview shows more than this." }
        @match offer.wish {
            Wish::Promote | Wish::Redeploy => {}
            Wish::Rollback { .. } => p { "The stack is then paused until someone resumes it. Going back restores no data." },
            Wish::Resume => p { "The pause ends." },
        }
        @for objection in &offer.objections { p.notice.warning { (sentence(objection)) } }
        @if report.has_changes() { (diff::changes("Changes", report)) } @else { p { "It changes no resource." } }
        @if offers::needs_confirm(offer, report) { (tick("Go ahead despite the guarded changes and the warnings above.", true)) }
    }
}

fn recover(recovery: &Recovery) -> Markup {
    let creates = recovery.pending_creates();
    html! {
        p { "This saves a copy of the state, clears the Pulumi lock that a lost worker has left, and refreshes. It deploys nothing." }
        @if creates.is_empty() {
            p { "If it finds a create that was begun and never finished, it stops and lists that. You then choose here whether to adopt or forget it." }
        } @else {
            p { "These creates were begun and never finished. Look for each in the cloud." }
        }
        @for (index, urn) in creates.iter().enumerate() {
            @let (kind, title) = kind_and_name(urn);
            fieldset {
                legend title=(urn) { strong { (name(title)) } " " small { (name(kind)) } }
                label.tick { input type="radio" name={ "pending-" (index) } value="adopt" required; span { "It exists. Adopt it." } }
                label.inset { "Its id in the cloud" input name={ "id-" (index) }; }
                label.tick { input type="radio" name={ "pending-" (index) } value="forget"; span { "It does not exist. Forget it, so that the next deploy creates it." } }
            }
        }
        (tick("Clear Pulumi's own lock even if it is not known who took it. I have made sure that no Pulumi is running on this stack.", false))
    }
}

fn repair(state: &DriftState, checked: Option<Timestamp>, now: Timestamp) -> Markup {
    let held = state.awaiting_confirm();
    html! {
        p { "This puts the resources below back as the last deploy left them. It deploys no new code." }
        @if let Some(checked) = checked { p { "They were checked " (ago(now, checked)) ". If one has changed again since, the repair stops and changes nothing." } }
        @if let Some(drift) = &state.drift { (diff::lines(&drift.diff)) }
        @if !held.is_empty() {
            p { "These resources held data. They are left out unless you tick the box, because new ones would be empty:" }
            ul { @for urn in &held { li { code { (name(urn)) } } } }
            (tick("Create them again, without their data.", false))
        }
    }
}

fn effect_of_confirming(why: LeftBecause) -> Option<&'static str> {
    match why {
        LeftBecause::Protected => Some("Also delete protected resources."),
        LeftBecause::Imported => Some("Leave the imported resources as they are, and delete the rest."),
        LeftBecause::Pending => Some("Forget the resources that an interrupted deploy may have created."),
        LeftBecause::Undeleted | LeftBecause::Retained => None,
    }
}

fn review(links: &Links, kind: Kind, view: &ReviewStackView) -> Markup {
    html! {
        @if kind == Kind::Teardown { p {
            "This deletes the review stack of" (links.pulls(&view.repo, &[view.pull])) " and its resources. "
            (sentence("It stays down until someone comments `/pulumi review up`."))
        } } @else {
            p { "Stackturn stops listing what is left of this review stack, and will not delete it." }
        }
        @if let Some(error) = &view.error { p.notice.bad { (sentence(error)) } }
        ul { @for leftover in &view.leftovers { li { code { (name(&leftover.urn)) } (leftover.why.suffix()) } } }
        @if view.error.is_some() {
            @if kind == Kind::Teardown {
                @let effects: BTreeSet<_> = view.leftovers.iter().filter_map(|leftover| effect_of_confirming(leftover.why)).collect();
                @if !effects.is_empty() { (tick(&Vec::from_iter(effects).join(" "), false)) }
            }
            @else { (tick("I will delete the stack and its resources myself.", true)) }
        }
    }
}
