//! `stackturn render`.

use std::io::Read;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytes;
use serde_json::json;
use stackturn_core::{
    Problem,
    changes::kind_and_name,
    events::{EventReader, MAX_EVENT},
    guard::Guard,
    redact::Lines,
    render::{COMMENT_LIMIT, Comment, Row},
    run::{Op, Outcome},
};

use crate::{
    args::Render,
    terminal::{print, print_json},
};

fn read(arguments: &Render) -> std::io::Result<EventReader> {
    let input: Box<dyn Read> = if arguments.events.as_os_str() == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(&arguments.events)?)
    };
    // PowerShell's redirection writes UTF-16.
    let mut input = DecodeReaderBytes::new(input);
    let mut buffer = vec![0; 1 << 16];
    let mut events = EventReader::default();
    let mut lines = Lines::new(MAX_EVENT);
    while let length @ 1.. = input.read(&mut buffer)? {
        lines.push(&buffer[..length], |line| events.push(line));
    }
    lines.finish(|line| events.push(line));
    Ok(events)
}

pub fn run(arguments: &Render) -> Result<u8> {
    let path = arguments.events.display();
    let hint = "Write one with `PULUMI_DEBUG_COMMANDS=true pulumi preview --event-log FILE`.";
    let events = read(arguments).map_err(|error| Problem::usage(format!("cannot read {path}: {error}"), hint))?;
    if !events.started() {
        return Err(Problem::usage(format!("{path} holds no engine events"), hint).into());
    }
    let complete = events.complete();
    let failed = events.failed();
    let name = events.stack().unwrap_or("stack").to_owned();
    let mut report = events.finish(failed || !complete);
    if !complete {
        report.errors.push("The event log is cut short or damaged, so changes may be missing.".into());
    }
    Guard::new(&[]).mark(&mut report.changes);
    let outcome = if failed || !complete { Outcome::Failed } else { Outcome::Succeeded };
    if arguments.json {
        let changes = report.changes.iter().map(|change| {
            let (kind, name) = kind_and_name(&change.urn);
            let paths = change.properties.iter().map(|property| &property.path).collect::<Vec<_>>();
            json!({"urn": change.urn, "type": kind, "name": name, "op": change.op, "paths": paths, "properties": change.properties, "forced_by": change.forced_by, "guarded": change.guarded, "imported": change.adopts()})
        });
        let changes: Vec<_> = changes.collect();
        return print_json(&json!({"result": outcome, "counts": report.counts(), "changes": changes, "outputs": report.output_changes, "errors": report.errors})).map(|()| 0);
    }
    let row = Row::ended(name, if report.applied { Op::Up } else { Op::Preview }, outcome, report);
    print(Comment { rows: vec![row], ..Comment::default() }.render(COMMENT_LIMIT).trim_end()).map(|()| 0)
}
