//! The parts that the services and the handlers work with.

pub mod host;
pub mod settings;
pub mod sources;

use std::sync::Arc;

use stackturn_core::Clock;
use stackturn_queue::Queue;
use stackturn_store::Store;
use stackturn_tasks::Tasks;

use crate::db::{Records, names::KnownKeys};
use host::Host;
use settings::Settings;
use sources::Sources;

pub struct Engine {
    pub settings: Settings,
    pub records: Records,
    pub sources: Sources,
    pub tasks: Tasks,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
    pub host: Host,
    pub keys: KnownKeys,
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
        Self { settings, records: Records { store }, sources, tasks, queue, clock, host, keys: KnownKeys::default() }
    }
}
