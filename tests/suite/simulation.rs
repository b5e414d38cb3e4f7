//! A fixed set of seeds. `scripts/bench simulate` runs many more.

use stackturn_tests::sim::{simulate, world::Sabotage};

#[test]
fn the_promises_hold_whatever_fails() {
    let verdicts: Vec<_> = (0..32).map(|seed| simulate(seed, None)).collect();
    for (seed, verdict) in verdicts.iter().enumerate() {
        assert!(verdict.violations.is_empty(), "seed {seed}: {:#?}", verdict.violations);
    }
    assert!(
        verdicts.iter().map(|verdict| verdict.deploys).sum::<usize>() > 40,
        "too little happened to prove anything"
    );
    assert!(verdicts.iter().any(|verdict| verdict.holds > 0), "no gate and no guard was met");
    assert!(verdicts.iter().any(|verdict| verdict.review_stacks > 1), "no review stacks were created");
    assert!(verdicts.iter().any(|verdict| verdict.repairs > 0), "no drift was repaired");
    assert!(verdicts.iter().any(|verdict| verdict.held_deletes > 0), "no delete was held");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        assert_eq!(simulate(seed, None).trace, simulate(seed, None).trace);
    }
}

#[test]
fn the_checkers_notice_each_missing_safeguard() {
    // Each search starts at a seed that is known to show the fault, and goes on if a change has shifted the schedule.
    // `scripts/bench simulate sabotage` finds the seeds anew.
    for ((sabotage, promise), first) in Sabotage::ALL.into_iter().zip([0, 96, 10, 0]) {
        let caught = (first..first + 5000).find(|seed| {
            simulate(*seed, Some(sabotage)).violations.iter().any(|violation| violation.starts_with(promise))
        });
        assert!(caught.is_some(), "{sabotage:?} went unnoticed");
        println!("{sabotage:?}: {caught:?}");
    }
}
