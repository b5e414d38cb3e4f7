//! The operator's rules, which lie around those of each repository.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Requirement, Rule, Settings,
    identity::{Limits, Stage},
    lenient::{gate, gate_words},
    raw,
    receiver::Receiver,
};
use crate::{
    Problem, StackRef,
    changes::Change,
    digest,
    pattern::{Pattern, ResourcePatterns},
    yaml,
};

/// What follows a refusal that no change to the repository could lift.
pub const IS_OPERATORS: &str = "That is the operator's rule.";
/// It begins the name of a secret of the operator's own. No name in `stackturn.yaml` can have a `/`.
pub const OWN_SECRET: &str = "_operator/";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// It must be there, so that a file which is caught half written does not read as one with no rules.
    repos: Option<Vec<RawBlock>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawBlock {
    #[serde(rename = "match")]
    pattern: String,
    #[serde(default, deserialize_with = "gate")]
    defaults: Option<Vec<raw::Rule>>,
    #[serde(default, deserialize_with = "gate")]
    enforce: Option<Vec<RawEnforce>>,
}

/// The keys that can only tighten.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawEnforce {
    #[serde(rename = "match")]
    pattern: String,
    #[serde(default, deserialize_with = "gate_words")]
    require: Option<Vec<Requirement>>,
    #[serde(default, deserialize_with = "gate")]
    allow: Option<Vec<String>>,
    #[serde(default, deserialize_with = "gate")]
    guard: Option<Vec<String>>,
    #[serde(default, deserialize_with = "gate")]
    freeze: Option<Vec<raw::Freeze>>,
    #[serde(default, deserialize_with = "gate")]
    notify: Option<Vec<Receiver>>,
    #[serde(default, deserialize_with = "gate")]
    policy: Option<raw::Policy>,
    #[serde(default, deserialize_with = "gate")]
    role: Option<RoleLimits>,
    #[serde(default, deserialize_with = "gate")]
    identity: Option<Limits>,
}

/// Globs of the roles that may be named.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "`role` is a list, or lists under `preview`, `review` and `up`")]
enum RoleLimits {
    All(Vec<String>),
    ByStage {
        #[serde(default)]
        preview: Vec<String>,
        #[serde(default)]
        review: Vec<String>,
        #[serde(default)]
        up: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Enforce {
    /// What it adds.
    pub rule: Rule,
    role: Option<RoleLimits>,
    identity: Option<Limits>,
}

#[derive(Debug, Clone)]
struct Block {
    matcher: Pattern,
    defaults: Vec<Rule>,
    enforce: Vec<Enforce>,
}

#[derive(Debug, Clone, Default)]
pub struct OperatorRules {
    /// A digest of the file. `None` if there is none.
    pub version: Option<String>,
    blocks: Vec<Block>,
}

/// Those that hold for one repository.
#[derive(Debug, Clone, Default)]
pub struct RepoRules {
    /// `None` if none does.
    pub version: Option<String>,
    pub(super) defaults: Vec<Rule>,
    pub(super) enforce: Vec<Enforce>,
}

/// What the operator has enforced on one stack, where that must be told from the stack's own settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Enforced {
    /// That of the [`RepoRules`].
    pub version: Option<String>,
    pub require: Vec<Requirement>,
    /// A person must be in each.
    pub allow: Vec<Vec<String>>,
    pub guard: Vec<String>,
    pub has_policy: bool,
    /// Set if the stack names a role or an identity that it may not. Nothing runs then.
    pub refusal: Option<String>,
}

impl Enforced {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    pub fn guards_any<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> bool {
        let types = ResourcePatterns::new(&self.guard);
        changes.into_iter().any(|change| types.is_match(change.kind()))
    }
}

impl OperatorRules {
    pub fn parse(path: &str, text: &str) -> Result<Self, Problem> {
        let missing = || Problem::usage(format!("`{path}` has no `repos`"), "Write `repos: []` for no rules.");
        let repos = yaml::parse::<Option<File>>(path, text)?.and_then(|file| file.repos).ok_or_else(missing)?;
        let mut blocks = Vec::new();
        for (index, raw) in repos.into_iter().enumerate() {
            let within = |problem: Problem| Problem {
                cause: format!("`{path}`, item {} of `repos`: {}", index + 1, problem.cause),
                ..problem
            };
            blocks.push(Block::check(raw, text, index + 1).map_err(within)?);
        }
        Ok(Self { version: Some(digest([text])[..12].to_owned()), blocks })
    }

    /// `names` are all that the repository is known by, so that a rename sheds no rule.
    pub fn for_repo(&self, names: &[String]) -> Arc<RepoRules> {
        let mut rules = RepoRules::default();
        let mut matched = Vec::from_iter(self.version.clone());
        for (index, block) in self.blocks.iter().enumerate() {
            if names.iter().any(|name| block.matcher.is_match(&name.to_lowercase())) {
                matched.push(index.to_string());
                rules.version = Some(digest(&matched)[..12].to_owned());
                rules.defaults.extend(block.defaults.iter().cloned());
                rules.enforce.extend(block.enforce.iter().cloned());
            }
        }
        Arc::new(rules)
    }
}

impl Block {
    fn check(raw: RawBlock, source: &str, number: usize) -> Result<Self, Problem> {
        let check = |rule: raw::Rule, key: &str, index: usize| {
            if rule.stack.is_some() {
                return Err(Problem::usage(
                    "the operator's rules cannot declare a stack",
                    "Write `match` for `stack`.",
                ));
            }
            let origin = format!("the operator's `{key}` (item {number}, rule {})", index + 1);
            let mut rule = Rule::check(rule, source, origin, &mut Default::default())?;
            for receiver in rule.raw.notify.iter_mut().flatten() {
                for name in [&mut receiver.to].into_iter().chain(&mut receiver.sign) {
                    name.insert_str(0, OWN_SECRET);
                }
            }
            Ok(rule)
        };
        let mut block =
            Self { matcher: Pattern::path(&raw.pattern.to_lowercase())?, defaults: Vec::new(), enforce: Vec::new() };
        for (index, rule) in raw.defaults.into_iter().flatten().enumerate() {
            block.defaults.push(check(rule, "defaults", index)?);
        }
        for (index, raw) in raw.enforce.into_iter().flatten().enumerate() {
            let RawEnforce { pattern, require, allow, guard, freeze, notify, policy, role, identity } = raw;
            let rule = raw::Rule {
                pattern: Some(pattern),
                require,
                allow,
                guard,
                freeze,
                notify,
                policy,
                ..raw::Rule::default()
            };
            block.enforce.push(Enforce { rule: check(rule, "enforce", index)?, role, identity });
        }
        Ok(block)
    }
}

pub(crate) fn add_missing<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for entry in more {
        if !list.contains(entry) {
            list.push(entry.clone());
        }
    }
}

impl Enforce {
    pub(super) fn apply(&self, settings: &mut Settings, stack: &StackRef) -> Result<(), Problem> {
        let mut own = Settings::default();
        own.apply(&self.rule.raw, &stack.id)?;
        let enforced = &mut settings.enforced;
        add_missing(&mut settings.require, &own.require);
        add_missing(&mut enforced.require, &own.require);
        add_missing(&mut settings.guard, &own.guard);
        add_missing(&mut enforced.guard, &own.guard);
        add_missing(&mut settings.notify, &own.notify);
        for mut freeze in own.freeze {
            freeze.reason += ", by the operator's rule";
            settings.freeze.push(freeze);
        }
        if let Some(allow) = own.allow {
            settings.allow.get_or_insert(allow.clone());
            enforced.allow.push(allow);
        }
        if self.rule.raw.policy.is_some() {
            add_missing(&mut settings.policy.packs, &own.policy.packs);
            // The repository's own approvers could otherwise accept every finding of the operator's packs.
            if enforced.has_policy {
                settings.policy.approvers.retain(|login| own.policy.approvers.contains(login));
            } else {
                settings.policy.approvers = own.policy.approvers;
            }
            enforced.has_policy = true;
        }
        if let Some((key, value)) = self.forbidden(settings, stack) {
            settings.enforced.refusal = Some(format!(
                "The operator's rules do not allow `{value}` as its `{key}`. Correct `stackturn.yaml`, or ask the operator."
            ));
        }
        Ok(())
    }

    /// The first key that has a value which is not listed, and that value.
    fn forbidden(&self, settings: &Settings, stack: &StackRef) -> Option<(String, String)> {
        let is_listed = |globs: &[String], value: &str| {
            let globs: Vec<_> = globs.iter().map(|glob| super::settings::expand(glob, &stack.id)).collect();
            ResourcePatterns::new(&globs).is_match(value)
        };
        let review_role = settings.review.as_ref().and_then(|review| review.role.as_ref());
        let roles = [
            (Stage::Preview, "role.preview", settings.role.preview.as_ref()),
            (Stage::Review, "review.role", review_role),
            (Stage::Change, "role.up", settings.role.up.as_ref()),
        ];
        for (stage, key, role) in roles {
            let listed = self.role.as_ref().map(|limits| match (limits, stage) {
                (RoleLimits::All(all), _) => all,
                (RoleLimits::ByStage { preview, .. }, Stage::Preview) => preview,
                (RoleLimits::ByStage { review, .. }, Stage::Review) => review,
                (RoleLimits::ByStage { up, .. }, Stage::Change) => up,
            });
            if let Some((listed, role)) = listed.zip(role)
                && !is_listed(listed, role)
            {
                return Some((key.into(), role.clone()));
            }
            let Some(limits) = &self.identity else { continue };
            for provider in settings.identity.providers(stage) {
                let listed = limits.of(&provider);
                if let Some(value) = provider.limited_values().into_iter().find(|value| !is_listed(listed, value)) {
                    return Some((format!("identity.{}", provider.key()), value.clone()));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Config,
        gates::{Person, actor_refusal},
    };

    fn config(block: &str, own: &str) -> Config {
        let rules = OperatorRules::parse("rules.yaml", &format!("repos: [{{match: 'Acme/*', {block}}}]")).unwrap();
        let config = Config::parse("stackturn.yaml", &format!("stacks: [{{match: '*', {own}}}]")).unwrap();
        config.under(&rules.for_repo(&["acme/infra".into()]))
    }

    fn stack() -> StackRef {
        StackRef { id: "app/prod".parse().unwrap(), dir: String::new() }
    }

    fn settings(block: &str, own: &str) -> Settings {
        config(block, own).settings(&stack()).unwrap()
    }

    #[test]
    fn a_repository_overrides_a_default_and_cannot_shed_what_is_enforced() {
        let block = "defaults: [{match: '*', pool: large, org: acme}], enforce: [{match: '*/prod', require: [approved], \
            guard: [a], freeze: [{reason: audit}], policy: {packs: [base]}, notify: [{to: hook, format: json}]}]";
        let own = "pool: small, require: [checks], guard: [], freeze: [], notify: [], policy: {packs: [own], approvers: [me]}";
        let found = settings(block, own);
        assert_eq!((found.pool.as_deref(), found.org.as_deref()), (Some("small"), Some("acme")));
        assert_eq!(found.require, [Requirement::Checks, Requirement::Approved]);
        assert_eq!((found.guard.len(), found.freeze.len(), found.policy.packs.len()), (1, 1, 2));
        assert_eq!((found.notify[0].to.as_str(), found.policy.approvers.len()), ("_operator/hook", 0));
        let origins = config(block, own).origins(&stack()).unwrap();
        assert_eq!(origins["org"], ["the operator's `defaults` (item 1, rule 1)"]);
        assert_eq!(origins["pool"], ["rule 1 of `stackturn.yaml`"]);
        assert_eq!(origins["require"], ["rule 1 of `stackturn.yaml`", "the operator's `enforce` (item 1, rule 1)"]);
    }

    #[test]
    fn a_person_must_be_in_both_lists() {
        let found = settings("enforce: [{match: '*', allow: [lead, '@acme/ops']}]", "allow: [author, writer, lead]");
        let refusal = |login: &str, teams: &[&str]| {
            let teams = teams.iter().map(ToString::to_string).collect();
            actor_refusal(&found, &Person { login: login.into(), can_write: true, teams, ..Person::default() })
        };
        assert_eq!((refusal("lead", &[]), refusal("writer", &["acme/ops"])), (None, None));
        assert!(refusal("author", &[]).unwrap().ends_with(IS_OPERATORS));
        assert!(!refusal("other", &["acme/ops"]).unwrap().contains("operator"));
    }

    #[test]
    fn only_listed_roles_and_identities_may_be_named() {
        let block =
            "enforce: [{match: '*', role: {preview: [read], up: ['deploy-{project}']}, identity: {aws: ['web-*']}}]";
        for (own, is_refused) in [
            ("role: {preview: read, up: deploy-app}, identity: {aws: {role: web-1}}", false),
            ("role: {preview: deploy-app}", true),
            ("review: {role: deploy-app}", true),
            ("identity: {aws: {up: {role: admin}}}", true),
            ("identity: {audience: sts.amazonaws.com}", true),
        ] {
            assert_eq!(settings(block, own).enforced.refusal.is_some(), is_refused, "{own}");
        }
    }

    #[test]
    fn a_file_that_could_loosen_or_is_cut_short_is_refused() {
        for text in [
            "",
            "repos:",
            "repos: [{match: a/b, enforce: }]",
            "repos: [{match: a/b, enforce: [{match: '*', deploy: both}]}]",
        ] {
            assert!(OperatorRules::parse("rules.yaml", text).is_err(), "{text}");
        }
    }
}
