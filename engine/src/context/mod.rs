//! The parts that the services and the handlers work with.

pub mod host;
pub mod settings;
pub mod sources;

use settings::{IssuerSettings, LoadedRules};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::{OnceLock, RwLock};

use stackturn_core::{Clock, StackId};
use stackturn_queue::Queue;
use stackturn_store::Store;
use stackturn_tasks::Tasks;

use crate::db::{Recall, Records, names::KnownKeys};
use host::{Host, Job, Trouble};
use settings::Settings;
use sources::Sources;
use stackturn_core::CommitSha;
use stackturn_core::config::Config;

pub struct Engine {
    pub settings: Settings,
    pub records: Records,
    pub sources: Sources,
    pub tasks: Tasks,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
    pub host: Host,
    pub keys: KnownKeys,
    /// `stackturn.yaml` at earlier commits, which every stack of a repository asks for.
    pub(crate) configs: Mutex<BTreeMap<CommitSha, Arc<Config>>>,
    pub(crate) rules: RwLock<LoadedRules>,
    /// Set in a server that issues tokens to its runs.
    pub issuer: OnceLock<IssuerSettings>,
}

impl Engine {
    pub fn new(
        host: Host,
        settings: Settings,
        store: Store,
        queue: Arc<dyn Queue>,
        sources: Sources,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let tasks = Tasks::new(store.clone(), settings.lease);
        let recall = match &host {
            Host::Server(_) => None,
            Host::Job(job) => Some(job.clone() as Arc<dyn Recall>),
        };
        Self {
            settings,
            records: Records { store, recall },
            sources,
            tasks,
            queue,
            clock,
            host,
            keys: KnownKeys::default(),
            configs: Mutex::default(),
            rules: RwLock::default(),
            issuer: OnceLock::new(),
        }
    }

    /// `None` in a server.
    pub fn job(&self) -> Option<&dyn Job> {
        match &self.host {
            Host::Server(_) => None,
            Host::Job(job) => Some(&**job),
        }
    }

    pub fn covers(&self, stack: &StackId) -> bool {
        self.job().is_none_or(|job| job.covers(stack))
    }

    pub fn rerun_by(&self) -> Option<&str> {
        self.job()?.rerun_by()
    }

    /// A server has only its log for this.
    pub fn report(&self, trouble: Trouble, text: &str) {
        match self.job() {
            Some(job) => job.report(trouble, text),
            None => tracing::error!("{text}"),
        }
    }
}
