//! What to tell a reviewer to do next.

use std::collections::BTreeMap;

use crate::{
    config::{DeployMode, Settings},
    freeze::Freeze,
    gates,
    report::Report,
    rules::policy,
    run::{Op, Options},
    text::quoted,
};

/// A stack whose preview succeeded.
pub struct Previewed<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    pub report: &'a Report,
    pub options: &'a Options,
    /// The gates that stand in the way of `/pulumi up`.
    pub closed: Vec<String>,
    /// The parts of `require` that the pull request does not meet.
    pub unmet: Vec<String>,
    /// Set while it is paused after a rollback.
    pub pause: Option<String>,
    /// The freeze that is in force.
    pub freeze: Option<Freeze>,
}

/// For a state change that the guard has held. `names` are stacks as a command takes them.
pub fn confirm(op: Op, names: &str, options: &Options) -> String {
    format!("To go ahead anyway, comment `/pulumi {op} {names}{} --confirm`.", options.as_typed())
}

pub fn recover(names: &str) -> String {
    format!("Comment `/pulumi recover {names}`.")
}

/// One sentence for each group of stacks that are in the same position.
pub fn steps(stacks: &[Previewed], base_branch: &str) -> Vec<String> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Position {
        Open { guarded: bool, flags: String, who: Option<String> },
        Closed(String),
        NotReadyToMerge(String),
        OnMerge { guarded: bool, who: Option<String> },
        AfterFreeze(String),
        Promoted { from: Vec<String> },
        OnTag,
    }
    let mut groups: BTreeMap<Position, Vec<&str>> = BTreeMap::new();
    for stack in stacks {
        if stack.report.breaks_policy() {
            groups.entry(Position::Closed(policy::how_to_pass(stack.settings))).or_default().push(stack.name);
            continue;
        }
        if !stack.report.has_changes() || stack.report.is_uncreated {
            continue;
        }
        if stack.report.awaits_readers() {
            continue;
        }
        let harmed = stack.report.harmed_readers();
        if !harmed.is_empty() {
            let verb =
                if matches!(stack.settings.deploy, DeployMode::Comment | DeployMode::Both) { "up" } else { "preview" };
            let why = crate::readers::how_to_pass(&harmed, &format!("/pulumi {verb} {}", stack.name));
            groups.entry(Position::Closed(why)).or_default().push(stack.name);
            continue;
        }
        let mut closed = stack.closed.clone();
        closed.extend(stack.freeze.as_ref().map(Freeze::refusal));
        let guarded = stack.report.guarded().next().is_some();
        let who = gates::who_may(stack.settings);
        let position = match stack.settings.deploy {
            DeployMode::Never => continue,
            _ if stack.pause.is_some() => Position::Closed(stack.pause.clone().unwrap_or_default()),
            DeployMode::Merge | DeployMode::Promote | DeployMode::Tag if !stack.unmet.is_empty() => {
                Position::NotReadyToMerge(stack.unmet.join(" "))
            }
            DeployMode::Promote => Position::Promoted { from: stack.settings.promote.from.clone() },
            DeployMode::Tag => Position::OnTag,
            DeployMode::Merge => match &stack.settings.branch {
                Some(branch) if branch != base_branch => {
                    Position::Closed(format!("It deploys on a merge into `{branch}`."))
                }
                _ => match &stack.freeze {
                    Some(freeze) => Position::AfterFreeze(freeze.wait()),
                    None => Position::OnMerge { guarded, who },
                },
            },
            _ if closed.is_empty() => Position::Open { guarded, flags: stack.options.as_typed(), who },
            _ => Position::Closed(closed.join(" ")),
        };
        groups.entry(position).or_default().push(stack.name);
    }
    let alone = groups.len() == 1;
    let sentence = |(position, names): (Position, Vec<&str>)| {
        let up = match names.len() {
            _ if alone => "/pulumi up".to_owned(),
            1..=3 => format!("/pulumi up {}", names.join(" ")),
            _ => "/pulumi up STACK…".to_owned(),
        };
        let names = quoted(&names);
        match position {
            Position::Open { guarded: false, flags, who: Some(who) } => {
                format!("To deploy {names}, {who} can comment `{up}{flags}`.")
            }
            Position::Open { guarded: false, flags, .. } if alone => format!("Comment `{up}{flags}` to deploy."),
            Position::Open { guarded: false, flags, .. } => format!("Comment `{up}{flags}` to deploy {names}."),
            Position::Open { guarded: true, flags, who } => {
                let who = who.map_or(String::new(), |who| format!("{who} can "));
                format!("{names} would lose data. To go ahead anyway, {who}comment `{up}{flags} --confirm`.")
            }
            Position::NotReadyToMerge(why) => format!("Do not merge yet, or the deploy of {names} will be held. {why}"),
            Position::Closed(why) => format!("{names} cannot deploy yet. {why}"),
            Position::Promoted { from } => format!("After the merge, {names} can be promoted from {}.", quoted(&from)),
            Position::OnTag => format!("After the merge, push a tag to deploy {names}."),
            Position::AfterFreeze(wait) => format!("After the merge, the deploy of {names} will wait {wait}."),
            Position::OnMerge { guarded: false, who: None } => format!("Merge to deploy {names}."),
            Position::OnMerge { guarded: false, who: Some(who) } => {
                format!("A merge deploys {names}, if {who} approves or merges it.")
            }
            Position::OnMerge { guarded: true, .. } => {
                format!("{names} would lose data, so the deploy after the merge will wait for `/pulumi up --confirm`.")
            }
        }
    };
    groups.into_iter().map(sentence).collect()
}
