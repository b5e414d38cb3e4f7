//! `identity`: whom a run signs in to with a short-lived token, in place of a stored key.

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;

use crate::Problem;

/// What a run may do, as its token says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Anything that changes no state. Its code may be unreviewed.
    Preview,
    /// The deploy or the teardown of a review stack. Its code is unreviewed.
    Review,
    Change,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Preview, Self::Review, Self::Change];

    pub fn name(self) -> &'static str {
        match self {
            Self::Preview => "preview",
            Self::Review => "review",
            Self::Change => "change",
        }
    }
}

/// One value for all runs, or one for each kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Staged<T> {
    All(T),
    Each { preview: Option<T>, review: Option<T>, up: Option<T> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stages<T> {
    preview: Option<T>,
    review: Option<T>,
    up: Option<T>,
}

// Written out because serde's untagged enums swallow the inner error, and with it the unknown key.
impl<'de, T: DeserializeOwned> Deserialize<'de> for Staged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if ["preview", "review", "up"].iter().all(|key| value.get(key).is_none()) {
            return T::deserialize(value).map(Self::All).map_err(D::Error::custom);
        }
        let Stages { preview, review, up } = Stages::deserialize(value).map_err(D::Error::custom)?;
        Ok(Self::Each { preview, review, up })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Identity {
    pub aws: Option<Staged<Aws>>,
    pub gcp: Option<Staged<Gcp>>,
    pub azure: Option<Staged<Azure>>,
    pub vault: Option<Staged<Vault>>,
    pub pulumi: Option<Staged<PulumiCloud>>,
    /// For a bare token, in the file `$STACKTURN_OIDC_TOKEN_FILE`.
    pub audience: Option<Staged<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    pub role: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gcp {
    /// `projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/PROVIDER`.
    pub provider: String,
    pub service_account: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Azure {
    pub client_id: String,
    pub tenant_id: String,
    pub subscription_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Vault {
    pub address: String,
    pub role: String,
    /// Where the JWT method is mounted. Default: `jwt`.
    pub mount: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PulumiCloud {
    pub org: String,
    /// Default: the organisation's own token.
    pub team: Option<String>,
}

/// One place that a run signs in to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Provider {
    Aws(Aws),
    Gcp(Gcp),
    Azure(Azure),
    Vault(Vault),
    Pulumi(PulumiCloud),
    Audience(String),
}

fn at<T: Clone>(staged: Option<&Staged<T>>, stage: Stage) -> Option<T> {
    match (staged?, stage) {
        (Staged::All(all), _) => Some(all.clone()),
        (Staged::Each { preview, .. }, Stage::Preview) => preview.clone(),
        (Staged::Each { review, .. }, Stage::Review) => review.clone(),
        (Staged::Each { up, .. }, Stage::Change) => up.clone(),
    }
}

fn expand_texts(value: &mut Value, expand: &dyn Fn(&String) -> String) {
    match value {
        Value::String(text) => *text = expand(text),
        Value::Object(map) => {
            for item in map.values_mut() {
                expand_texts(item, expand);
            }
        }
        _ => {}
    }
}

impl Identity {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn providers(&self, stage: Stage) -> Vec<Provider> {
        let all = [
            at(self.aws.as_ref(), stage).map(Provider::Aws),
            at(self.gcp.as_ref(), stage).map(Provider::Gcp),
            at(self.azure.as_ref(), stage).map(Provider::Azure),
            at(self.vault.as_ref(), stage).map(Provider::Vault),
            at(self.pulumi.as_ref(), stage).map(Provider::Pulumi),
            at(self.audience.as_ref(), stage).map(Provider::Audience),
        ];
        all.into_iter().flatten().collect()
    }

    /// Takes each provider that `rule` has.
    pub(super) fn apply(&mut self, rule: &Self, expand: &dyn Fn(&String) -> String) -> Result<(), Problem> {
        let mut merged = serde_json::json!(self);
        for (key, value) in
            serde_json::json!(rule).as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            merged[key] = value.clone();
            expand_texts(&mut merged[key], expand);
        }
        *self = serde_json::from_value(merged).expect("only its texts have changed");
        for provider in Stage::ALL.into_iter().flat_map(|stage| self.providers(stage)) {
            if let Provider::Vault(vault) = provider
                && !url::Url::parse(&vault.address)
                    .is_ok_and(|url| url.scheme().starts_with("http") && url.password().is_none())
            {
                return Err(Problem::usage(
                    "`identity.vault.address` is not an address",
                    "Write `https://HOST:PORT`, with no password.",
                ));
            }
        }
        Ok(())
    }
}

impl Provider {
    pub fn key(&self) -> &'static str {
        match self {
            Self::Aws(_) => "aws",
            Self::Gcp(_) => "gcp",
            Self::Azure(_) => "azure",
            Self::Vault(_) => "vault",
            Self::Pulumi(_) => "pulumi",
            Self::Audience(_) => "audience",
        }
    }

    pub fn audience(&self) -> String {
        match self {
            Self::Aws(_) => "sts.amazonaws.com".into(),
            Self::Gcp(gcp) => {
                format!("//iam.googleapis.com/{}", gcp.provider.trim_start_matches("//iam.googleapis.com/"))
            }
            Self::Azure(_) => "api://AzureADTokenExchange".into(),
            // So that one Vault cannot use it at another.
            Self::Vault(vault) => vault.address.trim_end_matches('/').to_owned(),
            Self::Pulumi(cloud) => format!("urn:pulumi:org:{}", cloud.org),
            Self::Audience(audience) => audience.clone(),
        }
    }

    /// Those that the operator's [`Limits`] must list.
    pub(super) fn limited_values(&self) -> Vec<&String> {
        match self {
            Self::Aws(aws) => vec![&aws.role],
            Self::Gcp(gcp) => [&gcp.provider].into_iter().chain(&gcp.service_account).collect(),
            Self::Azure(azure) => vec![&azure.client_id],
            Self::Vault(vault) => vec![&vault.address, &vault.role],
            Self::Pulumi(cloud) => vec![&cloud.org],
            Self::Audience(audience) => vec![audience],
        }
    }
}

/// Globs of the values that a repository may name. A provider with none may not be used.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limits {
    aws: Vec<String>,
    gcp: Vec<String>,
    azure: Vec<String>,
    vault: Vec<String>,
    pulumi: Vec<String>,
    audience: Vec<String>,
}

impl Limits {
    pub fn of(&self, provider: &Provider) -> &[String] {
        match provider {
            Provider::Aws(_) => &self.aws,
            Provider::Gcp(_) => &self.gcp,
            Provider::Azure(_) => &self.azure,
            Provider::Vault(_) => &self.vault,
            Provider::Pulumi(_) => &self.pulumi,
            Provider::Audience(_) => &self.audience,
        }
    }
}
