//! What a change to `stackturn.yaml` does to a stack's gates, and which rules hold while a looser one has not passed them.

use crate::{
    Timestamp,
    config::{DeployMode, Requirement, Settings, operator::add_missing},
    freeze::Freeze,
    text::quoted,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateChange {
    /// As in "`require` loses `approved`".
    pub words: String,
    pub is_looser: bool,
}

#[derive(Default)]
struct Changes(Vec<GateChange>);

impl Changes {
    fn add(&mut self, words: String, is_looser: bool) {
        self.0.push(GateChange { words, is_looser });
    }

    /// `entries_open` says that an entry lets something through, as one of `allow` does.
    fn add_list(&mut self, key: &str, old: &[String], new: &[String], entries_open: bool) {
        for (verb, from, to, is_looser) in [("loses", old, new, !entries_open), ("gains", new, old, entries_open)] {
            let differing: Vec<_> = from.iter().filter(|entry| !to.contains(entry)).collect();
            if !differing.is_empty() {
                self.add(format!("`{key}` {verb} {}", quoted(&differing)), is_looser);
            }
        }
    }
}

fn requirements(settings: &Settings) -> Vec<String> {
    let name = |requirement: &Requirement| match requirement {
        Requirement::Approved => "approved".to_owned(),
        Requirement::Checks => "checks".to_owned(),
    };
    settings.require.iter().map(name).collect()
}

fn packs(settings: &Settings) -> Vec<String> {
    let mut names = Vec::new();
    for pack in &settings.policy.packs {
        let mut name = pack.from.as_ref().map_or(pack.path.clone(), |from| format!("{} of {from}", pack.path));
        name.extend(pack.config.iter().map(|config| format!(" with {config}")));
        names.push(name);
    }
    names
}

/// These count only for a stack that had the same `deploy` before.
fn add_promotion_changes(changes: &mut Changes, old: &Settings, new: &Settings) {
    if old.deploy == DeployMode::Promote && new.deploy == DeployMode::Promote {
        changes.add_list("promote.from", &old.promote.from, &new.promote.from, false);
        if old.promote.soak != new.promote.soak {
            let words = format!("`promote.soak` becomes `{}`", humantime::format_duration(new.promote.soak));
            changes.add(words, new.promote.soak < old.promote.soak);
        }
        if old.promote.auto != new.promote.auto {
            changes.add(format!("`promote.auto` becomes `{}`", new.promote.auto), new.promote.auto);
        }
    }
    if old.deploy == DeployMode::Tag && new.deploy == DeployMode::Tag && old.tags != new.tags {
        changes.add(format!("`tags` becomes {}", quoted(&new.tags)), true);
    }
    if old.rollback != new.rollback {
        let is_auto = !new.rollback.is_manual();
        changes.add(format!("`rollback` becomes `{}`", if is_auto { "auto" } else { "manual" }), is_auto);
    }
}

fn opens_a_way(old: DeployMode, new: DeployMode) -> bool {
    old != new && old != DeployMode::Both && new != DeployMode::Never
}

fn moves_branch(old: &Settings, new: &Settings) -> bool {
    // With no `branch`, a merge deploy comes only from the default one.
    old.branch != new.branch && (old.branch.is_some() || new.deploy.on_merge() || new.deploy.is_promoted())
}

/// Those that are not over, and that none of `others` takes the place of.
fn lost_freezes<'a>(freezes: &'a [Freeze], others: &[Freeze], now: Timestamp) -> Vec<&'a Freeze> {
    let covers = |other: &Freeze, freeze: &Freeze| {
        other.from <= freeze.from.max(Some(now))
            && other.until.is_none_or(|until| freeze.until.is_some_and(|end| end <= until))
            && other.except.iter().all(|login| freeze.except.contains(login))
    };
    freezes.iter().filter(|freeze| !freeze.is_over(now) && !others.iter().any(|other| covers(other, freeze))).collect()
}

pub fn changes(old: &Settings, new: &Settings, now: Timestamp) -> Vec<GateChange> {
    let mut changes = Changes::default();
    changes.add_list("require", &requirements(old), &requirements(new), false);
    match (&old.allow, &new.allow) {
        (Some(old), Some(new)) => changes.add_list("allow", old, new, true),
        (Some(_), None) => changes.add("`allow` is removed, so any writer may deploy".into(), true),
        (None, Some(new)) => changes.add(format!("`allow` lets only {} deploy", quoted(new)), false),
        (None, None) => {}
    }
    if old.deploy != new.deploy {
        let words = format!("`deploy` goes from `{}` to `{}`", old.deploy.name(), new.deploy.name());
        changes.add(words, opens_a_way(old.deploy, new.deploy));
    }
    if old.branch != new.branch {
        let words =
            new.branch.as_ref().map_or("`branch` is removed".into(), |name| format!("`branch` becomes `{name}`"));
        changes.add(words, moves_branch(old, new));
    }
    add_promotion_changes(&mut changes, old, new);
    if old.follow != new.follow {
        changes.add(format!("`follow` becomes `{}`", new.follow), new.follow);
    }
    changes.add_list("after", &old.after, &new.after, false);
    changes.add_list("guard", &old.guard, &new.guard, false);
    changes.add_list("policy.packs", &packs(old), &packs(new), false);
    changes.add_list("policy.approvers", &old.policy.approvers, &new.policy.approvers, true);
    for freeze in lost_freezes(&old.freeze, &new.freeze, now) {
        changes.add(format!("the freeze {} is lifted or eased", freeze.term()), true);
    }
    for freeze in lost_freezes(&new.freeze, &old.freeze, now) {
        changes.add(format!("it is frozen {}", freeze.term()), false);
    }
    if new.no_deployments && !old.no_deployments {
        changes.add("its deploys are no longer recorded as Deployments".into(), true);
    }
    changes.0
}

/// In words. Empty if `new` is as strict as `old`.
pub fn loosened(old: &Settings, new: &Settings, now: Timestamp) -> Vec<String> {
    changes(old, new, now).into_iter().filter(|change| change.is_looser).map(|change| change.words).collect()
}

/// `present`, with each gate at least as strict as `found` had it.
pub fn tightened(present: &Settings, found: &Settings) -> Settings {
    let mut settings = present.clone();
    add_missing(&mut settings.require, &found.require);
    add_missing(&mut settings.after, &found.after);
    add_missing(&mut settings.guard, &found.guard);
    add_missing(&mut settings.policy.packs, &found.policy.packs);
    add_missing(&mut settings.freeze, &found.freeze);
    settings.policy.approvers.retain(|login| found.policy.approvers.contains(login));
    // Keeping only those on both lists could leave no one who may release it.
    if found.allow.is_some() {
        settings.allow.clone_from(&found.allow);
    }
    if opens_a_way(found.deploy, present.deploy) {
        settings.deploy = found.deploy;
    }
    if found.deploy == DeployMode::Promote {
        add_missing(&mut settings.promote.from, &found.promote.from);
        settings.promote.soak = settings.promote.soak.max(found.promote.soak);
        settings.promote.auto &= found.promote.auto;
    }
    if found.deploy == DeployMode::Tag {
        settings.tags.clone_from(&found.tags);
    }
    if found.rollback.is_manual() {
        settings.rollback = found.rollback;
    }
    if moves_branch(found, present) {
        settings.branch.clone_from(&found.branch);
    }
    settings.no_deployments &= found.no_deployments;
    settings.follow &= found.follow;
    settings
}

/// For the comment of a pull request that changes the gates of these stacks in the same way.
pub fn note(stacks: &[&str], changes: &[GateChange], is_gated: bool) -> String {
    let words: Vec<_> = changes.iter().map(|change| change.words.as_str()).collect();
    let mut note = format!("This changes the gates of {}: {}.", quoted(stacks), words.join("; "));
    if is_gated && changes.iter().any(|change| change.is_looser) {
        note += " The looser rules count only if this pull request passes the present `require` and `allow`.";
    }
    note
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::settings;

    #[test]
    fn a_change_is_looser_if_it_lets_anything_more_through() {
        let frozen = |until: &str| format!("freeze: [{{from: 2020-01-01, until: {until}, reason: audit}}]");
        let cases = [
            ("require: [approved, checks]", "require: [checks]", true),
            ("require: [checks]", "require: [approved, checks]", false),
            ("allow: [a]", "allow: [a, b]", true),
            ("allow: [a, b]", "allow: [a]", false),
            ("deploy: merge", "deploy: comment", true),
            ("deploy: both", "deploy: merge", false),
            ("deploy: merge", "deploy: merge, branch: mine", true),
            ("deploy: comment", "deploy: comment, branch: main", false),
            ("guard: ['a:*']", "deploy: comment", true),
            ("policy: {packs: [a]}", "policy: {packs: [a], approvers: [me]}", true),
            (&frozen("2099-01-01"), &frozen("2098-01-01"), true),
            (&frozen("2098-01-01"), &frozen("2099-01-01"), false),
            (&frozen("2021-01-01"), "deploy: comment", false),
        ];
        let now = Timestamp::read("2027-01-01").unwrap();
        for (old, new, is_looser) in cases {
            let (old, new) = (settings(old), settings(new));
            assert_eq!(!loosened(&old, &new, now).is_empty(), is_looser, "{:?}", changes(&old, &new, now));
            assert_eq!(loosened(&old, &tightened(&new, &old), now), [""; 0]);
        }
    }
}
