//! `stackturn.yaml` as it is written. The doc comments here become the JSON Schema and the reference page.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{
    ConfigValues,
    identity::Identity,
    lenient::{gate, gate_word, gate_words, number, switch, word},
};
use crate::{Problem, config::receiver::Receiver, tools::Tool, yaml::Written};

/// Stackturn's settings for one repository.
#[derive(Debug, Default, JsonSchema)]
#[schemars(title = "stackturn.yaml", deny_unknown_fields, extend("patternProperties" = {"^x-": true}))]
pub struct File {
    /// Globs of paths to leave out: projects there are not found, and changes there affect nothing.
    pub ignore: Option<Vec<String>>,
    /// When a pull request affects more stacks than this, previews wait for a command. Default: 50.
    pub max_previews: Option<usize>,
    /// Rules. Later ones override earlier ones: maps key by key, and everything else whole.
    pub stacks: Option<Vec<Rule>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Declares the stack `project/stack`, and applies the rule to it. A bare name will do where `dir` is given or
    /// the repository has one project.
    pub stack: Option<String>,
    /// Applies the rule to every stack whose `project/stack` matches this glob. `*` matches anything but `/`.
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    /// Only the project in this folder.
    pub dir: Option<String>,
    /// Create the stack when the backend lacks it, and run it even with no stack file. Default: false.
    #[serde(default, deserialize_with = "switch")]
    pub create: Option<bool>,
    /// How a stack that `create` makes encrypts its secrets, such as `awskms://alias/pulumi`. Default: the stack
    /// file's `secretsprovider`, then the backend's own.
    pub secrets_provider: Option<String>,
    /// The Pulumi Cloud organisation. `create` needs it there.
    pub org: Option<String>,
    /// The state backend's URL. Default: `backend.url` of the project file, then the worker's `PULUMI_BACKEND_URL`.
    pub backend: Option<String>,
    /// When to preview: `auto` (default), `comment` or `never`.
    #[serde(default, deserialize_with = "word")]
    pub preview: Option<PreviewMode>,
    /// `false` never previews a pull request's base to find the changes that were already pending. Default: `true`.
    #[serde(default, deserialize_with = "switch")]
    pub preview_base: Option<bool>,
    /// What deploys: `comment` (default), `merge`, `both`, `promote`, `tag` or `never`.
    #[serde(default, deserialize_with = "gate_word")]
    pub deploy: Option<DeployMode>,
    /// For `deploy: promote`: the stacks on which a commit must be verified first, as `{from, soak, auto}`.
    #[serde(default, deserialize_with = "gate")]
    pub promote: Option<Promote>,
    /// For `deploy: tag`: globs of the tags that deploy. One that starts with `!` leaves tags out.
    #[serde(default, deserialize_with = "gate")]
    pub tags: Option<Vec<String>>,
    /// `auto` goes back to the last verified deploy when `hooks.verify` fails. Default: `manual`.
    #[serde(default, deserialize_with = "word")]
    pub rollback: Option<RollbackMode>,
    /// The branch that deploys on merge (default: the default branch). Once set, it is also the only base from
    /// which a pull request may deploy, and the only ref that `submit` may deploy.
    #[serde(default, deserialize_with = "gate")]
    pub branch: Option<String>,
    /// Gates for state changes, merge deploys included: `approved`, `checks`. Write `[]` for none.
    #[serde(default, deserialize_with = "gate_words")]
    pub require: Option<Vec<Requirement>>,
    /// Who may change state, or merge or approve what deploys: logins and `@org/team`. They need write access too. Default: all writers.
    #[serde(default, deserialize_with = "gate")]
    pub allow: Option<Vec<String>>,
    /// Stacks (globs) that deploy first, besides those found from StackReferences.
    pub after: Option<Vec<String>>,
    /// Deploy its deployed commit again when an output that it reads changes. Default: false, which only marks it stale.
    #[serde(default, deserialize_with = "switch")]
    pub follow: Option<bool>,
    /// `false` previews none of the stacks that read this one. Default: `true`.
    #[serde(default, deserialize_with = "switch")]
    pub preview_readers: Option<bool>,
    /// Globs, from the repository's root, of more files that affect the stack.
    pub paths: Option<Vec<String>>,
    /// AWS roles to assume: `preview` for previews, `up` for state changes.
    pub role: Option<Roles>,
    /// Where to sign in with a short-lived token: `aws`, `gcp`, `azure`, `vault`, `pulumi` or a bare `audience`. Each may be
    /// `{preview, review, up}`.
    pub identity: Option<Identity>,
    /// Variables filled from secrets: a secret's name, or `{name, file, only}`.
    pub secrets: Option<BTreeMap<String, SecretEntry>>,
    /// Resource types (globs) to guard, besides the built-in list.
    #[serde(default, deserialize_with = "gate")]
    pub guard: Option<Vec<String>>,
    /// Whether drift checks, refreshes and destroys run the program, to give providers fresh credentials. `auto` (default)
    /// does so where the state alone fails. Or `true` or `false`.
    #[schemars(with = "Option<Scalar>")]
    #[serde(default, deserialize_with = "word")]
    pub run_program: Option<RunProgram>,
    /// Checks the real resources against the state on a schedule: `{every, repair, ignore}`.
    pub drift: Option<Drift>,
    /// Makes the stack a template, of which each pull request gets a copy: `{ttl, label, max, config, role, secrets}`.
    pub review: Option<Review>,
    /// Pulumi policy packs, which are read from the default branch, and who may accept their findings:
    /// `{packs, approvers}`.
    #[serde(default, deserialize_with = "gate")]
    pub policy: Option<Policy>,
    /// Times in which the stack's state may not change, each as `{from, until, reason, except}`. Write `[]` for none.
    #[serde(default, deserialize_with = "gate")]
    pub freeze: Option<Vec<Freeze>>,
    /// Who is told of deploys, failures, holds and drift, each as `{to, format, on, sign}`.
    pub notify: Option<Vec<Receiver>>,
    /// Repositories that get a `repository_dispatch` after each successful deploy.
    pub dispatch: Option<Vec<String>>,
    /// `false` records no GitHub Deployments for the stack. Default: `true`.
    #[serde(default, deserialize_with = "switch")]
    pub deployments: Option<bool>,
    /// The worker pool. Default: `auto`.
    pub pool: Option<String>,
    /// Versions that the stack must run with, such as `{node: 22}`, of `pulumi`, `node`, `npm`, `pnpm`, `yarn`, `bun`,
    /// `python`, `go`, `dotnet` and `java`. Default: the usual version files.
    #[schemars(with = "Option<BTreeMap<Tool, Scalar>>")]
    pub tools: Option<BTreeMap<Tool, String>>,
    /// A shell command that installs dependencies, or `false`. Default: from the nearest lock file.
    #[schemars(with = "Option<Scalar>")]
    pub install: Option<String>,
    /// A shell command that builds the program, or `false`. Default: detected.
    #[schemars(with = "Option<Scalar>")]
    pub build: Option<String>,
    /// Shell commands: `setup` runs first, `before_up`, `after_up` and `verify` under the lock, and `on_failure` after a
    /// state change that has failed or was interrupted.
    pub hooks: Option<Hooks>,
    /// Pulumi config values, set on a copy of the stack file. A key can be a path, as in `db.name`, and a value a map or a list.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub config: Option<WrittenConfig>,
    /// Variables for the hooks, the build and Pulumi.
    #[schemars(with = "Option<BTreeMap<String, Scalar>>")]
    pub env: Option<BTreeMap<String, String>>,
    /// How long one attempt may take, such as `90m`, up to `7d`. Default: `2h`.
    pub timeout: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct WrittenConfig {
    written: BTreeMap<String, Written>,
    /// Empty until [`Self::read`] has been called.
    #[serde(skip)]
    pub values: ConfigValues,
}

impl WrittenConfig {
    /// `source` is the file's text.
    pub fn read(&mut self, source: &str) -> Result<(), Problem> {
        for (key, written) in std::mem::take(&mut self.written) {
            self.values.insert(&key, written.value(source))?;
        }
        Ok(())
    }
}

/// Read as the text that was written, so `1.10` stays `1.10`.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes a shape to the schema")]
enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PreviewMode {
    #[default]
    Auto,
    Comment,
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeployMode {
    #[default]
    Comment,
    Merge,
    Both,
    Promote,
    Tag,
    Never,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RollbackMode {
    #[default]
    Manual,
    Auto,
}

impl RollbackMode {
    pub fn is_manual(&self) -> bool {
        *self == Self::Manual
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Promote {
    /// Stacks or globs. A bare name is a stack of the same project.
    #[serde(default, deserialize_with = "gate")]
    pub from: Option<Vec<String>>,
    /// How long a commit must have stayed verified on each of them, such as `30m`. Default: no time.
    #[serde(default, deserialize_with = "gate")]
    pub soak: Option<String>,
    /// Promote without being asked. Default: false.
    #[serde(default, deserialize_with = "switch")]
    pub auto: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RunProgram {
    #[default]
    #[serde(rename = "auto")]
    Auto,
    #[serde(rename = "true", alias = "yes", alias = "on")]
    Always,
    #[serde(rename = "false", alias = "no", alias = "off")]
    Never,
}

impl RunProgram {
    pub fn is_auto(&self) -> bool {
        *self == Self::Auto
    }
}

impl From<bool> for RunProgram {
    fn from(is_wanted: bool) -> Self {
        if is_wanted { Self::Always } else { Self::Never }
    }
}

impl DeployMode {
    pub fn on_merge(self) -> bool {
        matches!(self, Self::Merge | Self::Both)
    }

    /// Whether it takes commits of its branch some time after their merge.
    pub fn is_promoted(self) -> bool {
        matches!(self, Self::Promote | Self::Tag)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Comment => "comment",
            Self::Merge => "merge",
            Self::Both => "both",
            Self::Promote => "promote",
            Self::Tag => "tag",
            Self::Never => "never",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Requirement {
    Approved,
    Checks,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Roles {
    pub preview: Option<String>,
    pub up: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hooks {
    pub setup: Option<String>,
    pub before_up: Option<String>,
    pub after_up: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<String>,
    /// Checks a deploy. The stack's outputs are in the JSON file `$STACKTURN_OUTPUTS`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drift {
    /// How often the server checks, from `1m` to `365d`, or `never`. Default: `24h`.
    pub every: Option<String>,
    /// Put drifted resources back without being asked. Default: false.
    #[serde(default, deserialize_with = "switch")]
    pub repair: Option<bool>,
    /// Globs over `TYPE` or `TYPE::NAME` of resources whose drift does not count.
    pub ignore: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Review {
    /// How long a review stack lives after its last deploy, from `1m` to `365d`. Default: `7d`.
    pub ttl: Option<String>,
    /// Only pull requests with this label get one.
    #[serde(default, deserialize_with = "gate")]
    pub label: Option<String>,
    /// How many of this template's review stacks may exist at once. Default: 20.
    #[serde(default, deserialize_with = "number")]
    pub max: Option<usize>,
    /// Pulumi config values, on top of the template's. `{pull}` is the pull request's number.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub config: Option<WrittenConfig>,
    /// The AWS role that deploys and destroys review stacks. They never get the template's.
    pub role: Option<String>,
    /// Variables filled from secrets, besides the template's that have no `only`.
    pub secrets: Option<BTreeMap<String, SecretEntry>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// Each is a folder, from the repository's root, or `{path, config, repo, ref}`.
    #[serde(default, deserialize_with = "gate")]
    pub packs: Option<Vec<PackEntry>>,
    /// Who may accept a mandatory finding: logins and `@org/team`. Default: no one.
    pub approvers: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a pack is a folder, or {path, config, repo, ref}")]
pub enum PackEntry {
    Path(String),
    Full {
        path: String,
        /// A JSON file, from the repository's root, as `--policy-pack-config` takes it.
        config: Option<String>,
        /// Another repository that has the pack and its config: `owner/name`, or a URL.
        repo: Option<String>,
        /// The branch, tag or commit of `repo`.
        #[serde(rename = "ref")]
        reference: Option<String>,
    },
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Freeze {
    /// A date or a time, such as `2026-12-20` or `2027-01-04T09:00+01:00`. With no zone it is UTC. Default: now.
    pub from: Option<String>,
    /// The moment at which it ends. A date means that day's first moment. Default: never.
    pub until: Option<String>,
    pub reason: String,
    /// Who may change the stack anyway: logins and `@org/team`.
    pub except: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    pub name: String,
    /// Put the secret in a file, and its path in the variable.
    #[serde(default)]
    pub file: bool,
    /// Give it only to previews, or only to state changes.
    #[serde(default, deserialize_with = "gate_word")]
    pub only: Option<Only>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Only {
    Preview,
    Up,
}

#[derive(Debug, Clone, JsonSchema)]
#[serde(untagged)]
pub enum SecretEntry {
    Name(String),
    Full(SecretRef),
}

// Written out because serde's untagged enums swallow the inner error, and with it the unknown key.
impl<'de> Deserialize<'de> for SecretEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = SecretEntry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a secret's name (in quotes, if it looks like a number) or {name, file, only}")
            }

            fn visit_str<E>(self, name: &str) -> Result<SecretEntry, E> {
                Ok(SecretEntry::Name(name.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<SecretEntry, A::Error> {
                SecretRef::deserialize(de::value::MapAccessDeserializer::new(map)).map(SecretEntry::Full)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
