//! The operator's rules as they are now, and what a change to them means for the runs that have not begun to apply.

use std::sync::{Arc, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Fault, Problem, StackRef,
    audit::{Action, Entry, Via},
    config::{
        Settings,
        operator::{OperatorRules, RepoRules},
    },
    record::Record,
    rules::recheck::refused,
    run::{Cause, Ending, Repo, Run, State},
    stack_record::Merge,
};

use super::{in_force, post::wake_run, stack_index};
use crate::{
    Engine,
    context::{settings::LoadedRules, sources::Access},
    db::stack_index::Part,
    messages::Subject,
};

/// What the audit trail has last been told, by any server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Audited {
    version: Option<String>,
    fault: Option<String>,
}

impl Record for Audited {
    const KIND: &'static str = "operator-rules";
}

impl Engine {
    pub fn operator_rules(&self) -> LoadedRules {
        self.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) async fn rules_for(&self, repo: &Repo) -> Result<Arc<RepoRules>> {
        let rules = self.operator_rules().rules;
        let mut names = vec![repo.key()];
        if let Some(key) = repo.github.as_ref().filter(|_| rules.version.is_some()) {
            names.push(self.records.present_name(key).await?.to_string());
        }
        Ok(rules.for_repo(&names))
    }

    /// Puts the rules in force, or notes why they could not be read and keeps the last ones. If it fails, call it again.
    pub async fn set_operator_rules(&self, read: Result<OperatorRules, Problem>) -> Result<()> {
        let loaded = match read {
            Ok(rules) => LoadedRules { rules: Arc::new(rules), fault: None },
            Err(problem) => LoadedRules { fault: Some(problem.sentence()), ..self.operator_rules() },
        };
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = loaded.clone();
        let present = Audited { version: loaded.rules.version.clone(), fault: loaded.fault };
        let store = &self.records.store;
        let audited: Audited = store.get("app").await?.unwrap_or_default();
        if audited != present {
            self.records.audit(&self.entry_for(&audited, &present)).await?;
            store.update("app", |stored| *stored = Some(present.clone())).await?;
        }
        if present.fault.is_some() || (present.version.is_none() && audited == present) {
            return Ok(());
        }
        // The rules may have given stacks a freeze, a drift schedule or a promotion.
        let mut parts = store.list::<Part>("").await?;
        parts.dedup_by_key(|(_, part)| part.repo.key());
        for (_, part) in parts {
            stack_index::read_soon(self, &part.repo).await?;
            if let Some(key) = part.repo.github {
                self.tasks.post(&Subject::DriftSchedules(key), None).await?;
            }
        }
        Ok(())
    }

    fn entry_for(&self, before: &Audited, after: &Audited) -> Entry {
        let name =
            |version: &Option<String>| version.as_ref().map_or("none".into(), |version| format!("version `{version}`"));
        let detail = match &after.fault {
            // Anyone who is signed in can read this, and the fault may quote the file.
            Some(_) => format!("The operator's rules cannot be read, so {} stays in force.", name(&after.version)),
            None if before.version == after.version => "The operator's rules can be read again.".into(),
            None => {
                format!("The operator's rules have changed from {} to {}.", name(&before.version), name(&after.version))
            }
        };
        Entry { detail, ..self.new_entry(Action::Rules, "the operator", Via::Automatic) }
    }
}

/// The run's settings under the operator's present rules. `None` if those are the ones that it has.
async fn new_settings(engine: &Engine, run: &Run) -> Result<Option<Settings>> {
    if run.cause == Cause::Laptop || engine.rules_for(&run.source.repo).await?.version == run.settings.enforced.version
    {
        return Ok(None);
    }
    let access = Access { trusted: run.source.trusted.clone(), ..engine.access_to(&run.source.repo).await? };
    let config = engine.sources.repos.config(&access.remote, &access.trusted).await?;
    if let Cause::Review { number } = run.cause
        && let Some(id) = run.stack.id.template_for(number)
    {
        let template = config.settings(&StackRef { id: id.clone(), dir: run.stack.dir.clone() })?;
        // It must still be torn down if it is no template any more.
        let earlier = Settings { enforced: template.enforced.clone(), ..run.settings.clone() };
        return Ok(Some(template.for_review(&id, number).unwrap_or(earlier)));
    }
    let settings = config.settings(&run.stack)?;
    // A merge deploy is held for a loosening, and must not look as if there were none.
    if !run.op().changes_state() || Merge::of(run).is_some() {
        return Ok(Some(settings));
    }
    Ok(Some(Box::pin(in_force::rules(engine, &access, &run.stack, &settings)).await?.settings))
}

/// For a run that no worker has.
pub async fn bring_up_to_date(engine: &Engine, run: Run) -> Result<Run> {
    let (settings, refusal) = match new_settings(engine, &run).await.map_err(Fault::from) {
        Ok(None) => return Ok(run),
        Ok(Some(settings)) => (settings.clone(), settings.enforced.refusal),
        Err(Fault::User(problem)) => (run.settings.clone(), Some(problem.sentence())),
        Err(Fault::Transient(error)) => return Err(error),
    };
    let now = engine.clock.now();
    let update = |run: &mut Run| {
        if matches!(run.state, State::Waiting { .. } | State::InQueue { .. } | State::Ready { .. }) {
            run.settings.clone_from(&settings);
            if let Some(why) = &refusal {
                run.end(refused(why), now);
            }
        }
    };
    engine.records.edit_run(&run.id, update).await
}

/// A worker has built the run with the rules that it had. If they differ now, the run is taken away from it to start
/// over, and the ending that is returned counts for nothing.
pub async fn start_over_if_changed(engine: &Engine, run: &Run) -> Result<Option<Ending>> {
    if run.reached_applying() {
        return Ok(None);
    }
    let mut settings = match new_settings(engine, run).await.map_err(Fault::from) {
        Ok(None) => return Ok(None),
        Ok(Some(settings)) => settings,
        Err(Fault::User(problem)) => return Ok(Some(refused(&problem.sentence()))),
        Err(Fault::Transient(error)) => return Err(error),
    };
    settings.enforced.version.clone_from(&run.settings.enforced.version);
    if settings == run.settings {
        return Ok(None);
    }
    let wait = |stored: &mut Run| {
        if stored.attempts == run.attempts && matches!(stored.state, State::Running(_)) && stored.stop.is_none() {
            stored.state =
                State::Waiting { on: Some("to start over, because the operator's rules have changed".into()) };
        }
    };
    engine.records.edit_run(&run.id, wait).await?;
    wake_run(engine, &run.id).await?;
    Ok(Some(refused("The operator's rules have changed.")))
}
