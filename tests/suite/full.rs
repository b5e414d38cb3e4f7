//! The suites that only `scripts/test --full` runs.

use serde_json::json;
use stackturn_tests::{
    aws::Aws,
    free_port,
    github::KEYS,
    has, lacks,
    process::{Process, Run},
    project_root,
    sandbox::{Sandbox, files, files_of, tools_dir, write_all},
    scene::{Scene, rules},
    until,
};

#[test]
#[ignore = "needs Pulumi 3.125"]
fn the_oldest_pulumi_previews_deploys_and_keeps_the_note_that_an_undo_needs() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_oldest_pulumi();
    scene.begin(
        &[scene.project("app", &["dev"], json!({})), rules("  - {match: '*', deploy: both, config: {value: set}}\n")]
            .concat(),
    );
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(scene.previewed(pull), "1 to create");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 1 created");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "set");
    crate::lifecycle::close(&scene, pull);
    until("the undo", || scene.deployed("app/dev/thing").is_none());
}

#[test]
#[ignore = "needs Pulumi 3.125, since newer ones refuse this layout"]
fn the_legacy_state_layout_is_locked_by_its_bare_name() {
    let mut sandbox = Sandbox::with_packages();
    sandbox.use_oldest_pulumi();
    let aws = Aws::start(&mut sandbox);
    sandbox.set("PULUMI_DIY_BACKEND_LEGACY_LAYOUT", "1").set("STACKTURN_LOCK_TABLE", "locks");
    sandbox.write(&sandbox.project("app", &["dev"], json!({"thing": 1})));
    sandbox.pulumi(&["-C", "app", "stack", "init", "dev"]);
    sandbox.stackturn(&["setup", "aws", "--lock-only"]).ok();
    let id = format!("{}/dev", sandbox.env["PULUMI_BACKEND_URL"]);
    aws.put_foreign_row("locks", &id);
    let up = || sandbox.stackturn(&["up", "-C", "app", "-yf", "--lock-timeout", "0s"]).run();
    up().exits(75);
    aws.delete_row("locks", &id);
    up().exits(0);
    assert!(sandbox.path("state/.pulumi/stacks/dev.json").exists());
}

const CRD: &str = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: postgresqls.acid.zalan.do}
spec:
  group: acid.zalan.do
  names: {kind: postgresql, plural: postgresqls}
  scope: Namespaced
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

/// A real API server with no nodes. Returns its processes and a kubeconfig.
pub fn kubernetes(sandbox: &Sandbox, more_flags: &str) -> ([Process; 2], String) {
    let program = |name: &str| tools_dir().join("kubernetes/bin").join(name);
    let [client, peer, port] = [(); 3].map(|()| free_port());
    let user = json!({"name": "a", "user": {"token": "kubernetes-token"}});
    let cluster = json!({"name": "a", "cluster": {"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true}});
    let config = json!({"apiVersion": "v1", "kind": "Config", "clusters": [cluster], "users": [user], "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}], "current-context": "a"});
    write_all(
        &sandbox.path("k8s"),
        &files([
            ("key", &KEYS.0),
            ("tokens", "kubernetes-token,admin,1,system:masters\n"),
            ("config", &config.to_string()),
        ]),
    );
    let start = |name: &str, arguments: String| {
        sandbox
            .command(program(name), &arguments.split_whitespace().collect::<Vec<_>>())
            .current_dir(sandbox.path("k8s"))
            .start(sandbox.dir.path())
    };
    let url = format!("http://127.0.0.1:{client}");
    let etcd = start(
        "etcd",
        format!("--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls http://127.0.0.1:{peer}"),
    );
    let server = start(
        "kube-apiserver",
        format!(
            "--etcd-servers={url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none \
         --service-cluster-ip-range=127.100.0.0/24 --cert-dir=certs --token-auth-file=tokens --service-account-key-file=key \
         --service-account-signing-key-file=key --service-account-issuer=https://127.0.0.1 {more_flags}"
        ),
    );
    let config = sandbox.path("k8s/config").display().to_string();
    until("the API server", || {
        sandbox.command(program("kubectl"), &["--kubeconfig", &config, "get", "--raw", "/readyz"]).run().code == 0
    });
    ([server, etcd], config)
}

#[test]
#[ignore = "needs Kubernetes and its provider"]
fn the_postgres_example_deploys_and_the_guard_stops_a_rename() {
    let mut scene = Scene::new(Sandbox::default());
    let (_cluster, kubeconfig) = kubernetes(&scene, "");
    scene.put_first_on_path(&tools_dir().join("kubernetes-provider-4.24.1"));
    // The SDK's install script would download the provider.
    scene.set("npm_config_ignore_scripts", "true");
    scene.begin(&rules(&format!(
        "  - {{match: '*', env: {{KUBECONFIG: {kubeconfig}}}, config: {{chart: ./chart, skipAwait: true}}}}\n"
    )));
    scene.serve();
    scene.write(&files_of("examples/postgres-operator"));
    scene.pulumi(&["stack", "init", "dev"]);
    for key in ["s3AccessKeyId", "s3SecretAccessKey"] {
        scene.pulumi(&["config", "set", "--secret", key, &format!("planted-{key}")]);
    }
    let stack_file = std::fs::read_to_string(scene.path("repo/Pulumi.dev.yaml")).unwrap();
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {secret: {{ .Values.configKubernetes.pod_environment_secret }} }\n";
    let pull = scene.open(&files([
        ("chart/Chart.yaml", "apiVersion: v2\nname: operator\nversion: 1.15.1\n"),
        ("chart/crds/postgresql.yaml", CRD),
        ("chart/templates/settings.yaml", template),
    ]));
    has!(
        scene.previewed(pull),
        "+ create database (example:postgres:Cluster)",
        "+   create database (kubernetes:acid.zalan.do/v1:postgresql)",
        "+     create operator:"
    );
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    let kubectl = |arguments: &str| {
        scene
            .command(tools_dir().join("kubernetes/bin/kubectl"), &arguments.split(' ').collect::<Vec<_>>())
            .env("KUBECONFIG", &kubeconfig)
            .ok()
            .stdout
    };
    has!(kubectl("get secret postgres-pod-secrets -n shop-database -o yaml"), "AWS_SECRET_ACCESS_KEY: cGxhbnRlZC");

    scene.push(pull, &files([("Pulumi.dev.yaml", &stack_file.replace("orders", "renamed"))]));
    has!(scene.previewed(pull), "replace** `database` (`kubernetes:acid.zalan.do/v1:postgresql`)", "holds data");
    has!(scene.say(pull, "writer", "/pulumi up"), "add `--confirm`");
    has!(kubectl("get postgresqls -n shop-database"), "shop-orders");
    let runs = scene.runs("").into_iter().map(|run| run["id"].as_str().unwrap().to_owned());
    let seen: String =
        runs.map(|id| format!("{}{}", scene.log(&id), scene.api(&format!("/runs/{id}/report")))).collect();
    lacks!(format!("{seen}{:?}", scene.github.state().comments), "planted-", "cGxhbnRlZC");
}

#[test]
#[ignore = "builds a release binary"]
fn the_release_archive_has_a_static_binary_that_runs_the_main_job() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("  - {match: '*', deploy: both}\n")].concat());
    let archive = std::process::Command::new(project_root().join("scripts/package")).ok().stdout;
    scene.command("tar", &["-xzf", archive.trim(), "-C", "../tmp"]).ok();
    has!(scene.command("ldd", &["../tmp/stackturn"]).run(), "statically linked");
    let with_release = |usual: std::process::Command| {
        let mut command = scene.command(scene.path("tmp/stackturn"), &[]);
        command.args(usual.get_args()).envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    };
    let server = with_release(scene.serve_command(&scene.url));
    let worker = with_release(scene.worker_command(&[]));
    scene.serve_with(server);
    scene.add_worker_with(worker);
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(scene.previewed(pull), "1 to create");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 1 created");
    scene.merge(pull);
    scene.announcement(pull, "deployed: no changes");
}

#[test]
#[ignore = "builds a release binary"]
fn cargo_install_gives_a_binary_that_deploys() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": 1})), rules("")].concat());
    let mut install = std::process::Command::new("cargo");
    install.args(["install", "--locked", "--git", &format!("file://{}", project_root().display()), "stackturn"]);
    install
        .arg("--root")
        .arg(scene.path("installed"))
        .arg("--target-dir")
        .arg(project_root().join("target/installed"))
        .ok();
    let listen = scene.url.trim_start_matches("http://");
    scene.serve_with(scene.command(scene.path("installed/bin/stackturn"), &["serve", "--listen", listen]));
    scene.ends(&scene.submit("up", "app/dev", &[]), "succeeded");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "1");
}
