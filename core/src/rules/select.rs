//! Which stacks a command and a filter cover.

use crate::{Problem, StackId, command::Command, pattern::Pattern};

/// The stacks that one workflow sees to. It only ever narrows what an event or a command covers.
#[derive(Debug, Clone, Default)]
pub struct Filter(Vec<Pattern>);

impl Filter {
    /// With no pattern it covers every stack.
    pub fn new(patterns: &[String]) -> Result<Self, Problem> {
        patterns.iter().map(|pattern| Pattern::stack(pattern)).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, stack: &StackId) -> bool {
        self.0.is_empty() || self.0.iter().any(|glob| glob.is_match(stack.as_str()))
    }
}

pub struct Candidate<'a> {
    pub id: &'a StackId,
    /// The pull request affects it, has deployed it or has been asked to preview it.
    pub involved: bool,
}

/// The places in `all` of the stacks that a command covers. A name is looked for among the involved stacks first.
pub fn stacks(command: &Command, all: &[Candidate], filter: &Filter) -> Result<Vec<usize>, Problem> {
    let everywhere: Vec<usize> = (0..all.len()).collect();
    let involved: Vec<usize> = (0..all.len()).filter(|place| all[*place].involved).collect();
    let picked = match command.select(&involved, |place| all[*place].id) {
        Ok(picked) => picked,
        Err(_) => command.select(&everywhere, |place| all[*place].id)?,
    };
    if picked.is_empty() {
        return Err(Problem::new(
            "This pull request affects no stack, so nothing was run",
            "Name one, as in `/pulumi preview PROJECT/STACK`.",
        ));
    }
    Ok(picked.into_iter().copied().filter(|place| filter.covers(all[*place].id)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_only_narrows_a_command() {
        let ids: [StackId; 3] = ["app/dev", "app/prod", "net/prod"].map(|name| name.parse().unwrap());
        let all: Vec<_> = ids.iter().map(|id| Candidate { id, involved: id.project() == "app" }).collect();
        let cases = [
            ("", "*", "app/dev app/prod"),
            ("prod", "*", "app/prod"),
            ("net/prod", "*", "net/prod"),
            ("", "*/prod", "app/prod"),
            ("app/dev", "*/prod", ""),
            ("prod", "net/*", ""),
        ];
        for (names, pattern, expected) in cases {
            let command = Command::parse(&[format!("/pulumi up {names}")]).unwrap();
            let picked = stacks(&command, &all, &Filter::new(&[pattern.into()]).unwrap()).unwrap();
            let picked: Vec<_> = picked.iter().map(|place| ids[*place].as_str()).collect();
            assert_eq!(picked.join(" "), expected, "`{names}` under `{pattern}`");
        }
    }
}
