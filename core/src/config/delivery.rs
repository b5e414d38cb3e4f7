//! The settings of promotions and tag deploys, and the chains that they make.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{DeployMode, Settings, raw, settings::DAY};
use crate::{Problem, StackId, pattern::Pattern};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PromoteSettings {
    /// Globs over `project/stack`.
    pub from: Vec<String>,
    pub soak: Duration,
    pub auto: bool,
}

impl PromoteSettings {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn apply(
        &mut self,
        rule: &raw::Promote,
        id: &StackId,
        expand: &dyn Fn(&String) -> String,
    ) -> Result<(), Problem> {
        if let Some(from) = &rule.from {
            self.from.clear();
            for name in from.iter().map(expand) {
                let glob = if name.contains('/') { name } else { format!("{}/{name}", id.project()) };
                Pattern::stack(&glob)?;
                self.from.push(glob);
            }
        }
        if let Some(text) = &rule.soak {
            let soak = humantime::parse_duration(text).ok().filter(|soak| *soak <= DAY * 365);
            let hint = "Add a unit, as in `30m`, and stay within `365d`.";
            self.soak = soak.ok_or_else(|| Problem::usage(format!("`{text}` is not a time for `soak`"), hint))?;
        }
        self.auto = rule.auto.unwrap_or(self.auto);
        Ok(())
    }
}

fn matches(glob: &str, id: &StackId) -> bool {
    Pattern::stack(glob).is_ok_and(|pattern| pattern.is_match(id.as_str()))
}

impl Settings {
    /// Whether the stack `own`, which has these settings, is promoted from `other`.
    pub fn is_promoted_from(&self, own: &StackId, other: &StackId) -> bool {
        self.deploy == DeployMode::Promote && own != other && self.promote.from.iter().any(|glob| matches(glob, other))
    }

    /// Whether promotions or tags deploy it with no command.
    pub fn follows_by_itself(&self) -> bool {
        self.deploy == DeployMode::Tag || (self.deploy == DeployMode::Promote && self.promote.auto)
    }

    /// A glob that starts with `!` leaves out what the others take.
    pub fn deploys_tag(&self, name: &str) -> bool {
        let is_match = |glob: &str| Pattern::resource(glob).is_ok_and(|pattern| pattern.is_match(name));
        let is_left_out = self.tags.iter().filter_map(|glob| glob.strip_prefix('!')).any(is_match);
        self.deploy == DeployMode::Tag && self.tags.iter().any(|glob| is_match(glob)) && !is_left_out
    }
}

/// The places in `stacks` of all those further up the chain from the one at `place`. In a cycle it is among them itself.
pub fn upstream_of(place: usize, stacks: &[(&StackId, &Settings)]) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    let mut to_visit = vec![place];
    while let Some(next) = to_visit.pop() {
        let (id, settings) = stacks[next];
        for (other_place, (other, _)) in stacks.iter().enumerate() {
            if settings.is_promoted_from(id, other) && found.insert(other_place) {
                to_visit.push(other_place);
            }
        }
    }
    found
}

/// Why nothing could ever be deployed to the stack at `place`.
pub fn chain_problem(place: usize, stacks: &[(&StackId, &Settings)]) -> Option<String> {
    let (id, settings) = stacks[place];
    if settings.deploy == DeployMode::Tag && settings.tags.is_empty() {
        return Some(format!("`{id}` has `deploy: tag` and no `tags`. Add them, as in `tags: [\"v*\"]`."));
    }
    if settings.deploy != DeployMode::Promote {
        return None;
    }
    if settings.promote.from.is_empty() {
        return Some(format!(
            "`{id}` has `deploy: promote` and no `from`. Add it, as in `promote: {{from: [staging]}}`."
        ));
    }
    for glob in &settings.promote.from {
        if !stacks.iter().any(|(other, _)| *other != id && matches(glob, other)) {
            return Some(format!("`{id}` is promoted from `{glob}`, which matches no other stack. Check that name."));
        }
    }
    let is_cycle = upstream_of(place, stacks).contains(&place);
    is_cycle.then(|| format!("`{id}` is promoted from stacks that lead back to it. Take one of them out of a `from`."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StackRef, config::Config};

    fn settings(rules: &str, id: &StackId) -> Settings {
        let config = Config::parse("stackturn.yaml", &format!("stacks: [{rules}]")).unwrap();
        config.settings(&StackRef { id: id.clone(), dir: String::new() }).unwrap()
    }

    fn problem(rules: &str) -> String {
        let ids: [StackId; 3] = ["site/prod", "site/staging", "api/dev"].map(|id| id.parse().unwrap());
        let all = ids.clone().map(|id| settings(rules, &id));
        chain_problem(0, &Vec::from_iter(ids.iter().zip(&all))).unwrap_or_default()
    }

    #[test]
    fn a_chain_that_can_never_move_is_an_error() {
        let prod = |from: &str| format!("{{match: prod, deploy: promote, promote: {{from: [{from}]}}}}");
        assert_eq!([problem(&prod("staging")), problem(&prod("'site/*', api/dev"))], ["", ""]);
        assert!(problem(&prod("")).contains("no `from`"));
        assert!(problem(&prod("dev")).contains("`site/dev`, which matches no other stack"));
        assert!(problem(&prod("prod")).contains("matches no other stack"));
        assert!(problem("{match: 'site/*', deploy: promote, promote: {from: ['site/*']}}").contains("lead back"));
        assert!(problem("{match: prod, deploy: tag}").contains("no `tags`"));
    }

    #[test]
    fn a_tag_must_match_whole() {
        let tagged = settings("{match: prod, deploy: tag, tags: ['api-v*', '!*-rc*']}", &"api/prod".parse().unwrap());
        let taken = ["api-v1.2", "web-api-v1", "api-v2-rc1"].map(|name| tagged.deploys_tag(name));
        assert_eq!(taken, [true, false, false]);
    }
}
