//! What a program uses outside its folder: Python's imports, the paths in Pulumi's files, and what cannot be told.

use serde_json::json;
use stackturn_tests::{
    has,
    process::Run,
    sandbox::{Files, Sandbox, files},
};

use crate::discovery::{assert_affects, listed, project};

fn python(dir: &str, program: &str) -> Files {
    let name = dir.rsplit('/').next().unwrap();
    [project(dir, name, "python"), files([(&format!("{dir}/__main__.py"), program)])].concat()
}

#[test]
fn a_python_module_affects_those_that_import_it_and_no_others() {
    for root in ["src/", ""] {
        let path = |name: &str| format!("{root}estate/{name}");
        let repository = [
            python(&path("apps/a"), "from estate.lib import tags\nimport requests\n"),
            python(&path("apps/b"), "import estate.lib.network as net\nimport settings\n"),
            python(&path("apps/c"), "from estate.apps.b.settings import SIZE\n"),
            files([
                ("pyproject.toml", "[project]\nname = 'estate'\n"),
                ("requirements.txt", "-e .\n"),
                (&path("__init__.py"), "#"),
                (&path("lib/__init__.py"), "#"),
                (&path("lib/tags.py"), "from .owners import TEAM\n"),
                (&path("lib/owners.py"), "TEAM = 1\n"),
                (
                    &path("lib/network/__init__.py"),
                    "from ..owners import *\nCIDRS = Path(__file__).with_name('cidrs.json')\n",
                ),
                (&path("lib/unused.py"), "#"),
                (&path("apps/b/settings.py"), "SIZE = 1\n"),
                (&path("apps/a/test_it.py"), "import estate.lib.unused\n"),
                ("scripts/settings.py", "#"),
            ]),
        ];
        let cases = [
            (path("lib/tags.py"), "a/dev"),
            (path("lib/owners.py"), "a/dev b/dev"),
            (path("lib/__init__.py"), "a/dev b/dev"),
            (path("lib/network/cidrs.json"), "b/dev"),
            (path("lib/unused.py"), ""),
            (path("apps/b/settings.py"), "b/dev c/dev"),
            ("scripts/settings.py".into(), ""),
            ("pyproject.toml".into(), "a/dev b/dev c/dev"),
            (".python-version".into(), "a/dev b/dev c/dev"),
        ];
        assert_affects(&repository, &cases.each_ref().map(|(path, stacks)| (path.as_str(), *stacks)));
    }
}

#[test]
fn a_python_module_is_found_wherever_the_search_path_may_lead() {
    let repository = [
        python("infra/a", "import sys\nsys.path.append(ROOT)\nimport helpers\nfrom company.cloud import vpc\n"),
        python("infra/b", "import importlib\nimportlib.import_module(f'regions.{name}')\n"),
        files([("tools/python/helpers.py", "#"), ("libs/one/company/cloud/vpc.py", "#"), ("other/x.py", "#")]),
    ];
    let cases = [
        ("tools/python/helpers.py", "a/dev b/dev"),
        ("libs/one/company/cloud/vpc.py", "a/dev b/dev"),
        ("other/x.py", "b/dev"),
        ("other/notes.md", ""),
    ];
    assert_affects(&repository, &cases);
}

#[test]
fn deleting_a_file_affects_those_that_still_name_it() {
    let sandbox = Sandbox::default();
    let named = files([
        ("shared.py", "#"),
        ("node/index.ts", "import '../lib/tags';"),
        ("lib/tags.ts", "1"),
        ("yaml/Main.yaml", "variables: {a: {'fn::fileArchive': ../site}}"),
        ("site/index.html", "1"),
    ]);
    let projects = [python("py", "import shared"), project("node", "node", "nodejs"), project("yaml", "yaml", "yaml")];
    sandbox.commit(&[projects.concat(), named].concat());
    for (path, expected) in [("shared.py", "py/dev"), ("lib/tags.ts", "node/dev"), ("site/index.html", "yaml/dev")] {
        sandbox.commit(&files([(path, "")]));
        assert_eq!(listed(&sandbox, &["--since", "HEAD~1"]), expected);
    }
}

#[test]
fn the_paths_in_pulumis_own_files_are_followed() {
    let site = "yaml\nresources:\n  site:\n    properties:\n      code: {'fn::fileArchive': ../shared/site}\n      \
                key: {'fn::readFile': '${pulumi.cwd}/../keys/${name}.pub'}";
    let packages = "go\npackages:\n  net: ../components/net\n  vpc: {source: terraform-module, parameters: [../modules/vpc, vpc]}\n\
                    plugins:\n  providers: [{name: own, path: ../providers/own}]";
    let repository = [
        project("site", "site", site),
        project("uses", "uses", packages),
        project("node", "node", "{name: nodejs, options: {nodeargs: --require ../hook.js}}"),
        files([
            ("old/Pulumi.yaml", "name: old\nruntime: go\nconfig: ../settings\n"),
            ("settings/Pulumi.qa.yaml", "config: {'old:chart': ../charts/web}\n"),
            ("components/net/PulumiPlugin.yaml", "runtime: python\n"),
            ("components/net/__main__.py", "import naming\n"),
            ("node/index.ts", "import '../root';"),
            ("root.ts", "import './deep/module';"),
        ]),
        [
            "shared/site/a",
            "keys/a.pub",
            "modules/vpc/a.tf",
            "providers/own/a",
            "hook.js",
            "charts/web/a",
            "naming.py",
            "deep/module.ts",
        ]
        .map(|path| (path.to_owned(), "#".to_owned()))
        .into(),
    ];
    let cases = [
        ("shared/site/index.html", "site/dev"),
        ("shared/other", ""),
        ("keys/a.pub", "site/dev"),
        ("components/net/main.py", "uses/dev"),
        ("naming.py", "uses/dev"),
        ("modules/vpc/a.tf", "uses/dev"),
        ("providers/own/a", "uses/dev"),
        ("hook.js", "node/dev"),
        ("deep/module.ts", "node/dev"),
        (".nvmrc", "node/dev"),
        ("settings/Pulumi.qa.yaml", "old/qa"),
        ("charts/web/a", "old/qa"),
    ];
    assert_affects(&repository, &cases);
}

#[test]
fn java_follows_mavens_modules_and_takes_a_gradle_build_whole() {
    let pom = |name: &str, more: &str| {
        format!(r#"<project xmlns="http://maven.apache.org/POM/4.0.0"><artifactId>{name}</artifactId>{more}</project>"#)
    };
    let uses = "<parent><artifactId>top</artifactId></parent><dependencies><dependency><artifactId>lib</artifactId></dependency></dependencies>";
    let more = files([
        ("m/pom.xml", &pom("top", "")),
        ("m/a/pom.xml", &pom("a", uses)),
        ("m/lib/pom.xml", &pom("lib", "")),
        ("m/unused/pom.xml", &pom("unused", "")),
        ("g/settings.gradle.kts", "include(\"b\", \"lib\")"),
    ]);
    let cases = [("m/pom.xml", "a/dev"), ("m/lib/A.java", "a/dev"), ("m/unused/A.java", ""), ("g/lib/A.java", "b/dev")];
    assert_affects(&[project("m/a", "a", "java"), project("g/b", "b", "java"), more], &cases);
}

#[test]
fn unused_source_is_named_only_if_an_import_could_not_be_followed() {
    let cases = [
        ("const name = config.require('name'); require('./known');", "", false),
        ("require(name);", "", true),
        ("await import(`../plugins/${name}`);", "", true),
        ("new FileArchive(join(__dirname, '..', 'plugins'));", "", true),
        ("require(name);", "stacks: [{match: '*', paths: [plugins]}]", false),
        ("require(name);", "ignore: [plugins]", false),
    ];
    for (program, config, is_named) in cases {
        let sandbox = Sandbox::default();
        let more = files([("a/index.ts", program), ("stackturn.yaml", &format!("# ours\n{config}"))]);
        sandbox.commit(&[project("a", "a", "nodejs"), more].concat());
        sandbox.commit(&files([("plugins/one.ts", "1"), ("plugins/two.ts", "2"), ("README.md", "3")]));
        let said = sandbox.stackturn(&["stacks", "--since", "HEAD~1"]).ok().stderr;
        let note = "No stack is known to use `plugins/one.ts` or 1 other changed source file, but `a/index.ts`, which `a` uses, computes";
        assert_eq!(said.contains(note), is_named, "{program} {config}: {said}");
    }
}

#[test]
fn the_json_has_each_stacks_settings_tools_and_inputs() {
    let sandbox = Sandbox::default();
    let config = "stacks:\n  - {match: '*', deploy: merge, timeout: 90m}\n  - {match: a/dev, paths: [charts], env: {A: '{stack}'}}";
    let more = files([("shared.py", "#"), (".python-version", "3.12\n"), ("stackturn.yaml", config)]);
    sandbox.write(&[python("a", "import shared"), more].concat());
    let stack = &sandbox.stackturn(&["stacks", "--json"]).ok().json()[0];
    has!(stack["settings"], r#""deploy":"merge""#, r#""timeout":"1h 30m""#, r#""env":{"A":"dev"}"#, r#""pool":"auto""#);
    assert_eq!(stack["tools"], json!([{"tool": "python", "version": "3.12", "file": ".python-version"}]));
    let paths: Vec<_> =
        stack["inputs"].as_array().unwrap().iter().map(|input| input["path"].as_str().unwrap()).collect();
    assert_eq!(paths, ["a", "a/Pulumi.dev.yaml", ".python-version", "shared.py", "charts"]);
}
