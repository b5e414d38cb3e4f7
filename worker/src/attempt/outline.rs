//! The outline of a stack's state, from which the engine keeps its graph and its inventory.

use anyhow::Result;
use stackturn_core::{
    outline::Outline,
    report::Report,
    run::{Outcome, outline_path},
};
use stackturn_pipeline::deploy::{Conclusion, PulumiStack};

use super::Attempt;

impl Attempt<'_> {
    pub(super) async fn store_outline(&self, pulumi: &dyn PulumiStack) -> Result<Outline> {
        let outline = pulumi.references().outline(&self.run.stack.id).await?;
        let path = outline_path(&self.run.id);
        self.retry(|| self.worker.store.put_json(&path, &outline)).await?;
        Ok(outline)
    }

    pub(super) async fn find_reads(&self, pulumi: &dyn PulumiStack) -> Result<Conclusion> {
        let outline = self.store_outline(pulumi).await?;
        let references = outline.reads.iter().map(|read| format!("organization/{}", read.id)).collect();
        Ok(Conclusion::new(
            Outcome::Succeeded,
            "It has only read the state.",
            Report { references, ..Report::default() },
        ))
    }
}
