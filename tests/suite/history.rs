//! Moved folders, and the commits that the gates judge, with the real git.

use stackturn_core::{CommitSha, StackRef, run::Repo};
use stackturn_project::{GitRepos, Query, Range, Repos, git::Remote, survey::Survey};
use stackturn_tests::{
    RUNTIME, has,
    sandbox::{Files, Sandbox, files},
};

const GATED_FOLDER: &str = "stacks: [{match: '*/*', dir: app, require: [approved]}]";

fn project(dir: &str, more: &str) -> Files {
    files([
        (&format!("{dir}/Pulumi.yaml"), &format!("name: app\nruntime: yaml\n{more}")),
        (&format!("{dir}/Pulumi.dev.yaml"), "config: {}\n"),
    ])
}

fn commit(sandbox: &Sandbox, files: &Files) -> CommitSha {
    sandbox.commit(files).parse().unwrap()
}

fn open(sandbox: &Sandbox) -> (GitRepos, Remote) {
    let repo = Repo { url: sandbox.repo().display().to_string(), github: None };
    (GitRepos::Mirrors(sandbox.path("mirrors")), Remote::new(repo, None))
}

/// Of a pull request that `change` makes, against a default branch with a gated project in `app`.
fn survey(change: impl Fn(&Sandbox) -> Files) -> Survey {
    let sandbox = Sandbox::default();
    let base = commit(&sandbox, &[project("app", ""), files([("stackturn.yaml", GATED_FOLDER)])].concat());
    let head = commit(&sandbox, &change(&sandbox));
    let (repos, remote) = open(&sandbox);
    let query = Query { head, base: Some(base.clone()), trusted: base.clone(), since: vec![base] };
    RUNTIME.block_on(repos.survey(&remote, &query)).unwrap()
}

/// Each stack's folder, the folder of its claim, and whether it has the gate.
fn places(survey: &Survey) -> Vec<(&str, &str, bool)> {
    survey
        .stacks
        .iter()
        .map(|stack| (stack.stack.dir.as_str(), stack.home.as_str(), stack.settings.is_gated()))
        .collect()
}

#[test]
fn a_moved_project_keeps_its_rule_and_is_told_to_take_it_along() {
    let survey = survey(|sandbox| {
        sandbox.git(&["mv", "app", "moved"]);
        Files::new()
    });
    assert_eq!(places(&survey), [("moved", "app", true)]);
    has!(survey.errors.join(" "), "would lose the rule that has `dir: app`");
}

#[test]
fn a_declared_stack_is_removed_once_it_has_neither_its_file_nor_its_rule() {
    let cases = [
        ("app/prod", "app/Pulumi.prod.yaml", "stacks: [{stack: app/qa}]", true),
        ("app/qa", "", "stacks: [{stack: app/prod}]", true),
        ("app/prod", "app/Pulumi.prod.yaml", "stacks: [{stack: app/prod}]", false),
        ("app/prod", "", "stacks: [{stack: app/qa}]", false),
        ("app/qa", "", "stacks: [{stack: qa}]", false),
    ];
    for (stack, deleted, rules, is_removed) in cases {
        let sandbox = Sandbox::default();
        let declared = "stacks: [{stack: app/prod}, {stack: app/qa}]";
        let more = files([("app/Pulumi.prod.yaml", "config: {}\n"), ("stackturn.yaml", declared)]);
        let base = commit(&sandbox, &[project("app", ""), more].concat());
        if !deleted.is_empty() {
            sandbox.git(&["rm", deleted]);
        }
        let head = commit(&sandbox, &files([("stackturn.yaml", rules)]));
        let (repos, remote) = open(&sandbox);
        let merged = Query { head, base: None, trusted: base.clone(), since: vec![base.clone()] };
        for query in [Query { base: Some(base), ..merged.clone() }, merged] {
            let survey = RUNTIME.block_on(repos.survey(&remote, &query)).unwrap().with_removed();
            let found = survey.stacks.iter().find(|found| found.stack.id.as_str() == stack).unwrap();
            assert_eq!(found.is_removed(), is_removed, "{stack} under {rules}");
        }
    }
}

#[test]
fn a_copy_is_the_same_stack_unless_it_has_another_backend() {
    assert_eq!(places(&survey(|_| project("copy", ""))), [("app", "app", true), ("copy", "app", true)]);
    let elsewhere = survey(|_| project("copy", "backend: {url: 's3://other'}"));
    assert_eq!(places(&elsewhere), [("app", "app", true), ("copy", "copy", false)]);
}

#[test]
fn the_gates_get_each_commit_of_the_branch_itself_that_affects_the_stack() {
    let sandbox = Sandbox::default();
    let first = commit(&sandbox, &project("app", ""));
    let direct = commit(&sandbox, &files([("app/a", "1")]));
    sandbox.git(&["checkout", "--quiet", "-b", "side"]);
    let side = commit(&sandbox, &files([("app/b", "1")]));
    sandbox.git(&["checkout", "--quiet", "main"]);
    commit(&sandbox, &files([("README.md", "1")]));
    sandbox.git(&["merge", "--quiet", "--no-ff", "--no-edit", "side"]);
    let merge: CommitSha = sandbox.git(&["rev-parse", "HEAD"]).parse().unwrap();

    let (repos, remote) = open(&sandbox);
    let stack = StackRef { id: "app/dev".parse().unwrap(), dir: "app".into() };
    let between = |from: &CommitSha, to: &CommitSha| {
        let range = Range { from: from.clone(), to: to.clone(), trusted: merge.clone() };
        RUNTIME.block_on(repos.commits_affecting(&remote, &stack, &range)).unwrap()
    };
    assert_eq!(between(&first, &merge), Some(vec![direct, merge.clone()]));
    assert_eq!(between(&merge, &merge), Some(Vec::new()));
    assert_eq!(between(&merge, &side), None, "a rewritten branch cannot be traced");
}
