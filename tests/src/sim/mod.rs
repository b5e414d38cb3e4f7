//! The deterministic simulation. The real coordinator, lanes, lock and worker run on one thread in paused time, and
//! one seed picks what people do and what goes wrong.

mod aftermath;
pub mod cluster;
mod github;
mod pulumi;
mod storage;
pub mod world;

use std::{ops::RangeInclusive, time::Duration};

use aftermath::{misreported, unfinished};
use cluster::{Cluster, Process};
use stackturn_core::{
    Timestamp,
    gates::{PullRequest, PullState},
};
use stackturn_github::webhook::{Event, Said};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use world::{Outside, Sabotage};

/// How many things people do in one seed.
const STEPS: RangeInclusive<usize> = 5..=25;
const STACKS: usize = 3;

pub struct Verdict {
    pub violations: Vec<String>,
    pub trace: Vec<String>,
    pub deploys: usize,
}

pub fn simulate(seed: u64, sabotage: Option<Sabotage>) -> Verdict {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let outside = Outside::new(seed, STACKS, true, sabotage);
        let cluster = Cluster::new(&outside);
        let start = |number: usize| match number {
            0 | 1 => cluster.start_server(number),
            _ => cluster.start_worker(
                format!("worker-{number}"),
                if number == 2 { &["standard"] } else { &["standard", "large"] },
            ),
        };
        let (mut processes, mut laptops): (Vec<_>, _) = ((0..5).map(start).collect(), Vec::new());
        let steps = outside.state().random.usize(STEPS);
        for _ in 0..steps {
            act(&cluster, &mut laptops);
            outside.wait_up_to(20_000).await;
            let victim = outside.below(5) as usize;
            match outside.below(8) {
                0 | 1 => processes[victim] = start(victim),
                2 => processes[victim].freeze(Duration::from_millis(outside.below(70_000))),
                3 => drop(laptops.pop()),
                _ => {}
            }
        }
        outside.state().faulty = false;
        // Claims would rightly hold merge deploys for a week.
        let open: Vec<_> = outside
            .state()
            .pulls
            .values()
            .filter(|pull| pull.state == PullState::Open)
            .map(|pull| pull.number)
            .collect();
        for number in open {
            outside.state().pulls.get_mut(&number).unwrap().state = PullState::Closed;
            deliver(&cluster, Event::Pull { number });
        }
        for _ in 0..240 {
            if unfinished(&outside.state()).next().is_none() {
                break;
            }
            sleep(Duration::from_secs(15)).await;
        }
        let state = outside.state();
        Verdict {
            violations: state.violations.iter().cloned().chain(unfinished(&state)).chain(misreported(&state)).collect(),
            trace: state.trace.clone(),
            deploys: state.applied.len(),
        }
    })
}

/// Late, perhaps twice, and again until it is acknowledged. A prompt to re-read a pull request may never come.
fn deliver(cluster: &Cluster, event: Event) {
    let (outside, id) = (&cluster.outside, cluster.outside.state().id().to_string());
    outside.note(format!("{event:?}"));
    let lost = matches!(event, Event::Pull { .. }) && outside.fault(4);
    for _ in 0..1 + usize::from(outside.fault(4)) - usize::from(lost) {
        let (cluster, id, event) = (cluster.clone(), id.clone(), event.clone());
        outside.state().unacknowledged += 1;
        tokio::spawn(async move {
            cluster.outside.wait_up_to(if cluster.outside.fault(6) { 90_000 } else { 500 }).await;
            let (id, event) = (&id, &event);
            while cluster
                .request(|server| async move { server.accept(id, "acme/infra".parse()?, event.clone()).await })
                .await
                .is_err()
            {
                cluster.outside.wait_up_to(30_000).await;
            }
            cluster.outside.state().unacknowledged -= 1;
        });
    }
}

/// One thing that a person does.
fn act(cluster: &Cluster, laptops: &mut Vec<Process>) {
    let outside = &cluster.outside;
    let (roll, stack, now) =
        (outside.below(16), outside.below(STACKS as u64) as usize, Timestamp(outside.now().0 / 1000 * 1000));
    if roll == 0 {
        let (outside, clock) = (outside.clone(), cluster.clock());
        return laptops.push(Process::start(async move {
            let (lock, holder) = (outside.lock(stack), stackturn_pipeline::holder(Some("laptop"), String::new()));
            let Ok(lease) =
                lock.acquire(holder, &*clock, Duration::from_secs(600), &CancellationToken::new(), &|_| ()).await
            else {
                return;
            };
            let _ = lease
                .hold(async |permit| outside.write(stack, "a laptop".into(), ["by hand".into()].into(), &permit).await)
                .await;
        }));
    }
    let mut state = outside.state();
    let open: Vec<_> =
        state.pulls.values().filter(|pull| pull.state == PullState::Open).map(|pull| pull.number).collect();
    let (touches, chosen) = ([stack, state.random.usize(..STACKS)].into(), state.random.choice(&open).copied());
    let events = match (chosen, roll) {
        (None, _) | (_, 1) => {
            let (number, head) = (state.pulls.len() as u64 + 1, state.commit(touches));
            let pull = PullRequest {
                number,
                state: PullState::Open,
                draft: false,
                fork: false,
                author: "author".into(),
                head,
                base_branch: "main".into(),
            };
            state.pulls.insert(number, pull);
            vec![Event::Pull { number }]
        }
        (Some(number), 2..=4) => {
            let head = state.commit(touches);
            state.pulls.get_mut(&number).unwrap().head = head;
            vec![Event::Pull { number }]
        }
        (Some(number), 5..=6) => {
            let touches = state.touches[&state.pulls[&number].head].clone();
            let (before, after) = (state.main.last().cloned(), state.commit(touches));
            state.main.push(after.clone());
            state.merged_as.insert(after.clone(), number);
            state.pulls.get_mut(&number).unwrap().state = PullState::Merged;
            vec![Event::Push { branch: "main".into(), before, after, by: "author".into() }, Event::Pull { number }]
        }
        (Some(number), _) => {
            let (comment, verb) = (state.id(), ["cancel", "unlock", "preview"].get(roll as usize - 7).unwrap_or(&"up"));
            let author = format!("user-{comment}");
            state.commands.insert(author.clone(), (number, comment, now));
            vec![Event::Command {
                number,
                said: Said { comment, author, at: now, lines: vec![format!("/pulumi {verb}")] },
            }]
        }
    };
    drop(state);
    events.into_iter().for_each(|event| deliver(cluster, event));
}
