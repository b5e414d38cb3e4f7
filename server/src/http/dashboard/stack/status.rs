//! How a stack stands at this moment: its health, and all that keeps it from deploying.

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{
    Timestamp,
    freeze::Freeze,
    health::{DriftSigns, Health},
    stack_record::StackRecord,
};
use stackturn_engine::db::drift::Alert;
use stackturn_lock::Occupant;

use crate::{
    http::{
        App,
        dashboard::{
            links::Links,
            parts::{ago, freeze_term, sentence, stack_path},
        },
    },
    inventory::Inventory,
    overview,
};

#[derive(Debug)]
pub struct Status {
    pub health: Health,
    claim: Option<u64>,
    /// Who holds the lock, as a sentence's end.
    lock: Option<String>,
    pub freezes: Vec<Freeze>,
    /// For a review stack: the id of its template's record.
    template: Option<String>,
}

impl Status {
    pub async fn load(app: &App, inventory: &Inventory, id: &str, stack_record: &StackRecord) -> Result<Self> {
        let records = &app.engine.records;
        let (alert, claim, set) =
            tokio::try_join!(records.store.get::<Alert>(id), records.claim_on(stack_record), records.freezes())?;
        let lock = match overview::occupant(&app.tables, stack_record).await {
            Ok(occupant) => occupant.as_ref().map(Occupant::to_string),
            Err(_) => Some("an unknown holder, or not at all: the server cannot read the lock table".into()),
        };
        let mut freezes = inventory.stacks.get(id).and_then(|known| known.planned.clone()).unwrap_or_default();
        if stack_record.review_of().is_none() {
            freezes.extend(
                set.matchers().covering(&stack_record.repo, &stack_record.stack.id).map(|one| one.freeze.clone()),
            );
        }
        freezes.retain(|freeze| freeze.is_in_force(app.engine.clock.now()));
        let health = Health::of(stack_record, alert.as_ref().map_or(DriftSigns::default(), Alert::signs))
            .with_branch(stack_record, inventory.stacks.get(id).and_then(|known| known.behind.as_ref()));
        let template = stack_record.review_of().and_then(|number| stack_record.stack.id.template_for(number));
        let template =
            template.and_then(|template| inventory.id_of(&stack_record.repo.key(), template.as_str()).cloned());
        Ok(Self { health, claim, lock, freezes, template })
    }

    pub fn notices(&self, links: &Links, stack_record: &StackRecord, now: Timestamp) -> Markup {
        let repo = &stack_record.repo.key();
        html! {
                    @if let Some(pause) = &stack_record.pause { p.notice.warning { (sentence(&pause.sentence())) " Nothing deploys until someone resumes it." } }
                    @else if let Some(upcoming) = &stack_record.upcoming { p.notice {
                        @if let Some(commit) = &upcoming.commit { "Next is " (links.commit(repo, commit)) ". " }
                        (links.sentence(repo, &upcoming.why))
                    } }
                    @if let Some(mark) = stack_record.trouble().filter(|_| self.health != Health::Paused) { p.notice.(if self.health == Health::Held { "warning" } else { "bad" }) {
                        (links.sentence(repo, &stack_record.trouble_sentence().unwrap_or_default()))
                " " a.whole href={ "/runs/" (mark.run) } { "See the run" } " " small { (ago(now, mark.at)) }
                    } }
                    @if let Some(change) = stack_record.changed_by.as_ref().filter(|change| change.is_abandoned) {
                        p.notice.warning { "It still has the change of" (links.pulls(repo, &[change.number])) ", which was closed or unlocked." }
                    }
                                            @if let Some(stale) = &stack_record.stale { p.notice.warning { (sentence(&stale.sentence(&stack_record.stack.id))) } }
            @if let Some(open) = &stack_record.open_move { p.notice.bad { (sentence(&open.sentence())) } }
        @for freeze in &self.freezes { p.notice.cold { "Frozen: " (freeze_term(freeze)) "." } }
                    @if let Some(number) = self.claim {
                        p.notice { "It is claimed by" (links.pulls(repo, &[number])) ". Nothing else deploys until that is merged, closed or unlocked." }
                    }
                    @if let Some(holder) = &self.lock { p.notice.busy {
                        @match stack_record.queue.first().filter(|run| holder.contains(run.as_str())) {
                            Some(run) => { "A run is changing it, and has its lock. " a href={ "/runs/" (run) } { "Follow the run" } }
                            None => { "It is locked by " (sentence(holder)) "." }
                        }
                    } }
                    @if let Some(number) = stack_record.review_of() {
                        p.notice { "It is a review stack of" (links.pulls(repo, &[number])) ", and is torn down from " a href=[self.template.as_deref().map(stack_path)] { "its template's page" } "." }
                    }
                }
    }
}
