//! Properties that must hold for any input, on a fixed seed.

use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::json;
use stackturn_core::{
    changes::{Change, ChangeOp, ChangeSet, Omitted, PropertyChange},
    command,
    command::Command,
    config::Config,
    events::EventReader,
    redact::Redactor,
    render::{Comment, Row},
    report::Report,
    status::Status,
};

fn pieces(choices: &'static [&'static str], most: usize) -> impl Strategy<Value = String> + Clone {
    prop::collection::vec(prop::sample::select(choices), 0..most).prop_map(|pieces| pieces.concat())
}

fn hostile() -> impl Strategy<Value = String> + Clone {
    pieces(
        &[
            "`",
            "```",
            "\n",
            "\r",
            "|",
            "\\",
            "@team",
            "<img>",
            "</details>",
            "<!-- stackturn -->",
            "[a](b)",
            "**",
            "é",
            " ",
            "x",
            "# ",
            "~~~",
            "&lt;",
            "www.a.b",
            "#1",
        ],
        12,
    )
}

fn change() -> impl Strategy<Value = Change> {
    let op = prop::sample::select(&[ChangeOp::Create, ChangeOp::Update, ChangeOp::Replace, ChangeOp::Delete]);
    (hostile(), hostile(), hostile(), op, 1..40usize).prop_map(|(name, path, value, op, size)| {
        let properties = vec![PropertyChange {
            path: path.clone(),
            old: Some(name.as_str().into()),
            new: Some(value.repeat(size).into()),
        }];
        Change {
            forced_by: vec![path.clone()],
            properties,
            guarded: size % 2 == 0,
            ..Change::new(format!("urn:pulumi:s::p::{path}::{name}"), op)
        }
    })
}

fn row() -> impl Strategy<Value = Row> {
    let status = prop::sample::select(&[Status::Done, Status::Failed, Status::Active]);
    (hostile(), hostile(), status, prop::collection::vec(change(), 0..6)).prop_map(|(name, text, status, changes)| {
        let report =
            Report { changes, errors: vec![text.repeat(9)], warnings: vec![text.clone()], ..Report::default() };
        Row { split: None, name, status, state: text.clone(), reason: text, link: None, report: Some(Arc::new(report)) }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_comment_always_fits_and_its_text_stays_text(rows in prop::collection::vec(row(), 0..12), note in hostile(), limit in 2000..30_000usize) {
        let markdown = Comment { rows, notes: vec![note.clone(), note.clone()], next: vec![note], ..Comment::default() }.render(limit) + "\nEND";
        prop_assert!(markdown.len() <= limit + 4);
        prop_assert!(!markdown.contains("<!--"));
        let mut in_code = false;
        let mut open_details = 0;
        let mut last = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
            match event {
                Event::Start(Tag::CodeBlock(_)) => in_code = true,
                Event::End(TagEnd::CodeBlock) => in_code = false,
                Event::Text(text) if !in_code => {
                    prop_assert!(!text.contains("@team"), "a mention in {markdown}");
                    prop_assert!(!text.contains("www.") && !text.contains("#1"), "a link in {markdown}");
                    last = text.to_string();
                }
                Event::Html(html) if html.starts_with("<details><summary><code>") && html.matches('<').count() == 5 => open_details += 1,
                Event::Html(html) if html.trim() == "</details>" => open_details -= 1,
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. } | Tag::Image { .. }) => prop_assert!(false, "{event:?} in {markdown}"),
                Event::Start(Tag::Heading { level, .. }) => prop_assert!(level as u8 >= 3, "a heading in {markdown}"),
                _ => {}
            }
        }
        prop_assert_eq!((open_details, last.as_str()), (0, "END"), "{}", markdown);
    }

    #[test]
    fn a_change_set_covers_its_parts_and_nothing_else(changes in prop::collection::vec(change(), 1..8)) {
        let set = ChangeSet::of(&changes);
        let unlisted = ChangeSet::with(&[], Some(Omitted::of(&changes)));
        let mut widened = changes.clone();
        widened[0].properties.push(PropertyChange { path: "unreviewed".into(), old: None, new: None });
        prop_assert!(set.uncovered(&changes[1..]).is_empty() && unlisted.uncovered(&changes).is_empty());
        prop_assert!(set.uncovered(&widened).len() == 1 && !unlisted.uncovered(&widened).is_empty());
    }

    #[test]
    fn a_quoted_command_is_never_found_and_none_panics(tail in pieces(&[" ", "up", "—", "--", "confirm", "target", "=", "\"", "é", "*", "[", "sha", "urn:pulumi:", "adopt"], 10)) {
        let line = format!("/pulumi {tail}");
        for quoted in [format!("> {line}"), format!("> a\n{line}"), format!("```\n{line}"), format!("    {line}"), format!("<!--\n{line}\n-->"), format!("say {line}")] {
            prop_assert_eq!(command::find(&quoted), Vec::<String>::new());
        }
        let plain = command::find(&line);
        let dressed = command::find(&format!("Hello\r\n\r\n  /PULUMI\t{tail}  \r\n"));
        prop_assert_eq!(plain.len(), 1);
        prop_assert_eq!(Command::parse(&plain).ok().map(|command| command.verb), Command::parse(&dressed).ok().map(|command| command.verb));
    }

    #[test]
    fn config_that_parses_can_be_applied(rule in pieces(&["match: '*', ", "stack: a/b, ", "timeout: 1h, ", "after: ['{stack}'], ", "dispatch: ['a/{project}'], ", "paths: ['['], ", "&a ", "*a", ":", "[", "env: {A: 1}, "], 5)) {
        match Config::parse("stackturn.yaml", &format!("stacks:\n  - {{{rule}}}\n")) {
            Ok(config) => {
                let stack = stackturn_core::StackRef { id: "a/b".parse().unwrap(), dir: String::new() };
                prop_assert!(config.settings(&stack).is_ok());
            }
            Err(problem) => prop_assert!(problem.cause.contains("stackturn.yaml") && !problem.hint.is_empty()),
        }
    }

    #[test]
    fn a_damaged_step_is_never_a_complete_log(cut in 1..100usize, noise in prop::collection::vec(any::<u8>(), 0..40)) {
        let step = json!({"resourcePreEvent": {"planning": true, "metadata": {"op": "delete", "urn": "urn:pulumi:s::p::a:b:C::some-long-name"}}}).to_string();
        let read = |lines: &[&[u8]]| {
            let mut reader = EventReader::default();
            for line in lines.iter().chain(&[&br#"{"futureEvent": 1}"#[..], br#"{"summaryEvent": {}}"#]) {
                reader.push(line);
            }
            (reader.complete(), reader.finish(false).changes.len())
        };
        prop_assert_eq!(read(&[&step.as_bytes()[..cut]]), (false, 0));
        prop_assert_eq!(read(&[&noise, step.as_bytes()]).1, 1);
        prop_assert_eq!(read(&[step.as_bytes()]), (true, 1));
    }

    #[test]
    fn a_secret_is_masked_however_it_is_split(lines in prop::collection::vec("[A-Z]{8,20}", 1..3), padding in prop_oneof![0..50usize, 65_520..65_540usize], chunk in 1..9000usize) {
        let secret = lines.join("\n");
        let mut redactor = Redactor::default();
        let mut shown = String::new();
        redactor.add(&secret);
        let output = format!("{}{secret} and {}", "x".repeat(padding), json!(secret));
        let mut splitter = redactor.splitter();
        for chunk in output.as_bytes().chunks(chunk) {
            splitter.push(chunk, |line| shown += &redactor.line(line));
        }
        splitter.finish(|line| shown += &redactor.line(line));
        prop_assert!(!shown.contains(|character: char| character.is_ascii_uppercase()), "{}", shown.trim_start_matches('x'));
    }
}
