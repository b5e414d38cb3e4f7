//! What works with plain Pulumi works here, also on the days that are not ordinary.

mod deletes;
mod renames;
mod run_program;
mod settings;
mod stuck;
mod typed;

use serde_json::json;
use stackturn_tests::{
    plugins::PluginServer,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
};

/// `app/dev` on the provider of `cloud-provider.js`.
struct Cloudy {
    scene: Scene,
    plugins: PluginServer,
}

impl Cloudy {
    /// The stack has been deployed by plain Pulumi. No server is running yet.
    fn deployed(more_rules: &str, body: &str) -> Self {
        let mut scene = Scene::new(Sandbox::with_packages());
        let plugins = PluginServer::start(&mut scene, "cloud", include_str!("../../fixtures/cloud-provider.js"), &[]);
        let cloudy = Self { scene, plugins };
        cloudy.renew_token();
        let scene = &cloudy.scene;
        scene.begin(&[scene.project("app", &["dev"], json!({})), cloudy.program(body), rules(more_rules)].concat());
        scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
        scene.pulumi(&["-C", "app", "up", "--yes", "--skip-preview"]);
        scene.commit(&files([]));
        scene.git(&["push", "--quiet", "origin", "main"]);
        cloudy
    }

    /// `body` has `thing(name, inputs, options)`.
    fn program(&self, body: &str) -> Files {
        let program = format!(
            r#"module.exports = ({{pulumi, fs}}) => {{
              const world = {world:?};
              const plugin = {{version: "1.0.0", pluginDownloadURL: {url:?}}};
              const read = (name) => fs.existsSync(`${{world}}/${{name}}`) ? fs.readFileSync(`${{world}}/${{name}}`, "utf8") : "";
              const provider = new pulumi.ProviderResource("cloud", "main", {{world, token: read("token"), region: read("region")}}, plugin);
              const thing = (name, inputs, options) => new pulumi.CustomResource("cloud:index:Thing", name, inputs, {{provider, ...options}});
              {body}
            }};"#,
            world = self.scene.path("world"),
            url = self.plugins.url
        );
        files([("app/more.js", &program)])
    }

    fn put(&self, name: &str, text: &str) {
        std::fs::write(self.scene.path("world").join(name), text).unwrap();
    }

    fn remove(&self, name: &str) {
        std::fs::remove_file(self.scene.path("world").join(name)).unwrap();
    }

    /// The one that the state has stops working.
    fn renew_token(&self) {
        self.put("token", &stackturn_lock::random_id());
    }
}

const URN: &str = "urn:pulumi:dev::app::cloud:index:Thing";
