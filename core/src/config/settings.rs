//! What the rules come to for one stack.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    ConfigValues, PolicySettings, ReviewSettings, RollbackMode, RunProgram,
    delivery::PromoteSettings,
    identity::Identity,
    operator::Enforced,
    raw::{DeployMode, Hooks, Only, PreviewMode, Requirement, Roles, Rule, SecretEntry},
};
use crate::{
    Problem, RepoName, StackId, Timestamp,
    config::receiver::Receiver,
    freeze::Freeze,
    pattern,
    tools::{Range, Tool},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub create: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets_provider: Option<String>,
    pub org: Option<String>,
    pub backend: Option<String>,
    pub preview: PreviewMode,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_base_preview: bool,
    pub deploy: DeployMode,
    #[serde(skip_serializing_if = "PromoteSettings::is_unset")]
    pub promote: PromoteSettings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "RollbackMode::is_manual")]
    pub rollback: RollbackMode,
    pub branch: Option<String>,
    pub require: Vec<Requirement>,
    pub allow: Option<Vec<String>>,
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_reader_previews: bool,
    pub paths: Vec<String>,
    pub role: Roles,
    #[serde(skip_serializing_if = "Identity::is_empty")]
    pub identity: Identity,
    #[serde(skip_serializing_if = "Enforced::is_none")]
    pub enforced: Enforced,
    pub secrets: BTreeMap<String, SecretRef>,
    pub guard: Vec<String>,
    #[serde(skip_serializing_if = "RunProgram::is_auto")]
    pub run_program: RunProgram,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<DriftSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewSettings>,
    /// For a review stack: its template's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    #[serde(skip_serializing_if = "PolicySettings::is_empty")]
    pub policy: PolicySettings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub freeze: Vec<Freeze>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
    pub dispatch: Vec<RepoName>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_deployments: bool,
    /// `None` is `auto`.
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tools: BTreeMap<Tool, String>,
    pub install: StepSetting,
    pub build: StepSetting,
    pub hooks: Hooks,
    pub config: ConfigValues,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriftSettings {
    /// `None` is `never`.
    pub every: Option<Duration>,
    pub repair: bool,
    pub ignore: Vec<String>,
}

impl Default for DriftSettings {
    fn default() -> Self {
        Self { every: Some(DAY), repair: false, ignore: Vec::new() }
    }
}

/// As it is stored, where `only` may be null.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretRef {
    pub name: String,
    pub file: bool,
    pub only: Option<Only>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepSetting {
    #[default]
    Detect,
    Skip,
    Shell(String),
}

impl SecretRef {
    pub(super) fn of(entry: &SecretEntry, expand: &dyn Fn(&String) -> String) -> Self {
        match entry {
            SecretEntry::Name(name) => Self { name: expand(name), file: false, only: None },
            SecretEntry::Full(full) => Self { name: expand(&full.name), file: full.file, only: full.only },
        }
    }
}

impl StepSetting {
    fn read(text: String) -> Self {
        match text.to_lowercase().as_str() {
            "false" | "no" | "off" => Self::Skip,
            "true" | "yes" | "on" => Self::Detect,
            _ => Self::Shell(text),
        }
    }
}

/// The `lock:` block of a project file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockBlock {
    pub region: String,
    pub table: String,
    /// The row's id is the backend and qualified name, not the bare stack name.
    pub qualified: bool,
}

pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);

fn parse_period(text: &str) -> Result<Option<Duration>, Problem> {
    match humantime::parse_duration(text) {
        Ok(period) if (Duration::from_secs(60)..=DAY * 365).contains(&period) => Ok(Some(period)),
        _ if text.eq_ignore_ascii_case("never") => Ok(None),
        _ => Err(Problem::usage(
            format!("`{text}` is not a period for `drift`"),
            "Give one from `1m` to `365d`, such as `6h`, or `never`.",
        )),
    }
}

const LONGEST_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

fn parse_timeout(text: &str) -> Result<Duration, Problem> {
    match humantime::parse_duration(text) {
        Ok(timeout) if !timeout.is_zero() && timeout <= LONGEST_TIMEOUT => Ok(timeout),
        _ => {
            Err(Problem::usage(format!("`{text}` is not a timeout"), "Add a unit, as in `90m`, and stay within `7d`."))
        }
    }
}

/// Stack names hold no shell syntax, so they are safe to expand inside commands.
pub(super) fn expand(text: &str, id: &StackId) -> String {
    text.replace("{project}", id.project()).replace("{stack}", id.stack())
}

fn set<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

impl Settings {
    pub fn timeout(&self) -> Duration {
        // A run that an older Stackturn stored can have any timeout.
        self.timeout.unwrap_or(Duration::from_secs(2 * 3600)).min(LONGEST_TIMEOUT)
    }

    /// How often its drift is checked, if it has a schedule.
    pub fn drift_period(&self) -> Option<Duration> {
        self.drift.as_ref()?.every
    }

    pub fn ignored_drift(&self) -> &[String] {
        self.drift.as_ref().map_or(&[], |drift| &drift.ignore)
    }

    pub fn deploy_branch<'a>(&'a self, default_branch: &'a str) -> &'a str {
        self.branch.as_deref().unwrap_or(default_branch)
    }

    pub fn deploys_on_merge_into(&self, branch: &str, default_branch: &str) -> bool {
        self.deploy.on_merge() && self.deploy_branch(default_branch) == branch
    }

    /// Its own `allow`, and the operator's.
    pub fn allow_lists(&self) -> Vec<&Vec<String>> {
        let Some(own) = &self.allow else { return Vec::new() };
        [own].into_iter().chain(self.enforced.allow.iter().filter(|list| *list != own)).collect()
    }

    /// Whether a merge must pass `require` or `allow` before it deploys.
    pub fn is_gated(&self) -> bool {
        !self.require.is_empty() || self.allow.is_some()
    }

    /// Lays `rule` over these settings. It fails for a rule that `Config::parse` would refuse, or a glob that the
    /// stack's name makes too long.
    pub(super) fn apply(&mut self, rule: &Rule, id: &StackId) -> Result<(), Problem> {
        let expand = |text: &String| expand(text, id);
        let one = |text: &Option<String>| text.as_ref().map(expand);
        let many = |list: &Option<Vec<String>>| list.as_ref().map(|list| list.iter().map(expand).collect::<Vec<_>>());

        set(&mut self.create, rule.create);
        set(&mut self.secrets_provider, one(&rule.secrets_provider).map(Some));
        set(&mut self.org, one(&rule.org).map(Some));
        set(&mut self.backend, one(&rule.backend).map(Some));
        set(&mut self.preview, rule.preview);
        set(&mut self.no_base_preview, rule.preview_base.map(|wanted| !wanted));
        set(&mut self.deploy, rule.deploy);
        set(&mut self.tags, many(&rule.tags));
        set(&mut self.rollback, rule.rollback);
        set(&mut self.run_program, rule.run_program);
        set(&mut self.branch, one(&rule.branch).map(Some));
        set(&mut self.require, rule.require.clone());
        set(&mut self.allow, many(&rule.allow).map(Some));
        set(&mut self.after, many(&rule.after));
        set(&mut self.follow, rule.follow);
        set(&mut self.no_reader_previews, rule.preview_readers.map(|wanted| !wanted));
        set(&mut self.paths, many(&rule.paths));
        set(&mut self.guard, many(&rule.guard));
        set(&mut self.no_deployments, rule.deployments.map(|wanted| !wanted));
        set(&mut self.pool, one(&rule.pool).map(|pool| (pool != "auto").then_some(pool)));
        set(&mut self.install, one(&rule.install).map(StepSetting::read));
        set(&mut self.build, one(&rule.build).map(StepSetting::read));
        if let Some(config) = &rule.config {
            self.config.add(&config.values, &expand);
        }
        self.tools.extend(rule.tools.clone().unwrap_or_default());
        self.env.extend(rule.env.iter().flatten().map(|(name, value)| (expand(name), expand(value))));
        if let Some(role) = &rule.role {
            set(&mut self.role.preview, one(&role.preview).map(Some));
            set(&mut self.role.up, one(&role.up).map(Some));
        }
        if let Some(identity) = &rule.identity {
            self.identity.apply(identity, &expand)?;
        }
        if let Some(hooks) = &rule.hooks {
            set(&mut self.hooks.setup, one(&hooks.setup).map(Some));
            set(&mut self.hooks.before_up, one(&hooks.before_up).map(Some));
            set(&mut self.hooks.after_up, one(&hooks.after_up).map(Some));
            set(&mut self.hooks.on_failure, one(&hooks.on_failure).map(Some));
            set(&mut self.hooks.verify, one(&hooks.verify).map(Some));
        }
        if let Some(wanted) = &rule.promote {
            self.promote.apply(wanted, id, &expand)?;
        }
        for glob in &self.tags {
            pattern::Pattern::resource(glob)?;
        }
        if let Some(wanted) = &rule.drift {
            let drift = self.drift.get_or_insert_default();
            set(&mut drift.every, wanted.every.as_deref().map(parse_period).transpose()?);
            set(&mut drift.repair, wanted.repair);
            set(&mut drift.ignore, many(&wanted.ignore));
        }
        if let Some(wanted) = &rule.review {
            self.review.get_or_insert_default().apply(wanted, &expand)?;
        }
        if let Some(wanted) = &rule.policy {
            self.policy.apply(wanted, &expand)?;
        }
        if let Some(windows) = &rule.freeze {
            self.freeze.clear();
            for window in windows {
                let from = window.from.as_deref().map(Timestamp::read).transpose()?;
                let until = window.until.as_deref().map(Timestamp::read).transpose()?;
                self.freeze.push(Freeze::new(from, until, &window.reason, many(&window.except).unwrap_or_default())?);
            }
        }
        if let Some(receivers) = &rule.notify {
            self.notify.clear();
            for receiver in receivers {
                self.notify.push(Receiver { to: expand(&receiver.to), sign: one(&receiver.sign), ..receiver.clone() });
            }
        }
        for (variable, entry) in rule.secrets.iter().flatten() {
            self.secrets.insert(variable.clone(), SecretRef::of(entry, &expand));
        }
        if let Some(repos) = many(&rule.dispatch) {
            self.dispatch = repos.iter().map(|repo| repo.parse()).collect::<Result<_, _>>()?;
        }
        if let Some(text) = &rule.timeout {
            self.timeout = Some(parse_timeout(text)?);
        }
        // `{project}` and `{stack}` may have made one longer.
        for glob in self.after.iter().chain(&self.paths).chain(&self.guard).chain(self.ignored_drift()) {
            pattern::check_limits(glob)?;
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), Problem> {
        for (tool, version) in &self.tools {
            if Range::parse(version).is_none() {
                let hint = "Give a version such as `22` or `3.12.1`, or a range such as `>=20`.";
                return Err(Problem::usage(format!("`{version}` is not a version of {tool}"), hint));
            }
        }
        let secrets = || self.secrets.iter().chain(self.review.iter().flat_map(|review| &review.secrets));
        for name in self.env.keys().chain(secrets().map(|(variable, _)| variable)) {
            if name.is_empty() || name.contains(['=', '\0', '/', ' ']) {
                return Err(Problem::usage(format!("`{name}` is not a variable name"), "Use letters, digits and `_`."));
            }
        }
        for receiver in &self.notify {
            receiver.check()?;
        }
        for (_, SecretRef { name, .. }) in secrets() {
            if StackId::new("secret", name).is_err() {
                let hint = "Use letters, digits, `-`, `_` and `.`.";
                return Err(Problem::usage(format!("`{name}` is not a secret's name"), hint));
            }
        }
        if let Some(url) = self.backend.as_ref().and_then(|backend| url::Url::parse(backend).ok())
            && url.password().is_some()
        {
            let hint = "Pass the password as a variable under `secrets`, such as `PGPASSWORD`.";
            return Err(Problem::usage("`backend` holds a password, which would be stored with each run", hint));
        }
        Ok(())
    }
}
