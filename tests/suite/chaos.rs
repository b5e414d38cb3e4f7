//! Real processes and real Pulumi, while processes are killed and the network misbehaves. The judge is the journal
//! that the programs wrote themselves.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};
use stackturn_tests::{
    RUNTIME, binary, eventually, free_port,
    process::{Run, is_alive},
    proxy::{Fate, Proxy},
    sandbox::Sandbox,
    scene::{Scene, TOKEN, rules},
    until,
};

fn scene(stacks: usize) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    let names: Vec<_> = (0..stacks).map(|number| format!("s{number}")).collect();
    scene.set("STACKTURN_LEASE", "15s");
    scene.begin(
        &[scene.project("app", &names.iter().map(String::as_str).collect::<Vec<_>>(), json!({"thing": 0})), rules("")]
            .concat(),
    );
    scene
}

/// Tries until it is acknowledged. The key makes a repeat the same run.
fn submit(scene: &Scene, number: usize, stacks: usize) -> String {
    let body = json!({"op": "up", "repo": scene.repo(), "ref": "main", "stack": format!("app/s{}", number % stacks), "config": {"value": format!("v{number}")}, "key": number.to_string()});
    eventually("an acknowledgement", || {
        let (status, text) =
            scene.http(|client| client.post(format!("{}/api/v1/runs", scene.url)).bearer_auth(TOKEN).json(&body));
        serde_json::from_str::<Value>(&text)
            .ok()
            .filter(|_| status == 202)
            .map(|run| run["id"].as_str().unwrap().to_owned())
            .ok_or(text)
    })
}

fn judge(scene: &Scene, ids: &[String]) {
    let outcomes: Vec<_> = ids.iter().map(|id| scene.run_shows(id, "\"outcome\":\"")["outcome"].clone()).collect();
    let journal = scene.journal();
    let mut last = HashMap::new();
    for line in &journal {
        let number: usize = line.value[1..].parse().unwrap();
        match last.insert(&line.place, (number, line)) {
            Some((earlier, _)) if line.starts => {
                assert!(earlier < number, "v{number} ran twice or out of order: {journal:#?}")
            }
            Some((earlier, _)) => assert_eq!(earlier, number, "two deploys overlapped: {journal:#?}"),
            None => {}
        }
    }
    for number in (0..ids.len()).filter(|number| outcomes[*number] == "succeeded") {
        assert!(
            journal.iter().any(|line| !line.starts && line.value == format!("v{number}")),
            "v{number} claims a success that it did not have"
        );
    }
    assert!(outcomes.iter().filter(|outcome| *outcome == "succeeded").count() * 2 >= ids.len(), "{outcomes:?}");
    until("every provider's end", || journal.iter().all(|line| !is_alive(line.pid)));
}

fn on_aws(deploys: usize) {
    let mut scene = scene(10);
    scene.use_aws();
    let poison = scene
        .aws()
        .sqs()
        .send_message()
        .queue_url(scene.aws().queue_url("acme-standard"))
        .message_body("not one of ours");
    RUNTIME.block_on(poison.send()).unwrap();
    let proxy = Proxy::start(&scene.aws().url);
    let mut random = fastrand::Rng::with_seed(1);
    let urls = [scene.url.clone(), format!("http://127.0.0.1:{}", free_port())];
    scene.set("AWS_ENDPOINT_URL", &proxy.url).set("STACKTURN_SLOTS", "1");
    for url in &urls {
        scene.serve_with(scene.serve_command(url));
    }
    for _ in 0..3 {
        scene.add_worker(&[]);
    }
    let mut faults = random.fork();
    proxy.set(move |_| {
        [Fate::Drop, Fate::LoseReply, Fate::Throttle, Fate::Delay(Duration::from_millis(400))]
            .get(faults.usize(..80))
            .copied()
            .unwrap_or(Fate::Pass)
    });
    let mut ids = Vec::new();
    for number in 0..deploys {
        ids.push(submit(&scene, number, 10));
        if number % 4 == 3 {
            scene.run_shows(&ids[number - 3], "\"outcome\":\"");
            let server = random.usize(..2);
            let worker = random.usize(..3);
            scene.servers[server].child.kill().unwrap();
            scene.servers[server].wait();
            scene.servers[server] = scene.serve_command(&urls[server]).start(scene.dir.path());
            scene.workers[worker] = scene.worker_command(&[]).start(scene.dir.path());
        }
    }
    proxy.set(|_| Fate::Pass);
    judge(&scene, &ids);
    until("the poisoned message to be a dead letter", || scene.api("/pools")[0]["dead_letters"].as_u64() >= Some(1));
}

#[test]
#[ignore = "slow"]
fn twenty_deploys_on_aws() {
    on_aws(20);
}

#[test]
#[ignore = "takes about a quarter of an hour"]
fn two_hundred_deploys_on_aws() {
    on_aws(200);
}

#[test]
#[ignore = "slow"]
fn the_embedded_server_is_killed_and_its_disk_fills_up() {
    let mut scene = scene(2);
    // A limit of zero on the size of its files stands for the full disk, which a test cannot mount.
    let serve = |scene: &mut Scene| {
        let listen = scene.url.trim_start_matches("http://");
        scene.serve_with(scene.command(
            "sh",
            &["-c", "trap '' XFSZ; exec \"$0\" serve --listen \"$1\"", binary().to_str().unwrap(), listen],
        ));
    };
    serve(&mut scene);
    let mut ids: Vec<_> = (0..4).map(|number| submit(&scene, number, 2)).collect();
    scene.provider_starts("v0");
    scene.servers.clear();
    serve(&mut scene);
    let limit = |size: &str| {
        scene.command("prlimit", &["--pid", &scene.servers[0].child.id().to_string(), &format!("--fsize={size}:")]).ok()
    };
    limit("0");
    stackturn_tests::has!(
        scene.stackturn(&["submit", "up", "--repo", ".", "--stack", "app/s0"]).run().exits(1),
        "the store"
    );
    limit("unlimited");
    ids.extend((4..6).map(|number| submit(&scene, number, 2)));
    judge(&scene, &ids);
    assert_eq!(scene.runs("").len(), 6);
}
