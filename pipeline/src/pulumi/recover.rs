//! Settles an interrupted update. It runs under our lock, so no Pulumi of ours can still be at work.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use stackturn_core::{
    Problem,
    report::Report,
    run::{Op, Phase, RecoveryPlan},
    text::{plural, quoted},
};
use stackturn_lock::{Holder, Permit};

use super::{Pulumi, adopt::has_resource, list, succeeded};
use crate::{
    deploy::{Observer, Pass, PulumiStack},
    runner::Call,
};

fn urn(operation: &Value) -> &str {
    operation["resource"]["urn"].as_str().unwrap_or_default()
}

/// A refresh settles every pending operation but a create. With `confirm`, those are forgotten too.
fn keep_undecided(state: &mut Value, confirm: bool) {
    let mut undecided: Vec<Value> = list(state, "pending_operations").cloned().collect();
    undecided.retain(|operation| !confirm && operation["type"] == "creating");
    state["deployment"]["pending_operations"] = undecided.into();
}

impl Pulumi {
    pub(super) async fn settle(
        &self,
        plan: &RecoveryPlan,
        dead: &[Holder],
        permit: &Permit,
        observer: &dyn Observer,
    ) -> Result<(Pass, String)> {
        let locks = self.probe_lock(permit).await?;
        let mut state = self.export().await?;
        let pending = self.inspect().await?.pending;
        if locks.is_empty() && pending.is_empty() && plan.adopt.is_empty() {
            return Ok((
                Pass::Done(Default::default()),
                "No operation was pending, and Pulumi's lock was free.".into(),
            ));
        }
        for operation in &pending {
            self.runner.say(&format!("pending: {operation}"));
        }
        let clears_any_lock = if plan.is_from_form { plan.clears_lock } else { plan.confirm };
        if let Some(unknown) = locks.iter().find(|lock| !clears_any_lock && !lock.left_by(dead)) {
            let cause = format!("Pulumi's own lock is held by {unknown}, which may still be running");
            if plan.is_from_form {
                // Its form then lists the pending creates too.
                let message =
                    format!("{cause}. Make sure that it is not, then recover again and tick the box that clears it.");
                return Ok((Pass::Failed(Report { pending, ..Report::default() }), message));
            }
            let hint = "Make sure that it is not, then repeat with `--confirm`, which also forgets pending creates.";
            return Err(Problem::new(cause, hint).into());
        }
        let original = serde_json::to_vec_pretty(&state)?;
        for (urn, id) in &plan.adopt {
            state = self.adopt(&state, urn, id).await?;
        }
        keep_undecided(&mut state, plan.confirm);
        let saved = observer.save_state(None, original).await.context("cannot save a copy of the state")?;
        let mut done = vec![format!("A copy of the state is saved as {saved}.")];
        if !observer.phase(Phase::Applying).await {
            bail!("it was stopped");
        }
        if !locks.is_empty() {
            succeeded(self.run_locking(self.call(&["cancel", "--yes"]), Some(permit)).await?)?;
            done.push("Pulumi's lock was cleared.".into());
        }
        // `stack import` drops every pending operation, so it waits until each create has been decided.
        let undecided: Vec<_> = list(&state, "pending_operations").map(urn).collect();
        if undecided.is_empty() && !pending.is_empty() {
            let text = state.to_string();
            succeeded(
                self.run_locking(Call { stdin: Some(&text), ..self.call(&["stack", "import"]) }, Some(permit)).await?,
            )?;
        }
        let mut report = match self.apply(Op::Refresh, &[], None, permit).await? {
            Pass::Done(report) => report,
            other => return Ok((other, done.join(" "))),
        };
        done.push("The state was refreshed.".into());
        if !undecided.is_empty() {
            report.pending = self.inspect().await?.pending;
            let next = if plan.is_from_form {
                "Then choose Recover again, to adopt or forget each."
            } else {
                "Then repeat the command, with `--adopt URN=ID` for those that exist and `--confirm` to forget the rest."
            };
            // The form lists them, and needs no URN.
            let shown = |urn| if plan.is_from_form { stackturn_core::changes::kind_and_name(urn).1 } else { urn };
            let names: Vec<_> = undecided.iter().copied().map(shown).collect();
            done.push(format!("Pulumi had begun to create {}. Look for each in the cloud. {next}", quoted(&names)));
            return Ok((Pass::Failed(report), done.join(" ")));
        }
        let after = self.export().await?;
        for (wanted, id) in &plan.adopt {
            done.push(if has_resource(&after, wanted) {
                format!("The resource `{id}` was adopted.")
            } else {
                format!("The provider does not know `{id}`, so it was not adopted.")
            });
        }
        let forgotten = pending.iter().filter(|pending| pending.action == "creating").count() - plan.adopt.len();
        if forgotten > 0 {
            done.push(format!("The state has forgotten {}.", plural(forgotten, "pending create")));
        }
        Ok((Pass::Done(report), done.join(" ")))
    }
}
