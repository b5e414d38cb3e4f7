//! Replies to commands and merges. They are comments of their own, because an edit notifies nobody.

use super::{Request, Session, view::Runs};
use anyhow::Result;
use stackturn_core::{
    render::{
        Status,
        text::{code, prose},
    },
    run::{Op, Outcome},
};

impl Session<'_> {
    pub(super) async fn outcome(&self, request: &Request, runs: &Runs) -> Result<String> {
        let mut lines = Vec::new();
        for run in request.runs.iter().filter_map(|id| runs.get(id)) {
            let Some(ending) = run.ending() else { continue };
            let (status, mut words) = Status::of(run.op, ending.outcome);
            if ending.outcome == Outcome::Succeeded && run.op != Op::Recover {
                words += &format!(
                    ": {}",
                    self.server.report(run).await?.map_or(ending.counts.describe(true), |report| report.describe())
                );
            }
            let confirm = (ending.outcome == Outcome::Held)
                .then(|| format!(" If that is meant, comment `/pulumi {} {} --confirm`.", run.op, run.stack.id));
            let details =
                self.server.run_link(&run.id).filter(|_| status != Status::Done).map(|link| format!(" [Log]({link})"));
            let text = prose(format!("{words}. {}{}", ending.message, confirm.unwrap_or_default()).trim_end());
            lines.push((
                status,
                format!("- {} {} {text}{}", status.icon(), code(run.stack.id.as_str()), details.unwrap_or_default()),
            ));
        }
        lines.sort_by_key(|(status, _)| *status);
        let lines: Vec<_> = request
            .left_out
            .iter()
            .map(|why| format!("- 🚫 {}", prose(why)))
            .chain(lines.into_iter().map(|(_, line)| line))
            .collect();
        let more = if lines.len() > 15 {
            format!("\n- …and {} more, in the comment above.", lines.len() - 15)
        } else {
            String::new()
        };
        let verb = if request.runs.is_empty() { "ran nothing" } else { "has ended" };
        Ok(format!("{} {verb}:\n\n{}{more}", prose(&request.title), lines[..lines.len().min(15)].join("\n")))
    }

    pub(super) async fn send_replies(&mut self) -> Result<()> {
        if self.board.replies.is_empty() {
            return Ok(());
        }
        let forge = self.server.forge()?;
        let sent = forge.own_comments(self.repo, self.number).await?;
        for reply in std::mem::take(&mut self.board.replies) {
            let marker = format!("<!-- stackturn reply {} -->", reply.key);
            if !sent.iter().any(|comment| comment.body.starts_with(&marker)) {
                forge.add_comment(self.repo, self.number, &format!("{marker}\n{}", reply.markdown)).await?;
            }
        }
        self.save().await
    }
}
