//! The runner's side: its log, workflow commands, outputs and the step summary.
//!
//! The runner finds commands anywhere in a line, so no prefix makes a program's output safe. Commands are switched
//! off for the whole step with a random token, and switched on only around our own.

use std::{
    fs::OpenOptions,
    io::Write,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
use stackturn_core::{render::Comment, report::Annotation};
use stackturn_lock::random_id;

/// GitHub drops a summary of over 1 MiB whole.
const SUMMARY_LIMIT: usize = 1_000_000;
/// A job's outputs may total 1 MB, counted in UTF-16.
const PRINTED_LIMIT: usize = 200_000;

pub struct Workflow {
    token: String,
    printed: Mutex<String>,
}

fn write(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn escape(data: &str) -> String {
    data.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn append(variable: &str, text: &str) -> Result<()> {
    let Some(path) = std::env::var_os(variable) else { return Ok(()) };
    let written =
        OpenOptions::new().append(true).create(true).open(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write to `{variable}`"))
}

impl Workflow {
    pub fn start() -> Self {
        let token = random_id();
        write(&format!("::stop-commands::{token}"));
        Self { token, printed: Mutex::default() }
    }

    pub fn end(&self) {
        write(&format!("::{}::", self.token));
    }

    pub fn print(&self, line: &str) {
        write(line);
        let mut printed = self.printed.lock().unwrap_or_else(PoisonError::into_inner);
        printed.extend([line, "\n"]);
        if printed.len() > PRINTED_LIMIT {
            let cut = printed.ceil_char_boundary(printed.len() - PRINTED_LIMIT / 2);
            printed.drain(..cut);
        }
    }

    /// The end of the log, where Pulumi's totals are.
    pub fn printed(&self) -> String {
        self.printed.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn forget_printed(&self) {
        self.printed.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub fn command(&self, name: &str, data: &str) {
        self.commands(name, [data]);
    }

    /// One write, so that no program's line can come between. The runner logs each switch, so they share one.
    pub fn commands<'a>(&self, name: &str, all: impl IntoIterator<Item = &'a str>) {
        let lines: String = all.into_iter().map(|data| format!("::{name}::{}\n", escape(data))).collect();
        if !lines.is_empty() {
            write(&format!("::{token}::\n{lines}::stop-commands::{token}", token = self.token));
        }
    }

    pub fn annotate(&self, annotation: &Annotation) {
        let file = escape(&annotation.path).replace(':', "%3A").replace(',', "%2C");
        self.command(&format!("error file={file},line={}", annotation.line), &annotation.message);
    }

    pub fn output(&self, name: &str, value: &str) -> Result<()> {
        append("GITHUB_OUTPUT", &format!("{name}<<{end}\n{value}\n{end}\n", end = random_id()))
    }

    pub fn summary(&self, comment: &Comment) -> Result<()> {
        append("GITHUB_STEP_SUMMARY", &comment.render(SUMMARY_LIMIT))
    }

    pub fn add_path(&self, dir: &str) -> Result<()> {
        append("GITHUB_PATH", &format!("{dir}\n"))
    }
}
