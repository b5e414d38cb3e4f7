//! Git mirrors that a crash has damaged give the answers of whole ones.

use std::path::Path;

use stackturn_core::{CommitSha, run::Repo};
use stackturn_project::{GitRepos, Query, Repos, git::Remote};
use stackturn_tests::{
    RUNTIME,
    process::Run,
    sandbox::{Sandbox, files},
};

/// Three commits of one branch. The second adds the stack `app/prod`.
struct History {
    remote: Remote,
    first: CommitSha,
    last: CommitSha,
}

impl History {
    fn new(sandbox: &Sandbox) -> Self {
        let first = sandbox.commit(&files([
            ("stackturn.yaml", "stacks: [{match: '*/prod', require: [approved]}]"),
            ("app/Pulumi.yaml", "name: app\nruntime: yaml\n"),
            ("app/Pulumi.dev.yaml", "config: {}\n"),
        ]));
        sandbox.commit(&files([("app/Pulumi.prod.yaml", "config: {size: large}\n")]));
        let last = sandbox.commit(&files([("README.md", "An app.\n")]));
        let repo = Repo { url: sandbox.repo().display().to_string(), github: None };
        Self { remote: Remote::new(repo, None), first: first.parse().unwrap(), last: last.parse().unwrap() }
    }

    fn assert_is_read(&self, mirrors: &Path, damage: &str) {
        let repos = GitRepos::Mirrors(mirrors.to_owned());
        let includes = RUNTIME.block_on(repos.includes(&self.remote, &self.last, &self.first));
        assert!(includes.expect(damage), "{damage}");

        let query = Query { since: vec![self.first.clone()], ..Query::at(&self.last, &self.last) };
        let survey = RUNTIME.block_on(repos.survey(&self.remote, &query)).expect(damage);
        assert!(survey.errors.is_empty(), "{damage}: {:?}", survey.errors);
        let mut stacks = Vec::new();
        for stack in &survey.stacks {
            let is_affected = stack.reasons[0].is_some();
            stacks.push((stack.stack.id.to_string(), is_affected, stack.settings.is_gated()));
        }
        assert_eq!(stacks, [("app/dev".into(), false, false), ("app/prod".into(), true, true)], "{damage}");
    }
}

fn in_mirror(sandbox: &Sandbox, mirrors: &Path, script: &str) -> String {
    sandbox.command("sh", &["-ec", &format!("cd *.git; {script}")]).current_dir(mirrors).ok().stdout
}

const EMPTY_EVERY_OBJECT: &str = "for file in objects/??/*; do rm -f $file; touch $file; done";

#[test]
fn a_mirror_that_a_crash_left_is_fetched_again_whichever_file_is_empty() {
    let sandbox = Sandbox::default();
    let history = History::new(&sandbox);
    let whole = sandbox.path("whole");
    history.assert_is_read(&whole, "none");

    let mut damages = vec![format!("rm refs/stackturn/*; {EMPTY_EVERY_OBJECT}")];
    for file in in_mirror(&sandbox, &whole, "ls objects/??/* refs/stackturn/* HEAD").lines() {
        damages.push(format!("rm -f {file}; touch {file}"));
    }
    assert!(damages.len() > 10, "{damages:?}");
    for (index, damage) in damages.iter().enumerate() {
        // A copy is new to this process, as after a restart. It lies in a checkout, which git must not take for it.
        let copy = sandbox.repo().join(format!("mirrors-{index}"));
        sandbox.command("cp", &["-R", whole.to_str().unwrap(), copy.to_str().unwrap()]).ok();
        in_mirror(&sandbox, &copy, damage);
        history.assert_is_read(&copy, damage);
        in_mirror(&sandbox, &copy, "git --git-dir=. fsck");
    }
}

#[test]
fn all_who_find_a_mirror_damaged_at_once_get_their_answer() {
    let sandbox = Sandbox::default();
    let history = History::new(&sandbox);
    let mirrors = sandbox.path("mirrors");
    history.assert_is_read(&mirrors, "none");

    for _ in 0..3 {
        in_mirror(&sandbox, &mirrors, EMPTY_EVERY_OBJECT);
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| history.assert_is_read(&mirrors, EMPTY_EVERY_OBJECT));
            }
        });
    }
}

#[test]
fn a_commit_with_a_malformed_address_is_no_damage() {
    let sandbox = Sandbox::default();
    let history = History::new(&sandbox);
    let mirrors = sandbox.path("mirrors");
    history.assert_is_read(&mirrors, "none");
    let script = "printf 'tree %s\nauthor A 0 +0000\ncommitter A 0 +0000\n\nOdd\n' $(git mktree < /dev/null) |
        git hash-object --literally -w -t commit --stdin";
    let odd = in_mirror(&sandbox, &mirrors, script);

    let restarted = sandbox.path("restarted");
    std::fs::rename(mirrors, &restarted).unwrap();
    history.assert_is_read(&restarted, "none");
    in_mirror(&sandbox, &restarted, "! git fsck");
    assert_eq!(in_mirror(&sandbox, &restarted, &format!("git cat-file -t {odd}")).trim(), "commit");
}
