//! Reading a run's log, which its worker stores in a part each second.

use anyhow::Result;
use futures::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::run::{Run, log_folder, log_part};

use crate::Records;

/// S3 takes tens of milliseconds for each.
const PARTS_AT_ONCE: usize = 32;
/// A page stops at the first part that takes it past this.
const PAGE_BYTES: usize = 1 << 20;
const TAIL_PARTS: usize = 96;
const TAIL_BYTES: usize = 256 << 10;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogPage {
    pub text: String,
    /// Pass it as `after` for what follows.
    pub next: String,
    /// The run has ended, and this is the last page.
    pub complete: bool,
}

pub struct Tail {
    pub page: LogPage,
    /// There is more before it.
    pub is_cut: bool,
}

impl Records {
    async fn log_texts(&self, run: &Run, names: &[String]) -> Result<Vec<String>> {
        let paths: Vec<_> = names.iter().map(|name| format!("{}/{name}", log_folder(&run.id))).collect();
        let parts = try_join_all(paths.iter().map(|path| self.store.blobs.get(path))).await?;
        Ok(parts.into_iter().map(|part| String::from_utf8_lossy(&part.unwrap_or_default()).into_owned()).collect())
    }

    /// `run` must have been read first: a worker stores its last part before it ends the run.
    pub async fn log_page(&self, run: &Run, after: String) -> Result<LogPage> {
        let names = self.store.blobs.list_after(&log_folder(&run.id), &after).await?;
        let mut page = LogPage { text: String::new(), next: after, complete: run.ending().is_some() };
        for names in names.chunks(PARTS_AT_ONCE) {
            for (name, text) in names.iter().zip(self.log_texts(run, names).await?) {
                if page.text.len() > PAGE_BYTES {
                    page.complete = false;
                    return Ok(page);
                }
                page.text += &text;
                page.next.clone_from(name);
            }
        }
        Ok(page)
    }

    /// The log's end, in a time that does not grow with its length.
    pub async fn log_tail(&self, run: &Run) -> Result<Tail> {
        let skipped = run.log_parts.checked_sub(TAIL_PARTS + 1).map(|number| log_part(run.attempts, number));
        let names = self.store.blobs.list_after(&log_folder(&run.id), skipped.as_deref().unwrap_or("")).await?;
        let mut is_cut = skipped.is_some();
        let mut text = String::new();
        for (round, names) in names.rchunks(PARTS_AT_ONCE).enumerate() {
            if round * PARTS_AT_ONCE >= TAIL_PARTS || text.len() > TAIL_BYTES {
                is_cut = true;
                break;
            }
            text.insert_str(0, &self.log_texts(run, names).await?.concat());
        }
        if text.len() > TAIL_BYTES {
            let kept = &text[text.ceil_char_boundary(text.len() - TAIL_BYTES)..];
            text = kept.split_once('\n').map_or(kept, |(_, whole_lines)| whole_lines).to_owned();
            is_cut = true;
        }
        let next = names.last().cloned().unwrap_or_default();
        Ok(Tail { page: LogPage { text, next, complete: run.ending().is_some() }, is_cut })
    }
}
