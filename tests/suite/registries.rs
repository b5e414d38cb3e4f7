//! Private packages, by the routes that the manual gives.

use serde_json::json;
use stackturn_tests::{
    free_port, has, lacks,
    process::{Process, Run},
    project_root,
    sandbox::{Files, Sandbox, files},
    scene::Scene,
};

use crate::builds::unreachable_stack;

const PASSWORD: &str = "the-registrys-password";

const PUBLISH: &str = r#"
mkdir -p ../registry/files/{npm,simple/private-lib,example.com/private/@v} ../build; cd ../registry
make() { name=$1; shift; openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=$name "$@" 2>/dev/null; }
make authority -keyout authority.key -out authority.pem
make 127.0.0.1 -keyout key.pem -out cert.pem -CA authority.pem -CAkey authority.key \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
cd ../build; to=../registry/files

mkdir package; echo '{"name": "private-lib", "version": "1.0.0"}' > package/package.json; tar -czf $to/npm/lib.tgz package
echo '{"name": "private-lib", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "private-lib", "version": "1.0.0", "dist": {"tarball": "'$URL'/npm/lib.tgz"}}}}' > $to/npm/private-lib

wheel=private_lib-1.0-py3-none-any.whl; info=private_lib-1.0.dist-info; mkdir $info; touch private_lib.py $info/RECORD
printf 'Metadata-Version: 2.1\nName: private-lib\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
python3 -m zipfile -c $to/simple/private-lib/$wheel private_lib.py $info
echo "<!DOCTYPE html><a href=\"$wheel\">$wheel</a>" > $to/simple/private-lib/index.html

module=example.com/private@v1.0.0; to=$to/example.com/private/@v; mkdir -p $module
echo 'module example.com/private' | tee $module/go.mod > $to/v1.0.0.mod; echo 'package private' > $module/lib.go
python3 -c "import zipfile, glob; z = zipfile.ZipFile('$to/v1.0.0.zip', 'w'); [z.write(f) for f in glob.glob('$module/*')]; z.close()"
echo '{"Version": "v1.0.0"}' > $to/v1.0.0.info
"#;

fn start_registry(scene: &mut Scene) -> (String, Process) {
    let port = free_port().to_string();
    let url = format!("https://127.0.0.1:{port}");
    scene.sh(&format!("URL={url}; {PUBLISH}"));
    let script = project_root().join("tests/fixtures/registry.js");
    let mut command = scene.command("node", &[script.to_str().unwrap(), &port, PASSWORD]);
    let mut registry = command.current_dir(scene.path("registry")).start(scene.dir.path());
    registry.wait_for("listening");
    let authority = scene.path("registry/authority.pem");
    for name in ["SSL_CERT_FILE", "npm_config_cafile", "PIP_CERT", "REQUESTS_CA_BUNDLE"] {
        scene.set(name, authority.display());
    }
    // The tests' own npm cache is shared, and a worker's is what is to be searched.
    scene.env.retain(|name, _| name != "npm_config_cache" && name != "npm_config_registry");
    (url, registry)
}

/// `variable` gets the file `secret`. `lock` makes the lock file, as a user would on a laptop.
fn installs(runtime: &str, variable: &str, secret: &str, env: &[(&str, &str)], sources: Files, lock: &str) {
    let mut scene = Scene::new(Sandbox::default());
    let (url, _registry) = start_registry(&mut scene);
    let fill = |text: &str| text.replace("HOST", url.trim_start_matches("https://")).replace("PASSWORD", PASSWORD);
    let sources: Files = sources.into_iter().map(|(path, text)| (path, fill(&text))).collect();
    let env: std::collections::BTreeMap<_, _> = env.iter().map(|(name, value)| (*name, fill(value))).collect();
    let secret_file = scene.path("secrets/acme/infra/registry");
    scene.write(
        &[unreachable_stack(runtime), sources, files([(secret_file.to_str().unwrap(), &fill(secret))])].concat(),
    );
    scene.command("sh", &["-ec", lock]).envs(&env).env(variable, &secret_file).ok();
    let rules = json!([
        {"match": "*", "env": env},
        {"match": "app/dev", "secrets": {variable: {"name": "registry", "file": true}},
         "hooks": {"setup": format!("grep -o 'the-.*word' ${variable}")}},
    ]);
    scene.begin(&files([("stackturn.yaml", &json!({"stacks": rules}).to_string()), ("Pulumi.other.yaml", "{}")]));
    let secrets = scene.path("secrets");
    scene.set("STACKTURN_SECRETS_DIR", secrets.display());
    scene.serve();

    has!(
        scene.ends(&scene.submit_from(&origin(&scene), "preview", "app/other"), "failed")["detail"],
        "failed (exit code"
    );
    let run = scene.submit_from(&origin(&scene), "preview", "app/dev");
    has!(scene.ends(&run, "failed")["detail"], "the stack `dev` does not exist");
    has!(scene.log(&run), "[secret]");
    lacks!(scene.log(&run), PASSWORD);
    scene.seeded("app");
    scene.servers[0].signal(stackturn_tests::process::Signal::SIGTERM);
    scene.servers[0].wait();
    assert_eq!(scene.command("grep", &["-rl", PASSWORD, "../data"]).run().exits(1).stdout, "");
}

fn origin(scene: &Scene) -> String {
    format!("{}/acme/infra", scene.github.url)
}

const NETRC: &str = "machine 127.0.0.1\r\nlogin ci\r\npassword PASSWORD\r\n";

#[test]
fn npm_reads_an_npmrc() {
    let sources = files([
        ("package.json", r#"{"dependencies": {"private-lib": "1.0.0"}}"#),
        (".npmrc", "registry=https://HOST/npm/"),
    ]);
    installs("nodejs", "NPM_CONFIG_USERCONFIG", "//HOST/npm/:_authToken=PASSWORD\n", &[], sources, "npm install");
}

#[test]
#[ignore = "slow"]
fn pip_reads_a_netrc() {
    let sources = files([("requirements.txt", "private-lib==1.0\n")]);
    installs("python", "NETRC", NETRC, &[("PIP_INDEX_URL", "https://HOST/simple")], sources, "true");
}

#[test]
fn uv_reads_a_netrc() {
    let manifest = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['private-lib']\n\
                    [[tool.uv.index]]\nurl = 'https://HOST/simple'\ndefault = true\n";
    installs(
        "python",
        "NETRC",
        NETRC,
        &[("UV_PYTHON_DOWNLOADS", "never")],
        files([("pyproject.toml", manifest)]),
        "uv lock",
    );
}

#[test]
#[ignore = "slow"]
fn go_reads_a_netrc() {
    let sources = files([
        ("go.mod", "module app\ngo 1.22\nrequire example.com/private v1.0.0\n"),
        ("main.go", "package main\nimport _ \"example.com/private\"\nfunc main() {}\n"),
    ]);
    let netrc = "machine HOST\nlogin ci\npassword PASSWORD\n";
    installs(
        "go",
        "NETRC",
        netrc,
        &[("GOPROXY", "https://HOST"), ("GONOSUMDB", "example.com")],
        sources,
        "GOFLAGS=-modcacherw go mod tidy",
    );
}
