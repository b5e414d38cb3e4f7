//! The input `commands`.

use stackturn_core::{Problem, command::Verb, run::Op};

/// The commands that one job takes.
#[derive(Default)]
pub struct Verbs(Vec<Verb>);

impl Verbs {
    /// With no name it takes all but `review`.
    pub fn new(names: &[String]) -> Result<Self, Problem> {
        let mut verbs = Vec::new();
        for name in names.iter().flat_map(|line| line.split_whitespace()) {
            match Verb::named(&name.to_lowercase()) {
                Some(verb) if needs_server(verb).is_none() && !verb.is_delivery() => verbs.push(verb),
                _ => {
                    let hint =
                        "Choose from preview, drift, up, refresh, destroy, recover, approve, review, status and help.";
                    return Err(Problem::usage(format!("the input `commands` has `{name}`"), hint));
                }
            }
        }
        if verbs.contains(&Verb::Review) && verbs.len() > 1 {
            let hint =
                "Give `review` a job of its own, since it deploys unreviewed code with all of its job's credentials.";
            return Err(Problem::usage("the input `commands` has `review` beside other commands", hint));
        }
        Ok(Self(verbs))
    }

    pub fn takes(&self, verb: Verb) -> bool {
        self.0.contains(&job_of(verb)) || (self.0.is_empty() && verb != Verb::Review)
    }

    pub fn runs(&self, op: Op) -> bool {
        self.takes(Verb::Run(op))
    }
}

/// The name under which a job takes the command. Promotions, rollbacks and their like go to the job that deploys.
pub fn job_of(verb: Verb) -> Verb {
    if verb.is_delivery() { Verb::Run(Op::Up) } else { verb }
}

/// The refusal of a command that no job can take.
pub fn needs_server(verb: Verb) -> Option<Problem> {
    let hint = match verb {
        Verb::Cancel => "Cancel the workflow's run instead.",
        Verb::Unlock => "The Action claims no stacks.",
        Verb::Run(Op::State) => "A job has no place to keep the snapshot that comes before an edit.",
        Verb::Run(_)
        | Verb::Promote
        | Verb::Redeploy
        | Verb::Rollback
        | Verb::Resume
        | Verb::Review
        | Verb::Approve
        | Verb::Status
        | Verb::Help => return None,
    };
    Some(Problem::usage(format!("`/pulumi {}` needs Stackturn's server", verb.name()), hint))
}
