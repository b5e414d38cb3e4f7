//! A fixed set of seeds. `scripts/bench simulate` runs many more.

use std::ops::Range;

use stackturn_tests::sim::{Verdict, conversation::Door, simulate, simulate_stages, world::Sabotage};

fn check(door: Door, seeds: Range<u64>) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for seed in seeds {
        let verdict = simulate(door, seed, None);
        assert!(verdict.violations.is_empty(), "{door:?}, seed {seed}: {:#?}", verdict.violations);
        verdicts.push(verdict);
    }
    verdicts
}

#[test]
fn the_promises_hold_for_jobs_whatever_fails() {
    let verdicts = check(Door::Action, 0..24);
    assert!(verdicts.iter().map(|verdict| verdict.deploys).sum::<usize>() > 40, "too little happened");
    assert!(verdicts.iter().any(|verdict| verdict.review_stacks > 1), "no review stacks were created");
}

#[test]
fn the_promises_hold_for_servers_in_a_few_seeds() {
    let verdicts = check(Door::Server, 32..40);
    assert!(verdicts.iter().map(|verdict| verdict.deploys).sum::<usize>() > 10, "too little happened");
}

#[test]
#[ignore = "takes two minutes"]
fn the_promises_hold_for_servers_whatever_fails() {
    let verdicts = check(Door::Server, 0..32);
    assert!(
        verdicts.iter().map(|verdict| verdict.deploys).sum::<usize>() > 40,
        "too little happened to prove anything"
    );
    assert!(verdicts.iter().any(|verdict| verdict.holds > 0), "no gate and no guard was met");
    assert!(verdicts.iter().any(|verdict| verdict.review_stacks > 1), "no review stacks were created");
    assert!(verdicts.iter().any(|verdict| verdict.repairs > 0), "no drift was repaired");
    // That is rare, so the search starts at a seed that is known to have it, and goes on if the schedule has shifted.
    let held = (43..543).find(|seed| check(Door::Server, *seed..seed + 1)[0].held_deletes > 0);
    println!("a delete was held in seed {}", held.expect("no delete was held"));
}

#[test]
fn a_seed_replays_exactly() {
    for (door, seed) in [(Door::Server, 0), (Door::Server, 1), (Door::Action, 0)] {
        assert_eq!(simulate(door, seed, None).trace, simulate(door, seed, None).trace);
    }
}

#[test]
fn the_checkers_notice_each_missing_safeguard() {
    // Each search starts at a seed that is known to show the fault, and goes on if a change has shifted the schedule.
    // `scripts/bench simulate sabotage` finds the seeds anew.
    for ((sabotage, promise), first) in Sabotage::ALL.into_iter().zip([192, 7, 0, 20, 618, 44, 0]) {
        let caught = (first..first + 5000).find(|seed| {
            simulate(Door::Server, *seed, Some(sabotage))
                .violations
                .iter()
                .any(|violation| violation.starts_with(promise))
        });
        assert!(caught.is_some(), "{sabotage:?} went unnoticed");
        println!("{sabotage:?}: {caught:?}");
    }
}

#[test]
fn the_promises_hold_for_promotions_and_rollbacks() {
    for (door, seeds) in [(Door::Server, 0..6), (Door::Action, 0..24)] {
        let verdicts: Vec<_> = seeds.map(|seed| simulate_stages(door, seed, None)).collect();
        for (seed, verdict) in verdicts.iter().enumerate() {
            assert!(verdict.violations.is_empty(), "{door:?}, seed {seed}: {:#?}", verdict.violations);
        }
        assert!(verdicts.iter().any(|verdict| verdict.promotions > 0), "{door:?}: nothing was promoted");
        assert!(verdicts.iter().any(|verdict| verdict.rollbacks > 0), "{door:?}: nothing was rolled back");
    }
}

#[test]
fn the_checkers_notice_an_unverified_promotion_and_a_lost_pause() {
    for ((sabotage, promise), first) in Sabotage::OF_STAGES.into_iter().zip([0, 0]) {
        let is_caught = |seed: &u64| {
            let violations = simulate_stages(Door::Server, *seed, Some(sabotage)).violations;
            violations.iter().any(|violation| violation.starts_with(promise))
        };
        let caught = (first..first + 200).find(is_caught);
        assert!(caught.is_some(), "{sabotage:?} went unnoticed");
        println!("{sabotage:?}: {caught:?}");
    }
}
