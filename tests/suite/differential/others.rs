//! Layouts of Python and YAML projects.

use stackturn_tests::sandbox::{Files, files};

use super::{
    Case,
    Expected::{Deploys, Refuses},
};

const PYTHON: &str = "runtime: python";
/// These hosts ask pip for the installed packages, and this SDK needs `pkg_resources`.
const NEEDS: &str = "'pulumi==3.125.0', 'pip', 'setuptools<80'";
const BY_PIP: &str =
    "[ -d .venv ] || { python3 -m venv .venv; .venv/bin/pip install -q -r requirements.txt; }; . .venv/bin/activate;";

fn program(dir: &str, module: &str) -> Files {
    let code = format!(
        "import pulumi\nfrom {module} import NAME\n\npulumi.ComponentResource('test:index:Thing', f'thing-{{NAME}}')\npulumi.export('value', NAME)\n"
    );
    files([(&format!("./{dir}/__main__.py"), &code)])
}

fn name(path: &str, name: &str) -> Files {
    files([(path, &format!("NAME = '{name}'\n"))])
}

fn manifest(path: &str, name: &str, needs: &str, more: &str) -> Files {
    let text = format!(
        "[project]\nname = '{name}'\nversion = '1'\nrequires-python = '>=3.9,<3.13'\ndependencies = [{needs}]\n{more}\n"
    );
    files([(path, &text)])
}

fn requirements(more: &str) -> Files {
    files([("requirements.txt", &format!("{}\n{more}\n", NEEDS.replace('\'', "").replace(", ", "\n")))])
}

#[test]
#[ignore = "slow"]
fn pip_with_one_package_that_holds_the_projects() {
    let dir = "src/estate/apps/app";
    Case {
        dir,
        project: PYTHON,
        first: [
            requirements("-e ."),
            manifest("pyproject.toml", "estate", "", ""),
            program(dir, "estate.lib.name"),
            name("src/estate/lib/name.py", "a"),
        ]
        .concat(),
        by_hand: BY_PIP,
        pulls: vec![(files([("src/estate/lib/name.py", "")]), Refuses), (name("src/estate/lib/name.py", "b"), Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "needs Pulumi 3.125"]
fn pip_with_a_virtualenv() {
    Case {
        project: "runtime: {name: python, options: {toolchain: pip, virtualenv: venv}}",
        first: [requirements(""), program("", "name"), name("name.py", "a")].concat(),
        by_hand: "pulumi install;",
        pulls: vec![(name("name.py", "b"), Deploys)],
        on_oldest: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "needs Pulumi 3.125"]
fn uv_with_a_virtualenv_of_another_name() {
    Case {
        dir: "infra",
        project: "runtime: {name: python, options: {virtualenv: venv}}",
        first: [
            manifest("infra/pyproject.toml", "app", NEEDS, ""),
            program("infra", "name"),
            name("infra/name.py", "a"),
        ]
        .concat(),
        lock: "cd infra; uv lock",
        by_hand: "UV_PROJECT_ENVIRONMENT=venv uv sync --project infra;",
        pulls: vec![(name("infra/name.py", "b"), Deploys)],
        on_oldest: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "one of many layouts"]
fn uv_with_a_workspace() {
    let built = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'";
    let root = "[tool.uv.workspace]\nmembers = ['app', 'lib']\n[tool.uv.sources]\nour-lib = {workspace = true}\n";
    Case {
        dir: "app",
        project: PYTHON,
        first: [
            files([("pyproject.toml", root)]),
            manifest("app/pyproject.toml", "app", &format!("{NEEDS}, 'our-lib'"), ""),
            manifest("lib/pyproject.toml", "our-lib", "", built),
            program("app", "our_lib"),
            name("lib/src/our_lib/__init__.py", "a"),
        ]
        .concat(),
        lock: "uv lock",
        by_hand: "uv sync --project app; . .venv/bin/activate;",
        pulls: vec![(name("lib/src/our_lib/__init__.py", "b"), Deploys)],
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "needs Pulumi 3.125"]
fn poetry_with_a_package_of_its_own() {
    let built = "[build-system]\nrequires = ['poetry-core']\nbuild-backend = 'poetry.core.masonry.api'";
    Case {
        project: "runtime: {name: python, options: {toolchain: poetry}}",
        first: [
            manifest("pyproject.toml", "estate", NEEDS, built),
            program("", "estate"),
            name("src/estate/__init__.py", "a"),
        ]
        .concat(),
        lock: "poetry lock",
        by_hand: "poetry install;",
        pulls: vec![(name("src/estate/__init__.py", "b"), Deploys)],
        on_oldest: true,
        ..Case::default()
    }
    .run();
}

#[test]
#[ignore = "needs the YAML host"]
fn yaml_that_reads_a_file_beside_its_project() {
    Case {
        dir: "infra",
        project: "runtime: yaml\nvariables:\n  name: {'fn::readFile': ../shared/name.txt}\noutputs:\n  value: ${name}",
        first: files([("shared/name.txt", "a")]),
        pulls: vec![(files([("shared/name.txt", "")]), Refuses), (files([("shared/name.txt", "b")]), Deploys)],
        ..Case::default()
    }
    .run();
}
