//! The comment that tells a merged pull request which stacks its change has reached.

use crate::text::plural;
use crate::{
    StackId,
    deploys::PastDeploy,
    text::{cell, clip, code, prose},
    verification::Verification,
};

pub const MARKER: &str = "<!-- stackturn stages -->";
const MOST_ROWS: usize = 100;

pub enum Progress {
    /// With the deploy that has brought it.
    Reached(Box<PastDeploy>),
    RolledBack,
    /// With why, if that is known.
    NotYet(String),
}

/// `stages` are in the order in which a change moves through them.
pub fn comment(stages: &[(StackId, Progress)]) -> String {
    let count = stages.iter().filter(|(_, progress)| matches!(progress, Progress::Reached(..))).count();
    let mut text = format!("{MARKER}\n### Pulumi: this change is on {count} of {}\n\n", plural(stages.len(), "stack"));
    text += "| Stack | State | |\n|---|---|---|\n";
    for (id, progress) in stages.iter().take(MOST_ROWS) {
        let (state, detail) = match progress {
            Progress::Reached(deploy) => {
                let state = match deploy.verification {
                    _ if Verification::has_failed(deploy.verification) => "❌ deployed, but verification failed",
                    Some(_) => "✅ deployed and verified",
                    None => "✅ deployed",
                };
                (state, format!("`{}` at {}, by `{}`", deploy.commit.short(), deploy.at, deploy.actor))
            }
            Progress::RolledBack => ("↩️ rolled back", String::new()),
            Progress::NotYet(why) => ("⏳ not yet", clip(why, 400)),
        };
        text += &format!("| {} | {state} | {} |\n", code(id.as_str()), cell(&prose(&detail)));
    }
    text
}
