//! `stackturn.yaml`, checked once and then asked for each stack's settings.

pub mod delivery;
mod effective;
pub mod identity;
mod lenient;
mod limits;
pub mod operator;
pub mod pack_config;
mod policy;
mod raw;
pub mod receiver;
mod review;
mod settings;
mod values;

pub use effective::effective;
use operator::RepoRules;
use std::{collections::BTreeMap, sync::Arc};

pub use policy::{Pack, PackRepo, PolicySettings};
pub use raw::{DeployMode, Hooks, Only, PreviewMode, Requirement, Roles, RollbackMode, RunProgram};
pub use review::ReviewSettings;
pub use settings::{DriftSettings, LockBlock, SecretRef, Settings, StepSetting};
pub use values::{ConfigEdit, ConfigValues};

use std::collections::BTreeSet;

use crate::{Problem, StackId, StackRef, pattern::Pattern, yaml};

pub const FILE_NAMES: [&str; 2] = ["stackturn.yaml", "stackturn.yml"];

#[derive(Debug, Clone)]
pub struct Config {
    ignore: Vec<Pattern>,
    pub max_previews: usize,
    rules: Vec<Rule>,
    operators: Arc<RepoRules>,
}

#[derive(Debug, Clone)]
struct Rule {
    written: String,
    /// Where it stands, for people.
    origin: String,
    matcher: Pattern,
    dir: Option<String>,
    raw: raw::Rule,
}

/// A stack that a rule declares.
pub struct Declared<'a> {
    pub project: Option<&'a str>,
    pub stack: &'a str,
    pub dir: Option<&'a str>,
}

/// Whether the settings file is one of `paths`.
pub fn is_among(paths: &[String]) -> bool {
    paths.iter().any(|path| FILE_NAMES.contains(&path.as_str()))
}

pub fn schema() -> serde_json::Value {
    schemars::schema_for!(raw::File).into()
}

impl Default for Config {
    fn default() -> Self {
        Self { ignore: Vec::new(), max_previews: 50, rules: Vec::new(), operators: Arc::default() }
    }
}

impl Config {
    pub fn parse(path: &str, text: &str) -> Result<Self, Problem> {
        let file = yaml::parse::<Option<raw::File>>(path, text)?.unwrap_or_default();
        limits::check(path, &file)?;
        let mut valid_globs = BTreeSet::new();
        let within = |place: String| {
            move |problem: Problem| Problem { cause: format!("`{path}`, {place}: {}", problem.cause), ..problem }
        };
        let ignore = file.ignore.iter().flatten().map(|pattern| Pattern::path(pattern));
        let rules = file.stacks.into_iter().flatten().enumerate();
        Ok(Self {
            ignore: ignore.collect::<Result<_, _>>().map_err(within("`ignore`".into()))?,
            max_previews: file.max_previews.unwrap_or(Self::default().max_previews),
            rules: rules
                .map(|(index, rule)| {
                    let origin = format!("rule {} of `{path}`", index + 1);
                    Rule::check(rule, text, origin, &mut valid_globs).map_err(within(format!("rule {}", index + 1)))
                })
                .collect::<Result<_, _>>()?,
            operators: Arc::default(),
        })
    }

    /// The same with the operator's rules around its own.
    #[must_use]
    pub fn under(self, operators: &Arc<RepoRules>) -> Self {
        Self { operators: operators.clone(), ..self }
    }

    /// The operator's defaults, and then its own.
    fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        self.operators.defaults.iter().chain(&self.rules)
    }

    pub fn ignores(&self, path: &str) -> bool {
        self.ignore.iter().any(|glob| glob.covers(path))
    }

    pub fn declared(&self) -> impl Iterator<Item = Declared<'_>> {
        self.rules.iter().filter_map(|rule| {
            let name = rule.raw.stack.as_deref()?;
            let (project, stack) = name.split_once('/').map_or((None, name), |(project, stack)| (Some(project), stack));
            Some(Declared { project, stack, dir: rule.dir.as_deref() })
        })
    }

    /// Whether a rule declares a stack of that name, in whichever folder.
    pub fn may_declare(&self, id: &StackId) -> bool {
        self.declared()
            .any(|declared| declared.stack == id.stack() && declared.project.is_none_or(|name| name == id.project()))
    }

    pub fn settings(&self, stack: &StackRef) -> Result<Settings, Problem> {
        self.settings_by_steps(stack, |_, _, _| ())
    }

    /// `step` is told each rule that applies, whether it only adds to the earlier ones, and the settings so far.
    fn settings_by_steps(
        &self,
        stack: &StackRef,
        mut step: impl FnMut(&Rule, bool, &Settings),
    ) -> Result<Settings, Problem> {
        let mut settings = Settings::default();
        for rule in self.all_rules().filter(|rule| rule.applies_to(stack)) {
            settings.apply(&rule.raw, &stack.id)?;
            step(rule, false, &settings);
        }
        for enforce in self.operators.enforce.iter().filter(|enforce| enforce.rule.applies_to(stack)) {
            enforce.apply(&mut settings, stack)?;
            step(&enforce.rule, true, &settings);
        }
        settings.enforced.version.clone_from(&self.operators.version);
        Ok(settings)
    }

    /// For each key of [`effective`] that differs from its default: the rules that have given it its value.
    pub fn origins(&self, stack: &StackRef) -> Result<BTreeMap<String, Vec<String>>, Problem> {
        let mut origins: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut before = effective(&Settings::default(), None);
        self.settings_by_steps(stack, |rule, only_adds, settings| {
            let after = effective(settings, None);
            for (key, value) in after.as_object().into_iter().flatten() {
                let is_enforced = only_adds
                    && (key == "require" && rule.raw.require.is_some() || key == "allow" && rule.raw.allow.is_some());
                if before[key] == *value && !is_enforced {
                    continue;
                }
                let known = origins.entry(key.clone()).or_default();
                // A map is laid over the earlier ones key by key.
                if !only_adds && !value.is_object() {
                    known.clear();
                }
                known.push(rule.origin.clone());
            }
            before = after;
        })?;
        Ok(origins)
    }

    /// Whether a rule picks the stack by its folder.
    pub fn has_dir_rule(&self, stack: &StackRef) -> bool {
        self.rules.iter().any(|rule| rule.dir.is_some() && rule.applies_to(stack))
    }

    pub fn mentions_drift(&self) -> bool {
        self.all_rules().any(|rule| rule.raw.drift.is_some())
    }

    /// Whether a rule has `deploy: promote` or `deploy: tag`.
    pub fn mentions_promotion(&self) -> bool {
        self.all_rules().any(|rule| rule.raw.deploy.is_some_and(DeployMode::is_promoted))
    }

    pub fn mentions_review(&self) -> bool {
        self.all_rules().any(|rule| rule.raw.review.is_some())
    }

    /// Whether a rule gives `review` to a stack of that name, in whichever folder.
    pub fn may_have_review(&self, id: &StackId) -> bool {
        self.all_rules().any(|rule| rule.raw.review.is_some() && rule.matcher.is_match(id.as_str()))
    }

    /// False when no stack can deploy on a push to `branch`, which saves looking at the push at all.
    pub fn may_deploy_from(&self, branch: &str, default_branch: &str) -> bool {
        self.all_rules().any(|rule| rule.raw.deploy.is_some_and(DeployMode::on_merge))
            && self.may_be_deploy_branch(branch, default_branch)
    }

    /// The same for promotions.
    pub fn may_promote_from(&self, branch: &str, default_branch: &str) -> bool {
        self.mentions_promotion() && self.may_be_deploy_branch(branch, default_branch)
    }

    fn may_be_deploy_branch(&self, branch: &str, default_branch: &str) -> bool {
        let mut named = self.all_rules().filter_map(|rule| rule.raw.branch.as_ref());
        branch == default_branch || named.any(|name| name == branch || name.contains('{'))
    }

    /// A warning for each rule that applies to none of `stacks`, and for each `after` that names none of them.
    pub fn idle_rules(&self, stacks: &[&StackRef]) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut checked = BTreeSet::new();
        for rule in &self.rules {
            if !stacks.iter().any(|stack| rule.applies_to(stack)) {
                warnings.push(format!("The rule for `{}` in `stackturn.yaml` matches no stack.", rule.written));
            }
            // One with `{stack}` in it need not match for every stack.
            for first in rule.raw.after.iter().flatten().filter(|first| checked.insert(*first)) {
                let glob = Pattern::stack(&first.replace("{project}", "*").replace("{stack}", "*"));
                if glob.is_ok_and(|glob| !stacks.iter().any(|stack| glob.is_match(stack.id.as_str()))) {
                    warnings.push(format!("`after: [{first}]` in `stackturn.yaml` matches no stack."));
                }
            }
        }
        warnings
    }
}

impl Rule {
    /// `valid_globs` spares it those that an earlier rule had too.
    fn check(
        mut raw: raw::Rule,
        source: &str,
        origin: String,
        valid_globs: &mut BTreeSet<String>,
    ) -> Result<Self, Problem> {
        for config in raw.config.iter_mut().chain(raw.review.iter_mut().flat_map(|review| &mut review.config)) {
            config.read(source)?;
        }
        let written = match (&raw.stack, &raw.pattern) {
            (Some(stack), None) => {
                let id = if stack.contains('/') { stack.parse() } else { StackId::new("project", stack) };
                id.map_err(|problem| Problem { hint: format!("{} Globs go in `match`.", problem.hint), ..problem })?;
                stack.clone()
            }
            (None, Some(pattern)) => pattern.clone(),
            _ => {
                let hint = "`stack: api/dev` declares one stack, and `match: \"*/dev\"` picks several.";
                return Err(Problem::usage("a rule needs either `stack` or `match`", hint));
            }
        };
        let mut trial = Settings::default();
        trial.apply(&raw, &StackId::new("project", "stack")?)?;
        trial.check()?;
        for glob in trial.after.iter().chain(&trial.paths).chain(trial.ignored_drift()) {
            if valid_globs.insert(glob.clone()) {
                Pattern::path(glob)?;
            }
        }
        let dir = raw
            .dir
            .as_ref()
            .map(|dir| dir.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/"));
        Ok(Self { matcher: Pattern::stack(&written)?, written, origin, dir, raw })
    }

    fn applies_to(&self, stack: &StackRef) -> bool {
        self.matcher.is_match(stack.id.as_str()) && self.dir.as_ref().is_none_or(|dir| *dir == stack.dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(rule: &str) -> String {
        let text = format!("stacks:\n  - match: '*'\n    {rule}\n    create: true\n");
        Config::parse("stackturn.yaml", &text).unwrap_err().cause
    }

    #[test]
    fn an_emptied_gate_is_an_error_that_names_its_line() {
        let rules = ["allow:\n      # - lead", "allow: ~", "require:", "guard:", "branch:", "deploy:"];
        for rule in rules {
            assert_eq!(error(rule), format!("`stackturn.yaml`, line 3: {}", yaml::EMPTY_GATE), "{rule}");
        }
        let secret = "secrets: {KEY: {name: key, only: }}";
        assert_eq!(error(secret), format!("`stackturn.yaml`, line 3: {}", yaml::EMPTY_GATE));
    }

    #[test]
    fn stored_settings_read_back_with_their_empty_gates() {
        let settings = crate::rules::examples::settings("secrets: {KEY: key}");
        assert_eq!(crate::record::decode::<Settings>(crate::record::encode(&settings).as_bytes()).unwrap(), settings);
    }

    #[test]
    fn a_wrong_value_is_explained_in_plain_words() {
        let cases = [
            ("allow: lead", "line 3: this must be a list, such as `[a, b]`"),
            ("role: admin", "line 3: this must be keys with values, such as `{key: value}`"),
            ("pool: [a]", "line 3: this must be a single value"),
            ("secrets: {A: {name: a, file: 3}}", "line 3: this must be `true` or `false`"),
            ("timeout: 500000000000y", "rule 1: `500000000000y` is not a timeout"),
        ];
        for (rule, expected) in cases {
            assert_eq!(error(rule), format!("`stackturn.yaml`, {expected}"));
        }
        let problem = Config::parse("stackturn.yaml", "max_previews: many").unwrap_err();
        assert_eq!(problem.cause, "`stackturn.yaml`, line 1: this must be a whole number");
    }
}
