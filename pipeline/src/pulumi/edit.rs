//! Edits of the state. Pulumi's own commands make each on a copy, and the result is then imported. On the real state
//! they would go ahead without a question, and a move would write both stacks in a step that no one could finish.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde_json::{Value, json};
use stackturn_core::{
    Problem, StackId,
    report::Report,
    run::{Edit, StackEdit},
    stack_file::{Encrypted, SCRATCH_KEY},
    state::{
        self, EditReport, Effect,
        renames::{self, Rename},
    },
    yaml,
};
use stackturn_lock::Permit;

use super::{Pulumi, copy::name_in_folder, list, state::summary, succeeded};
use crate::{
    deploy::{Edited, Editor, Pass, StateFile},
    runner::{Call, words},
};

impl Pulumi {
    /// `pulumi ARGUMENTS` for this stack, or for `other` on the same backend.
    async fn call_for<'a>(&'a self, other: Option<&StackId>, arguments: &[&str]) -> Result<Call<'a>> {
        let mut call = self.call(arguments);
        if let Some(other) = other {
            call.command.push(format!("--stack={}/{other}", self.organisation().await?));
        }
        Ok(call)
    }

    /// `pulumi state VERB -- ARGUMENTS`.
    async fn state_command(&self, verb: &str, arguments: &[&str]) -> Result<()> {
        let mut call = self.call(&["state", verb, "--yes"]);
        call.command.push("--".into());
        call.command.extend(arguments.iter().map(|word| (*word).to_owned()));
        succeeded(self.runner.run(call).await?).map(drop)
    }

    /// The states of the destination and of the source after a move.
    async fn moved(
        &self,
        from: (&StackId, &Value),
        to: (&StackId, &Value),
        names: &[String],
    ) -> Result<(Value, Value)> {
        let urns = state::resolve(from.1, from.0, names)?;
        let mut copy = self.on_copy(from.0, &[from, to]).await?;
        let source = std::mem::take(&mut copy.stack);
        let mut call =
            copy.call(&["state", "move", "--yes", "--source", &source, "--dest", &name_in_folder(to.0), "--"]);
        call.command.extend(urns);
        if let Err(error) = succeeded(copy.runner.run(call).await?) {
            let hint = "A move needs each stack's credentials to open both states, and no resource of the same name in the destination.";
            bail!(Problem::new(format!("Pulumi has refused the move: {error}"), hint));
        }
        copy.stack = source;
        Ok((copy.state(Some(to.0)).await?, copy.state(None).await?))
    }

    /// The state after any edit but a move.
    async fn edited(&self, wanted: &StackEdit, before: &Value, snapshot: Option<&str>) -> Result<Value> {
        let urns = state::resolve(before, &wanted.stack, wanted.edit.resources())?;
        let copy = self.on_copy(&wanted.stack, &[(&wanted.stack, before)]).await?;
        if let Some(snapshot) = snapshot {
            succeeded(copy.runner.run(Call { stdin: Some(snapshot), ..copy.call(&["stack", "import"]) }).await?)?;
        }
        for urn in &urns {
            match &wanted.edit {
                Edit::Rename { name, .. } => copy.state_command("rename", &[urn, name]).await?,
                edit => copy.state_command(edit.verb(), &[urn]).await?,
            }
        }
        copy.state(None).await
    }

    /// Has Pulumi encrypt `value` in a copy of the stack file.
    pub(crate) async fn encrypt(&mut self, file: &str, value: &str) -> Result<()> {
        self.copy_config(file).await?;
        self.set_value(&["--secret"], SCRATCH_KEY, value, true).await?;
        let command = words(["cat", self.config_file.as_deref().context("the stack file has no copy")?]);
        let copy = succeeded(self.runner.run(Call { command, capture: true, ..Call::default() }).await?)?;
        self.encrypted = Some(Encrypted::read(file, &yaml::decode_text(&copy))?);
        Ok(())
    }
}

fn refuse_pending(id: &StackId, state: &Value) -> Result<(), Problem> {
    if list(state, "pending_operations").next().is_some() {
        let cause = format!("`{id}` has pending operations, which an edit would drop");
        return Err(Problem::new(cause, "Wait for its update to end, or run `recover` on it."));
    }
    Ok(())
}

#[async_trait]
impl Editor for Pulumi {
    async fn state(&self, other: Option<&StackId>) -> Result<Value> {
        let call = self.call_for(other, &["stack", "export"]).await?;
        Ok(serde_json::from_slice(&succeeded(self.runner.run(call).await?)?)?)
    }

    async fn try_edit(&self, own: &StackId, wanted: &StackEdit, snapshot: Option<&str>) -> Result<Edited> {
        let read = async |id: &StackId| {
            let state = self.state(Some(id).filter(|id| *id != own)).await?;
            refuse_pending(id, &state)?;
            anyhow::Ok(state)
        };
        let id = wanted.stack.clone();
        let before = read(&id).await?;
        let mut files = Vec::new();
        if let Some(to) = wanted.destination() {
            let there = read(&to).await?;
            let (arrived, after) = self.moved((&id, &before), (&to, &there), wanted.edit.resources()).await?;
            files.push(StateFile { id: to, before: there, after: arrived });
            files.push(StateFile { id, before, after });
        } else {
            let after = self.edited(wanted, &before, snapshot).await?;
            files.push(StateFile { id, before, after });
        }
        let removal = match wanted.edit {
            Edit::Rename { .. } | Edit::Move { .. } => Effect::Relocated,
            Edit::Restore { .. } => Effect::CreatedSince,
            _ => Effect::Forgotten,
        };
        let redactor = self.runner.redactor.borrow();
        let mut report = EditReport::default();
        for file in files.iter_mut().rev() {
            state::mark_as_adopted(&file.before, &mut file.after);
            report.steps.extend(state::steps(&file.id, &file.before, &file.after, removal));
            report.states.extend(summary(&file.before, &redactor).digest);
        }
        for step in &mut report.steps {
            step.urn = redactor.urn(&step.urn);
        }
        // A snapshot may differ in nothing but its secrets.
        if report.steps.is_empty() && snapshot.is_none() {
            bail!(Problem::new("that edit would change nothing", "The state is already as you ask."));
        }
        Ok(Edited { files, report })
    }

    async fn rest_of_move(&self, wanted: &StackEdit) -> Result<Option<Value>> {
        let to = wanted.destination().context("that is no move")?;
        let source = self.state(None).await?;
        if !state::has_any(&source, wanted.edit.resources()) {
            return Ok(None);
        }
        let there = self.state(Some(&to)).await?;
        let mut emptied = there.clone();
        emptied["deployment"]["resources"] = json!([]);
        let (moved, rest) = self.moved((&wanted.stack, &source), (&to, &emptied), wanted.edit.resources()).await?;
        Ok(state::includes(&there, &moved).then_some(rest))
    }

    async fn preview_on(&self, own: &StackId, states: &[(&StackId, &Value)]) -> Result<Pass> {
        let copy = self.on_copy(own, states).await?;
        let mut known = Vec::new();
        for (_, state) in states.iter().filter(|(id, _)| *id == own) {
            known.extend(summary(state, &self.runner.redactor.borrow()).references);
        }
        copy.preview_on_folder(known).await
    }

    async fn find_renames(&self, own: &StackId, report: &Report) -> Result<Vec<Rename>> {
        if !renames::are_possible(&report.changes) {
            return Ok(Vec::new());
        }
        let mut state = self.state(None).await?;
        let twins = renames::twins(&report.changes, &state);
        if twins.is_empty() {
            return Ok(Vec::new());
        }
        for (old, new) in &twins {
            renames::apply_alias(&mut state, old, new, &report.parents);
        }
        self.runner
            .say("This may be a rename, so it is previewed again on a copy of the state that has the new names.");
        let Pass::Done(rehearsed) = self.preview_on(own, &[(own, &state)]).await? else { return Ok(Vec::new()) };
        let kept = twins.into_iter().filter(|(_, new)| renames::is_kept(new, &rehearsed.changes));
        Ok(kept.map(|(old, new)| Rename { old, new, runtime: self.runtime.clone() }).collect())
    }

    async fn write(&self, other: Option<&StackId>, state: &Value, permit: &Permit) -> Result<()> {
        let text = state.to_string();
        let call = Call { stdin: Some(&text), ..self.call_for(other, &["stack", "import"]).await? };
        succeeded(self.run_locking(call, Some(permit)).await?).map(drop)
    }

    fn encrypted(&self) -> Option<Encrypted> {
        self.encrypted.clone()
    }
}
