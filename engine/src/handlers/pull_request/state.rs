//! `/pulumi state`. It rehearses an edit, and with `--confirm` makes the edit that a rehearsal has shown.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem,
    command::from_a_fork,
    consent::{Proposal, Yes},
    gates::PullState,
    run::{Edit, Op, Run},
};

use super::{
    asked::{Answer, RunCommand},
    deploy::{Step, Steps, claim},
    previews::MergedPull,
    round::PullRound,
};
use crate::{
    db::pull_request::Offered,
    services::{
        replies,
        state::{self, Request},
    },
};

/// Where the record keeps the rehearsal of the request's stack at `place`.
fn offer_key(request: &Request<'_>, place: usize) -> String {
    format!("state {} {place}", request.stacks[0].identity().key())
}

pub async fn obey(round: &mut PullRound<'_>, asked: &RunCommand<'_>, edit: &Edit) -> Result<Answer> {
    let MergedPull { survey, access, pull, .. } = asked.merged;
    let (wanted, stacks) =
        state::with_stacks(survey, state::one_stack(survey, &asked.command.stacks[0])?, edit.clone())?;
    let request = Request { access, wanted, stacks, key: &asked.key(), actor: asked.actor(), pull: Some(round.number) };
    let mut rehearsals = Vec::new();
    for place in 0..request.stacks.len() {
        let offered = round.record.offers.get(&offer_key(&request, place));
        rehearsals.extend(round.engine.records.run_if_any(offered.map(|offered| &offered.run)).await?);
    }
    if asked.command.confirm && request.is_shown_by(round.engine, &rehearsals).await? {
        return confirm(round, asked, &request, &rehearsals[0]).await;
    }
    let mut proposed = None;
    if pull.state == PullState::Open {
        if round.record.is_unvouched(pull) {
            bail!(from_a_fork(&pull.head));
        }
        proposed = Some(MergedPull::load(round, pull).await?.source);
    }
    let mut steps = Steps::default();
    for (place, draft) in request.rehearsals(round.engine, proposed.as_ref()).await?.into_iter().enumerate() {
        round
            .record
            .offers
            .insert(offer_key(&request, place), Offered { run: draft.run.id.clone(), reply: asked.key() });
        steps.add(request.stacks[place], Step::Run(Box::new(draft)));
    }
    steps.launch(round, asked).await
}

async fn confirm(
    round: &mut PullRound<'_>,
    asked: &RunCommand<'_>,
    request: &Request<'_>,
    rehearsal: &Run,
) -> Result<Answer> {
    let reply = &round.record.offers[&offer_key(request, 0)].reply;
    let shown_since = replies::sent_at(round.forge()?, &round.name, round.number, reply).await?;
    if !Yes::At(asked.comment.at).covers(Proposal::shown_since(shown_since)) {
        bail!(Problem::new("The rehearsal appeared after your comment", "Read it, then comment again."));
    }
    let draft = request.confirmed(round.engine, &rehearsal.id, shown_since).await?;
    // The state then fits this pull request's code, and no longer the branch's.
    if asked.merged.pull.state == PullState::Open {
        claim(round, Op::State, &request.identities()).await?;
    }
    for place in 0..request.stacks.len() {
        round.record.offers.remove(&offer_key(request, place));
    }
    let mut steps = Steps::default();
    steps.add(request.stacks[0], Step::Run(Box::new(draft)));
    steps.launch(round, asked).await
}
