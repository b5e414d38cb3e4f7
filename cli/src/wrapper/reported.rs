//! A wrapped command that a server is asked about first, and told of afterwards.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use stackturn_core::{
    Problem,
    changes::Counts,
    run::{Op, Outcome},
};
use stackturn_pipeline::{deploy::PulumiStack, pulumi::Pulumi};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::sync::CancellationToken;

use crate::{
    laptop::{Change, Reporter},
    terminal::note,
};

pub struct Reported {
    /// One for each stack that it changes, the locked one first.
    reporters: Vec<Reporter>,
    overruled: Vec<String>,
}

impl Reported {
    /// Fails if the server objects and the user does not overrule it.
    pub async fn ask(reporters: Vec<Reporter>, overrule: bool, stop: &CancellationToken) -> Result<Self> {
        let mut overruled = Vec::new();
        for reporter in &reporters {
            overruled.extend(reporter.objections().await);
        }
        for objection in &overruled {
            note(format_args!("warning: {objection}"));
        }
        if !overruled.is_empty() && !overrule && !is_confirmed(stop).await? {
            bail!(Problem::new("nothing was changed", "To go ahead anyway, add `--overrule`."));
        }
        Ok(Self { reporters, overruled })
    }

    /// Runs `change` under the lock, and reports it unless it has left the state as it was and is no deploy. A deploy
    /// that the user declines at Pulumi's prompt is thus no failure.
    pub async fn around(&self, pulumi: &Pulumi, command: &str, change: impl Future<Output = Result<u8>>) -> Result<u8> {
        // A signal that stops the change must not also stop us from finding out what it did.
        let mut runner = pulumi.runner.clone();
        runner.cancel = CancellationToken::new();
        let pulumi = Pulumi::new(runner, &pulumi.dir, &pulumi.stack);
        let checkouts: Vec<_> = self.reporters.iter().map(Reporter::checkout).collect();
        let before = pulumi.inspect().await.ok().and_then(|state| state.digest);
        let code = change.await?;
        let after = pulumi.inspect().await.unwrap_or_default();

        let op = Op::named(command).filter(|op| matches!(op, Op::Up | Op::Refresh | Op::Destroy));
        let has_changed = after.digest != before;
        if !has_changed && (code != 0 || op.is_none()) {
            return Ok(code);
        }
        let outcome = match code {
            0 => Outcome::Succeeded,
            _ if after.pending.is_empty() => Outcome::Failed,
            _ => Outcome::Interrupted,
        };
        let mut counts = Counts::default();
        if has_changed && op.is_some() {
            counts = pulumi.last_counts().await.unwrap_or_default();
        }
        let op = op.unwrap_or(if command == "watch" { Op::Up } else { Op::State });
        let command = &format!("pulumi {command}");
        for (reporter, checkout) in self.reporters.iter().zip(checkouts) {
            reporter
                .report(checkout, Change { command, op, outcome, counts: counts.clone(), overruled: &self.overruled })
                .await;
        }
        Ok(code)
    }
}

async fn is_confirmed(stop: &CancellationToken) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(false);
    }
    note("Type yes to go ahead anyway.");
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let answer = stop.run_until_cancelled(lines.next_line()).await.transpose()?.flatten();
    Ok(answer.is_some_and(|line| line.trim().eq_ignore_ascii_case("yes")))
}
