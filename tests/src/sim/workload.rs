//! What a seed's people do, and how GitHub's webhooks arrive.

use std::time::Duration;

use serde_json::json;
use stackturn_core::{
    CommitSha, Secret,
    gates::{PullState, Stance},
    history::{Update, UpdateKind},
};
use stackturn_github::webhook::{Event, Origin};
use stackturn_server::{
    Submission,
    freezes::{NewFreeze, Unfreeze, freeze, unfreeze},
    intake, submit,
};
use stackturn_store::Sealer;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    cluster::{Cluster, Process},
    git,
    git::CONFIG_FILE,
    job,
    judge::GATED,
    pulumi::update,
    workflow,
    world::Outside,
};

/// Someone may push `deploy: never` for it.
pub const DISABLED_AT_TIMES: &str = "app/first";
const STACKS: [&str; 3] = [DISABLED_AT_TIMES, "app/second", GATED];
pub const WATCHED: [&str; 2] = ["app/second", GATED];

const CONFIG: &str = "stacks:
  - {match: '*/*', deploy: both, notify: [{to: all, format: json}], hooks: {on_failure: page}}
  - {match: app/first, review: {max: 2, ttl: 20m}}
  - {match: app/second, pool: large, after: [app/first], drift: {every: 3m, repair: true}}
  - {match: app/gated, require: [approved], allow: [acme/leads], drift: {every: 3m}}
";

pub const FILES: [(&str, &str); 6] = [
    (CONFIG_FILE, CONFIG),
    (STACKS[0], "infra"),
    (STACKS[1], "infra"),
    (STACKS[2], "infra"),
    ("app/second/db", "1"),
    ("app/gated/db", "1"),
];

/// Someone has made a stack by hand that has the name of a review stack.
pub const NAMESAKE: &str = "app/first-pr-2";

const COMMANDS: [&str; 15] = [
    "drift",
    "cancel",
    "unlock",
    "preview",
    "preview first",
    "refresh",
    "recover",
    "up --confirm",
    "up --confirm",
    "up",
    "up",
    "up",
    "up",
    "up",
    "up",
];

/// Late, perhaps twice, and again until it is acknowledged. A prompt to re-read a pull request may never come.
pub fn deliver(cluster: &Cluster, event: Event) {
    let outside = &cluster.outside;
    let id = outside.state().id().to_string();
    outside.note(format!("{event:?}"));
    if outside.state().has_only_action {
        if let Some(trigger) = job::trigger(outside, event) {
            workflow::start_jobs(cluster, &trigger);
        }
        return;
    }
    if let Event::Pull { number } = event {
        if outside.fault(8) {
            outside.state().unheard.insert(number);
            return;
        }
        outside.state().unheard.remove(&number);
    }
    for _ in 0..1 + usize::from(outside.fault(4)) {
        outside.state().unacknowledged += 1;
        tokio::spawn(send(cluster.clone(), id.clone(), event.clone()));
    }
}

async fn send(cluster: Cluster, id: String, event: Event) {
    let outside = &cluster.outside;
    outside.wait_up_to(if outside.fault(6) { 90_000 } else { 500 }).await;
    let id = &id;
    let event = &event;
    let accept = |server: std::sync::Arc<_>| async move {
        intake::accept(&server, id, Origin { id: Some(1), full_name: "acme/infra".parse()? }, event.clone()).await
    };
    while cluster.request(accept).await.is_err() {
        outside.wait_up_to(30_000).await;
    }
    outside.state().unacknowledged -= 1;
}

/// Someone deploys by hand, under the lock. If a stack is being written, it is that one.
pub fn laptop(cluster: &Cluster) -> Process {
    let outside = cluster.outside.clone();
    let clock = cluster.clock();
    let stacks: &[&str] = if outside.state().has_stages { &["site/dev", "site/prod"] } else { &STACKS };
    let busy = stacks.iter().copied().find(|stack| outside.state().writers.contains_key(*stack));
    let stack = busy.unwrap_or_else(|| pick(&outside, stacks));
    Process::start(async move {
        let lock = outside.lock(stack);
        let holder = stackturn_pipeline::holder(Some("laptop"), String::new());
        let never = CancellationToken::new();
        let Ok(lease) = lock.acquire(holder, &*clock, Duration::from_secs(600), &never, &|_| ()).await else { return };
        let mut resources = outside.state().deployed[stack].clone();
        resources.insert("by-hand".into(), "1".into());
        // It changes nothing else, as with `--target`.
        let entry = Update { is_partial: true, ..update(UpdateKind::Up) };
        let _ =
            lease.hold(async |permit| outside.write(stack, "a laptop".into(), resources, entry, &permit).await).await;
    })
}

pub fn pick<T: Copy>(outside: &Outside, among: &[T]) -> T {
    among[outside.below(among.len() as u64) as usize]
}

pub fn pulls(outside: &Outside, state: PullState) -> Vec<u64> {
    outside.state().github.pulls.values().filter(|pull| pull.state == state).map(|pull| pull.number).collect()
}

/// Mostly a new resource in a stack or two. Sometimes it breaks a program, drops a database, moves a folder, or imports or replaces
/// a resource.
fn edits(outside: &Outside) -> Vec<(String, String)> {
    let id = outside.state().id();
    let stack = pick(outside, &STACKS);
    let first = match outside.below(12) {
        0 => (format!("{stack}/r{id}"), "broken".into()),
        1 => (format!("{stack}/db"), String::new()),
        2 | 3 => (stack.to_owned(), format!("moved{id}")),
        4 | 5 => (format!("{stack}/r{id}"), pick(outside, &["import", "import", "import late"]).into()),
        6 => (format!("{stack}/zone"), format!("key {id}")),
        _ => (format!("{stack}/r{id}"), "1".into()),
    };
    vec![first, (format!("{}/s{id}", pick(outside, &STACKS)), "1".into())]
}

pub fn command(outside: &Outside, number: u64, words: &str) -> Event {
    let id = outside.state().id();
    outside.comment(number, &format!("{}-{id}", pick(outside, &["lead", "lead", "user"])), &format!("/pulumi {words}"))
}

/// Someone changes or deletes a resource by hand, or comments on a drift issue.
fn drift(cluster: &Cluster) {
    let outside = &cluster.outside;
    let issues: Vec<_> = outside.state().github.issues.iter().map(|(issue, _)| issue.number).collect();
    if !issues.is_empty() && outside.below(2) == 0 {
        let words = pick(outside, &["up", "up", "up --confirm", "drift"]);
        return deliver(cluster, command(outside, pick(outside, &issues), words));
    }
    let stack = pick(outside, &WATCHED);
    let names: Vec<_> = outside.state().deployed[stack].keys().cloned().collect();
    if !names.is_empty() {
        let name = &names[outside.below(names.len() as u64) as usize];
        let id = outside.state().id();
        let value = if outside.below(3) == 0 { String::new() } else { format!("tampered {id}.") };
        outside.state().by_hand.insert(format!("{stack}/{name}"), value);
    }
}

/// Someone gives a command about review stacks, reopens a pull request, or adds a resource that resists a teardown.
fn review(cluster: &Cluster) {
    let outside = &cluster.outside;
    let all = [pulls(outside, PullState::Open), pulls(outside, PullState::Closed)].concat();
    if all.is_empty() {
        return;
    }
    let number = pick(outside, &all);
    let is_open = outside.state().github.pulls[&number].state == PullState::Open;
    let event = match outside.below(4) {
        0 | 1 if !is_open => outside.edit_pull(number, |pull| pull.state = PullState::Open),
        0 => outside
            .push(number, &[(&format!("{DISABLED_AT_TIMES}/{}", pick(outside, &["protected", "retained"])), "1")]),
        1 => outside.edit_pull(number, |pull| pull.state = PullState::Closed),
        _ => command(
            outside,
            number,
            pick(outside, &["review up", "review down", "review down --confirm", "review extend"]),
        ),
    };
    deliver(cluster, event);
}

/// The holder of `STACKTURN_TOKEN`.
pub fn api() -> stackturn_core::run::Actor {
    stackturn_core::run::Actor::Api("api".into())
}

/// An operator deploys a commit of their choice, unless the server refuses or fails.
pub async fn submit_up(cluster: &Cluster, stack: &str, commit: &CommitSha) {
    let wanted = json!({"repo": "https://github.test/acme/infra", "ref": commit, "stack": stack, "op": "up"});
    let wanted: &Submission = &serde_json::from_value(wanted).unwrap();
    let sealer = &Sealer::new(&Secret::new("the workers' token"));
    let submitted = cluster.request(async |server| submit(&server, wanted, api(), sealer).await).await;
    cluster.outside.note(format!("submitted: {:?}", submitted.map(|run| run.id)));
}

/// An operator freezes every stack, or lifts that, and repeats the request until it is answered.
pub async fn toggle_freeze(cluster: &Cluster) {
    let outside = &cluster.outside;
    if std::mem::take(&mut outside.state().is_frozen) {
        while cluster.request(async |server| unfreeze(&server, &Unfreeze::default(), &api()).await).await.is_err() {}
        return;
    }
    let wanted = NewFreeze { stacks: vec!["*/*".into()], reason: "an incident".into(), ..NewFreeze::default() };
    while cluster.request(async |server| freeze(&server, &wanted, &api()).await).await.is_err() {}
    let mut state = outside.state();
    state.is_frozen = true;
    state.freezes += 1;
}

/// One thing that a person does.
pub async fn act(cluster: &Cluster) {
    let outside = &cluster.outside;
    if outside.state().has_stages {
        return super::stages::act(cluster).await;
    }
    if outside.below(5) == 0 {
        drift(cluster);
    }
    if outside.below(6) == 0 {
        review(cluster);
    }
    if outside.below(12) == 0 && !outside.state().has_only_action {
        toggle_freeze(cluster).await;
    }
    let edits = edits(outside);
    let edits: Vec<_> = edits.iter().map(|(path, value)| (path.as_str(), value.as_str())).collect();
    let open = pulls(outside, PullState::Open);
    let merged = pulls(outside, PullState::Merged);
    if open.is_empty() || outside.below(10) == 0 {
        return deliver(cluster, Event::Pull { number: outside.open("main", &edits) });
    }
    let number = pick(outside, &open);
    let events =
        match outside.below(40) {
            0..=3 => vec![outside.push(number, &edits)],
            4..=5 => {
                // A burst, in which a push arrives while the one before is being handled.
                for _ in 0..2 {
                    deliver(cluster, outside.push(number, &[]));
                    outside.wait_up_to(1500).await;
                }
                vec![outside.push(number, &edits)]
            }
            6..=7 => vec![outside.revert(number)],
            8..=11 => vec![outside.review(number, "lead", Stance::Approved)],
            12..=16 if !is_broken(outside, number) => outside.merge(number, "author"),
            17 => vec![outside.push_main(&edits[1..])],
            18 => {
                vec![outside.push_main(&[(
                    CONFIG_FILE,
                    &format!("{CONFIG}  - {{match: {DISABLED_AT_TIMES}, deploy: never}}\n"),
                )])]
            }
            26 => {
                let config = {
                    let git = &outside.state().git;
                    git.files(git.main())[CONFIG_FILE].replace("require: [approved], allow: [acme/leads], ", "")
                };
                vec![outside.push_main(&[(CONFIG_FILE, &config)])]
            }
            27 => vec![outside.rebase(number)],
            28 => {
                // Someone approves, and the author then changes the gated stack.
                deliver(cluster, outside.review(number, "lead", Stance::Approved));
                let id = outside.state().id();
                deliver(cluster, outside.push(number, &[(&format!("{GATED}/r{id}"), "1")]));
                outside.wait_up_to(120_000).await;
                vec![command(outside, number, "up")]
            }
            19 => vec![outside.edit_pull(number, |pull| pull.state = PullState::Closed)],
            20 => {
                let until = Instant::now() + Duration::from_secs(outside.below(900));
                outside.state().github.refuses_until = Some(until);
                vec![command(outside, number, "up")]
            }
            25 => {
                let until = Instant::now() + Duration::from_secs(outside.below(900));
                outside.state().github.crowded_until = Some(until);
                vec![command(outside, number, "up")]
            }
            21..=24 if !merged.is_empty() => {
                vec![command(outside, pick(outside, &merged), pick(outside, &["up", "up --confirm"]))]
            }
            _ => vec![command(outside, number, pick(outside, &COMMANDS))],
        };
    for event in events {
        deliver(cluster, event);
    }
}

fn is_broken(outside: &Outside, number: u64) -> bool {
    let head = outside.head(number);
    let state = outside.state();
    STACKS.iter().any(|stack| git::resources(state.git.files(&head), stack).values().any(|value| value == "broken"))
}
