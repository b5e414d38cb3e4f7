//! Reads just enough of Pulumi's arguments: the folder, the stack, and whether the command can change state.

use crate::args::Place;

const VERBS: [&str; 5] = ["up", "preview", "refresh", "destroy", "pulumi"];
const OUR_VALUES: [&str; 7] =
    ["--lock-timeout", "--lock-table", "--lease", "--data-dir", "--aws-prefix", "--server-url", "--server-token"];

/// Pulumi's flags whose value is the next word, which must then not be read as a flag or a command.
const SHORT_WITH_VALUE: &str = "Csmctpvo";
const LONG_WITH_VALUE: &[&str] = &[
    "cwd",
    "stack",
    "message",
    "config",
    "config-file",
    "target",
    "exclude",
    "replace",
    "target-replace",
    "parallel",
    "color",
    "verbose",
    "policy-pack",
    "policy-pack-config",
    "plan",
    "save-plan",
    "secrets-provider",
    "file",
    "out",
    "tracing",
    "profiling",
    "event-log",
    "import-file",
    "import-pending-creates",
    "parent",
    "provider",
    "source",
    "dest",
    "output",
];

/// Commands that never write to a stack's state, with the sub-commands that they are limited to.
const READ_ONLY: &[(&str, &[&str])] = &[
    ("stack", &["", "ls", "list", "output", "export", "history", "graph", "select", "unselect", "init", "new"]),
    ("config", &["", "get"]),
    ("preview", &[]),
    ("logs", &[]),
    ("about", &[]),
    ("version", &[]),
    ("whoami", &[]),
    ("login", &[]),
    ("logout", &[]),
    ("help", &[]),
    ("plugin", &[]),
    ("package", &[]),
    ("install", &[]),
    ("schema", &[]),
    ("org", &[]),
    ("env", &[]),
    ("policy", &[]),
    ("new", &[]),
    ("console", &[]),
    ("convert", &[]),
    ("template", &[]),
    ("gen-completion", &[]),
    ("", &[]),
];

/// Moves our flags in front of a `--` and Pulumi's behind it, so that users can mix them freely.
pub fn separate(mut arguments: Vec<String>) -> Vec<String> {
    // `pulumi -C dir up` is common.
    if let [_, flag, _, verb, ..] = &arguments[..]
        && matches!(flag.as_str(), "-C" | "--cwd")
        && !verb.starts_with('-')
    {
        arguments[1..4].rotate_right(1);
    }
    let Some(verb) = arguments.get(1).filter(|verb| VERBS.contains(&verb.as_str())).cloned() else { return arguments };
    let mut rest = arguments.split_off(2).into_iter();
    let mut theirs: Vec<String> = Vec::new();
    while let Some(word) = rest.next() {
        let name = word.split('=').next().unwrap_or_default();
        if word == "--" {
            theirs.extend([word].into_iter().chain(rest.by_ref()));
        } else if OUR_VALUES.contains(&name) {
            let value = if name == word { rest.next() } else { None };
            arguments.extend([word].into_iter().chain(value));
        } else if matches!(word.as_str(), "--no-build" | "--overrule")
            || (matches!(name, "-h" | "--help") && (verb != "pulumi" || theirs.is_empty()))
        {
            arguments.push(word);
        } else {
            let value = if matches!(flag(&word), Some((_, None))) { rest.next() } else { None };
            theirs.extend([word].into_iter().chain(value));
        }
    }
    [arguments, vec!["--".into()], theirs].concat()
}

/// The name of the flag in `word` that takes a value, and the value if it is attached: `-ysdev`, `--stack=dev`.
fn flag(word: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
        return LONG_WITH_VALUE.contains(&name).then_some((name, value));
    }
    let cluster = word.strip_prefix('-')?;
    let at = cluster.split('=').next()?.find(|letter| SHORT_WITH_VALUE.contains(letter))?;
    let value = &cluster[at + 1..];
    Some((&cluster[at..=at], (!value.is_empty()).then(|| value.trim_start_matches('='))))
}

#[derive(Default)]
pub struct Invocation {
    pub place: Place,
    /// The stack that `pulumi state move` writes to.
    pub destination: Option<String>,
    words: Vec<String>,
    asks_for_help: bool,
}

impl Invocation {
    pub fn read(arguments: &[String]) -> Self {
        let mut found = Self::default();
        let mut rest = arguments.iter().take_while(|word| *word != "--");
        while let Some(word) = rest.next() {
            match flag(word).map(|(name, value)| (name, value.or_else(|| rest.next().map(String::as_str)))) {
                Some(("C" | "cwd", value)) => found.place.cwd = value.map(Into::into),
                // `pulumi state move` writes to two stacks. Its source is the one that is locked.
                Some(("s" | "stack" | "source", value)) => found.place.stack = value.map(Into::into),
                Some(("dest", value)) => found.destination = value.map(Into::into),
                Some(_) => {}
                None if word.starts_with('-') => found.asks_for_help |= matches!(word.as_str(), "-h" | "--help"),
                None => found.words.push(word.clone()),
            }
        }
        if let ["stack", "rm" | "remove", name] | ["cancel", name] =
            found.words.iter().map(String::as_str).collect::<Vec<_>>()[..]
        {
            found.place.stack = Some(name.to_owned());
        }
        found
    }

    fn word(&self, index: usize) -> &str {
        self.words.get(index).map_or("", String::as_str)
    }

    /// With Pulumi's aliases resolved.
    pub fn command(&self) -> &str {
        match self.word(0) {
            "update" => "up",
            "pre" => "preview",
            "down" | "dn" => "destroy",
            other => other,
        }
    }

    pub fn runs_program(&self) -> bool {
        !self.asks_for_help && matches!(self.command(), "up" | "preview" | "refresh" | "destroy" | "watch")
    }

    pub fn needs_lock(&self) -> bool {
        let read_only = |(name, limited): &(&str, &[&str])| {
            *name == self.command() && (limited.is_empty() || limited.contains(&self.word(1)))
        };
        !self.asks_for_help && !READ_ONLY.iter().any(read_only)
    }
}
