//! Layouts of TypeScript and JavaScript projects.

use stackturn_tests::sandbox::{Files, files};

use super::{
    Case,
    Expected::{Deploys, Refuses},
};

const NODE: &str = "runtime: nodejs";
const STRICT: &str = r#"{"compilerOptions": {"strict": true, "types": []}}"#;
const WRONG_TYPE: &str = "export const name: string = 1;\n";

fn program(path: &str, from: &str) -> Files {
    let code = format!(
        "import * as pulumi from '@pulumi/pulumi';\nimport {{ name }} from '{from}';\n\
         new pulumi.ComponentResource('test:index:Thing', `thing-${{name}}`);\nexport const value = name;\n"
    );
    files([(path, &code)])
}

fn name(path: &str, name: &str) -> Files {
    files([(path, &format!("export const name: string = '{name}';\n"))])
}

#[test]
#[ignore = "slow"]
fn beside_an_app_whose_tsconfig_leaves_the_program_out() {
    let app = files([
        ("package.json", r#"{"name": "app"}"#),
        ("tsconfig.json", r#"{"compilerOptions": {"strict": true}, "include": ["src"]}"#),
        ("src/unrelated.ts", WRONG_TYPE),
    ]);
    let typo = "const settings = { size: 'small' };\nexport const name = `${settings.sise}`;\n";
    Case {
        dir: "infra",
        project: NODE,
        first: [app, program("infra/index.ts", "./name"), name("infra/name.ts", "a")].concat(),
        lock: "npm install --package-lock-only",
        pulls: vec![(files([("infra/name.ts", typo)]), Refuses), (name("infra/name.ts", "b"), Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "slow"]
fn with_errors_only_in_what_is_never_loaded() {
    let unloaded = files([
        ("tsconfig.json", STRICT),
        ("scratch.ts", WRONG_TYPE),
        ("types.ts", "export type Name = string;\nconst wrong: Name = 1;\n"),
        ("lib/index.d.ts", "import { Missing } from 'nowhere';\nexport declare const first: string;\n"),
        ("lib/index.js", "exports.first = 'a';\n"),
        (
            "name.ts",
            "import { Name } from './types';\nimport { first } from './lib';\nexport const name: Name = first;\n",
        ),
    ]);
    Case {
        project: NODE,
        first: [unloaded, program("index.ts", "./name")].concat(),
        pulls: vec![(files([("lib/index.js", "exports.first = 'b';\n")]), Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "slow"]
fn with_a_computed_require() {
    let chooser = "declare const require: (name: string) => any;\nconst stack = 'dev';\nexport const name = require(`./stacks/${stack}`).name;\n";
    Case {
        project: NODE,
        first: [
            files([("tsconfig.json", STRICT), ("name.ts", chooser)]),
            program("index.ts", "./name"),
            name("stacks/dev.ts", "a"),
        ]
        .concat(),
        pulls: vec![(files([("stacks/dev.ts", WRONG_TYPE)]), Refuses), (name("stacks/dev.ts", "b"), Deploys)],
        pulumi_must_check: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn with_a_const_enum_that_only_the_type_checker_can_fill_in() {
    let size =
        |value: &str| files([("sizes.d.ts", &format!("export declare const enum Size {{ Small = '{value}' }}\n"))]);
    let uses = files([("name.ts", "import { Size } from './sizes';\nexport const name: string = Size.Small;\n")]);
    Case {
        project: NODE,
        first: [size("a"), uses, program("index.ts", "./name")].concat(),
        pulls: vec![(size("b"), Deploys)],
        pulumi_must_check: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn with_an_error_in_another_stacks_branch() {
    let chooser = "declare const require: (name: string) => any;\nexport let name = 'a';\nif (name === 'prod') {\n  name = require('./prod').name;\n}\n";
    Case {
        project: NODE,
        first: [
            files([("tsconfig.json", STRICT), ("name.ts", chooser), ("prod.ts", WRONG_TYPE)]),
            program("index.ts", "./name"),
        ]
        .concat(),
        pulls: vec![(files([("name.ts", &chooser.replace("'a'", "'prod'"))]), Refuses)],
        pulumi_must_check: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn with_a_main_file_below_a_tsconfig_that_pulumi_does_not_read() {
    let loose = files([("src/name.ts", "const same = (x) => x;\nexport const name = same('b');\n")]);
    Case {
        project: "runtime: nodejs\nmain: src/start.ts",
        first: [files([("tsconfig.json", STRICT)]), program("src/start.ts", "./name"), name("src/name.ts", "a")]
            .concat(),
        pulls: vec![(files([("src/name.ts", WRONG_TYPE)]), Refuses), (loose, Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn with_a_shared_folder_and_config_elsewhere() {
    let configured =
        "import * as pulumi from '@pulumi/pulumi';\nexport const name = new pulumi.Config().require('name');\n";
    let config = |value: &str| files([("config/Pulumi.dev.yaml", &format!("config: {{'app:name': {value}}}\n"))]);
    Case {
        dir: "stacks/app",
        project: "runtime: nodejs\nstackConfigDir: ../../config",
        first: [config("x"), program("stacks/app/index.ts", "../../shared/name"), name("shared/name.ts", "a")].concat(),
        by_hand: "export PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER=true;",
        pulls: vec![(files([("shared/name.ts", configured)]), Deploys), (config("y"), Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn compiled_before_it_runs() {
    let settings = files([
        ("package.json", r#"{"name": "app", "main": "bin/index.js"}"#),
        (
            "tsconfig.json",
            r#"{"compilerOptions": {"outDir": "bin", "module": "nodenext", "skipLibCheck": true, "types": []}}"#,
        ),
    ]);
    Case {
        project: NODE,
        first: [settings, program("index.ts", "./name"), name("name.ts", "a")].concat(),
        lock: "npm install --package-lock-only",
        by_hand: "tsc || exit;",
        pulls: vec![(files([("name.ts", WRONG_TYPE)]), Refuses), (name("name.ts", "b"), Deploys)],
        ..Case::default()
    }
    .run();
}

fn workspace(manager: &'static str, by_hand: &'static str, library: &str) {
    let packages = files([
        ("package.json", r#"{"private": true, "workspaces": ["app", "lib"]}"#),
        ("pnpm-workspace.yaml", "packages: [app, lib]\nlinkWorkspacePackages: true\n"),
        ("app/package.json", r#"{"name": "app", "version": "1.0.0", "dependencies": {"our-lib": "1.0.0"}}"#),
        ("lib/package.json", &format!(r#"{{"name": "our-lib", "version": "1.0.0", {library}}}"#)),
    ]);
    let output = if library.contains("dist") { r#""outDir": "dist", "declaration": true, "# } else { "" };
    let settings = files([("lib/tsconfig.json", &format!(r#"{{"compilerOptions": {{{output}"types": []}}}}"#))]);
    Case {
        dir: "app",
        project: NODE,
        first: [packages, settings, program("app/index.ts", "our-lib"), name("lib/name.ts", "a")].concat(),
        lock: manager,
        by_hand,
        pulls: vec![(files([("lib/name.ts", WRONG_TYPE)]), Refuses), (name("lib/name.ts", "b"), Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn in_an_npm_workspace_with_a_compiled_library() {
    workspace("npm install", "npm ci; tsc -p lib || exit;", r#""main": "dist/name.js""#);
}

#[test]
#[ignore = "one of many layouts"]
fn in_a_pnpm_workspace_whose_library_exports_its_source() {
    workspace("pnpm install", "pnpm install;", r#""exports": {".": "./name.ts"}"#);
}

#[test]
#[ignore = "one of many layouts"]
fn in_a_yarn_workspace_whose_library_is_its_source() {
    workspace("yarn install", "yarn install;", r#""main": "name.ts""#);
}

#[test]
#[ignore = "needs Pulumi 3.125"]
fn through_tsx_which_checks_nothing() {
    let settings = files([
        ("package.json", r#"{"name": "app", "main": "index.ts", "dependencies": {"tsx": "4.19.2"}}"#),
        ("tsconfig.json", STRICT),
    ]);
    Case {
        project: "runtime: {name: nodejs, options: {typescript: false, nodeargs: --import tsx}}",
        first: [settings, program("index.ts", "./name"), name("name.ts", "a")].concat(),
        lock: "npm install",
        by_hand: "npm ci;",
        pulls: vec![(files([("name.ts", WRONG_TYPE)]), Deploys)],
        on_oldest: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "needs Pulumi 3.125"]
fn with_a_tsconfig_of_another_name() {
    let loose = files([("name.ts", "const same = (x) => x;\nexport const name = same('b');\n")]);
    Case {
        project: "runtime: {name: nodejs, options: {tsconfig: strict.json}}",
        first: [
            files([("strict.json", STRICT), ("tsconfig.json", "{}")]),
            program("index.ts", "./name"),
            name("name.ts", "a"),
        ]
        .concat(),
        pulls: vec![(loose, Refuses), (name("name.ts", "b"), Deploys)],
        on_oldest: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "installs Pulumi's SDK"]
fn with_its_own_ts_node_and_an_older_sdk() {
    let manifest = r#"{"name": "app", "dependencies": {"@pulumi/pulumi": "3.125.0", "ts-node": "10.9.2", "typescript": "5.4.5", "@types/node": "20.19.9"}}"#;
    Case {
        project: NODE,
        first: [
            files([("package.json", manifest), ("tsconfig.json", STRICT)]),
            program("index.ts", "./name"),
            name("name.ts", "a"),
        ]
        .concat(),
        lock: "npm install --legacy-peer-deps; echo legacy-peer-deps=true > .npmrc",
        by_hand: "[ -d node_modules ] || npm ci;",
        pulls: vec![(files([("name.ts", WRONG_TYPE)]), Refuses), (name("name.ts", "b"), Deploys)],
        ..Case::default()
    }
    .run();
}

/// A provider's SDK in the generator's layout. The type check first leaves out each service that the program does not name.
fn provider_sdk() -> Files {
    let service = |name: &str| {
        format!(
            "import * as inputs from \"../types/input\";\n\
             export declare function make(args: inputs.{name}.Args): string;\n"
        )
    };
    let index = "import * as db from \"./db\";\nimport * as net from \"./net\";\nimport * as web from \"./web\";\n\
                 export { db, net, web };\n";
    let types = "export declare namespace db {\n    interface Args {\n        place: net.Args;\n    }\n}\n\
                 export declare namespace net {\n    interface Args {\n        size: number;\n    }\n}\n";
    let manifest = r#"{"name": "cloud", "version": "1.0.0", "pulumi": {"resource": true}}"#;
    let code = "exports.db = exports.net = { make: (args) => JSON.stringify(args).replace(/\\W/g, '') };\n";
    files([
        ("sdk/package.json", manifest),
        ("sdk/index.js", code),
        ("sdk/index.d.ts", index),
        ("sdk/types/input.d.ts", types),
        ("sdk/db/index.d.ts", &service("db")),
        ("sdk/net/index.d.ts", &service("net")),
        ("sdk/web/index.d.ts", "export * from \"./byHand\";\n"),
        (
            "sdk/web/byHand.d.ts",
            "declare global {\n    interface JSON {\n        parse(text: string): unknown;\n    }\n}\nexport {};\n",
        ),
    ])
}

#[test]
#[ignore = "slow"]
fn with_errors_that_need_a_part_of_an_sdk_that_the_program_never_names() {
    let using = |value: &str| {
        files([("name.ts", &format!("import * as cloud from 'cloud';\nexport const name: string = {value};\n"))])
    };
    let manifest = r#"{"name": "app", "dependencies": {"cloud": "file:sdk"}}"#;
    // With the block of `net` left out, `place` would take anything. So it would without what `web` says of `JSON`.
    Case {
        project: NODE,
        first: [
            files([("package.json", manifest), (".npmrc", "install-links=true\n"), ("tsconfig.json", STRICT)]),
            provider_sdk(),
            program("index.ts", "./name"),
            using("cloud.db.make({ place: { size: 1 } })"),
        ]
        .concat(),
        lock: "npm install",
        by_hand: "[ -d node_modules ] || npm ci;",
        pulls: vec![
            (using("cloud.db.make({ place: { size: 'large' } })"), Refuses),
            (using("cloud.db.make({ place: JSON.parse('{}') })"), Refuses),
            (using("cloud[`\\x6eet`].make({ size: 2 })"), Deploys),
        ],
        ..Case::default()
    }
    .run();
}
