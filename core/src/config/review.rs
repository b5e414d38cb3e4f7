//! The settings of a template's review stacks.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    ConfigValues, DeployMode, Hooks, Only, Roles, SecretRef, Settings, operator::Enforced, raw, settings::DAY,
};
use crate::{Problem, StackId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewSettings {
    pub ttl: Duration,
    pub label: Option<String>,
    pub max: usize,
    pub config: ConfigValues,
    pub role: Option<String>,
    pub secrets: BTreeMap<String, SecretRef>,
}

impl Default for ReviewSettings {
    fn default() -> Self {
        Self {
            ttl: DAY * 7,
            label: None,
            max: 20,
            config: ConfigValues::default(),
            role: None,
            secrets: BTreeMap::new(),
        }
    }
}

fn parse_ttl(text: &str) -> Result<Duration, Problem> {
    match humantime::parse_duration(text) {
        Ok(ttl) if (Duration::from_secs(60)..=DAY * 365).contains(&ttl) => Ok(ttl),
        _ => Err(Problem::usage(format!("`{text}` is not a `ttl`"), "Give one from `1m` to `365d`, such as `3d`.")),
    }
}

impl ReviewSettings {
    pub(super) fn apply(&mut self, rule: &raw::Review, expand: &dyn Fn(&String) -> String) -> Result<(), Problem> {
        if let Some(text) = &rule.ttl {
            self.ttl = parse_ttl(text)?;
        }
        if let Some(label) = &rule.label {
            self.label = Some(expand(label));
        }
        if let Some(max) = rule.max {
            self.max = max;
        }
        if let Some(role) = &rule.role {
            self.role = Some(expand(role));
        }
        if let Some(config) = &rule.config {
            self.config.add(&config.values, expand);
        }
        for (variable, entry) in rule.secrets.iter().flatten() {
            let secret = SecretRef::of(entry, expand);
            if secret.only.is_some() {
                let cause = format!("`{variable}` in `review.secrets` has `only`");
                return Err(Problem::usage(cause, "Remove it: review stacks are never previewed."));
            }
            self.secrets.insert(variable.clone(), secret);
        }
        Ok(())
    }
}

impl Settings {
    /// Those of the review stack that the pull request `number` gets of `template`, which has these settings.
    pub fn for_review(&self, template: &StackId, number: u64) -> Option<Self> {
        let review = self.review.as_ref()?;
        let mut settings = Self {
            template: Some(template.stack().to_owned()),
            review: None,
            create: false,
            deploy: DeployMode::Comment,
            branch: None,
            require: Vec::new(),
            allow: None,
            enforced: Enforced { require: Vec::new(), allow: Vec::new(), ..self.enforced.clone() },
            role: Roles { preview: None, up: review.role.clone() },
            drift: None,
            dispatch: Vec::new(),

            freeze: Vec::new(),
            // The others act on the template's own resources.
            hooks: Hooks { setup: self.hooks.setup.clone(), ..Hooks::default() },
            ..self.clone()
        };
        // They stay listed, so that a workflow's variable of that name is withheld too.
        for secret in settings.secrets.values_mut().filter(|secret| secret.only.is_some()) {
            secret.only = Some(Only::Preview);
        }
        settings.secrets.extend(review.secrets.clone());
        settings.config.add(&review.config, &|text| text.replace("{pull}", &number.to_string()));
        Some(settings)
    }

    /// The name of the stack whose file has the config of `stack`.
    pub fn config_stack<'a>(&'a self, stack: &'a StackId) -> &'a str {
        self.template.as_deref().unwrap_or(stack.stack())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, rules::examples::settings};

    #[test]
    fn a_review_stack_gets_nothing_that_only_the_templates_deploy_has() {
        let template = settings(
            "role: {up: deployer, preview: reader}, hooks: {setup: a, after_up: b}, dispatch: [acme/web], \
             secrets: {PHRASE: phrase, TOKEN: {name: real, only: up}, KEY: {name: real, only: up}}, \
             config: {size: 3, host: example.com}, review: {config: {host: 'pr-{pull}.{stack}'}, secrets: {KEY: toy}}",
        );
        let review = template.for_review(&"app/dev".parse().unwrap(), 7).unwrap();
        let given = review.secrets.values().filter(|secret| secret.only != Some(Only::Preview));
        assert_eq!(given.map(|secret| &secret.name).collect::<Vec<_>>(), ["toy", "phrase"]);
        assert_eq!(review.role, Roles::default());
        assert_eq!(review.hooks, Hooks { setup: Some("a".into()), ..Hooks::default() });
        assert_eq!(review.dispatch, []);
        assert_eq!(review.config.0.values().collect::<Vec<_>>(), ["pr-7.dev", "3"]);
    }

    #[test]
    fn a_wrong_rule_is_refused() {
        for (review, cause) in [
            ("{ttl: 3}", "`3` is not a `ttl`"),
            ("{secrets: {A: {name: a, only: up}}}", "`A` in `review.secrets` has `only`"),
            ("{secrets: {A: ../a}}", "`../a` is not a secret's name"),
            ("{lable: preview}", "lable"),
        ] {
            let problem = Config::parse("f", &format!("stacks: [{{match: '*', review: {review}}}]")).unwrap_err();
            assert!(problem.cause.contains(cause), "{problem}");
        }
    }
}
