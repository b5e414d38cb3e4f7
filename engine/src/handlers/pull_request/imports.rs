//! A preview that imports what another stack manages.

use anyhow::Result;
use stackturn_core::{changes::kind_and_name, report::Report, run::Run};

use crate::{Engine, db::resources::search::ResourceFilter};

const MAX_LOOKED_UP: usize = 200;
const MAX_NOTES: usize = 10;

/// A sentence for each such resource. A stack of another repository is not named, since anyone could ask for any id so.
pub async fn managed_elsewhere(engine: &Engine, run: &Run, report: &Report) -> Result<Vec<String>> {
    let repo = run.source.repo.key();
    let mut notes = Vec::new();
    for (urn, id) in report.imports.iter().take(MAX_LOOKED_UP) {
        let (kind, name) = kind_and_name(urn);
        let filter = ResourceFilter { id: Some(id.clone()), ..ResourceFilter::default() };
        let (mut found, _) = engine.records.search_resources(&filter, |_, _| true).await?;
        found.retain(|other| other.resource.kind == kind && (other.repo != repo || other.stack != run.stack.id));
        let Some(other) = found.iter().min_by_key(|other| other.repo != repo) else { continue };
        let manager =
            if other.repo == repo { format!("`{}`", other.stack) } else { "a stack of another repository".into() };
        notes.push(format!(
            "⚠️ `{}` imports `{name}` with the id `{id}`, which {manager} manages already. Either stack could then change or delete it.",
            run.stack.id
        ));
    }
    notes.truncate(MAX_NOTES);
    Ok(notes)
}
