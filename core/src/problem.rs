/// An error that a user will read: what went wrong, and what to do next.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}\nhint: {hint}")]
pub struct Problem {
    pub kind: ProblemKind,
    pub cause: String,
    pub hint: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProblemKind {
    /// Arguments or configuration: trying again cannot help.
    Usage,
    /// A kind of `Usage`: the project or the stack does not exist.
    Missing,
    LockTimeout,
    Other,
}

/// Whose move it is after an error.
#[derive(Debug)]
pub enum Fault {
    /// The user's or the repository's, so it gets an answer.
    User(Problem),
    /// It may pass, so the work is tried again.
    Transient(anyhow::Error),
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().map_or_else(Self::Transient, Self::User)
    }
}

impl Problem {
    pub fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Other, cause: cause.into(), hint: hint.into() }
    }

    pub fn usage(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Usage, ..Self::new(cause, hint) }
    }

    pub fn missing(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind: ProblemKind::Missing, ..Self::new(cause, hint) }
    }

    pub fn lock_timeout(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind: ProblemKind::LockTimeout, ..Self::new(cause, hint) }
    }

    pub fn kind_of(error: &anyhow::Error) -> ProblemKind {
        error.downcast_ref::<Self>().map_or(ProblemKind::Other, |problem| problem.kind)
    }

    /// Cause and hint as running text, for a comment.
    pub fn sentence(&self) -> String {
        format!("{}. {}", self.cause, self.hint)
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let limit = (word.chars().count() / 3).max(2);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= limit)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
