//! Copies of states in a scratch folder, on which anything can be tried. Their secrets stay encrypted.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use stackturn_core::StackId;
use stackturn_lock::random_id;

use super::{
    Pulumi,
    empty_state::{BACKEND, EmptyState},
    succeeded,
};
use crate::runner::{Call, words};

/// Lays out a `file://` backend in `$1`, whose stack `$3` of the project `$2` has the checkpoint on stdin.
const WRITE_STATE: &str = r#"mkdir -p "$1/.pulumi/stacks/$2"; echo 'version: 1' > "$1/.pulumi/meta.yaml"
cat > "$1/.pulumi/stacks/$2/$3.json""#;

/// A stack's name on a folder's backend.
pub(super) fn name_in_folder(id: &StackId) -> String {
    format!("organization/{id}")
}

impl Pulumi {
    /// `stack import` would need the stack's key, so this writes the backend's own file.
    pub(super) async fn write_copy(&self, folder: &Path, id: &StackId, state: &Value) -> Result<()> {
        let checkpoint = json!({
            "version": state["version"],
            "features": state["features"],
            "checkpoint": {"stack": name_in_folder(id), "latest": state["deployment"]},
        });
        let command = words(["sh", "-ec", WRITE_STATE, "sh", &folder.display().to_string(), id.project(), id.stack()]);
        let text = checkpoint.to_string();
        succeeded(self.runner.run(Call { command, stdin: Some(&text), capture: true, ..Call::default() }).await?)
            .map(drop)
    }

    /// A Pulumi for this program whose backend has only `states`, and whose stack is `id`. It has no policy packs.
    pub(super) async fn on_copy(&self, id: &StackId, states: &[(&StackId, &Value)]) -> Result<Self> {
        let folder: PathBuf = self.runner.scratch_dir(&format!("copy-{}", random_id()))?;
        for (id, state) in states {
            self.write_copy(&folder, id, state).await?;
        }
        let mut copy = Self::new(self.runner.clone(), &self.dir, &name_in_folder(id));
        let replaced =
            copy.runner.env.insert(BACKEND.into(), format!("file://{}", folder.display())).unwrap_or_default();
        let real_backend = self.empty_state.as_ref().map_or(replaced, |empty| empty.real_backend.clone());
        let present = states.iter().map(|(id, _)| (*id).clone()).collect();
        let organisation = self.organisation().await?;
        copy.empty_state = Some(EmptyState { id: id.clone(), folder, real_backend, organisation, present });
        copy.config_file.clone_from(&self.config_file);
        copy.run_program = self.run_program;
        copy.always_refreshes = self.always_refreshes;
        copy.skips_type_check = self.skips_type_check.clone();
        copy.stored_secrets = self.stored_secrets.clone();
        Ok(copy)
    }
}
