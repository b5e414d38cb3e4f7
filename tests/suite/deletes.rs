//! What `conversations/deletes.rs` takes for granted about the real Pulumi. `adoption.rs` has the imports.

use serde_json::json;
use stackturn_tests::{
    eventually, has,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
};

use crate::{
    drift::{delete, program, tamper},
    lifecycle::{close, commit_deployed, reviewed_program, stacks, wants},
};

#[test]
#[ignore = "slow"]
fn a_refresh_hides_neither_a_lost_table_nor_a_change_by_hand() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.begin(&[program(&scene), rules("  - {match: app/dev, deploy: both, guard: ['*:Table']}\n")].concat());
    scene.serve();
    let url = format!("{}/acme/infra.git", scene.github.url);
    scene.ends(&scene.submit_from(&url, "up", "app/dev"), "succeeded");
    let pull = scene.open(&files([("app/notes", "1")]));
    scene.check(&scene.head(pull));
    delete(&scene, "orders");
    tamper(&scene, "greeting", "goodbye");
    has!(scene.say(pull, "writer", "/pulumi refresh"), "refreshed");

    has!(scene.say(pull, "writer", "/pulumi drift"), "gone orders", "changed greeting");
    scene.say(pull, "writer", "/pulumi preview");
    scene.main_comment(pull, "**re-create** `orders`");
    has!(scene.say(pull, "writer", "/pulumi up"), "add `--confirm`");
    assert_eq!(scene.deployed("app/dev/orders"), None);
    has!(scene.say(pull, "writer", "/pulumi up --confirm"), "deployed: ");
    has!(scene.say(pull, "writer", "/pulumi drift"), "no drift");
}

#[test]
#[ignore = "slow"]
fn a_stack_is_destroyed_before_the_one_that_it_reads() {
    let mut scene = Scene::new(Sandbox::with_packages());
    commit_deployed(&scene);
    // Its name comes last, and only its state says that it reads `net/dev`.
    scene.begin(&[reviewed_program(&scene, "web"), wants("web", &["network"])].concat());
    scene.pulumi(&["-C", "web", "stack", "init", "dev"]);
    scene.pulumi(&["-C", "web", "up", "--yes", "--skip-preview"]);
    scene.serve();
    let pull = scene.open(&files([("README", "1")]));
    scene.say(pull, "writer", "/pulumi destroy net/dev web/dev --confirm");
    let deletes = scene.journal().into_iter().filter(|line| line.action == "delete");
    let projects: Vec<_> = deletes.map(|line| line.place[..3].to_owned()).collect();
    assert_eq!(projects, ["web", "web", "web", "web", "net", "net"]);
}

#[test]
#[ignore = "slow"]
fn a_review_stack_whose_backend_changes_is_torn_down_on_both() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.sandbox.env.remove("PULUMI_BACKEND_URL");
    let on_backend = |scene: &Scene, name: &str| {
        let folder = scene.path(name);
        std::fs::create_dir_all(&folder).unwrap();
        let runtime = "{name: nodejs, options: {typescript: false}}";
        let project = format!("name: app\nruntime: {runtime}\nbackend: {{url: 'file://{}'}}\n", folder.display());
        files([("app/Pulumi.yaml", &project)])
    };
    let template = rules("  - {match: app/dev, preview: never, review: {}}\n");
    scene.begin(&[scene.project("app", &["dev"], json!({})), on_backend(&scene, "first"), template].concat());
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"early": 1})));
    scene.main_comment(pull, "✅ deployed");
    scene.push(pull, &[on_backend(&scene, "second"), scene.resources("app", json!({"late": 1}))].concat());
    eventually("the second deploy", || scene.deployed("app/dev-pr-1/late").ok_or(scene.bot_comments(pull).concat()));
    assert_eq!(scene.deployed("app/dev-pr-1/early"), None);

    close(&scene, pull);
    scene.main_comment(pull, "✅ torn down");
    assert_eq!(scene.deployed("app/dev-pr-1/late"), None);
    for name in ["first", "second"] {
        let backend = format!("file://{}", scene.path(name).display());
        scene.set("PULUMI_BACKEND_URL", backend);
        assert_eq!(stacks(&scene), Vec::<String>::new());
    }
}
