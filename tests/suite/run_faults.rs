//! Workers, servers and messages that fail under a run.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::{Run, Signal, is_alive},
    proxy::{Fate, Proxy},
    sandbox::Sandbox,
    scene::{Scene, rules},
    until,
};

/// Separate workers, which share the embedded server's data folder.
fn with_workers(more_rules: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_LEASE", "5s").set("STACKTURN_GRACE", "2s");
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": "first"})), rules(more_rules)].concat());
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    scene.set("STACKTURN_SLOTS", "1");
    add_worker(&mut scene);
    scene
}

fn add_worker(scene: &mut Scene) {
    scene.add_worker_with(scene.stackturn(&["worker"]));
}

#[test]
#[ignore = "slow"]
fn a_laptop_and_a_worker_exclude_each_other_and_sigterm_lets_the_run_finish() {
    let mut scene = with_workers("");
    scene.hold();
    let first = scene.submit("up", "app/dev", &[]);
    let second = scene.submit("up", "app/dev", &["--config", "value=third"]);
    scene.provider_starts("first");
    let mut laptop = scene.start(&["up", "-C", "app", "-s", "dev", "-yf", "-c", "value=second"]);
    has!(laptop.wait_for("place 1 in line"), "held by `api`", first);

    scene.workers[0].signal(Signal::SIGTERM);
    scene.workers[0].wait_for("taking no new runs");
    scene.release();
    scene.ends(&first, "succeeded");
    scene.workers[0].wait().exits(0);
    laptop.wait().exits(0);
    assert_eq!(scene.api(&format!("/runs/{second}"))["attempts"], 0);
    add_worker(&mut scene);
    scene.ends(&second, "succeeded");
    assert_eq!(scene.journal().iter().map(|line| &line.value[..1]).collect::<String>(), "ffsstt");
}

#[test]
#[ignore = "slow"]
fn cancel_lets_the_step_in_flight_finish_and_a_timeout_sweeps_one_that_hangs() {
    let mut scene = with_workers("");
    scene.workers.clear();
    scene.set("STACKTURN_GRACE", "1m");
    add_worker(&mut scene);
    scene.hold();
    let run = scene.submit("up", "app/dev", &[]);
    scene.provider_starts("first");
    has!(scene.stackturn(&["runs", "cancel", &run]).ok().stdout, "asked its worker to stop");
    std::thread::sleep(std::time::Duration::from_secs(3));
    scene.release();
    has!(scene.ends(&run, "cancelled")["detail"], "cancelled through the API", "stopped part-way");
    lacks!(scene.pulumi(&["-C", "app", "stack", "export", "-s", "dev"]), "pending_operations");

    scene.workers.clear();
    scene.set("STACKTURN_GRACE", "1s");
    add_worker(&mut scene);
    let hook = format!("echo $$ > {}; trap '' INT; sleep 600", scene.path("world/hook").display());
    scene.commit(&rules(&format!("  - {{stack: app/dev, timeout: 20s, hooks: {{before_up: {hook:?}}}}}\n")));
    has!(scene.ends(&scene.submit("up", "app/dev", &[]), "failed")["detail"], "reached its `timeout` of 20s");
    assert!(!is_alive(std::fs::read_to_string(scene.path("world/hook")).unwrap().trim().parse().unwrap()));
    until("the lock's release", || scene.stackturn(&["locks"]).ok().stderr.contains("No lock is held"));
}

#[test]
#[ignore = "slow"]
fn a_run_whose_worker_dies_before_applying_is_retried_a_bounded_number_of_times() {
    let mut scene = with_workers("");
    let gate = scene.path("world/gate");
    scene.commit(&rules(&format!(
        "  - {{stack: app/dev, build: 'while [ ! -e {} ]; do sleep 0.1; done'}}\n",
        gate.display()
    )));
    let kill_during = |scene: &mut Scene, run: &str, attempt: u32| {
        scene.run_shows(run, &format!("\"attempts\":{attempt}"));
        scene.workers.clear();
        add_worker(scene);
    };
    let doomed = scene.submit("up", "app/dev", &[]);
    for attempt in 1..=3 {
        kill_during(&mut scene, &doomed, attempt);
    }
    has!(scene.ends(&doomed, "failed")["detail"], "3 workers were lost before Pulumi changed anything");

    let lucky = scene.submit("up", "app/dev", &[]);
    kill_during(&mut scene, &lucky, 1);
    std::fs::write(gate, "").unwrap();
    assert_eq!(scene.ends(&lucky, "succeeded")["attempts"], 2);
    assert_eq!(scene.journal().len(), 2);
}

#[test]
fn a_run_whose_worker_dies_while_applying_is_interrupted_and_recovered_by_comment() {
    let mut scene = with_workers("");
    let pull = scene.open(&scene.resources("app", json!({"thing": "new"})));
    scene.previewed(pull);
    scene.hold();
    let up = scene.tell(pull, "writer", "/pulumi up");
    let provider = scene.provider_starts("new");
    scene.workers.clear();
    add_worker(&mut scene);
    has!(scene.reply_to(pull, up), "was interrupted", "Nothing will rerun it");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "failure");
    until("the provider's end", || !is_alive(provider));
    scene.release();

    scene.say(pull, "writer", "/pulumi preview");
    has!(scene.main_comment(pull, "has pending operations"), "creating urn:pulumi:dev::app", "/pulumi recover app/dev");
    has!(scene.say(pull, "writer", "/pulumi up"), "Comment `/pulumi recover app/dev` first");
    has!(scene.say(pull, "writer", "/pulumi recover"), "Pulumi had begun to create");
    assert_eq!(scene.journal().len(), 1);
    has!(scene.say(pull, "writer", "/pulumi recover --confirm"), "has forgotten 1 pending create");
    scene.previewed(pull);
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 1 created");
}

#[test]
fn pulumi_finishes_its_step_and_cleans_up_when_only_its_worker_is_killed() {
    let mut scene = Scene::quick("");
    scene.commit(&scene.resources("app", json!({"thing": "first"})));
    scene.hold();
    scene.submit("up", "app/dev", &[]);
    let provider = scene.provider_starts("first");
    scene.servers.clear();
    scene.release();
    until("the provider's end", || !is_alive(provider));
    until("Pulumi to free its lock", || {
        scene.command("find", &["../state/.pulumi/locks", "-name", "*.json"]).ok().stdout.is_empty()
    });
    lacks!(scene.pulumi(&["-C", "app", "stack", "export", "-s", "dev"]), "pending_operations");
}

#[test]
#[ignore = "slow"]
fn the_sweeper_mends_a_crash_before_queueing_a_lost_message_and_a_missed_webhook() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    scene.set("STACKTURN_LEASE", "5s");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("")].concat());
    let proxy = Proxy::start(&scene.aws().url);
    let serve = |scene: &mut Scene| {
        let mut command = scene.serve_command(&scene.url);
        command.env("AWS_ENDPOINT_URL", &proxy.url);
        scene.serve_with(command);
    };
    let sends = || proxy.take_calls().iter().any(|call| call.action == "sqs:SendMessage");
    proxy.set(|call| if call.action == "sqs:SendMessage" { Fate::Hang } else { Fate::Pass });
    serve(&mut scene);
    let pull = scene.open(&scene.resources("app", json!({"thing": "once"})));
    until("the server to be about to queue", sends);
    scene.servers.clear();

    let mut sent = 0;
    proxy.set(move |call| {
        sent += usize::from(call.action == "sqs:SendMessage");
        if call.action == "sqs:SendMessage" && sent == 1 { Fate::Swallow } else { Fate::Pass }
    });
    serve(&mut scene);
    scene.add_worker(&[]);
    has!(scene.previewed(pull), "1 to create");

    scene.servers.clear();
    let up = scene.tell(pull, "writer", "/pulumi up");
    assert_eq!(scene.github.state().deliveries.last().unwrap().status, 0);
    serve(&mut scene);
    has!(scene.reply_to(pull, up), "deployed: 1 created");
    assert_eq!((scene.runs("").len(), scene.journal().len()), (2, 2));
}

#[test]
fn a_first_preview_creates_its_stack_with_one_command() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let calls = scene.spy_on("pulumi");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("")].concat());
    scene.serve();
    scene.ends(&scene.submit("preview", "app/dev", &[]), "succeeded");
    assert_eq!(std::fs::read_to_string(calls).unwrap().matches("stack init").count(), 1);
}
