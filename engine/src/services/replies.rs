//! Replies to commands, on a pull request or an issue.

use anyhow::Result;
use stackturn_core::RepoName;
use stackturn_core::Timestamp;
use stackturn_github::Forge;

/// Takes each reply after its key, and leaves out those that an earlier try has sent.
pub async fn send_once(forge: &dyn Forge, repo: &RepoName, number: u64, replies: Vec<(String, String)>) -> Result<()> {
    let sent = forge.own_comments(repo, number).await?;
    for (key, markdown) in replies {
        let marker = marker(&key);
        if !sent.iter().any(|comment| comment.body.starts_with(&marker)) {
            forge.add_comment(repo, number, &format!("{marker}\n{markdown}")).await?;
        }
    }
    Ok(())
}

fn marker(key: &str) -> String {
    format!("<!-- stackturn reply {key} -->")
}

/// Since when the reply has had its present text, by GitHub's clock.
pub async fn sent_at(forge: &dyn Forge, repo: &RepoName, number: u64, key: &str) -> Result<Option<Timestamp>> {
    let sent = forge.own_comments(repo, number).await?;
    Ok(sent.iter().find(|comment| comment.body.starts_with(&marker(key))).map(|comment| comment.updated))
}
