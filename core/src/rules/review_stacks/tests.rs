use std::time::Duration;

use super::*;
use crate::{
    Problem,
    command::Command,
    report::{LeftBecause, Leftover, Report},
    review_stacks::{Code, Rule, Step, Template},
    rules::examples::{commit, pull, settings},
};

const HOUR: Duration = Duration::from_secs(3600);

/// A pull request that affects `app/dev`, beside the template `net/dev`.
struct Case {
    all: ReviewStacks,
    pull: PullRequest,
    rule: String,
    now: Timestamp,
    notices: Vec<String>,
}

impl Case {
    fn new(rule: &str) -> Self {
        Self { all: ReviewStacks::default(), pull: pull(), rule: rule.into(), now: Timestamp(0), notices: Vec::new() }
    }

    fn deployed(rule: &str) -> Self {
        let mut case = Self::new(rule);
        assert_eq!(case.settle(), ["up app/dev"]);
        case
    }

    fn offer(&self) -> Offer {
        let mut templates = Vec::new();
        if let Some(rule) = Rule::of(&settings(&self.rule)) {
            for (id, is_affected) in [("app/dev", true), ("net/dev", false)] {
                templates.push(Template { id: id.parse().unwrap(), rule: rule.clone(), is_affected });
            }
        }
        Offer { code: Code { head: self.pull.head.clone(), base: commit('b'), trusted: commit('b') }, templates }
    }

    fn next(&mut self) -> Option<Step> {
        let offer = self.offer();
        take_offer(&mut self.all, Some(&offer), &"acme/infra".parse().unwrap(), 1);
        self.notices.extend(update(&mut self.all, &self.pull, self.now));
        Plan::new(&self.all, &self.pull, self.now, &[]).next
    }

    fn run(&mut self, outcome: Outcome, report: &Report) -> Option<String> {
        let step = self.next()?;
        note_applying(&mut self.all, &step, self.now);
        self.notices.extend(note_end(&mut self.all, &step, &Ended { outcome, message: "", report }, 1, self.now));
        Some(format!("{} {}", step.op, step.template))
    }

    /// Every step that is due succeeds. `app/dev` goes on reading what it has read.
    fn settle(&mut self) -> Vec<String> {
        let mut steps = Vec::new();
        while let Some(step) = self.next() {
            let reads = &self.all.find(&step.template).unwrap().reads;
            let references = reads.iter().map(|id| format!("organization/{id}-pr-1")).collect();
            steps.extend(self.run(Outcome::Succeeded, &Report { references, ..Report::default() }));
            assert!(steps.len() < 10, "{steps:?}");
        }
        steps
    }

    fn say(&mut self, words: &str) -> Result<String, Problem> {
        let command = Command::parse(&[format!("/pulumi review {words}")])?;
        let offer = self.offer();
        obey(&mut self.all, &command, &self.pull, Some(&offer), &crate::run::Actor::stackturn(), self.now)
            .map(|obeyed| obeyed.reply)
    }

    fn wait(&mut self, time: Duration) -> Vec<String> {
        self.now = self.now.plus(time);
        self.settle()
    }
}

type Change = fn(&mut Case);
const NOTHING: [&str; 0] = [];

#[test]
fn forks_drafts_and_unlabelled_pull_requests_get_one_only_when_asked() {
    let cases: [(&str, Change, &str); 3] = [
        ("review: {}", |case| case.pull.fork = true, "up --sha 111111111111"),
        ("review: {}", |case| case.pull.draft = true, ""),
        ("review: {label: try}", |_| (), "up app/dev-pr-1"),
    ];
    for (rule, change, words) in cases {
        let mut case = Case::new(rule);
        change(&mut case);
        assert_eq!(case.settle(), NOTHING);
        case.say(words).unwrap();
        assert_eq!(case.settle(), ["up app/dev"]);
    }
}

#[test]
fn each_commit_of_a_fork_must_be_named() {
    let mut case = Case::new("review: {}");
    case.pull.fork = true;
    assert!(case.say("up --sha 1111111").is_err());
    case.say("up --sha 111111111111").unwrap();
    case.settle();
    case.pull.head = commit('2');
    assert!(case.say("up").is_err());
    assert_eq!(case.settle(), NOTHING);
}

#[test]
fn whatever_ends_it_the_teardown_runs_the_deployed_code() {
    let changes: [Change; 6] = [
        |case| case.pull.state = PullState::Closed,
        |case| case.pull.state = PullState::Merged,
        |case| case.pull.labels.clear(),
        |case| case.rule = "create: false".into(),
        |case| case.rule += ", backend: 's3://other'",
        |case| drop(case.say("down")),
    ];
    for change in changes {
        let mut case = Case::new("review: {label: try}");
        case.pull.labels.push("Try".into());
        case.say("up").unwrap();
        case.settle();
        case.pull.head = commit('2');
        change(&mut case);
        let step = case.next().unwrap();
        assert_eq!((step.op, step.code.head), (Op::Destroy, commit('1')));
    }
}

#[test]
fn the_ttl_ends_it_after_a_warning_until_the_next_push() {
    let mut case = Case::deployed("review: {ttl: 8h}");
    assert_eq!(case.all.due(), Some(Timestamp(0).plus(HOUR * 6)));
    assert_eq!(case.wait(HOUR * 6), NOTHING);
    assert_eq!(case.notices.len(), 1);
    case.say("extend").unwrap();
    assert_eq!(case.wait(HOUR * 100), NOTHING, "a late warning still comes first");
    assert_eq!(case.wait(HOUR), ["destroy app/dev"]);
    assert_eq!(case.wait(HOUR), NOTHING);
    case.pull.head = commit('2');
    assert_eq!(case.settle(), ["up app/dev"]);
}

#[test]
fn a_stack_that_is_read_is_deployed_first_and_torn_down_last() {
    let mut case = Case::new("review: {}");
    let references = ["organization/net/dev-pr-1".into(), "organization/other/dev".into()].into();
    case.run(Outcome::Failed, &Report { references, ..Report::default() });
    assert_eq!(case.settle(), ["up net/dev", "up app/dev"]);
    case.pull.draft = true;
    assert_eq!(case.settle(), NOTHING);
    case.pull.state = PullState::Closed;
    assert_eq!(case.settle(), ["destroy app/dev", "destroy net/dev"]);
}

#[test]
fn a_deploy_that_stopped_is_not_repeated_by_itself() {
    for outcome in [Outcome::Failed, Outcome::Interrupted, Outcome::Cancelled, Outcome::Refused] {
        let mut case = Case::new("review: {}");
        case.run(outcome, &Report::default());
        assert_eq!(case.settle(), NOTHING);
        retry_failed(&mut case.all);
        assert_eq!(case.settle(), ["up app/dev"]);
    }
}

#[test]
fn a_failed_teardown_is_told_once_and_retried_less_and_less_often() {
    let mut case = Case::deployed("review: {}");
    case.pull.state = PullState::Closed;
    let leftovers = vec![Leftover { why: LeftBecause::Protected, urn: "table".into() }];
    let report = Report { leftovers, ..Report::default() };
    let mut minutes = Vec::new();
    for _ in 0..9 {
        case.run(Outcome::Failed, &report).unwrap();
        assert_eq!(case.next(), None);
        let due = case.all.due().unwrap();
        minutes.push(due.since(case.now).as_secs() / 60);
        case.now = due;
    }
    assert_eq!(minutes, [5, 10, 20, 40, 80, 160, 320, 360, 360]);
    assert_eq!(case.notices.len(), 1);
    assert!(case.say("forget").is_err());
    case.say("forget --confirm").unwrap();
    assert!(!case.all.has_remains());
}

#[test]
fn a_reopen_after_a_teardown_that_failed_deploys_again() {
    let mut case = Case::deployed("review: {}");
    case.pull.state = PullState::Closed;
    case.run(Outcome::Failed, &Report::default());
    case.pull.state = PullState::Open;
    assert_eq!(case.settle(), ["up app/dev"]);
    assert_eq!(case.all.stacks[0].failure, None);
}

#[test]
fn the_cap_stops_only_a_new_stack() {
    let full = ["app/dev".parse().unwrap()];
    let mut case = Case::new("review: {}");
    case.next();
    assert_eq!(Plan::new(&case.all, &case.pull, case.now, &full).stages, [Stage::NoRoom]);
    case.settle();
    case.pull.head = commit('2');
    case.next();
    assert_eq!(Plan::new(&case.all, &case.pull, case.now, &full).stages, [Stage::Due(Op::Up)]);
}
