//! Rehearsing an edit of the state, making it, and finishing a move that was cut short.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::Value;
use stackturn_core::{
    StackId,
    guard::Guard,
    report::Report,
    rules::recheck::Moment,
    run::{Outcome, StackEdit},
    stack_file::Encrypted,
    state::{EditReport, renames::Rename},
    text::quoted,
};
use stackturn_lock::{Lock, Permit};

use super::{Conclusion, Deploy, Pass, PulumiStack};

pub struct StateFile {
    pub id: StackId,
    pub before: Value,
    pub after: Value,
}

pub struct Edited {
    /// In the order in which they are written. A move's destination comes first, so no resource is ever in neither.
    pub files: Vec<StateFile>,
    pub report: EditReport,
}

/// Pulumi's work on states. `own` is the run's stack, and `other` is `None` for that one.
#[async_trait]
pub trait Editor: Send + Sync {
    async fn state(&self, other: Option<&StackId>) -> Result<Value>;
    /// Makes the edit on a copy. A restore has the `snapshot`'s text.
    async fn try_edit(&self, own: &StackId, wanted: &StackEdit, snapshot: Option<&str>) -> Result<Edited>;
    /// The source's state without the moved resources, if both stacks have them now.
    async fn rest_of_move(&self, wanted: &StackEdit) -> Result<Option<Value>>;
    async fn preview_on(&self, own: &StackId, states: &[(&StackId, &Value)]) -> Result<Pass>;
    /// The deletes of a preview that an alias takes away, as tried on a copy.
    async fn find_renames(&self, own: &StackId, report: &Report) -> Result<Vec<Rename>>;
    async fn write(&self, other: Option<&StackId>, state: &Value, permit: &Permit) -> Result<()>;
    /// What the run was prepared to encrypt.
    fn encrypted(&self) -> Option<Encrypted>;
}

/// What an edit needs besides its run.
pub struct Rehearsed<'a> {
    pub wanted: &'a StackEdit,
    pub shown: EditReport,
    pub snapshot: Option<String>,
    /// That of a move's destination.
    pub other_lock: Option<&'a Lock>,
}

pub fn editor(pulumi: &dyn PulumiStack) -> Result<&dyn Editor> {
    pulumi.editor().context("no state can be edited here")
}

/// It succeeds if the edit does. The report has the errors of a next preview that would fail.
pub async fn rehearse(
    pulumi: &dyn PulumiStack,
    own: &StackId,
    wanted: &StackEdit,
    snapshot: Option<&str>,
    guard: &Guard,
) -> Result<Conclusion> {
    let editor = editor(pulumi)?;
    let edited = editor.try_edit(own, wanted, snapshot).await?;
    let states: Vec<_> = edited.files.iter().map(|file| (&file.id, &file.after)).collect();
    let mut conclusion = match editor.preview_on(own, &states).await? {
        Pass::Done(report) => Conclusion::new(Outcome::Succeeded, "", report),
        Pass::Failed(report) => {
            let failed = Conclusion::failed(report);
            Conclusion {
                message: format!("The edit works, but the next preview would fail: {}", failed.message),
                ..failed
            }
        }
        Pass::Locked(_) => anyhow::bail!("Pulumi has found the copy of the state locked"),
    };
    guard.mark(&mut conclusion.report.changes);
    conclusion.report.edit = Some(edited.report);
    Ok(conclusion)
}

impl Deploy<'_> {
    /// Takes the locks in the order of their ids, so that two moves in opposite directions cannot wait for each other.
    pub async fn edit(&self, rehearsed: &Rehearsed<'_>) -> Result<Conclusion> {
        let work = async |own: Permit, other: Option<Permit>| {
            let result = self.edit_locked(rehearsed, &own, other.as_ref()).await;
            let conclusion = result.unwrap_or_else(|error| Conclusion::from_error(&error));
            self.observer.record(&conclusion).await;
            conclusion
        };
        let Some(other) = rehearsed.other_lock.filter(|other| other.id != self.lock.id) else {
            return Ok(self.acquire(self.lock).await?.hold(|own| work(own, None)).await);
        };
        if self.lock.id < other.id {
            let inner = async |own: Permit| Ok(self.acquire(other).await?.hold(|other| work(own, Some(other))).await);
            self.acquire(self.lock).await?.hold(inner).await
        } else {
            let inner =
                async |other: Permit| Ok(self.acquire(self.lock).await?.hold(|own| work(own, Some(other))).await);
            self.acquire(other).await?.hold(inner).await
        }
    }

    async fn edit_locked(&self, rehearsed: &Rehearsed<'_>, own: &Permit, other: Option<&Permit>) -> Result<Conclusion> {
        let editor = editor(self.pulumi)?;
        let wanted = rehearsed.wanted;
        let other_of = |file: &StateFile| Some(file.id.clone()).filter(|id| *id != wanted.stack);
        if let Some(ending) = self.observer.recheck(Moment::AtLock).await? {
            return Ok(Conclusion::without_report(ending.outcome, ending.message));
        }
        let changed = || {
            let message = "Nothing was changed, because the state has changed since the rehearsal. Repeat the command for a new one.";
            Conclusion::without_report(Outcome::Changed, message)
        };
        let edited = editor.try_edit(&wanted.stack, wanted, rehearsed.snapshot.as_deref()).await?;
        if edited.report != rehearsed.shown {
            return Ok(changed());
        }
        for file in &edited.files {
            let saved = self.observer.save_state(other_of(file).as_ref(), serde_json::to_vec(&file.before)?).await;
            saved.context("cannot save a snapshot")?;
        }
        if let Some(ending) = self.observer.recheck(Moment::AfterPreview).await? {
            return Ok(Conclusion::without_report(ending.outcome, ending.message));
        }
        // Someone may run Pulumi without our lock, and an import would overwrite what they have done.
        for file in &edited.files {
            if editor.state(other_of(file).as_ref()).await? != file.before {
                return Ok(changed());
            }
        }
        self.begin_applying(own, &mut false).await?;
        for file in &edited.files {
            let stack = other_of(file);
            let permit = other.filter(|_| stack.is_some()).unwrap_or(own);
            let write = async {
                ensure!(own.is_valid() && other.is_none_or(Permit::is_valid), "a lock was lost");
                editor.write(stack.as_ref(), &file.after, permit).await
            };
            if let Err(error) = write.await {
                let mut failed = Conclusion::from_error(&error);
                let next = if edited.files.len() > 1 {
                    format!("Run `recover` on `{}`.", wanted.stack)
                } else {
                    "Repeat the command.".into()
                };
                failed.message = format!(
                    "The state of `{}` was not written: {}. {next}",
                    file.id,
                    failed.message.trim_end_matches('.')
                );
                failed.report.was_killed = permit.was_pulumi_killed();
                return Ok(failed);
            }
        }
        let stacks: Vec<_> = edited.files.iter().rev().map(|file| &file.id).collect();
        let message =
            format!("The edit was `{}`. A snapshot of {} was saved first.", wanted.as_typed(), quoted(&stacks));
        Ok(Conclusion::new(
            Outcome::Succeeded,
            message,
            Report { applied: true, edit: Some(edited.report), ..Report::default() },
        ))
    }

    /// Says what it did. `original` is the state before this `recover`. The destination is only read, and no other run can
    /// change it while the move is open.
    pub(super) async fn finish_move(&self, wanted: &StackEdit, original: &Value, permit: &Permit) -> Result<String> {
        let editor = editor(self.pulumi)?;
        let Some(rest) = editor.rest_of_move(wanted).await? else {
            return Ok(format!("`{}` has left each resource in one stack.", wanted.as_typed()));
        };
        self.observer.save_state(None, serde_json::to_vec(original)?).await.context("cannot save a snapshot")?;
        self.begin_applying(permit, &mut false).await?;
        editor.write(None, &rest, permit).await?;
        Ok(format!("The interrupted `{}` is finished.", wanted.as_typed()))
    }
}
