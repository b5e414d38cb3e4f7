//! Every stack that the server knows of, with its health.
//!
//! Reading them all is dear when there are thousands. So one reading serves for twenty times as long as it took, which
//! for a few stacks is no time at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use stackturn_core::{
    RunId, Timestamp,
    freeze::Freeze,
    health::{DriftSigns, Health},
    run::Repo,
    stack_record::StackRecord,
};
use stackturn_engine::{
    context::Engine,
    db::{drift::Alert, review_index::ReviewIndex, stack_index::Part},
    services::stack_index,
};
use tokio::{sync::Mutex, time::Instant};

use crate::{review_stacks, review_stacks::ReviewStackView};

const REUSE: u32 = 20;
/// A reading that takes longer is not waited for, while there is an earlier one of at most [`OLDEST`].
const PATIENCE: Duration = Duration::from_millis(150);
const OLDEST: Duration = Duration::from_secs(300);

pub(crate) struct Inventory {
    pub read_at: Timestamp,
    /// By the id of their records, and so by repository and project.
    pub stacks: BTreeMap<String, Known>,
    /// By key.
    pub repos: BTreeMap<String, Repo>,
    /// Review stacks whose teardown has failed or left something.
    pub leftovers: Vec<ReviewStackView>,
}

pub(crate) struct Known {
    /// An empty one for a stack that has never run.
    pub stack_record: StackRecord,
    pub repo: String,
    pub health: Health,
    pub alert: Option<Alert>,
    /// Those that `stackturn.yaml` plans. `None` for a stack that the default branch is not known to have.
    pub planned: Option<Vec<Freeze>>,
    /// See [`Health::with_branch`].
    pub behind: Option<RunId>,
    /// Those in force, wherever they were set.
    pub freezes: Vec<Freeze>,
    /// One of the inventory's leftovers was a copy of it.
    pub has_leftovers: bool,
}

impl Known {
    fn of(stack_record: StackRecord) -> Self {
        Self {
            repo: stack_record.repo.key(),
            stack_record,
            health: Health::Unknown,
            alert: None,
            planned: None,
            behind: None,
            freezes: Vec::new(),
            has_leftovers: false,
        }
    }

    /// False for one that the default branch lacks and that nothing has changed, as after a pull request's preview.
    pub fn exists(&self) -> bool {
        let stack_record = &self.stack_record;
        let was_changed =
            stack_record.touched || stack_record.last_deploy.is_some() || self.health == Health::NeedsRecovery;
        self.planned.is_some() || was_changed || !stack_record.queue.is_empty()
    }

    /// A review stack's trouble is its pull request's.
    pub fn needs_person(&self) -> bool {
        self.health.needs_person() && self.stack_record.review_of().is_none()
    }
}

impl Inventory {
    /// The id of its record, if the repository has one stack of that name.
    pub fn id_of(&self, repo: &str, stack: &str) -> Option<&String> {
        let start = format!("{} {stack}@", repo.to_lowercase());
        let mut ids = self.stacks.range(start.clone()..).map(|(id, _)| id).take_while(|id| id.starts_with(&start));
        ids.next().filter(|_| ids.next().is_none())
    }

    async fn read(engine: &Engine) -> Result<Self> {
        let records = &engine.records;
        let now = engine.clock.now();
        let (mut stack_records, parts, alerts, freezes, leftovers, reviews) = tokio::try_join!(
            records.store.list::<StackRecord>(""),
            records.store.list::<Part>(""),
            records.store.list::<Alert>(""),
            records.freezes(),
            review_stacks::troubled(records),
            records.store.list::<ReviewIndex>("")
        )?;
        // A review stack that someone has had forgotten still has a record.
        let reviews: BTreeMap<_, _> = reviews.into_iter().collect();
        stack_records.retain(|(_, record)| {
            let Some(number) = record.review_of().filter(|_| record.queue.is_empty()) else { return true };
            let listed = reviews.get(&record.repo.key()).and_then(|index| index.0.get(&number));
            listed
                .zip(record.stack.id.template_for(number))
                .is_some_and(|(listed, template)| listed.templates.contains(&template))
        });
        let mut stacks: BTreeMap<_, _> =
            stack_records.into_iter().map(|(id, stack_record)| (id, Known::of(stack_record))).collect();
        let mut repos = BTreeMap::new();
        for (_, part) in parts {
            for listed in part.stacks {
                let entry = stacks.entry(StackRecord::id(&part.repo, &listed.stack));
                let known = entry.or_insert_with(|| Known::of(StackRecord::new(&part.repo, &listed.stack)));
                known.planned = Some(listed.freeze);
                known.behind = listed.behind;
            }
            repos.insert(part.repo.key(), part.repo);
        }
        for (id, alert) in alerts {
            if let Some(known) = stacks.get_mut(&id) {
                known.alert = Some(alert);
            }
        }
        let matchers = freezes.matchers();
        let mut unread = BTreeSet::new();
        for known in stacks.values_mut() {
            let stack_record = &known.stack_record;
            known.health = Health::of(stack_record, known.alert.as_ref().map_or(DriftSigns::default(), Alert::signs))
                .with_branch(stack_record, known.behind.as_ref());
            known.has_leftovers =
                leftovers.iter().any(|view| view.repo == known.repo && view.template == stack_record.stack.id);
            if stack_record.review_of().is_none() {
                let set = matchers.covering(&stack_record.repo, &stack_record.stack.id).map(|set| &set.freeze);
                let all = set.chain(known.planned.iter().flatten());
                known.freezes = all.filter(|freeze| freeze.is_in_force(now)).cloned().collect();
            }
            let is_new = !repos.contains_key(&known.repo);
            if is_new {
                repos.insert(known.repo.clone(), stack_record.repo.clone());
            }
            // A repository elsewhere is read when a run is submitted, and never because a laptop has named it.
            if known.health == Health::Unknown || (is_new && stack_record.repo.github.is_some()) {
                unread.insert(known.repo.clone());
            }
        }
        for key in unread {
            stack_index::read_soon(engine, &repos[&key]).await?;
        }
        Ok(Self { read_at: now, stacks, repos, leftovers })
    }
}

#[derive(Clone)]
struct Reading {
    inventory: Arc<Inventory>,
    ended: Instant,
    took: Duration,
}

#[derive(Default)]
pub struct Readings {
    last: Mutex<Option<Reading>>,
    /// Held while the store is read, so that many viewers cause one reading.
    turn: Mutex<()>,
}

impl Readings {
    async fn current(&self) -> Option<Arc<Inventory>> {
        let last = self.last.lock().await.clone()?;
        (last.ended.elapsed() < last.took * REUSE).then_some(last.inventory)
    }
}

async fn read_again(engine: Arc<Engine>, readings: Arc<Readings>) -> Result<Arc<Inventory>> {
    let _turn = readings.turn.lock().await;
    if let Some(inventory) = readings.current().await {
        return Ok(inventory);
    }
    let started = Instant::now();
    let inventory = Arc::new(Inventory::read(&engine).await?);
    *readings.last.lock().await =
        Some(Reading { inventory: inventory.clone(), ended: Instant::now(), took: started.elapsed() });
    Ok(inventory)
}

pub(crate) async fn latest(engine: &Arc<Engine>, readings: &Arc<Readings>) -> Result<Arc<Inventory>> {
    if let Some(inventory) = readings.current().await {
        return Ok(inventory);
    }
    let last = readings.last.lock().await.clone();
    let reading = tokio::spawn(read_again(engine.clone(), readings.clone()));
    match last.filter(|last| last.took > PATIENCE && last.ended.elapsed() < OLDEST) {
        Some(last) => Ok(last.inventory),
        None => reading.await?,
    }
}

/// For a caller that has just changed something, and will look.
pub(crate) async fn outdate(readings: &Readings) {
    readings.last.lock().await.take_if(|last| last.took <= PATIENCE);
}
