//! `/pulumi …` in a pull request comment.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};
use serde::{Deserialize, Serialize};

use crate::{
    CommitSha, Problem, StackId, nearest,
    pattern::Pattern,
    run::{Edit, Flags, Op, Options, flags::OPTIONS},
};

const PREFIX: &str = "/pulumi";
const MAX_LINE: usize = 4096;
const SEE_HELP: &str = "`/pulumi help` lists the commands.";

pub const HELP: &str = "\
| Command | Does |
|---|---|
| `/pulumi preview [STACK…]` | previews again; for a fork, add `--sha SHA` to name the commit that you read |
| `/pulumi up [STACK…]` | deploys what was previewed; `--confirm` allows the guarded changes shown, and harm to the stacks that read it |
| `/pulumi drift [STACK…]` | compares the real resources with the state, and changes nothing |
| `/pulumi refresh [STACK…]` | updates the state from the real resources |
| `/pulumi destroy STACK --confirm` | deletes a stack's resources |
| `/pulumi promote [STACK…]` | on a merged pull request, shows the newest eligible commit, or `--sha SHA`; repeat it to deploy that |
| `/pulumi rollback STACK` | shows the way back to the last verified deploy, or `--to SHA`; repeat it to go back and pause the stack |
| `/pulumi resume STACK` | shows what the end of the pause would deploy; repeat it to end the pause |
| `/pulumi verify STACK` | runs `hooks.verify` again, and deploys nothing |
| `/pulumi redeploy STACK` | shows what the deployed commit would change now, as after a new value in `secrets`; repeat it to deploy that |
| `/pulumi state EDIT STACK …` | rehearses `protect`, `unprotect`, `delete` or `taint RESOURCE…`, `rename RESOURCE NAME` or `move DEST RESOURCE…`; `--confirm` then makes it |
| `/pulumi cancel [STACK…]` | stops this pull request's queued and running work |
| `/pulumi unlock [STACK…]` | gives up this pull request's claim on stacks that it deployed |
| `/pulumi recover [STACK…]` | settles an interrupted update; `--confirm` forgets a pending create, `--adopt URN=ID` keeps it |
| `/pulumi review up\\|down\\|extend\\|forget` | deploys, tears down or prolongs the review stacks, or stops listing what they left |
| `/pulumi approve [STACK…]` | a policy approver accepts the findings shown; `--revoke` takes that back |
| `/pulumi status` | shows where each stack stands |

`STACK` is `project/stack`, a stack's or a project's name, or a glob. With none, a command covers every stack that the pull \
request affects.

These options work as in Pulumi: `--target URN`, `--exclude URN`, `--target-dependents`, `--exclude-dependents`, `--replace URN`, \
`--refresh`, `--ignore-protect`, `--exclude-protected`, `--continue-on-error`, `--run-program` and `--parallel N`. With `--refresh`, \
`--replace` or `--ignore-protect`, `up` needs a preview that had the same.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Run(Op),
    Promote,
    Rollback,
    Resume,
    Redeploy,
    Review,
    Approve,
    Cancel,
    Unlock,
    Status,
    Help,
}

/// What `/pulumi review` is to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReviewAction {
    Up,
    Down,
    Extend,
    Forget,
}

impl ReviewAction {
    fn read(word: Option<String>) -> Result<Self, Problem> {
        let Some(word) = word else { return Ok(Self::Up) };
        match word.to_lowercase().as_str() {
            "up" => Ok(Self::Up),
            "down" => Ok(Self::Down),
            "extend" => Ok(Self::Extend),
            "forget" => Ok(Self::Forget),
            _ => Err(Problem::usage(
                format!("`{word}` is not something that `/pulumi review` does"),
                "Write `up`, `down`, `extend` or `forget`, and then any stacks.",
            )),
        }
    }
}

const VERBS: [(&str, Verb); 18] = [
    ("preview", Verb::Run(Op::Preview)),
    ("up", Verb::Run(Op::Up)),
    ("refresh", Verb::Run(Op::Refresh)),
    ("destroy", Verb::Run(Op::Destroy)),
    ("recover", Verb::Run(Op::Recover)),
    ("drift", Verb::Run(Op::Drift)),
    ("verify", Verb::Run(Op::Verify)),
    ("promote", Verb::Promote),
    ("rollback", Verb::Rollback),
    ("resume", Verb::Resume),
    ("redeploy", Verb::Redeploy),
    ("state", Verb::Run(Op::State)),
    ("review", Verb::Review),
    ("approve", Verb::Approve),
    ("cancel", Verb::Cancel),
    ("unlock", Verb::Unlock),
    ("status", Verb::Status),
    ("help", Verb::Help),
];

impl Verb {
    pub fn named(name: &str) -> Option<Self> {
        VERBS.iter().find(|(known, _)| *known == name).map(|(_, verb)| *verb)
    }

    /// Whether it is about a stack's merged commits, and not about its pull request's code.
    pub fn is_delivery(self) -> bool {
        matches!(self, Self::Promote | Self::Rollback | Self::Resume | Self::Redeploy | Self::Run(Op::Verify))
    }

    pub fn name(self) -> &'static str {
        VERBS.iter().find(|(_, verb)| *verb == self).map_or("", |(name, _)| name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub verb: Verb,
    pub stacks: Vec<String>,
    pub confirm: bool,
    pub revoke: bool,
    pub targets: Vec<String>,
    pub flags: Flags,
    /// Lower-case hex, at least seven digits.
    pub sha: Option<String>,
    /// For a rollback.
    pub reason: Option<String>,
    pub adopt: Vec<(String, String)>,
    pub review: ReviewAction,
    /// Set for `state`, which names exactly one stack.
    pub edit: Option<Edit>,
}

/// The lines of a comment that address us, leaving out quotes, code and HTML. It stops at two: one more than allowed.
pub fn find(body: &str) -> Vec<String> {
    let quoted: Vec<Range<usize>> = Parser::new(body)
        .into_offset_iter()
        .filter(|(event, _)| {
            matches!(
                event,
                Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::HtmlBlock)
                    | Event::Code(_)
                    | Event::InlineHtml(_)
            )
        })
        .map(|(_, range)| range)
        .collect();
    let mut end = 0;
    let lines = body.split_inclusive(['\n', '\r']).filter_map(|line| {
        end += line.len();
        let start = end - line.trim_start().len();
        let ours = line.split_whitespace().next()?.eq_ignore_ascii_case(PREFIX);
        (ours && !quoted.iter().any(|range| range.contains(&start)))
            .then(|| line.trim().chars().take(MAX_LINE + 1).collect())
    });
    lines.take(2).collect()
}

/// Splits on white space, except inside straight or curly double quotes.
fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut in_quotes = false;
    for character in line.chars() {
        match character {
            '"' | '“' | '”' | '`' => in_quotes = !in_quotes,
            space if space.is_whitespace() && !in_quotes => words.push(std::mem::take(&mut word)),
            other => word.push(other),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

fn unknown(what: &str, word: &str, suggestion: Option<String>) -> Problem {
    let hint = suggestion.map_or(SEE_HELP.into(), |text| format!("Did you mean `{text}`?"));
    Problem::usage(format!("`{word}` is not {what}"), hint)
}

pub fn from_a_fork(head: &CommitSha) -> Problem {
    let hint = format!("Read the commit, then comment `/pulumi preview --sha {head}`, with at least 12 of its digits.");
    Problem::new("This pull request is from a fork, and any run would execute its code", hint)
}

impl Command {
    /// Parses what [`find`] returned.
    pub fn parse(lines: &[String]) -> Result<Self, Problem> {
        let [line] = lines else {
            return Err(Problem::usage("A comment can hold one command", "Post each in a comment of its own."));
        };
        if line.chars().count() > MAX_LINE {
            return Err(Problem::usage("That command is too long", format!("Keep it to {MAX_LINE} characters.")));
        }
        let mut words = words(line).into_iter().skip(1);
        let verb = words.next().map_or(Ok(Verb::Help), |word| Self::verb(&word))?;
        let mut command = Self {
            verb,
            stacks: vec![],
            confirm: false,
            revoke: false,
            targets: vec![],
            flags: Flags::default(),
            sha: None,
            reason: None,
            adopt: vec![],
            review: ReviewAction::Up,
            edit: None,
        };
        let mut state_words = Vec::new();
        while let Some(word) = words.next() {
            match word.trim_start_matches(['-', '–', '—', '−', '‐', '‑']) {
                flag if flag.len() < word.len() => command.flag(flag, &mut words)?,
                _ if verb == Verb::Run(Op::State) => state_words.push(word),
                _ => command.add_stacks(&word),
            }
        }
        if verb == Verb::Run(Op::State) {
            let action = state_words.first().map(|word| word.to_lowercase()).unwrap_or_default();
            command.edit = Some(Edit::read(&action, state_words.get(2..).unwrap_or_default())?);
            command.add_stacks(&state_words[1]);
            if command.stacks.len() != 1 {
                return Err(Problem::usage("An edit of the state is of one stack", "Name it after the edit."));
            }
        }
        if verb == Verb::Review {
            let first = (!command.stacks.is_empty()).then(|| command.stacks.remove(0));
            command.review = ReviewAction::read(first)?;
        }
        command.check()?;
        Ok(command)
    }

    fn add_stacks(&mut self, list: &str) {
        for name in list.split(',').filter(|name| !name.is_empty()) {
            // Pulumi's full name has the organisation first.
            let is_full = name.matches('/').count() == 2;
            self.stacks.push(name.split_once('/').filter(|_| is_full).map_or(name, |(_, rest)| rest).to_owned());
        }
    }

    pub fn options(&self) -> Options {
        Options { targets: self.targets.clone(), flags: self.flags.clone(), ..Options::default() }
    }

    fn verb(word: &str) -> Result<Verb, Problem> {
        let lower = word.to_lowercase();
        let name = lower.trim_start_matches(['-', '–', '—']);
        Verb::named(name).ok_or_else(|| {
            let meant = match name {
                "apply" | "deploy" | "update" => Some("up"),
                "plan" | "diff" => Some("preview"),
                _ => nearest(name, VERBS.map(|(name, _)| name)),
            };
            unknown("a command", word, meant.map(|name| format!("{PREFIX} {name}")))
        })
    }

    fn flag(&mut self, flag: &str, rest: &mut impl Iterator<Item = String>) -> Result<(), Problem> {
        let (name, inline) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
        let name = name.to_lowercase();
        let switch = inline.as_ref().map_or(Some(true), |value| value.to_lowercase().parse().ok());
        if name == "confirm" && inline.is_none() {
            self.confirm = true;
            return Ok(());
        }
        if name == "revoke" && inline.is_none() {
            self.revoke = true;
            return Ok(());
        }
        if switch.is_some_and(|is_on| self.flags.switch(&name, is_on)) {
            return Ok(());
        }
        let value = inline.or_else(|| rest.next()).unwrap_or_default();
        let needs = |what: &str| Problem::usage(format!("`--{name}` needs {what}"), SEE_HELP);
        let is_urn = |text: &str| text.starts_with("urn:pulumi:") && !text.contains(char::is_control);
        match name.as_str() {
            "confirm" | "revoke" => return Err(needs("no value")),
            "s" | "stack" if !value.is_empty() => self.add_stacks(&value),
            "s" | "stack" => return Err(needs("a stack")),
            "t" | "target" if is_urn(&value) => self.targets.push(value),
            "x" | "exclude" if is_urn(&value) => {
                self.flags.exclude.insert(value);
            }
            "target-replace" if is_urn(&value) => {
                self.targets.push(value.clone());
                self.flags.replace.insert(value);
            }
            "p" | "parallel" => {
                let count = value.parse().ok().filter(|count| *count > 0);
                self.flags.parallel = Some(count.ok_or_else(|| needs("a number from 1 up"))?);
            }
            "replace" if is_urn(&value) => {
                self.flags.replace.insert(value);
            }
            "t" | "target" | "x" | "exclude" | "replace" | "target-replace" => {
                return Err(needs("a URN, in quotes if it has spaces"));
            }
            "reason" if !value.is_empty() => self.reason = Some(value),
            "reason" => return Err(needs("a text, in quotes if it has spaces")),
            "to" if self.verb != Verb::Rollback => return Err(needs("the command `rollback`")),
            "sha" | "to" | "commit"
                if (7..=64).contains(&value.len()) && value.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                self.sha = Some(value.to_lowercase());
            }
            "sha" | "to" | "commit" => return Err(needs("a commit id of at least 7 hex digits")),
            "adopt" => match value.split_once('=') {
                Some((urn, id)) if is_urn(urn) && !id.is_empty() => self.adopt.push((urn.into(), id.into())),
                _ => return Err(needs("`URN=ID`")),
            },
            _ if OPTIONS.iter().any(|(known, _)| *known == name) => return Err(needs("no value, or `=false`")),
            "clear-pending-creates" | "import-pending-creates" => {
                return Err(Problem::usage(format!("`--{name}` is not an option here"), "Comment `/pulumi recover`."));
            }
            _ => {
                let own = ["confirm", "target", "sha", "reason", "adopt", "revoke", "stack"];
                let meant = nearest(&name, own.into_iter().chain(OPTIONS.map(|(known, _)| known)))
                    .map(|name| format!("--{name}"));
                return Err(unknown("an option", &format!("--{name}"), meant));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Problem> {
        let misplaced = |flag: &str| Problem::usage(format!("`{}` takes no `{flag}`", self.verb.name()), SEE_HELP);
        if !self.adopt.is_empty() && self.verb != Verb::Run(Op::Recover) {
            return Err(misplaced("--adopt"));
        }
        if !self.targets.is_empty()
            && !matches!(self.verb, Verb::Run(Op::Preview | Op::Up | Op::Refresh | Op::Destroy) | Verb::Approve)
        {
            return Err(misplaced("--target"));
        }
        if self.reason.is_some() && self.verb != Verb::Rollback {
            return Err(misplaced("--reason"));
        }
        if self.sha.is_some() && matches!(self.verb, Verb::Resume | Verb::Redeploy | Verb::Run(Op::Verify | Op::State))
        {
            return Err(misplaced("--sha"));
        }
        if self.verb.is_delivery() && self.verb != Verb::Promote && self.stacks.is_empty() {
            let name = self.verb.name();
            return Err(Problem::usage(
                format!("`{name}` needs a stack"),
                format!("Comment `/pulumi {name} PROJECT/STACK`."),
            ));
        }
        if self.revoke && self.verb != Verb::Approve {
            return Err(misplaced("--revoke"));
        }
        let op = match (self.verb, self.review) {
            (Verb::Run(op), _) if !matches!(op, Op::Verify | Op::State) => Some(op),
            (Verb::Review, ReviewAction::Up) => Some(Op::Up),
            (Verb::Review, ReviewAction::Down) => Some(Op::Destroy),
            _ => None,
        };
        self.flags.check(self.verb.name(), op)?;
        if self.verb == Verb::Review && self.options().is_partial() {
            return Err(Problem::usage("A review stack is deployed and torn down whole", "Exclude nothing."));
        }
        if self.review == ReviewAction::Down && self.flags.ignore_protect && !self.confirm {
            return Err(Problem::usage("That would delete what is protected", "To go ahead anyway, add `--confirm`."));
        }
        if self.verb == Verb::Run(Op::Destroy) && (self.stacks.is_empty() || !self.confirm) {
            let hint = "Comment `/pulumi destroy PROJECT/STACK --confirm`.";
            return Err(Problem::usage("`destroy` needs a stack and `--confirm`", hint));
        }
        Ok(())
    }

    pub fn needs_write_access(&self, login: &str) -> Problem {
        let cause = format!(
            "`/pulumi {}` needs write access to this repository, which `{login}` does not have",
            self.verb.name()
        );
        Problem::new(cause, "Ask someone who has it.")
    }

    pub fn check_sha(&self, head: &CommitSha) -> Result<(), Problem> {
        match self.sha.as_ref().filter(|sha| !head.as_str().starts_with(*sha)) {
            Some(sha) => Err(Problem::new(
                format!("The pull request is at `{}`, not `{sha}`", head.short()),
                "Read what has changed, then comment again.",
            )),
            None => Ok(()),
        }
    }

    /// The pairs of `--adopt` that concern a stack. `is_alone` says that the command covers no other.
    pub fn adopted_by(&self, stack: &StackId, is_alone: bool) -> Vec<(String, String)> {
        let own_urns = format!("urn:pulumi:{}::{}::", stack.stack(), stack.project());
        self.adopt.iter().filter(|(urn, _)| is_alone || urn.starts_with(&own_urns)).cloned().collect()
    }

    /// Whether it names a fork's commit well enough. The fork's owner could match seven digits on purpose.
    pub fn vouches(&self) -> bool {
        self.sha.as_ref().is_some_and(|sha| sha.len() >= 12)
    }

    /// The members of `known` that the command names: all of them, when it names none.
    pub fn select<'a, 'b, T>(&self, known: &'a [T], id: impl Fn(&'a T) -> &'b StackId) -> Result<Vec<&'a T>, Problem> {
        let mut picked = vec![self.stacks.is_empty(); known.len()];
        for pattern in &self.stacks {
            let exact = Pattern::stack(pattern)?;
            let folded = Pattern::stack(&pattern.to_lowercase())?;
            let matching = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
                (0..known.len()).filter(|index| test(id(&known[*index]).as_str())).collect()
            };
            let mut found = matching(&|name| exact.is_match(name));
            if found.is_empty() {
                found = matching(&|name| folded.is_match(&name.to_lowercase()));
            }
            // A destroy must name each stack, or have a glob that shows how far it reaches.
            if found.is_empty() && self.verb != Verb::Run(Op::Destroy) {
                found = matching(&|name| {
                    name.split('/').next().is_some_and(|project| project.eq_ignore_ascii_case(pattern))
                });
            }
            if found.is_empty() {
                let names = known.iter().flat_map(|item| [id(item).as_str(), id(item).stack(), id(item).project()]);
                let hint = nearest(pattern, names).map(|name| format!("Did you mean `{name}`?"));
                let hint = hint.unwrap_or("`/pulumi status` lists this pull request's stacks.".into());
                return Err(Problem::usage(format!("No stack here matches `{pattern}`"), hint));
            }
            for index in found {
                picked[index] = true;
            }
        }
        Ok(known.iter().zip(picked).filter_map(|(item, picked)| picked.then_some(item)).collect())
    }
}
