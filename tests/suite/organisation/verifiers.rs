//! The runs' tokens against a real Vault and a real Kubernetes API server.

use serde_json::{Value, json};
use stackturn_tests::{
    free_port, has, lacks,
    process::{Process, Run},
    sandbox::tools_dir,
    scene::Scene,
    until,
};

use super::identity::{kept, scene};

fn start_vault(scene: &Scene, address: &str) -> Process {
    let listen = format!("-dev-listen-address={}", address.trim_start_matches("http://"));
    let arguments = ["server", "-dev", "-dev-root-token-id=root", "-dev-no-store-token", &listen];
    let mut vault = scene.command(tools_dir().join("vault/bin/vault"), &arguments).start(scene.dir.path());
    vault.wait_for("Development mode should NOT be used");
    vault
}

/// The JSON that `doctor` prints after this line of its own.
fn printed_after(said: &str, heading: &str) -> Value {
    let rest = said.split_once(heading).unwrap_or_else(|| panic!("{said}")).1;
    serde_json::Deserializer::from_str(rest).into_iter().next().unwrap().unwrap()
}

#[test]
#[ignore = "needs Vault"]
fn vault_set_up_as_doctor_says_refuses_a_previews_token_for_the_deploy_role() {
    // It also listens on the next port.
    let [port, _] = [free_port(), free_port()];
    let address = format!("http://127.0.0.1:{port}");
    let role = |name: &str| format!("{{address: '{address}', role: {name}}}");
    let mut scene = scene(&format!(
        "identity: {{vault: {{preview: {}, up: {}}}, audience: '{address}'}}",
        role("read"),
        role("deploy")
    ));
    let _vault = start_vault(&scene, &address);
    scene.serve();
    let post = |scene: &Scene, path: &str, body: Value| {
        scene.http(|client| client.post(format!("{address}/v1/{path}")).header("X-Vault-Token", "root").json(&body))
    };
    post(&scene, "sys/auth/jwt", json!({"type": "jwt"}));
    assert_eq!(post(&scene, "auth/jwt/config", json!({"oidc_discovery_url": scene.url})).0 / 100, 2);

    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(scene.previewed(pull), "Vault has refused the run's token", "stackturn doctor");

    let origin = scene.git(&["remote", "get-url", "origin"]);
    scene.git(&["remote", "set-url", "origin", &format!("{}/acme/infra.git", scene.github.url)]);
    let server = scene.serve_command(&scene.url);
    let said = scene
        .stackturn(&["doctor"])
        .envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .run()
        .stdout;
    scene.git(&["remote", "set-url", "origin", &origin]);
    for name in ["read", "deploy"] {
        let path = format!("auth/jwt/role/{name}");
        assert_eq!(post(&scene, &path, printed_after(&said, &format!("{path}:"))).0 / 100, 2);
    }

    scene.push(pull, &scene.resources("app", json!({"thing": 2})));
    has!(scene.previewed(pull), "1 to create");
    let login = |role: &str| post(&scene, "auth/jwt/login", json!({"role": role, "jwt": kept(&scene, "token")}));
    assert_eq!(login("read").0, 200);
    has!(login("deploy").1, "does not match any associated bound claim values");

    has!(scene.say(pull, "writer", "/pulumi up"), "1 created");
    let env = kept(&scene, "env");
    let granted = env.lines().find_map(|line| line.strip_prefix("VAULT_TOKEN=")).unwrap();
    has!(post(&scene, "auth/token/lookup", json!({"token": granted})).1, r#""role":"deploy""#);
    lacks!(scene.log(scene.runs("").last().unwrap()["id"].as_str().unwrap()), granted);
}

const SERVE_FILES: &str = "const fs = require('fs');
const tls = {key: fs.readFileSync('../issuer.key'), cert: fs.readFileSync('../issuer.crt')};
require('https').createServer(tls, (request, reply) => {
  reply.setHeader('content-type', 'application/json');
  reply.end(fs.readFileSync('../static' + request.url));
}).listen(process.argv[1], '127.0.0.1', () => console.log('listening'));";

#[test]
#[ignore = "needs Kubernetes"]
fn kubernetes_trusts_the_exported_files_and_lets_only_a_deploy_write() {
    let port = free_port().to_string();
    let issuer = format!("https://127.0.0.1:{port}");
    let mut scene = scene("identity: {audience: my-cluster}");
    scene.set("STACKTURN_ISSUER", &issuer);
    scene.serve();
    scene.stackturn(&["issuer", "export", "../static"]).ok();
    scene.sh("openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=issuer -addext subjectAltName=IP:127.0.0.1 \
              -keyout ../issuer.key -out ../issuer.crt");
    let mut files = scene.command("node", &["-e", SERVE_FILES, &port]).start(scene.dir.path());
    files.wait_for("listening");
    let trust = format!(
        "--authorization-mode=RBAC --oidc-issuer-url={issuer} --oidc-ca-file=../issuer.crt --oidc-client-id=my-cluster \
         --oidc-username-prefix=stackturn:"
    );
    let (_cluster, config) = crate::full::kubernetes(&scene, &trust);
    let kubectl = |line: String| {
        let arguments: Vec<_> = line.split(' ').collect();
        scene.command(tools_dir().join("kubernetes/bin/kubectl"), &arguments).env("KUBECONFIG", &config).run()
    };
    let stack = format!("stackturn:repo:{}:stack:app/dev", scene.github.state().repository()["id"]);
    kubectl(format!("create clusterrolebinding deploy --clusterrole=cluster-admin --user={stack}:run:change")).exits(0);
    let as_the_run = |line: &str| kubectl(format!("--token={} {line}", kept(&scene, "token")));

    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    until("the API server to fetch the keys", || as_the_run("auth whoami").code == 0);
    has!(as_the_run("create namespace shop").exits(1).stderr, "Forbidden", format!("{stack}:run:preview"));
    scene.say(pull, "writer", "/pulumi up");
    as_the_run("create namespace shop").exits(0);
}
