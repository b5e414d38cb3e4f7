//! Masks known secret values in text, by value: token formats change, so patterns would miss some.

use aho_corasick::AhoCorasick;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde_json::Value;

pub const MASK: &str = "[secret]";

/// Masking anything shorter would garble the text, and give the value away by doing so.
pub const MIN_LENGTH: usize = 4;
/// A longer line is cut, so that memory stays bounded whatever a program prints.
const MAX_LINE: usize = 64 * 1024;

#[derive(Clone, Default)]
pub struct Redactor {
    patterns: Vec<String>,
    matcher: Option<AhoCorasick>,
}

impl Redactor {
    /// Also masks each of the value's lines, and its JSON, URL and base64 forms.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < MIN_LENGTH {
            return;
        }
        let json = Value::from(secret).to_string();
        let forms = [
            secret.to_owned(),
            json[1..json.len() - 1].to_owned(),
            url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
            BASE64_STANDARD_NO_PAD.encode(secret),
        ];
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LENGTH).map(str::to_owned);
        self.patterns.extend(forms.into_iter().chain(lines));
        self.patterns.sort();
        self.patterns.dedup();
        self.matcher = Some(AhoCorasick::new(&self.patterns).expect("secrets are far below the automaton's limits"));
    }

    pub fn text(&self, text: &str) -> String {
        self.prefix(text, text.len())
    }

    /// Where each secret starts and ends, in order.
    pub(crate) fn spans(&self, text: &str) -> Vec<(usize, usize)> {
        let found = self.matcher.iter().flat_map(|matcher| matcher.find_overlapping_iter(text));
        let mut spans: Vec<_> = found.map(|found| (found.start(), found.end())).collect();
        spans.sort_unstable();
        spans
    }

    /// The first `length` bytes of `text`, masking also a secret that only begins there.
    fn prefix(&self, text: &str, length: usize) -> String {
        let mut spans = self.spans(text);
        spans.retain(|(start, _)| *start < length);
        let mut masked = String::with_capacity(length);
        let mut done = 0;
        for (start, end) in spans {
            if start >= done {
                masked.push_str(&text[done..start]);
                masked.push_str(MASK);
            }
            done = done.max(end);
        }
        masked + &text[done.min(length)..length]
    }

    /// Masks only a URN's name. The guard goes by its type, which a password such as `postgres` would garble.
    pub fn urn(&self, urn: &str) -> String {
        let name = crate::changes::kind_and_name(urn).1;
        urn[..urn.len() - name.len()].to_owned() + &self.text(name)
    }

    /// Masks every string, key and number inside `value`.
    pub fn value(&self, value: &mut Value) {
        let Some(matcher) = &self.matcher else { return };
        match value {
            Value::String(text) if matcher.is_match(text.as_str()) => *text = self.text(text),
            Value::Number(number) if matcher.is_match(&number.to_string()) => *value = MASK.into(),
            Value::Array(items) => {
                for item in items {
                    self.value(item);
                }
            }
            Value::Object(map) => {
                for item in map.values_mut() {
                    self.value(item);
                }
                if map.keys().any(|key| matcher.is_match(key)) {
                    *map = std::mem::take(map).into_iter().map(|(key, item)| (self.text(&key), item)).collect();
                }
            }
            _ => {}
        }
    }

    /// A line of a program's output, fit to store: no escape sequences and no secrets.
    pub fn line(&self, line: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(line).into_owned();
        if text.contains('\x1b') {
            text = strip_ansi_escapes::strip_str(text.replace('\t', "    "));
        }
        let text = text.trim_end_matches(['\r', '\n']);
        if text.len() > MAX_LINE {
            return self.prefix(text, text.floor_char_boundary(MAX_LINE)) + " [cut]";
        }
        // Pulumi's plan errors go on to print old and new values in the clear.
        match text.split_once("properties changed:") {
            Some((before, _)) => self.text(before) + "properties changed",
            None => self.text(text),
        }
    }

    /// A splitter that keeps enough of an overlong line to see a secret that straddles the cut.
    pub fn splitter(&self) -> Lines {
        Lines::new(MAX_LINE + 1 + self.patterns.iter().map(String::len).max().unwrap_or(0))
    }
}

/// Reassembles lines from chunks, dropping what is past `limit` in each.
pub struct Lines {
    pending: Vec<u8>,
    limit: usize,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { pending: Vec::new(), limit }
    }

    pub fn push(&mut self, chunk: &[u8], mut emit: impl FnMut(&[u8])) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            let room = self.limit.saturating_sub(self.pending.len());
            self.pending.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.finish(&mut emit);
            }
        }
    }

    /// Emits a last line that had no line ending.
    pub fn finish(&mut self, mut emit: impl FnMut(&[u8])) {
        if !self.pending.is_empty() {
            emit(&self.pending);
            self.pending.clear();
        }
    }
}

/// The tokens and passwords inside an `.npmrc`, a `.netrc` or an address, which a tool may print by themselves.
pub fn credentials_in(secret: &str) -> Vec<&str> {
    const KEYS: [&str; 5] = ["_authToken", "_auth", "_password", "password", "npmAuthToken"];
    let mut found = Vec::new();
    for line in secret.lines() {
        let Some((key, value)) = line.split_once('=').or(line.split_once(": ")) else { continue };
        if KEYS.iter().any(|known| key.trim_end().ends_with(known)) {
            found.push(value.trim().trim_matches(['"', '\'']));
        }
    }
    let words: Vec<_> = secret.split_whitespace().collect();
    for (at, word) in words.iter().enumerate() {
        if *word == "password" {
            found.extend(words.get(at + 1));
        }
        let login = word.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
        found.extend(login.and_then(|(login, _)| login.split_once(':')).map(|(_, password)| password));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credentials_in_a_registrys_settings_are_found() {
        let cases: [(&str, &[&str]); 5] = [
            ("@a:registry=https://r.example\r\n//r.example/:_authToken = \"t0k=\"\r\n", &["t0k="]),
            ("machine r.example\n  login ci\n  password s3cret\n", &["s3cret"]),
            ("https://ci:s3cret@r.example/simple", &["s3cret"]),
            ("npmAuthToken: t0k", &["t0k"]),
            ("ssh://git@r.example/a", &[]),
        ];
        for (secret, expected) in cases {
            assert_eq!(credentials_in(secret), expected, "{secret}");
        }
    }
}
