//! What GitHub is asked, by counting.

use std::time::Duration;

use crate::{go::patiently, rig::Rig};

const UNGATED: &str = "  - {match: '*/*', deploy: both}\n";
const GATED: &str = "  - {match: '*/*', deploy: both, require: [approved, checks]}\n";

pub fn gated() {
    let rig = Rig::start(2, GATED, Duration::from_secs(120), false);
    let pull = rig.open("app/change");
    println!("its preview: {:?} requests and counted", rig.count());
    let command = rig.say(pull, "/pulumi up app/s0");
    std::thread::sleep(Duration::from_secs(20));
    println!("the first 20 s of its deploy: {:?}", rig.count());
    std::thread::sleep(Duration::from_secs(90));
    println!("the next 90 s: {:?}", rig.count());
    rig.scene.reply_to(pull, command);
    std::thread::sleep(Duration::from_secs(2));
    println!("its end: {:?}", rig.count());
}

pub fn stacks() {
    const STACKS: usize = 300;
    for (kind, rule) in [("ungated", UNGATED), ("gated", GATED)] {
        let rig = Rig::start(STACKS, rule, Duration::ZERO, false);
        let pull = rig.open("app/change");
        rig.count();
        let wait_for = |deployments: usize| {
            patiently(|| {
                let state = rig.scene.github.state();
                let recorded = state.deployments.iter().filter(|made| made["state"] == "success").count();
                (recorded == deployments).then_some(())
            });
            std::thread::sleep(Duration::from_secs(5));
        };
        rig.say(pull, "/pulumi up");
        wait_for(STACKS);
        println!("`/pulumi up` of {STACKS} {kind} stacks: {:?} requests and counted", rig.count());
        rig.merge(pull);
        wait_for(2 * STACKS);
        println!("their merge: {:?}", rig.count());
    }
}

pub fn hotfix() {
    for on_aws in [false, true] {
        let rig = Rig::start(1, UNGATED, Duration::ZERO, on_aws);
        let pulls: Vec<_> = (0..31).map(|number| rig.open(&format!("app/change-{number}"))).collect();
        *rig.pulumi.preview_time.lock().unwrap() = Duration::from_secs(5);
        let repeats = || rig.pulumi.taken.lock().unwrap().iter().filter(|run| run.is_repeat).count();
        rig.merge(pulls[0]);
        patiently(|| (repeats() > 0).then_some(()));
        let hotfix = rig.open("app/hotfix");
        rig.scene.reply_to(hotfix, rig.say(hotfix, "/pulumi up"));
        let mut longest_wait = Duration::ZERO;
        for run in rig.pulumi.taken.lock().unwrap().iter().filter(|run| run.pulls == [hotfix]) {
            longest_wait = longest_wait.max(run.timeline.last().unwrap().1.since(run.created));
        }
        println!(
            "{}: the hotfix was deployed with {} of 30 repeated previews begun; its runs waited at most {longest_wait:.2?} for a slot",
            if on_aws { "AWS" } else { "embedded" },
            repeats()
        );
    }
}
