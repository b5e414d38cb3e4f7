//! Globs. Anyone who can open a pull request can send one, so each is checked against the limits before it is compiled.

use globset::{GlobBuilder, GlobSet};

use crate::{Problem, text::clip};

pub const MAX_LENGTH: usize = 1000;
pub const MAX_NESTING: usize = 10;

#[derive(Debug, Clone)]
pub struct Pattern(GlobSet);

/// How deep its `{a,b}` go.
fn nesting(text: &str) -> usize {
    let mut depth: usize = 0;
    let mut deepest = 0;
    for character in text.chars() {
        if character == '{' {
            depth += 1;
            deepest = deepest.max(depth);
        } else if character == '}' {
            depth = depth.saturating_sub(1);
        }
    }
    deepest
}

pub fn check_limits(text: &str) -> Result<(), Problem> {
    let cause = if text.len() > MAX_LENGTH {
        format!("is longer than {MAX_LENGTH} bytes")
    } else if nesting(text) > MAX_NESTING {
        format!("has braces more than {MAX_NESTING} deep")
    } else {
        return Ok(());
    };
    Err(Problem::usage(format!("the glob `{}` {cause}", clip(text, 40)), "Split it into simpler ones."))
}

impl Pattern {
    /// For paths and the like: `*` stops at `/`.
    pub fn path(text: &str) -> Result<Self, Problem> {
        check_limits(text)?;
        Self::compile(text, GlobBuilder::new(text.trim_start_matches("./")).literal_separator(true))
    }

    /// Over `project/stack`. Without a `/` it names stacks of any project.
    pub fn stack(text: &str) -> Result<Self, Problem> {
        if text.contains('/') {
            return Self::path(text);
        }
        check_limits(text)?;
        Self::compile(text, GlobBuilder::new(&format!("*/{text}")).literal_separator(true))
    }

    /// For the types and names of resources: `*` matches `/` too.
    pub fn resource(text: &str) -> Result<Self, Problem> {
        check_limits(text)?;
        Self::compile(text, &GlobBuilder::new(text))
    }

    /// A set reports what it cannot compile, where a single glob would panic.
    fn compile(text: &str, builder: &GlobBuilder) -> Result<Self, Problem> {
        match builder.build().and_then(|glob| GlobSet::new([glob])) {
            Ok(set) => Ok(Self(set)),
            Err(error) => Err(Problem::usage(
                format!("`{}` is not a glob: {}", clip(text, 100), clip(&error.kind().to_string(), 100)),
                "Use `*`, `**`, `?` and `{a,b}`.",
            )),
        }
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Whether it matches `path` or a folder above it, so that `docs` means what `docs/**` does.
    pub fn covers(&self, path: &str) -> bool {
        let matches_folder = |(at, _)| self.is_match(&path[..at]) || self.is_match(&path[..=at]);
        self.is_match(path) || path.match_indices('/').any(matches_folder)
    }
}

/// Globs over resources. An entry that is no valid glob is taken literally.
pub(crate) struct ResourcePatterns {
    globs: Vec<Pattern>,
    literals: Vec<String>,
}

impl ResourcePatterns {
    pub fn new(entries: &[impl AsRef<str>]) -> Self {
        let mut globs = Vec::new();
        let mut literals = Vec::new();
        for entry in entries {
            match Pattern::resource(entry.as_ref()) {
                Ok(glob) => globs.push(glob),
                Err(_) => literals.push(entry.as_ref().to_owned()),
            }
        }
        Self { globs, literals }
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.globs.iter().any(|glob| glob.is_match(text)) || self.literals.iter().any(|literal| literal == text)
    }
}
