//! The preview of a stack that the backend lacks. It runs on a folder of its own, so that it creates nothing.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::Result;
use stackturn_core::{StackId, run::Op};

use super::{Creation, Pulumi, lacks_stack, succeeded};
use crate::{deploy::Pass, runner::Call};

pub(super) const BACKEND: &str = "PULUMI_BACKEND_URL";

pub struct EmptyState {
    pub id: StackId,
    pub folder: PathBuf,
    /// The variable's own value, which is empty if Pulumi finds the backend in another way.
    pub real_backend: String,
    /// The stack's organisation there.
    pub organisation: String,
    /// The stacks whose state in the folder is meant to differ from the real one.
    pub present: Vec<StackId>,
}

/// What a folder's backend says to a program that needs Pulumi Cloud.
const NEEDS_CLOUD: [&str; 2] = ["organization name must be 'organization'", "does not support environments"];

impl Pulumi {
    /// True if it was missing.
    pub(crate) async fn use_empty_state_if_missing(&mut self, id: &StackId, creation: &Creation) -> Result<bool> {
        if !lacks_stack(&self.runner.run(self.call(&["stack", "--show-name"])).await?) {
            return Ok(false);
        }
        self.refuse_if_renamed().await?;
        if self.create.is_some() {
            self.require_org().await?;
        }
        // From here on a missing stack is the empty one's.
        self.origin = None;
        let organisation = self.organisation().await?;
        self.runner.say("The backend lacks the stack, so this preview creates an empty one in a temporary folder.");
        let folder = self.runner.scratch_dir("empty-state")?;
        let env = &mut self.runner.env;
        let real_backend = env.insert(BACKEND.into(), format!("file://{}", folder.display())).unwrap_or_default();
        if !env.contains_key("PULUMI_CONFIG_PASSPHRASE_FILE") {
            env.entry("PULUMI_CONFIG_PASSPHRASE".into()).or_default();
        }
        self.stack = id.stack().to_owned();
        self.empty_state = Some(EmptyState { id: id.clone(), folder, real_backend, organisation, present: Vec::new() });
        self.create_stack(creation, None).await?;
        Ok(true)
    }

    /// Only running the program shows which stacks it reads, so it starts over whenever it has met new ones. `known`
    /// are those that it is expected to read.
    pub(super) async fn preview_on_folder(&self, known: Vec<String>) -> Result<Pass> {
        let mut tried = BTreeSet::new();
        for name in known {
            self.copy_referenced(&name).await?;
            tried.insert(name);
        }
        loop {
            let pass = self.preview_with_packs(&self.flags_and(Op::Preview, &self.arguments), None).await?;
            let mut has_copied = false;
            if let Pass::Failed(report) = &pass {
                for name in &report.references {
                    has_copied |= tried.insert(name.clone()) && self.copy_referenced(name).await?;
                }
            }
            if !has_copied {
                return Ok(pass);
            }
        }
    }

    pub(super) async fn preview_uncreated(&self) -> Result<Pass> {
        let mut pass = self.preview_on_folder(Vec::new()).await?;
        if let Pass::Done(report) | Pass::Failed(report) = &mut pass {
            // With `create`, the deploy makes the stack.
            report.is_uncreated = self.create.is_none();
        }
        if let (Pass::Failed(report), Some(EmptyState { id, organisation, .. })) = (&mut pass, &self.empty_state)
            && organisation != "organization"
            && report.errors.iter().any(|error| NEEDS_CLOUD.iter().any(|text| error.contains(text)))
        {
            report.errors = vec![format!(
                "It is not on Pulumi Cloud yet, and cannot read other stacks or environments until it is. Run \
                 `pulumi stack init {organisation}/{id}`, and then preview it again."
            )];
        }
        Ok(pass)
    }

    /// `pulumi stack export` for the stack `name`, even while this one is on a scratch folder.
    pub(super) fn export_from_real_backend(&self, name: &str) -> Call<'_> {
        let mut export = self.call(&["stack", "export"]);
        export.command.push(format!("--stack={name}"));
        export.env.extend(self.empty_state.iter().map(|empty| (BACKEND, empty.real_backend.clone())));
        export
    }

    /// False if the real backend does not give it.
    async fn copy_referenced(&self, name: &str) -> Result<bool> {
        let Some(empty) = &self.empty_state else { return Ok(false) };
        let Some(id) = empty.id.referenced(name).filter(|id| !empty.present.contains(id)) else { return Ok(false) };
        // In a name that the program has built with `getOrganization()`, that is the folder's.
        let named = name.split_once('/').map(|(first, _)| first).filter(|first| *first != "organization");
        let full_name = format!("{}/{id}", named.unwrap_or(&empty.organisation));
        let export =
            self.export_from_real_backend(if empty.organisation == "organization" { name } else { &full_name });
        let Ok(printed) = succeeded(self.runner.run(export).await?) else { return Ok(false) };
        self.write_copy(&empty.folder, &id, &serde_json::from_slice(&printed)?).await?;
        Ok(true)
    }
}
