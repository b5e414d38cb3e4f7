//! An attempt's part in edits of the state, and in spotting renames.

use anyhow::{Context, Result};
use stackturn_core::{
    guard::Guard,
    run::{Cause, ConfirmedEdit, Edit, Outcome, StackEdit, snapshot_path},
};
use stackturn_lock::Lock;
use stackturn_pipeline::deploy::{self, Conclusion, Deploy, PulumiStack, Rehearsed};

use super::Attempt;

impl Attempt<'_> {
    /// `None` for any edit but a restore.
    async fn snapshot(&self, wanted: &StackEdit) -> Result<Option<String>> {
        let Edit::Restore { snapshot } = &wanted.edit else { return Ok(None) };
        let path = snapshot_path(snapshot, &wanted.stack);
        let bytes = self.retry(|| self.worker.store.blobs.get(&path)).await?.context("the snapshot has expired")?;
        Ok(Some(String::from_utf8(bytes)?))
    }

    pub(super) async fn rehearse(
        &self,
        pulumi: &dyn PulumiStack,
        wanted: &StackEdit,
        guard: &Guard,
    ) -> Result<Conclusion> {
        deploy::rehearse(pulumi, &self.run.stack.id, wanted, self.snapshot(wanted).await?.as_deref(), guard).await
    }

    pub(super) async fn make_edit(
        &self,
        deploy: &Deploy<'_>,
        edit: &ConfirmedEdit,
        other_lock: Option<&Lock>,
    ) -> Result<Conclusion> {
        let shown = self.shown(&edit.rehearsal).await?.1.edit.context("the rehearsal has shown no edit")?;
        let snapshot = self.snapshot(&edit.wanted).await?;
        Box::pin(deploy.edit(&Rehearsed { wanted: &edit.wanted, shown, snapshot, other_lock })).await
    }

    /// A guess that fails leaves the preview as it is.
    pub(super) async fn suggest_renames(&self, pulumi: &dyn PulumiStack, preview: &mut Conclusion) {
        let is_wanted = matches!(self.run.cause, Cause::Pull { .. }) && preview.outcome == Outcome::Succeeded;
        let Some(editor) = pulumi.editor().filter(|_| is_wanted) else { return };
        match editor.find_renames(&self.run.stack.id, &preview.report).await {
            Ok(renames) => preview.report.renames = renames,
            Err(error) => self.log.sink()(&format!("warning: the search for renames has failed: {error:#}")),
        }
    }
}
