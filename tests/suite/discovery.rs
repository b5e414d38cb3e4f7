//! `stackturn stacks`: what is found, and what a change affects.

use stackturn_tests::{
    has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files},
};

pub fn project(dir: &str, name: &str, runtime: &str) -> Files {
    files([
        (&format!("{dir}/Pulumi.yaml"), &format!("name: {name}\nruntime: {runtime}\n")),
        (&format!("{dir}/Pulumi.dev.yaml"), "config: {}\n"),
    ])
}

pub fn listed(sandbox: &Sandbox, more: &[&str]) -> String {
    let found = sandbox.stackturn(&["stacks", "--json"]).args(more).run().json();
    let name = |line: &serde_json::Value| {
        format!("{}/{}", line["project"].as_str().unwrap(), line["stack"].as_str().unwrap_or("?"))
    };
    found.as_array().unwrap().iter().map(name).collect::<Vec<_>>().join(" ")
}

/// Asserts, for each path, which stacks a change to it affects.
#[track_caller]
pub fn assert_affects(repository: &[Files], cases: &[(&str, &str)]) {
    let sandbox = Sandbox::default();
    sandbox.commit(&repository.concat());
    for (path, expected) in cases {
        let before = std::fs::read_to_string(sandbox.repo().join(path)).unwrap_or_default();
        sandbox.commit(&files([(path, &format!("{before}\n"))]));
        assert_eq!(listed(&sandbox, &["--since", "HEAD~1"]), *expected, "after a change to {path}");
    }
}

#[test]
fn every_shape_of_project_is_found() {
    let sandbox = Sandbox::default();
    sandbox.write(&files([
        ("Pulumi.yml", "name: root\nruntime: {name: go}\n"),
        ("Pulumi.a.b.c.yml", "{}"),
        ("Pulumi.ignored-by-pulumi.yaml", "{}"),
        ("a/Pulumi.json", r#"{"name": "twin", "runtime": "python", "stackConfigDir": "../config", "backend": {"url": "s3://state"}}"#),
        ("config/Pulumi.prod.json", "{}"),
        ("b é/Pulumi.yaml", "\u{feff}# comment\r\nname: twin\r\nruntime: nodejs\r\nmain: src/\r\n"),
        ("b é/nested/Pulumi.yaml", "name: 2024\nruntime: yaml\n"),
        ("b é/nested/Pulumi.dev.deploy.yaml", "{}"),
        ("broken/Pulumi.yaml", "name: broken\nruntime: nodejs\nmain: [\n"),
        ("template/Pulumi.yaml", "name: ${PROJECT}\ndescription: ${DESCRIPTION}\nruntime: go\n"),
        ("examples/x/Pulumi.yaml", "name: example\nruntime: go\n"),
        ("stackturn.yaml", "ignore: [examples]\nstacks:\n  - &rule {stack: 2024, dir: ./b é/}\n  - {<<: *rule, stack: twin/qa}\n  - match: nothing/*\n"),
    ]));
    assert_eq!(listed(&sandbox, &[]), "root/a.b.c twin/prod twin/2024 twin/qa 2024/?");
    let said = sandbox.stackturn(&["stacks"]).run().exits(2).stderr;
    has!(
        said,
        "`broken/Pulumi.yaml`, line 3",
        "The project `2024` in `b é/nested` has no known stack",
        "`nothing/*` in `stackturn.yaml` matches no stack"
    );
}

#[test]
fn bad_config_is_refused_with_its_line_and_the_nearest_key() {
    let sandbox = Sandbox::default();
    let bomb: String = (1..12)
        .map(|level| format!("x{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")))
        .collect();
    for (config, expected) in [
        (
            "stacks:\n  - match: '*'\n    requires: [approved]\n".to_owned(),
            "line 3: unknown key `requires`\nhint: Did you mean `require`?",
        ),
        ("stacks:\n  - {match: '*', deploy: merged}\n".into(), "Did you mean `merge`?"),
        ("stacks:\n  - {match: '*', secrets: {A: {name: a, fiel: true}}}\n".into(), "Did you mean `file`?"),
        ("stacks:\n  - {match: '*', secrets: {A: ../other/repo/a}}\n".into(), "is not a secret's name"),
        ("stacks:\n  - {match: '*', timeout: 90}\n".into(), "rule 1: `90` is not a timeout"),
        ("stacks:\n  - {stack: '*/dev'}\n".into(), "Globs go in `match`"),
        ("stacks:\n  - {deploy: merge}\n".into(), "needs either `stack` or `match`"),
        ("max_previews: 1\nmax_previews: 2\n".into(), "line 2"),
        (format!("# {}", "x".repeat(2 << 20)), "larger than 1 MiB"),
    ] {
        sandbox.write(&files([("stackturn.yaml", &config)]));
        has!(sandbox.stackturn(&["stacks"]).run().exits(2).stderr, "stackturn.yaml", expected);
    }
    for project in [
        format!("x0: &a0 [1]\n{bomb}name: a\n"),
        format!("name: a\nx: {}{}", "[".repeat(99), "]".repeat(99)),
        "name: a\nmain: ../..\n".into(),
    ] {
        sandbox.write(&files([("stackturn.yaml", "# empty\n"), ("a/Pulumi.yaml", &project)]));
        has!(sandbox.stackturn(&["stacks"]).run().exits(2).stderr, "a/Pulumi.yaml");
    }
    std::fs::write(sandbox.path("outside.yaml"), "name: outside\n").unwrap();
    std::fs::remove_file(sandbox.path("repo/a/Pulumi.yaml")).unwrap();
    std::os::unix::fs::symlink("../../outside.yaml", sandbox.path("repo/a/Pulumi.yaml")).unwrap();
    has!(sandbox.stackturn(&["stacks"]).run().exits(2).stderr, "leads out of the repository");
}

#[test]
fn own_files_stack_files_and_paths() {
    let more = files([
        ("a/Pulumi.prod.yaml", "{}"),
        ("a/index.ts", "new FileArchive('../lambda'); import '../shared/tags';"),
        ("lambda/handler.py", "pass"),
        ("shared/tags.ts", "import '../constants/team';"),
        ("constants/team.ts", "1"),
        ("stackturn.yaml", "ignore: ['**/*.md']\nstacks:\n  - {match: a/prod, paths: ['charts/{stack}/**']}\n"),
    ]);
    let cases = [
        ("a/code.ts", "a/dev a/prod"),
        ("a/Pulumi.prod.yaml", "a/prod"),
        ("a/inner/code.ts", "inner/dev"),
        ("ab/code.ts", ""),
        ("a/README.md", ""),
        ("charts/prod/values.yaml", "a/prod"),
        ("lambda/handler.py", "a/dev a/prod"),
        ("constants/team.ts", "a/dev a/prod"),
    ];
    assert_affects(&[project("a", "a", "nodejs"), project("a/inner", "inner", "nodejs"), more], &cases);
}

#[test]
fn a_rename_affects_both_sides_and_a_deletion_is_only_reported() {
    let sandbox = Sandbox::default();
    sandbox.commit(
        &[
            project("a", "a", "go"),
            project("b", "b", "go"),
            project("c", "c", "go"),
            files([("a/file", "content"), ("a/Pulumi.old.yaml", "{}")]),
        ]
        .concat(),
    );
    sandbox.git(&["mv", "a/file", "b/file"]);
    sandbox.git(&["rm", "-rq", "c", "a/Pulumi.old.yaml"]);
    let output = sandbox.stackturn(&["stacks", "--since", "HEAD"]).ok();
    has!(output.stdout, "`a/file` changed", "`b/file` changed");
    lacks!(output.stdout, "c/dev", "a/old");
    has!(
        output.stderr,
        "The files of `c/dev` were deleted",
        "The files of `a/old` were deleted",
        "Nothing is destroyed"
    );
    has!(sandbox.stackturn(&["stacks", "--since", "nope"]).run().exits(2), "cannot compare with `nope`");
}

#[test]
fn typescript_references_extends_and_workspaces() {
    let more = files([
        ("package.json", r#"{"workspaces": ["*"]}"#),
        ("yarn.lock", "#"),
        ("base.json", "{}"),
        (
            "a/package.json",
            r#"{"dependencies": {"lib": "workspace:*", "local": "file:../vendor/local", "left-pad": "1"}}"#,
        ),
        (
            "a/tsconfig.json",
            "// comment\n{\"extends\": \"../base\", \"references\": [{\"path\": \"../referenced\"},], /* more */}",
        ),
        ("referenced/tsconfig.json", r#"{"references": [{"path": "../deep/tsconfig.build.json"}]}"#),
        ("deep/tsconfig.build.json", r#"{"compilerOptions": {"paths": {"@/*": ["../aliased/*"]}}}"#),
        ("aliased/x.ts", "1"),
        ("lib/package.json", r#"{"name": "lib", "devDependencies": {"util": "^1"}}"#),
        ("util/package.json", r#"{"name": "util"}"#),
        ("unused/package.json", r#"{"name": "unused"}"#),
        ("b/package.json", "{}"),
        ("b/package-lock.json", "{}"),
    ]);
    let hits = [
        "base.json",
        "referenced/x.ts",
        "deep/x.ts",
        "aliased/x.ts",
        "lib/x.ts",
        "util/x.ts",
        "vendor/local/x.js",
        "yarn.lock",
    ]
    .map(|path| (path, "a/dev"));
    assert_affects(
        &[project("a", "a", "nodejs"), project("b", "b", "nodejs"), more],
        &[&hits[..], &[("unused/x.ts", ""), ("b/package-lock.json", "b/dev")]].concat(),
    );
    assert_affects(&[project("a", "a", "nodejs"), files([("a/tsconfig.json", "{broken")])], &[("anything", "a/dev")]);
}

#[test]
fn go_imports_replacements_and_workspaces() {
    let more = files([
        ("go.work", "go 1.22\nuse (\n\t./m\n\t./used // comment\n)\n"),
        ("m/go.mod", "module example.com/m\nreplace example.com/old v1.0.0 => ../replaced\n"),
        (
            "m/a/main.go",
            "package main\n// import \"example.com/m/unused\"\nimport (\n\t\"fmt\"\n\tn \"example.com/m/net\"\n\t\"example.com/old\"\n)\nfunc main() { _ = \"example.com/m/unused\" }\n",
        ),
        ("m/net/net.go", "package net\nimport `example.com/used/tags`\n"),
        ("used/go.mod", "module example.com/used\n"),
        ("used/tags/tags.go", "package tags\n//go:embed data\nvar data string\n"),
        ("m/b/main.go", "package main\n"),
    ]);
    let cases = [
        ("m/net/net.go", "a/dev"),
        ("m/net/net_test.go", ""),
        ("m/net/below/x.go", ""),
        ("m/unused/x.go", ""),
        ("replaced/x.go", "a/dev"),
        ("used/tags/data/x.json", "a/dev"),
        ("m/go.sum", "a/dev b/dev"),
    ];
    assert_affects(&[project("m/a", "a", "go"), project("m/b", "b", "go"), more], &cases);
}

#[test]
fn python_and_dotnet_dependencies() {
    let more = files([
        ("uv/uv.lock", "#"),
        ("uv/pyproject.toml", "[tool.uv.sources]\nmy_lib = {workspace = true}\nunused = {workspace = true}\n"),
        (
            "uv/a/pyproject.toml",
            "[project]\ndependencies = ['my-lib>=1', 'near']\n[tool.uv.sources]\nnear = {path = '../../near'}\n",
        ),
        ("uv/lib/pyproject.toml", "[project]\nname = 'my-lib'\n"),
        ("uv/unused/pyproject.toml", "[project]\nname = 'unused'\n"),
        ("poetry/pyproject.toml", "[tool.poetry.group.main.dependencies]\nx = {path = '../far', develop = true}\n"),
        ("pip/requirements.txt", "-r ../base.txt  # shared\n"),
        ("base.txt", "-e ./editable\n"),
        (
            "net/Infra.csproj",
            r#"<Project><ItemGroup><ProjectReference Include="..\Lib\Lib.csproj" /></ItemGroup></Project>"#,
        ),
        ("Lib/Lib.csproj", r#"<Project><ProjectReference Include="../Core/Core.fsproj" /></Project>"#),
    ]);
    let cases = [
        ("uv/lib/x.py", "uv/dev"),
        ("uv/unused/x.py", ""),
        ("near/x.py", "uv/dev"),
        ("uv/uv.lock", "uv/dev"),
        ("far/x.py", "poetry/dev"),
        ("base.txt", "pip/dev"),
        ("editable/x.py", "pip/dev"),
        ("Core/X.fs", "net/dev"),
        ("Directory.Build.props", "net/dev"),
    ];
    assert_affects(
        &[
            project("uv/a", "uv", "python"),
            project("poetry", "poetry", "python"),
            project("pip", "pip", "python"),
            project("net", "net", "dotnet"),
            more,
        ],
        &cases,
    );
}

#[test]
fn a_heavy_go_import_chooses_the_pool_by_its_modules_version() {
    let sandbox = Sandbox::default();
    for (version, expected) in [
        ("v5", "high-memory (`github.com/pulumi/pulumi-aws/sdk/v5/go/aws/wafv2` needs about 36.0 GB"),
        ("v7", "standard ("),
    ] {
        let module = format!("github.com/pulumi/pulumi-aws/sdk/{version}");
        let program = files([
            ("a/go.mod", &format!("module a\nrequire {module} {version}.0.0\n")),
            ("a/main.go", &format!("package main\nimport \"{module}/go/aws/wafv2\"\n")),
        ]);
        sandbox.write(&[project("a", "a", "go"), program].concat());
        has!(sandbox.stackturn(&["stacks", "--pools", "high-memory=48G,standard=7G"]).ok().stdout, expected);
        let warnings = sandbox.stackturn(&["stacks", "--pools", "standard=7G"]).ok().stderr;
        assert_eq!(warnings.contains("but the largest pool, `standard`, has 7.0 GB"), version == "v5", "{warnings}");
    }
}
