//! Replies to commands, on a pull request or an issue.

use anyhow::Result;
use stackturn_core::RepoName;
use stackturn_github::Forge;

/// Takes each reply after its key, and leaves out those that an earlier try has sent.
pub async fn send_once(forge: &dyn Forge, repo: &RepoName, number: u64, replies: Vec<(String, String)>) -> Result<()> {
    let sent = forge.own_comments(repo, number).await?;
    for (key, markdown) in replies {
        let marker = format!("<!-- stackturn reply {key} -->");
        if !sent.iter().any(|comment| comment.body.starts_with(&marker)) {
            forge.add_comment(repo, number, &format!("{marker}\n{markdown}")).await?;
        }
    }
    Ok(())
}
