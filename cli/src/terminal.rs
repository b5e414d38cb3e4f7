//! Output, logs and signals.

use std::{fmt::Display, io::Write};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Data. Unlike `println!`, a closed pipe is an error and not a panic.
pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Progress. Nothing depends on its being read.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub fn print_table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    let cells = |row: [String; N]| row.map(|cell| stackturn_core::text::one_line(&cell));
    let rows: Vec<_> = std::iter::once(heading.map(str::to_owned)).chain(rows).map(cells).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        print(line.trim_end())?;
    }
    Ok(())
}

pub fn start_logging(json: bool) {
    // The AWS SDK's debug output can hold credentials, so it stays off whatever the filter asks for.
    let wanted = std::env::var("STACKTURN_LOG").unwrap_or("warn,stackturn=info".into());
    let filter = EnvFilter::new(format!("{wanted},aws=warn,hyper=warn"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    if json {
        logs.json().flatten_event(true).with_span_list(false).init()
    } else {
        logs.with_ansi(colours(&std::io::stderr())).init()
    }
}

pub fn colours(stream: &impl std::io::IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Tokens that the first, and the second, SIGINT or SIGTERM cancel.
pub fn on_signals() -> Result<(CancellationToken, CancellationToken)> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let tokens = (CancellationToken::new(), CancellationToken::new());
    let pulled = [tokens.0.clone(), tokens.1.clone()];
    tokio::spawn(async move {
        for token in pulled {
            tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} }
            token.cancel();
        }
    });
    Ok(tokens)
}
