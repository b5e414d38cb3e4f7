//! What people type is read, where it has one meaning.

use stackturn_core::{StackId, StackRef, Timestamp, command::Command, config::Config, report::Report, text::shorten};
use stackturn_tests::has;

#[test]
fn settings_are_read_in_any_case_in_quotes_and_through_anchors() {
    let read = |text: &str| {
        let config = Config::parse("stackturn.yaml", text).unwrap();
        (
            config.max_previews,
            config.settings(&StackRef { id: "app/dev".parse().unwrap(), dir: String::new() }).unwrap(),
        )
    };
    let plain = "max_previews: 40\nstacks: [{match: '*', deploy: merge, require: [approved], create: true, run_program: false, \
                 review: {max: 3}, config: {size: '1.10'}, notify: [{to: chat, format: slack, on: [teardown_failed]}]}]";
    let loose = "x-base: &base {deploy: MERGE, require: [Approved], config: {size: 1.10}}\nmax_previews: \"40\"\n\
                 stacks: [{<<: *base, match: '*', create: 'True', run_program: No, review: {max: '3'}, \
                 notify: [{to: chat, format: Slack, on: [Teardown-Failed]}]}]";
    assert_eq!(read(loose), read(plain));
    for (text, error) in [
        ("\nstack: []", "line 2: unknown key `stack`"),
        ("max_previews: many", "this must be a whole number"),
        ("stacks:\n- match: a\n  deploy: merged", "unknown value `merged`"),
        ("stacks: [{match: a, config: {db: {name: }}}]", "`db` has an empty value"),
    ] {
        has!(Config::parse("stackturn.yaml", text).unwrap_err(), error);
    }
}

#[test]
fn a_date_is_read_unless_it_has_two_meanings() {
    for text in ["2027/12/20", "20 Dec 2027", "20 december 2027", "Dec 20, 2027", "2027/12/20 00:00"] {
        assert_eq!(Timestamp::read(text).unwrap().to_string(), "2027-12-20T00:00:00Z", "{text}");
    }
    assert!(Timestamp::read("04/01/2027").is_err());
}

#[test]
fn a_command_names_stacks_as_pulumi_does_or_by_their_project() {
    let known: Vec<StackId> = ["api/dev", "api/prod", "web/dev", "web/api"].map(|id| id.parse().unwrap()).into();
    let picked = |line: &str, known: &[StackId]| {
        let picked = Command::parse(&[format!("/pulumi {line}")]).and_then(|command| command.select(known, |id| id));
        picked.map_or("refused".into(), |ids| ids.iter().map(|id| id.as_str()).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(picked("up -s dev", &known), "api/dev web/dev");
    assert_eq!(picked("up --stack=acme/api/prod", &known), "api/prod");
    assert_eq!(picked("up api", &known), "web/api");
    assert_eq!(picked("up api", &known[..3]), "api/dev api/prod");
    assert_eq!(picked("destroy api --confirm", &known[..3]), "refused");
}

#[test]
fn a_cut_error_keeps_its_cause() {
    let report = Report::failure(format!("creating the bucket: {}AccessDenied", "operation error, ".repeat(1000)));
    for text in [shorten(&report.headline(), 300), report.errors_within(300)] {
        assert!(text.len() <= 300);
        has!(text, "creating the bucket", "AccessDenied");
    }
}
