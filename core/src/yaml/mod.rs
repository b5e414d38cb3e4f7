//! The one place that reads YAML (and so JSON) from a repository.

mod written;

use serde::de::DeserializeOwned;

use crate::{Problem, nearest};

pub use written::{Written, scalar};

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_DEPTH: usize = 32;
pub(crate) const EMPTY_GATE: &str = "this key has no value, which would take its protection away";

/// The parser's words for what it expected, and ours.
const EXPECTATIONS: [(&str, &str); 7] = [
    ("sequence", "a list, such as `[a, b]`"),
    ("mapping", "keys with values, such as `{key: value}`"),
    ("struct", "keys with values, such as `{key: value}`"),
    ("usize", "a whole number"),
    ("u64", "a whole number"),
    ("bool", "`true` or `false`"),
    ("scalar", "a single value"),
];

/// Text as editors save it: UTF-8, or UTF-16 with its byte order mark, with any line ending. Bytes from a
/// legacy code page, which in practice sit in comments, become U+FFFD.
pub fn decode_text(bytes: &[u8]) -> String {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Parses `text`. An error names `path` and the line.
pub fn parse<T: DeserializeOwned>(path: &str, text: &str) -> Result<T, Problem> {
    if text.len() > MAX_BYTES {
        return Err(Problem::usage(format!("`{path}` is larger than 1 MiB"), "Make it smaller."));
    }
    let mut options = serde_saphyr::Options::default();
    options.with_snippet = false;
    options.strict_booleans = false;
    if let Some(budget) = &mut options.budget {
        budget.max_depth = MAX_DEPTH;
        // One anchor used by hundreds of rules is ordinary here. The limits on replayed events still apply.
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let place = error.location().map_or(String::new(), |location| format!(", line {}", location.line()));
        let (cause, hint) = explain(&error.to_string());
        Problem::usage(format!("`{path}`{place}: {cause}"), hint)
    })
}

fn explain(message: &str) -> (String, String) {
    let message = message.split(" at line ").next().unwrap_or(message);
    for (prefix, noun) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        let Some((word, rest)) = message.split_once(prefix).and_then(|(_, rest)| rest.split_once('`')) else {
            continue;
        };
        let list = rest.trim_start_matches(", expected").trim_start_matches(" one of");
        let known: Vec<_> = list.split([',', ' ', '`']).filter(|name| !matches!(*name, "" | "or")).collect();
        let hint = match nearest(word, known.iter().copied()) {
            Some(name) => format!("Did you mean `{name}`?"),
            None => format!("Use one of: {}.", known.join(", ")),
        };
        return (format!("unknown {noun} `{word}`"), hint);
    }
    if message.contains("budget") {
        return ("the file is nested or repeated too deeply".into(), format!("Keep it within {MAX_DEPTH} levels."));
    }
    if message.contains(EMPTY_GATE) {
        return (EMPTY_GATE.into(), "Give it a value, or remove the key.".into());
    }
    if let Some((_, expected)) = message.rsplit_once("expected ").or(message.split_once("invalid ")) {
        for (theirs, ours) in EXPECTATIONS {
            if expected.contains(theirs) {
                return (format!("this must be {ours}"), "Correct that line.".into());
            }
        }
    }
    (message.to_owned(), "Correct that line.".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let saved: [&[u8]; 5] = [
            b"\xC3\xA9\n",
            b"\xC3\xA9\r",
            b"\xEF\xBB\xBF\xC3\xA9\r\n",
            b"\xFF\xFE\xE9\0\r\0\n\0",
            b"\xFE\xFF\0\xE9\0\n",
        ];
        for bytes in saved {
            assert_eq!(decode_text(bytes), "é\n", "{bytes:?}");
        }
    }
}
