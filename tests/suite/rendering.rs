//! `stackturn render`, on a real engine log and on made-up events for the shapes that need a cloud.

use serde_json::{Value, json};
use stackturn_core::{
    render::{COMMENT_LIMIT, Comment, Row},
    status::Status,
};
use stackturn_tests::{
    has, lacks,
    process::{Output, Run},
    sandbox::{Sandbox, files},
};

fn render(sandbox: &Sandbox, events: &[Value], more: &[&str]) -> Output {
    let log: String = events.iter().map(|event| format!("{event}\n")).collect();
    sandbox.write(&files([("events.jsonl", &log)]));
    sandbox.stackturn(&["render", "events.jsonl"]).args(more).ok()
}

fn step(op: &str, kind: &str, name: &str, mut metadata: Value) -> Value {
    metadata["op"] = op.into();
    metadata["urn"] = format!("urn:pulumi:prod::api::{kind}::{name}").into();
    json!({"resourcePreEvent": {"planning": true, "metadata": metadata}})
}

#[test]
fn a_real_preview_with_components_a_replacement_and_outputs() {
    let sandbox = Sandbox::with_stack();
    let program = |version: u32| {
        let policy = json!({"Statement": [{"Effect": "Allow", "Action": ["s3:GetObject", format!("s3:Version{version}")], "Resource": "arn:aws:s3:::a-bucket/*"}]}).to_string();
        let body = format!(
            "const parent = new pulumi.ComponentResource('test:index:Group', 'group'); declare('inner', {{value: 1, extra: {{policy: {policy:?}, hidden: pulumi.secret('v{version}')}}}}, {{parent}});"
        );
        let resources = if version == 1 {
            json!({"db": {"key": 1, "value": 1}, "gone": 1})
        } else {
            json!({"db": {"key": 2, "value": 1}})
        };
        [
            sandbox.resources("app", resources),
            files([(
                "app/more.js",
                &format!("module.exports = ({{pulumi, declare}}) => {{ {body} return {{version: {version}}}; }};"),
            )]),
        ]
        .concat()
    };
    sandbox.write(&program(1));
    sandbox.pulumi(&["-C", "app", "up", "-yf"]);
    sandbox.write(&program(2));
    sandbox
        .command("pulumi", &["-C", "app", "preview", "--event-log", "../events.jsonl"])
        .env("PULUMI_DEBUG_COMMANDS", "true")
        .ok();
    insta::assert_snapshot!(sandbox.stackturn(&["render", "events.jsonl"]).ok().stdout);
    assert_eq!(
        sandbox.stackturn(&["render", "events.jsonl", "--json"]).ok().json()["counts"],
        json!({"update": 1, "replace": 1, "delete": 1})
    );
}

#[test]
fn detailed_diffs_policies_warnings_and_hidden_providers() {
    let secret =
        json!({"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "ciphertext": "[secret]"});
    let state = |size: &str, tag: &str| json!({"inputs": {"size": size, "password": secret, "tags": {"a.b": tag}}, "outputs": {"size": size}});
    let diff = json!({"size": {"diffKind": "update-replace"}, "password": {"diffKind": "update", "inputDiff": true}, "tags[\"a.b\"]": {"diffKind": "update", "inputDiff": true}});
    let metadata = json!({"old": state("small", "x"), "new": state("large", "04da6b54-80e4-46f7-96ec-b56ff0331ba9"), "detailedDiff": diff});
    let mut events: Vec<_> = ["create-replacement", "replace", "delete-replaced"]
        .map(|op| step(op, "aws:rds/instance:Instance", "db", metadata.clone()))
        .into();
    events.extend([
        step("create", "pulumi:providers:aws", "default_7_0_0", json!({})),
        json!({"policyEvent": {"message": "<{%fg 1%}>too large<{%reset%}>", "enforcementLevel": "advisory", "policyPackName": "cost", "policyName": "size"}}),
        json!({"diagnosticEvent": {"severity": "warning", "message": "deprecated"}}),
        json!({"diagnosticEvent": {"severity": "debug", "message": "plaintext"}}),
        json!({"futureEvent": {}}),
        json!({"summaryEvent": {}}),
    ]);
    insta::assert_snapshot!(render(&Sandbox::default(), &events, &[]).stdout);
}

#[test]
fn a_failed_or_cut_log_never_reads_as_no_changes() {
    let sandbox = Sandbox::default();
    let violation = json!({"diagnosticEvent": {"severity": "error", "message": "violates plan: properties changed: ~~password[{old}!={\nplaintext}]"}});
    let failed = render(&sandbox, &[violation, json!({"summaryEvent": {"resourceChanges": {"same": 1}}})], &[]).stdout;
    has!(failed, "preview failed", "violates plan");
    lacks!(failed, "no changes", "plaintext");
    has!(render(&sandbox, &[json!({"preludeEvent": {}})], &[]).stdout, "failed", "cut short");
    sandbox.write(&files([("notes.txt", "hello")]));
    has!(sandbox.stackturn(&["render", "notes.txt"]).run().exits(2), "holds no engine events");
}

#[test]
fn a_log_that_powershell_has_saved_reads_like_a_clean_one() {
    let sandbox = Sandbox::default();
    let events = [step("create", "aws:sqs/queue:Queue", "café", json!({})), json!({"summaryEvent": {}})];
    let clean = render(&sandbox, &events, &[]).stdout;
    has!(clean, "1 to create", "café");
    let text = format!("\u{feff}{}\r\n{}\r\n", events[0], events[1]);
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        std::fs::write(sandbox.repo().join("events.jsonl"), bytes).unwrap();
        assert_eq!(sandbox.stackturn(&["render", "events.jsonl"]).ok().stdout, clean);
    }
}

#[test]
fn a_secret_that_is_part_of_a_type_does_not_blind_the_guard() {
    let mut redactor = stackturn_core::redact::Redactor::default();
    redactor.add("postgres");
    let mut events = stackturn_core::events::EventReader::new(redactor);
    events.push(
        step("delete", "kubernetes:acid.zalan.do/v1:postgresql", "my-postgres", json!({})).to_string().as_bytes(),
    );
    let mut changes = events.finish(false).changes;
    stackturn_core::guard::Guard::new(&[]).mark(&mut changes);
    assert!(changes[0].guarded && changes[0].urn.ends_with("::my-[secret]"));
}

#[test]
fn when_it_must_be_cut_totals_and_deletes_stay() {
    let creates = (0..5000).map(|number| {
        step(
            "create",
            "aws:sqs/queue:Queue",
            &format!("queue-{number}"),
            json!({"new": {"inputs": {"policy": "x".repeat(200)}}}),
        )
    });
    let events: Vec<_> = creates
        .chain([step("delete", "aws:s3/bucket:Bucket", "zzz", json!({})), json!({"summaryEvent": {}})])
        .collect();
    let comment = render(&Sandbox::default(), &events, &[]).stdout;
    assert!(comment.len() <= 65_000);
    has!(
        comment,
        "5000 to create, 1 to delete",
        "**delete** `zzz` (`aws:s3/bucket:Bucket`) 🛑",
        "values left out to fit",
        "cut to fit"
    );
}

#[test]
fn a_long_table_is_folded_with_the_failure_on_top() {
    let row = |number: usize| {
        Row::new(format!("app/s{number}"), if number == 199 { Status::Failed } else { Status::Done }, "", "")
    };
    let comment = Comment { rows: (0..200).map(row).collect(), ..Comment::default() };
    let text = comment.render(COMMENT_LIMIT);
    let (open, folded) = text.split_once("<details><summary>180 more stacks</summary>").unwrap();
    has!(open, "`app/s199`");
    assert_eq!((open.matches("| `app/").count(), folded.matches("| `app/").count()), (20, 180));
    for limit in (2000..9000).step_by(50) {
        let text = comment.render(limit);
        assert!(text.len() <= limit && text.matches("<details>").count() == text.matches("</details>").count());
    }
}

#[test]
fn an_update_after_a_refresh_shows_its_inputs_and_not_its_outputs() {
    let state = |size: &str| json!({"inputs": {"size": size}, "outputs": {"size": size, "etag": size}});
    let mut events = Vec::new();
    // Under `refresh: always`, a refresh's step also ends as `refresh`.
    for (op, size) in [("refresh", "small"), ("update", "large")] {
        let start = step(op, "aws:sqs/queue:Queue", "jobs", json!({"old": state("small"), "new": state(size)}));
        let metadata = &start["resourcePreEvent"]["metadata"];
        events.push(json!({"resourcePreEvent": {"metadata": metadata}}));
        events.push(json!({"resOutputsEvent": {"metadata": metadata}}));
    }
    events.push(json!({"summaryEvent": {}}));
    let comment = render(&Sandbox::default(), &events, &[]).stdout;
    has!(comment, "size", "large");
    lacks!(comment, "etag");
}

#[test]
fn an_import_whose_values_differ_is_shown_as_both() {
    let state = |value: &str| json!({"inputs": {"value": value}});
    let events = [
        step("import", "aws:ssm/parameter:Parameter", "old", json!({"new": state("from code")})),
        step(
            "update",
            "aws:ssm/parameter:Parameter",
            "old",
            json!({"old": state("by hand"), "new": state("from code")}),
        ),
        json!({"summaryEvent": {}}),
    ];
    has!(
        render(&Sandbox::default(), &events, &[]).stdout,
        "1 to import, 1 to update",
        "**import and update** `old` (`aws:ssm/parameter:Parameter`); the code overwrites `value`",
        r#"-     value: "by hand""#
    );
}

#[test]
fn a_property_that_is_secret_on_either_side_is_hidden_on_both() {
    let secret = json!({"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270"});
    let clear = json!({"inputs": {"password": "hunter2", "size": 1}, "outputs": {"password": "hunter2"}});
    let hidden = json!({"inputs": {"password": secret, "size": 2}});
    let only_as_output = json!({"inputs": {"password": "hunter3", "size": 2}, "outputs": {"password": secret}});
    let named = json!({"password": {"diffKind": "update"}, "size": {"diffKind": "update", "inputDiff": true}});
    for (old, new) in [(&clear, &hidden), (&hidden, &clear), (&clear, &only_as_output)] {
        for detailed in [&json!(null), &named] {
            let start = json!({"old": old, "new": {"inputs": new["inputs"]}, "detailedDiff": detailed});
            let end = step("update", "a:b:C", "db", json!({"old": old, "new": new}))["resourcePreEvent"].take();
            let events =
                [step("update", "a:b:C", "db", start), json!({"resOutputsEvent": end}), json!({"summaryEvent": {}})];
            let comment = render(&Sandbox::default(), &events, &[]).stdout;
            has!(comment, "password: [secret] (changed)", "size: 1", "size: 2");
            lacks!(comment, "hunter");
        }
    }
}
