//! Whatever a fork, a commenter or a program sends, the readers answer without a panic and within bounded memory.
//! These have a binary of their own, because it counts its allocations.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Map, Value, json};
use stackturn_core::{
    Problem, StackId, StackRef,
    command::{self, Command},
    config::Config,
    events::EventReader,
    guard::Guard,
};

const MB: u64 = 1 << 20;

/// The most memory that `work` had at once.
fn peak(work: impl FnOnce()) -> u64 {
    allocation_counter::measure(work).bytes_max
}

/// A few of the pieces, each repeated up to `most` times.
fn runs_of(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    let run = (prop::sample::select(pieces), prop_oneof![3 => 1..4usize, 2 => 4..400usize, 1 => 400..most]);
    prop::collection::vec(run, 1..5)
        .prop_map(|runs| runs.into_iter().map(|(piece, times)| piece.repeat(times)).collect())
}

const GLOB: &[&str] = &["*", "**/", "?", "{", "}", "{a,", "{a,b}", "[a-z]", "[", "\\", "a", "é", "/", "{stack}", ","];

/// Reads a file and does with it what a pull request's preview does.
fn use_config(text: &str) -> Result<(), Problem> {
    let config = Config::parse("stackturn.yaml", text)?;
    config.ignores("docs/index.md");
    let stack = StackRef { id: StackId::new("app", &"s".repeat(100))?, dir: String::new() };
    Guard::new(&config.settings(&stack)?.guard);
    Ok(())
}

fn read_events(events: &[Value]) -> u64 {
    let lines: Vec<_> = events.iter().map(Value::to_string).collect();
    peak(|| {
        let mut reader = EventReader::default();
        for line in &lines {
            reader.push(line.as_bytes());
        }
        reader.finish(false);
    })
}

fn update(op: &str, old: Value, new: Value, paths: &[String]) -> Value {
    let detailed: Map<_, _> = paths.iter().map(|path| (path.clone(), json!({"diffKind": "update"}))).collect();
    let metadata = json!({
        "op": op, "urn": "urn:pulumi:dev::app::a:b:C::thing", "detailedDiff": detailed, "diffs": paths,
        "old": {"inputs": old, "outputs": old}, "new": {"inputs": new},
    });
    json!({"resourcePreEvent": {"planning": true, "metadata": metadata}})
}

fn value() -> impl Strategy<Value = Value> {
    let secret = json!({"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"});
    let leaf = prop_oneof![
        Just(Value::Null),
        Just(secret),
        any::<i64>().prop_map(Value::from),
        runs_of(PATH, 2000).prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 40, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::btree_map(runs_of(PATH, 2000), inner, 0..6).prop_map(|map| json!(map)),
        ]
    })
}

const PATH: &[&str] = &["a", ".", "[", "]", "[0]", "[\"", "\"]", "é", "__", "\\"];

#[test]
fn a_glob_past_a_limit_is_refused_by_name() {
    let many = |count: usize| (0..count).map(|number| format!("'*{number}'")).collect::<Vec<_>>().join(",");
    let cases = [
        (format!("ignore: ['{}']", "*a".repeat(350_000)), "has more than 250 kB of globs"),
        (format!("ignore: ['{}']", "a".repeat(1001)), "is longer than 1000 bytes"),
        (format!("stacks: [{{match: '*', guard: ['{}']}}]", "?".repeat(1001)), "is longer than 1000 bytes"),
        (format!("stacks: [{{match: '{}{}'}}]", "{".repeat(400), "}".repeat(400)), "has braces more than 10 deep"),
        (format!("stacks: [{{match: '*', paths: ['{}']}}]", "{stack}".repeat(20)), "is longer than 1000 bytes"),
        (format!("ignore: [{}]", many(10_001)), "has more than 10000 globs"),
        (format!("stacks: [{}]", "{match: a},".repeat(5001)), "has more than 5000 rules"),
    ];
    for (text, expected) in cases {
        let problem = use_config(&text).unwrap_err();
        assert!(problem.cause.contains(expected) && problem.cause.len() < 200, "{problem}");
    }
}

#[test]
fn the_largest_file_that_is_accepted_takes_bounded_memory() {
    for (count, pieces) in [(10_000, 5), (250, 240)] {
        let globs: Vec<_> = (0..count).map(|number| format!("'{}{number}'", "*a?b".repeat(pieces))).collect();
        let text = format!("ignore: [{}]", globs.join(","));
        let used = peak(|| use_config(&text).unwrap());
        assert!(used < 200 * MB, "{count} globs took {} MB", used / MB);
    }
}

#[test]
fn an_event_cannot_multiply_its_own_size() {
    let children = |value: u32| (0..5000).map(|key| (key.to_string(), json!(value))).collect::<Map<_, _>>();
    let long_key = "k".repeat(100_000);
    let under_a_long_key = update("update", json!({&long_key: children(1)}), json!({&long_key: children(2)}), &[]);
    let spellings: Vec<_> = (0..1000).map(|dots| format!("{}a", ".".repeat(dots))).collect();
    let mut named_often = update("update", json!({"a": "x".repeat(200_000)}), json!({"a": "y"}), &spellings);
    named_often["resourcePreEvent"]["metadata"]["diffs"] = Value::Null;
    for event in [under_a_long_key, named_often] {
        let used = read_events(&[event]);
        assert!(used < 20 * MB, "it took {} MB", used / MB);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_config_gets_an_answer(
        place in prop::sample::select(&["ignore: [@]", "stacks: [{match: @}]", "stacks: [{stack: @}]", "stacks: [{match: '*', after: [@], paths: [@]}]", "stacks: [{match: '*', guard: [@]}]", "stacks: [{match: '*', drift: {ignore: [@]}}]", "stacks: [{match: '*', tools: {node: @}, timeout: @}]"][..]),
        glob in runs_of(GLOB, 50_000),
        yaml in runs_of(&["[", "{", "- ", "a: ", "&a ", "*a,", "\n ", "'", "stacks: ", "? ", "!!", "\0"], 50_000),
    ) {
        for text in [place.replace('@', &format!("'{glob}'")), yaml] {
            let mut answer = Ok(());
            let used = peak(|| answer = use_config(&text));
            prop_assert!(used < 64 * MB, "it took {} MB", used / MB);
            prop_assert!(answer.err().is_none_or(|problem| !problem.hint.is_empty()));
        }
    }

    #[test]
    fn any_comment_gets_an_answer(
        words in runs_of(&[" ", "up ", "--target ", "--sha=", "—", "\"", "`", "\n/pulumi ", "> ", "urn:pulumi:"], 5000),
        glob in runs_of(GLOB, 5000),
    ) {
        let known: [StackId; 1] = ["app/dev".parse().unwrap()];
        for comment in [format!("/pulumi up {glob}"), format!("/pulumi {words}{glob}")] {
            let used = peak(|| {
                if let Ok(command) = Command::parse(&command::find(&comment)) {
                    let _ = command.select(&known, |id| id);
                }
            });
            prop_assert!(used < 16 * MB, "it took {} MB", used / MB);
        }
    }

    #[test]
    fn any_event_takes_memory_in_proportion(
        op in prop::sample::select(&["update", "create", "replace", "import", "refresh", "same", "new"][..]),
        old in value(),
        new in value(),
        paths in prop::collection::vec(runs_of(PATH, 2000), 0..5),
    ) {
        let step = update(op, old.clone(), new, &paths);
        let size = 4 * step.to_string().len() as u64;
        let others = ["diagnosticEvent", "policyEvent", "resOutputsEvent"].map(|kind| json!({kind: old}));
        let used = read_events(&[&[step][..], &others].concat());
        prop_assert!(used < MB + 20 * size, "{size} bytes took {used}");
    }
}
