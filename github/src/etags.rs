//! Earlier replies, for conditional requests. GitHub does not count a 304 against the quota.

use std::collections::{HashMap, VecDeque};
use tokio::time::Instant;

use bytes::Bytes;
use http::HeaderValue;

const MAX_BYTES: usize = 8 << 20;

/// The installation, and the path with its query.
pub type Key = (Option<u64>, String);

#[derive(Clone)]
pub struct Reply {
    pub body: Bytes,
    /// The header that names the next page.
    pub link: Option<HeaderValue>,
    /// When the request went out that last brought or confirmed it.
    pub asked: Instant,
}

impl Reply {
    /// A reply as it arrives shares the connection's buffer, and keeping it would keep all of that.
    pub fn copied(&self) -> Self {
        let link = self.link.as_ref().and_then(|link| HeaderValue::from_bytes(link.as_bytes()).ok());
        Self { body: Bytes::copy_from_slice(&self.body), link, asked: self.asked }
    }
}

#[derive(Default)]
pub struct KnownReplies {
    replies: HashMap<Key, (String, Reply)>,
    /// In the order in which they were first stored.
    keys: VecDeque<Key>,
    bytes: usize,
}

fn size(key: &Key, etag: &str, reply: &Reply) -> usize {
    key.1.len() + etag.len() + reply.body.len()
}

impl KnownReplies {
    /// The reply, after its ETag.
    pub fn get(&self, key: &Key) -> Option<(String, Reply)> {
        self.replies.get(key).cloned()
    }

    /// For every installation.
    pub fn forget(&mut self, path: &str) {
        for key in self.keys.iter().filter(|key| key.1 == path) {
            if let Some((etag, reply)) = self.replies.remove(key) {
                self.bytes -= size(key, &etag, &reply);
            }
        }
        self.keys.retain(|key| key.1 != path);
    }

    pub fn keep(&mut self, key: Key, etag: String, reply: Reply) {
        self.bytes += size(&key, &etag, &reply);
        match self.replies.insert(key.clone(), (etag, reply)) {
            Some((etag, reply)) => self.bytes -= size(&key, &etag, &reply),
            None => self.keys.push_back(key),
        }
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.keys.pop_front()
            && let Some((etag, reply)) = self.replies.remove(&oldest)
        {
            self.bytes -= size(&oldest, &etag, &reply);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_replies_make_room() {
        let mut known = KnownReplies::default();
        for path in ["a", "b", "b", "c"] {
            let reply = Reply { body: vec![0; 3 << 20].into(), link: None, asked: Instant::now() };
            known.keep((None, path.into()), "etag".into(), reply);
        }
        assert_eq!(["a", "b", "c"].map(|path| known.get(&(None, path.into())).is_some()), [false, true, true]);
    }
}
