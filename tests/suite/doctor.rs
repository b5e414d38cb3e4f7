//! What `doctor` says of a checkout's tools, secrets and backends.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::Run,
    sandbox::{Sandbox, files},
};

#[test]
fn it_tries_every_backend_tool_and_secret_and_goes_on_after_each_failure() {
    let mut sandbox = Sandbox::default();
    let config = "stacks:
  - {match: app/qa, secrets: {A: present, B: {name: absent, only: up}}}
  - {match: app/prod, tools: {node: 90}, backend: 's3://state'}
";
    let more = files([
        ("stackturn.yaml", config),
        (".nvmrc", "91"),
        ("py/Pulumi.yaml", "name: py\nruntime: python\nbackend: {url: 'file:///no/such/folder'}\n"),
        ("py/Pulumi.dev.yaml", "{}"),
        ("py/uv.lock", "#"),
        ("broken/Pulumi.yaml", "name: ["),
        ("../secrets/acme/infra/present", "a-secret-value"),
    ]);
    sandbox.write(&[sandbox.project("app", &["dev", "prod", "qa"], json!({})), more].concat());
    sandbox.git(&["remote", "add", "origin", "git@github.example:Acme/infra.git"]);
    let search: Vec<_> =
        sandbox.env["PATH"].split(':').filter(|dir| !std::path::Path::new(dir).join("uv").exists()).collect();
    sandbox.set("PATH", search.join(":"));
    let said = sandbox.stackturn(&["doctor", "--secrets-dir", "../secrets"]).run().exits(1).stdout;
    has!(
        said,
        "FAILED  config: `broken/Pulumi.yaml`",
        "warning node: `.nvmrc` asks for node 91, but this machine has",
        "FAILED  node: `tools` in `stackturn.yaml` asks for node 90",
        "FAILED  uv: `py/dev` needs it, and it is not on PATH",
        "ok      secret present",
        "FAILED  secret absent: the secret `absent` does not exist",
        "warning backend of app/dev: it lacks 1 of 1 stack",
        "FAILED  backend of app/prod: the stack's state is on S3, but this run has no AWS credentials",
        "FAILED  backend of py/dev: ",
        "/no/such/folder",
        "isolation:"
    );
    lacks!(said, "a-secret-value");
}
