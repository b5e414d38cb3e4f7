//! The roles of `infra/` against the calls that the processes really make, and the workers' scale-in protection.

use std::sync::{Arc, Mutex};

use axum::{Json, routing::put};
use serde_json::{Value, json};
use stackturn_tests::{
    RUNTIME,
    aws::{PREFIX, REGION},
    process::{Run, Signal},
    project_root,
    proxy::{Call, Proxy},
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    until,
};

const ROLE: &str = "arn:aws:iam::000000000000:role/deploy";

fn like(patterns: &Value, text: &str) -> bool {
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start));
    patterns.as_array().unwrap().iter().any(|pattern| matches(pattern.as_str().unwrap()))
}

fn is_allowed(policy: &Value, call: &Call) -> bool {
    let body = serde_json::from_str::<Value>(&call.body).unwrap_or_default();
    let service = call.action.split(':').next().unwrap();
    let field = |name: &str| body[name].as_str().unwrap_or_default().to_owned();
    let arn = |name: String| format!("arn:aws:{service}:{REGION}:0:{name}");
    let resource = match service {
        "dynamodb" => arn(format!("table/{}", field("TableName"))),
        "sqs" => arn((field("QueueUrl") + &field("QueueName")).rsplit('/').next().unwrap().to_owned()),
        "secretsmanager" => arn(format!("secret:{}", field("SecretId"))),
        "s3" => format!("arn:aws:s3:::{}", call.path.trim_matches('/')),
        _ => ROLE.into(),
    };
    let key =
        ["/Key/pk/S", "/Item/pk/S"].iter().find_map(|pointer| body.pointer(pointer)?.as_str()).unwrap_or_default();
    policy.as_array().unwrap().iter().any(|statement| {
        let keys = &statement["Condition"]["ForAllValues:StringLike"]["dynamodb:LeadingKeys"];
        like(&statement["Action"], &call.action)
            && like(&statement["Resource"], &resource)
            && (keys.is_null() || like(keys, key))
    })
}

#[test]
#[ignore = "slow"]
fn each_role_allows_every_call_that_its_process_makes() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    // On a busy machine, the upload of the Go cache can hold up the emulator for longer than the tests' usual lease.
    scene.set("STACKTURN_LEASE", "30s");
    RUNTIME
        .block_on(
            aws_sdk_secretsmanager::Client::new(&scene.aws().config)
                .create_secret()
                .name("acme/acme/infra/a")
                .secret_string("some-value")
                .send(),
        )
        .unwrap();
    let go = files([
        ("go/Pulumi.yaml", "name: go\nruntime: go\n"),
        ("go/Pulumi.dev.yaml", "{}"),
        ("go/go.mod", "module a\n"),
        ("go/main.go", "package main\nfunc main() {}\n"),
    ]);
    let config = rules(&format!(
        "  - {{match: app/*, secrets: {{A: a}}, role: {{up: '{ROLE}'}}}}\n  - {{match: go/*, create: false}}\n"
    ));
    scene.begin(&[scene.project("app", &["dev"], json!({})), go, config].concat());
    let protections = Arc::<Mutex<Vec<bool>>>::default();
    let seen = protections.clone();
    let protect = move |Json(state): Json<Value>| {
        seen.lock().unwrap().push(state["ProtectionEnabled"] == true);
        std::future::ready(Json(json!({"protection": state})))
    };
    let (agent, _agent) = stackturn_tests::serve(axum::Router::new().route("/task-protection/v1/state", put(protect)));
    let for_server = Proxy::start(&scene.aws().url);
    let for_worker = Proxy::start(&scene.aws().url);
    scene.set("AWS_ENDPOINT_URL", &for_worker.url).set("ECS_AGENT_URI", agent);
    scene.add_worker(&[]);
    scene.set("AWS_ENDPOINT_URL", &for_server.url);
    scene.serve();

    let pull = scene.open(&[scene.resources("app", json!({"thing": 1})), files([("go/x", "1")])].concat());
    scene.previewed(pull);
    scene.hold();
    let up = scene.tell(pull, "writer", "/pulumi up app/dev");
    scene.provider_starts("1");
    assert_eq!(protections.lock().unwrap().last(), Some(&true));
    scene.release();
    scene.reply_to(pull, up);
    until("the protection to be lifted", || protections.lock().unwrap().last() == Some(&false));
    scene.log(scene.runs("")[0]["id"].as_str().unwrap());
    scene.workers[0].signal(Signal::SIGTERM);
    scene.workers[0].wait().exits(0);
    scene.servers.clear();
    scene.set("STACKTURN_RETENTION", "0s").set("STACKTURN_LEASE", "3s");
    scene.serve();
    until("the runs to expire", || scene.runs("").is_empty());

    let script = format!(
        "const p = require('{}/infra/dist/src/policies'), a = {{partition: 'aws', region: '{REGION}', id: '0', prefix: '{PREFIX}'}};
         console.log(JSON.stringify([p.serverPolicy(a, ['standard']), p.workerPolicy(a, 'standard', ['{ROLE}'])]))",
        project_root().display()
    );
    let policies = scene.command("node", &["-e", &script]).ok().json();
    let calls = [for_server.take_calls(), for_worker.take_calls()];
    for (own, other) in [(0, 1), (1, 0)] {
        let refused: Vec<_> = calls[own].iter().filter(|call| !is_allowed(&policies[own], call)).collect();
        assert!(refused.is_empty(), "{refused:#?}");
        assert!(calls[own].iter().any(|call| !is_allowed(&policies[other], call)), "the roles must differ");
    }
    let made = |index: usize, action: &str, path: &str| {
        calls[index].iter().any(|call| call.action == action && call.path.contains(path))
    };
    assert!(made(0, "s3:DeleteObject", "runs") && made(1, "s3:PutObject", "go-cache") && made(1, "sts:AssumeRole", ""));
}
