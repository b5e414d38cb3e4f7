//! Putting an encrypted value into a stack file, whose other lines stay as they are.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Problem, yaml};

/// The keys of a stack file that say how its secrets are encrypted.
const KEY_SETTINGS: [&str; 3] = ["secretsprovider", "encryptedkey", "encryptionsalt"];
/// The config key under which a worker has Pulumi encrypt a value. A ciphertext does not depend on it.
pub const SCRATCH_KEY: &str = "stackturn:encrypted";
const MARK: &str = "\u{feff}";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Encrypted {
    /// The stack file, from the repository's root.
    pub file: String,
    /// What follows `secure:`.
    pub secure: String,
    /// The file's `secretsprovider`, `encryptedkey` and `encryptionsalt`, as far as it needs them.
    pub settings: BTreeMap<String, String>,
}

/// A text as a YAML scalar, with quotes only where it needs them.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "+/=:_-.".contains(character))
        && yaml::parse::<Value>("", text).is_ok_and(|value| value == text);
    if is_plain { text.to_owned() } else { json!(text).to_string() }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim().starts_with('#') && line.trim() != "---"
}

/// What follows the colon, if the line has this key.
fn after_key<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let spellings = [format!("{key}:"), format!("\"{key}\":"), format!("'{key}':")];
    let rest = spellings.iter().find_map(|spelling| line.trim_start().strip_prefix(spelling.as_str()))?;
    (rest.is_empty() || rest.starts_with([' ', '\t'])).then_some(rest)
}

/// The lines of a block mapping.
struct Block {
    start: usize,
    end: usize,
    indent: usize,
}

/// Where the value of the key on line `at` ends.
fn end_of_value(lines: &[String], at: usize) -> usize {
    let own = indent(&lines[at]);
    let mut end = at + 1;
    for (place, line) in lines.iter().enumerate().skip(at + 1).filter(|(_, line)| is_content(line)) {
        if indent(line) < own || (indent(line) == own && !line.trim_start().starts_with("- ")) {
            break;
        }
        end = place + 1;
    }
    end
}

/// The block under `key`, which is added if it is missing. A value on the key's own line is dropped.
fn enter(lines: &mut Vec<String>, block: &Block, key: &str) -> Block {
    let is_key = |at: &usize| indent(&lines[*at]) == block.indent && after_key(&lines[*at], key).is_some();
    let Some(at) = (block.start..block.end).find(is_key) else {
        lines.insert(block.end, format!("{}{}:", " ".repeat(block.indent), scalar(key)));
        return Block { start: block.end + 1, end: block.end + 1, indent: block.indent + 2 };
    };
    let line = &lines[at];
    let rest = after_key(line, key).unwrap_or_default();
    let comment = rest
        .find(" #")
        .filter(|_| !rest.contains(['"', '\'']) || rest.trim().starts_with('#'))
        .map_or("", |start| &rest[start..]);
    lines[at] = format!("{}{comment}", &line[..line.len() - rest.len()]);
    let end = end_of_value(lines, at);
    let first = lines[at + 1..end].iter().find(|line| is_content(line));
    // A list's items may stand as far left as their key.
    let inner = first.map_or(block.indent + 2, |line| indent(line).max(block.indent + 1));
    Block { start: at + 1, end, indent: inner }
}

impl Encrypted {
    /// `text` is a copy of the stack file in which Pulumi has set [`SCRATCH_KEY`].
    pub fn read(file: &str, text: &str) -> Result<Self, Problem> {
        let content: Value = yaml::parse(file, text)?;
        let missing = || Problem::new("Pulumi has written no encrypted value", "Check the stack's secrets provider.");
        let secure = content["config"][SCRATCH_KEY]["secure"].as_str().ok_or_else(missing)?;
        let mut settings = BTreeMap::new();
        for name in KEY_SETTINGS {
            settings.extend(content[name].as_str().map(|value| (name.to_owned(), value.to_owned())));
        }
        Ok(Self { file: file.to_owned(), secure: secure.to_owned(), settings })
    }

    /// What to paste under the key.
    pub fn line(&self) -> String {
        format!("secure: {}", scalar(&self.secure))
    }

    /// `text` with the value at `path`, whose first part is the config key.
    pub fn write_into(&self, text: &str, project: &str, path: &[&str]) -> Result<String, Problem> {
        let by_hand = |why: &str| {
            Problem::new(
                format!("`{}` was not changed, because {why}", self.file),
                format!("Put `{}` under the key by hand.", self.line()),
            )
        };
        let body = text.trim_start_matches(MARK);
        let mut expected = yaml::parse::<Option<Value>>(&self.file, body)?.unwrap_or_default();
        let mut lines: Vec<String> = body.lines().filter(|line| line.trim_end() != "{}").map(str::to_owned).collect();
        let has_settings = KEY_SETTINGS[1..].iter().any(|name| !expected[name].is_null());
        if KEY_SETTINGS.iter().any(|name| {
            !expected[name].is_null() && expected[name].as_str() != self.settings.get(*name).map(String::as_str)
        }) && has_settings
        {
            let cause = format!("`{}` has another key here than on the stack's deploy branch", self.file);
            return Err(Problem::new(cause, "Merge that branch into this one, then try again."));
        }
        let Some((key, inner)) = path.split_first() else { return Err(by_hand("the key is empty")) };
        let bare = key.strip_prefix(&format!("{project}:")).unwrap_or(key);
        let has_bare = !expected["config"][bare].is_null();
        let key = if has_bare || bare.contains(':') { bare.to_owned() } else { format!("{project}:{bare}") };

        let end = lines.iter().rposition(|line| is_content(line)).map_or(lines.len(), |last| last + 1);
        let mut block = Block { start: 0, end, indent: 0 };
        let mut place = &mut expected;
        for part in ["config", &key].iter().chain(inner) {
            if !place.is_null() && !place.is_object() {
                return Err(by_hand("that path leads through a list or a single value"));
            }
            place = &mut place[part];
            block = enter(&mut lines, &block, part);
        }
        *place = json!({"secure": self.secure});
        let comments: Vec<_> =
            lines.drain(block.start..block.end).filter(|line| line.trim().starts_with('#')).collect();
        let own = format!("{}{}", " ".repeat(block.indent), self.line());
        lines.splice(block.start..block.start, comments.into_iter().chain([own]));
        for (name, value) in self.settings.iter().filter(|_| !has_settings) {
            if expected[name].is_null() {
                lines.push(format!("{name}: {}", scalar(value)));
                expected[name] = value.as_str().into();
            }
        }

        let ending = if body.contains("\r\n") { "\r\n" } else { "\n" };
        let written = lines.join(ending) + ending;
        if yaml::parse::<Value>(&self.file, &written).ok() != Some(expected) {
            return Err(by_hand("it is written in a way that this command cannot keep"));
        }
        Ok(if text.starts_with(MARK) { format!("{MARK}{written}") } else { written })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(text: &str, path: &[&str]) -> Result<String, String> {
        let settings = [("encryptionsalt".to_owned(), "v1:salt".to_owned())].into();
        let encrypted = Encrypted { file: "Pulumi.dev.yaml".into(), secure: "v1:new".into(), settings };
        encrypted.write_into(text, "app", path).map_err(|problem| problem.sentence())
    }

    #[test]
    fn only_the_value_changes() {
        let file = "\u{feff}# Ours\r\nencryptionsalt: v1:salt\r\nconfig:\r\n    app:z: 1.10 # exact\r\n    key: # rotate it\r\n        # yearly\r\n        secure: v1:old\r\n\r\n    # Last\r\n    app:a: no\r\n";
        assert_eq!(written(file, &["key"]).unwrap(), file.replace("v1:old", "v1:new"));
        assert_eq!(written(file, &["aws:token"]).unwrap(), format!("{file}    aws:token:\r\n      secure: v1:new\r\n"));
    }

    #[test]
    fn a_new_file_gets_its_salt_and_a_path_its_levels() {
        let expected = "config:\n  app:db:\n    password:\n      secure: v1:new\nencryptionsalt: v1:salt\n";
        for empty in ["", "{}\n", "config: {}\n", "config:\n  app:db:\n    password: plain"] {
            assert_eq!(written(empty, &["db", "password"]).unwrap(), expected, "{empty:?}");
        }
    }

    #[test]
    fn what_it_cannot_keep_is_refused() {
        assert!(written("config: {app:a: 1}\n", &["key"]).unwrap_err().contains("`secure: v1:new`"));
        assert!(written("config:\n  app:list: [a]\n", &["list", "0"]).unwrap_err().contains("a list"));
        assert!(written("encryptionsalt: v1:other\n", &["key"]).unwrap_err().contains("another key"));
    }
}
