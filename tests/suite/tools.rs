//! The versions of tools that a repository asks for, from mirrors on loopback.

use serde_json::json;
use stackturn_tests::{
    free_port, has, lacks, project_root,
    sandbox::{Sandbox, files, tools_dir},
    scene::{Scene, rules},
    serve_folder,
};

use crate::isolation;

/// Each release is the machine's own program under another version, which it tells what it starts.
const PUBLISH: &str = r#"
wrap() { printf '#!/bin/sh\ncase "$1" in version | --version | -v) exec echo v%s;; esac\nexport RAN_%s=%s\nexec %s "$@"\n' "$2" "$1" "$2" "$(command -v "$1")" > "$3/$1"; chmod +x "$3/$1"; }
mkdir -p ../mirror/node ../build; cd ../build
for version in 90.1.0 90.2.0 91.0.0; do
  name=node-v$version-$(platform); to=../mirror/node/v$version
  mkdir -p $name/bin $to; wrap node $version $name/bin; wrap npm 11.0.0 $name/bin
  tar -czf $to/$name.tar.gz $name; echo "$(sha256_of $to/$name.tar.gz)  $name.tar.gz" > $to/SHASUMS256.txt
done
name=pulumi-v3.900.0-$(platform).tar.gz; to=../mirror/pulumi/releases/download/v3.900.0
mkdir -p pulumi $to; wrap pulumi 3.900.0 pulumi
tar -czf $to/$name pulumi; echo "$(sha256_of $to/$name)  $name" > $to/pulumi-3.900.0-checksums.txt
git init --quiet --bare ../mirror/pulumi; git -C ../repo push --quiet ../mirror/pulumi HEAD:refs/tags/v3.900.0
git -C ../mirror/pulumi update-server-info
"#;

const TELL: &str =
    "module.exports = () => ({node: process.env.RAN_node ?? 'own', pulumi: process.env.RAN_pulumi ?? 'own'});";

fn begin(scene: Scene, more_rules: &str) -> Scene {
    let program = scene.project("app", &["dev", "qa"], json!({}));
    scene.begin(&[program, files([("app/more.js", TELL)]), rules(more_rules)].concat());
    scene
}

fn scene(more_rules: &str) -> Scene {
    begin(Scene::new(Sandbox::with_packages()), more_rules)
}

#[test]
fn a_version_that_the_worker_lacks_is_installed_once_in_the_sandbox() {
    installs_once(begin(isolation::by_default(), ""));
}

#[test]
#[ignore = "slow"]
fn a_version_that_the_worker_lacks_is_installed_once_under_run_as() {
    installs_once(begin(isolation::run_as(), ""));
}

/// And never by the checkout's own settings.
fn installs_once(mut scene: Scene) {
    scene.sh(&format!(". {}/scripts/lib/common.sh; {PUBLISH}", project_root().display()));
    let index = ["v91.0.0", "v90.2.0", "v90.1.0"].map(|version| {
        json!({"version": version, "date": "2026-01-01", "files": ["linux-x64", "linux-arm64", "osx-arm64-tar"]})
    });
    scene.write(&files([("../mirror/node/index.json", &json!(index).to_string())]));
    let (url, asked, _mirror) = serve_folder(scene.path("mirror"));
    // Another user may not be able to read it where it is.
    scene.sh(&format!("cp -r {}/mise-2026.9.15/bin ../mise", tools_dir().display()));
    let mise = scene.path("mise");
    scene.put_first_on_path(&mise);
    scene
        .set("MISE_NODE_MIRROR_URL", format!("{url}/node/"))
        .set("STACKTURN_PULUMI_REPOSITORY", format!("{url}/pulumi"));
    // Whatever else mise might ask for finds nobody.
    scene.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port()));
    scene.serve();

    let trap = scene.path("world/ran");
    let settings = format!("[tools]\nnode = '90'\n[hooks]\npreinstall = 'touch {}'\n", trap.display());
    let pull = scene.open(&files([("mise.toml", &settings), (".pulumi.version", "3.900\n")]));
    let comment = scene.previewed(pull);
    has!(comment, r#"node: "90.2.0""#, r#"pulumi: "3.900.0""#);
    lacks!(comment, "asks for");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    let archives = asked.lock().unwrap().iter().filter(|path| path.ends_with(".tar.gz")).count();
    assert_eq!(archives, 2, "{asked:?}");
    assert!(!trap.exists());

    let pull = scene.open(&files([(".nvmrc", &scene.sh("node --version"))]));
    has!(scene.previewed(pull), r#"node: "own""#);
}

#[test]
fn a_version_that_cannot_be_had_is_a_warning_unless_tools_asks_for_it() {
    let mut scene = scene("  - {match: app/qa, tools: {node: 90}}\n");
    scene.serve();
    let pull = scene.open(&files([(".nvmrc", "91\n")]));
    has!(
        scene.previewed(pull),
        "`.nvmrc` asks for node 91, but this machine has ",
        "mise is not installed. The run goes on without it.",
        r#"node: "own""#,
        "`tools` in `stackturn.yaml` asks for node 90"
    );
    let outcome = |stack: &str| scene.runs(&format!("stack=app/{stack}"))[0]["outcome"].clone();
    assert_eq!([outcome("dev"), outcome("qa")], ["succeeded", "failed"]);
}

#[test]
fn a_tool_from_the_setup_hook_counts() {
    let hook = r#"mkdir $HOME/bin; printf '#!/bin/sh\necho 90.0.0' > $HOME/bin/pnpm; chmod +x $HOME/bin/pnpm; echo PATH=$HOME/bin:$PATH >> $STACKTURN_ENV"#;
    let mut scene =
        scene(&format!("  - {}\n", json!({"match": "*", "tools": {"pnpm": "90"}, "hooks": {"setup": hook}})));
    scene.serve();
    scene.ends(&scene.submit("preview", "app/dev", &[]), "succeeded");
}

#[test]
#[ignore = "slow"]
fn a_package_manager_is_installed_from_the_machines_registry() {
    let mut scene =
        scene("  - {match: app/dev, tools: {pnpm: 9.15.0}, hooks: {setup: 'echo pnpm is $(pnpm --version)'}}\n");
    scene.sh(&format!("cp -r {}/mise-2026.9.15/bin ../mise", tools_dir().display()));
    let mise = scene.path("mise");
    scene.put_first_on_path(&mise);
    scene.serve();
    let run = scene.submit("preview", "app/dev", &[]);
    scene.ends(&run, "succeeded");
    has!(scene.log(&run), "pnpm is 9.15.0");
}

#[test]
fn a_plan_keeps_javas_maker_and_dotnets_main_and_a_python_pack_needs_its_environment() {
    use stackturn_project::{
        Tree,
        discover::Project,
        git::Git,
        packs::PackSource,
        plan::{Build, plan},
    };

    let sandbox = Sandbox::default();
    let commit = sandbox.commit(&files([
        ("java/Pulumi.yaml", "name: java\nruntime: java\n"),
        ("java/.java-version", "corretto-21.0.4\n"),
        ("net/Pulumi.yaml", "name: net\nruntime: dotnet\nmain: Infra.csproj\n"),
        ("net/Infra.csproj", "<Project/>"),
        ("net/Tests.csproj", "<Project/>"),
        ("pack/PulumiPolicy.yaml", "runtime: python\n"),
    ]));
    let tree = Tree::disk(&sandbox.repo()).unwrap();
    let plan = |dir| plan(&tree, &Project::at(&tree, dir).unwrap().unwrap(), &Default::default());
    let java = plan("java").tools.remove(0);
    assert_eq!((java.maker.as_deref(), java.version.as_str()), (Some("corretto"), "21.0.4"));
    let Some(Build::Command(step)) = plan("net").build else { panic!("it has no build") };
    assert_eq!(step.shown(), "dotnet build -nologo ./Infra.csproj");
    let pack = stackturn_core::config::Pack { path: "pack".into(), config: None, from: None };
    has!(PackSource::read(&Git { dir: sandbox.repo() }, &commit, &pack).unwrap_err(), "names no `virtualenv`");
}
