//! Plain Pulumi and Stackturn on the same commits: they must refuse the same ones, and agree on the changes and on
//! the state. Each commit after the first is a pull request, so a stack that is missed shows too.

mod node;
mod others;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stackturn_tests::{
    process::{Output, Run},
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
};

/// The project `app`, whose program names a resource and an output after a value that the commits change.
#[derive(Default)]
struct Case {
    dir: &'static str,
    /// The rest of its project file.
    project: &'static str,
    first: Files,
    /// Makes the lock files.
    lock: &'static str,
    /// What a user runs at the repository's root before Pulumi, in the same shell.
    by_hand: &'static str,
    /// Each is merged if Pulumi takes it.
    pulls: Vec<(Files, Expected)>,
    /// Only 3.125 passes `runtime.options` to the hosts that can be built from Go modules.
    on_oldest: bool,
    /// Stackturn's type check cannot stand in for Pulumi's.
    pulumi_must_check: bool,
}

/// What plain Pulumi does, so that a case cannot pass by failing on both sides.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Expected {
    Deploys,
    Refuses,
}

impl Case {
    /// In a clone and a backend of its own.
    fn by_plain_pulumi(&self, scene: &Scene, commit: &str, pulumi: &str) -> Output {
        let script = format!(
            "git fetch -q; git checkout -qf {commit}; {{ true; {} }} >&2; cd ./{}; {pulumi}",
            self.by_hand, self.dir
        );
        let mut command = scene.command("bash", &["-ec", &script]);
        let backend = format!("file://{}", scene.path("plain-state").display());
        command.current_dir(scene.path("plain")).env("PULUMI_BACKEND_URL", backend).env("TS_NODE_CACHE", "false").run()
    }

    fn run(self) {
        let mut scene = Scene::new(Sandbox::with_packages());
        if self.on_oldest {
            scene.use_oldest_pulumi();
        }
        scene.set("UV_PYTHON_DOWNLOADS", "never").set("POETRY_KEYRING_ENABLED", "false");
        scene.set("STACKTURN_PASS_ENV", "npm_config_*,YARN_*,UV_*,POETRY_*");
        let project = files([
            (&format!("./{}/Pulumi.yaml", self.dir), &format!("name: app\n{}\n", self.project)),
            (".gitignore", "node_modules\n.venv\nvenv\ndist\nbin\n__pycache__\n*.egg-info\n*.tsbuildinfo\n"),
        ]);
        // Nothing may appear in the checkout that the repository does not ignore.
        let clean = "  - {stack: app/dev, hooks: {after_up: 'git status --porcelain; test -z \"$(git status --porcelain)\"'}}\n";
        scene.write(&[project, self.first.clone(), rules(clean)].concat());
        scene.sh(&format!("true; {}", self.lock));
        scene.begin(&Vec::new());
        scene.sh("git clone -q . ../plain; mkdir ../plain-state");
        scene.serve();

        self.by_plain_pulumi(&scene, "origin/main", "pulumi stack init dev; pulumi up -yf").exits(0);
        let first = scene.submit("up", "app/dev", &[]);
        scene.ends(&first, "succeeded");
        let log = scene.log(&first);
        assert_eq!(log.contains("Pulumi checks the types itself"), self.pulumi_must_check, "{log}");
        self.compare_states(&scene);
        for (change, expected) in &self.pulls {
            self.compare(&scene, change, *expected);
        }
    }

    fn compare(&self, scene: &Scene, change: &Files, expected: Expected) {
        let pull = scene.open(change);
        let head = scene.head(pull);
        let plain = self.by_plain_pulumi(scene, &head, "pulumi preview --json");
        assert_eq!(plain.code == 0, expected == Expected::Deploys, "{change:?}\n{plain}");
        scene.check(&head);
        let preview = scene.runs("").into_iter().rfind(|run| run["commit"] == head);
        let preview = preview.unwrap_or_else(|| panic!("no stack was previewed for {change:?}"));
        let id = preview["id"].as_str().unwrap();
        if expected == Expected::Refuses {
            scene.ends(id, "failed");
            return;
        }
        scene.ends(id, "succeeded");
        let mut counts = plain.json()["changeSummary"].take();
        counts.as_object_mut().unwrap().remove("same");
        assert_eq!(preview["counts"], counts, "{change:?}");

        self.by_plain_pulumi(scene, &head, "pulumi up -yf").exits(0);
        let reply = scene.say(pull, "writer", "/pulumi up");
        assert!(reply.contains("deployed"), "{reply}");
        self.compare_states(scene);
        scene.merge(pull);
    }

    fn compare_states(&self, scene: &Scene) {
        let export = ["stack", "export", "--stack", "organization/app/dev"];
        let resources = |state: &str| {
            let backend = format!("file://{}", scene.path(state).display());
            let exported = scene
                .command("pulumi", &export)
                .current_dir(scene.path("tmp"))
                .env("PULUMI_BACKEND_URL", backend)
                .ok()
                .json();
            let mut resources = BTreeMap::<String, Value>::new();
            for resource in exported["deployment"]["resources"].as_array().unwrap() {
                resources.insert(resource["urn"].to_string(), json!([resource["inputs"], resource["outputs"]]));
            }
            resources
        };
        let plain = resources("plain-state");
        assert!(format!("{plain:?}").contains("value"), "the program exports nothing");
        assert_eq!(resources("state"), plain);
    }
}
