//! What a stack's state says of the stacks that it reads, of its outputs and of its resources. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    StackId, Timestamp,
    changes::kind_and_name,
    digest,
    events::values::{holds_secret, simplify, stack_outputs},
    redact::Redactor,
    text::{clip, one_line},
};

/// These keep a stack's record and each part of its index below DynamoDB's item limit.
const MAX_OUTPUTS: usize = 1000;
const MAX_NAME: usize = 200;
const MAX_ID: usize = 600;

/// A stack, wherever its code is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub id: StackId,
    /// A digest of its backend and its organisation there.
    pub home: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// `None` for a stack that the backend lacks.
    pub address: Option<Address>,
    pub reads: BTreeSet<Address>,
    /// A digest of each output, in which a secret counts only as that.
    pub outputs: BTreeMap<String, String>,
    pub has_secret_outputs: bool,
    pub resources: Vec<Resource>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Resource {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    /// Null for a component, and where the id may hold a secret.
    pub id: Option<String>,
    /// When Pulumi last changed it. Null if the state does not say.
    pub changed: Option<Timestamp>,
}

impl Address {
    pub fn new(backend: &str, organisation: &str, id: StackId) -> Self {
        let (place, query) = backend.split_once('?').unwrap_or((backend, ""));
        let (scheme, rest) = place.split_once("://").unwrap_or_default();
        // Other options, and a login, only say how to reach the same place.
        let mut parts = vec![scheme, rest.rsplit('@').next().unwrap_or(rest).trim_end_matches('/')];
        for name in ["endpoint=", "storage_account="] {
            parts.extend(query.split('&').find(|option| option.starts_with(name)));
        }
        let organisation = organisation.to_lowercase();
        parts.push(&organisation);
        Self { id, home: digest(parts)[..16].to_owned() }
    }
}

fn has_text(value: &Value, text: &str) -> bool {
    match value {
        Value::String(own) => own.contains(text),
        Value::Array(items) => items.iter().any(|item| has_text(item, text)),
        Value::Object(map) => map.iter().any(|(key, item)| key != "id" && has_text(item, text)),
        _ => false,
    }
}

/// Pulumi keeps an id in the clear even where it is made of a secret. So that of a resource with a secret counts only
/// if another of its properties has it in the clear too.
fn public_id(resource: &Value, redactor: &Redactor) -> Option<String> {
    let id = resource["id"].as_str().filter(|id| !id.is_empty() && id.len() <= MAX_ID && redactor.text(id) == *id)?;
    let mut properties = Value::Array(vec![resource["inputs"].clone(), resource["outputs"].clone()]);
    simplify(&mut properties);
    (!holds_secret(&properties) || has_text(&properties, id)).then(|| id.to_owned())
}

impl Outline {
    /// `state` is what `pulumi stack export` prints.
    pub fn of(state: &Value, id: &StackId, backend: &str, organisation: &str, redactor: &Redactor) -> Self {
        let mut outline = Self { address: Some(Address::new(backend, organisation, id.clone())), ..Self::default() };
        for (name, value) in stack_outputs(state).as_object().into_iter().flatten().take(MAX_OUTPUTS) {
            outline.has_secret_outputs |= holds_secret(value);
            let mut value = value.clone();
            redactor.value(&mut value);
            outline.outputs.insert(clip(&redactor.text(name), MAX_NAME), digest([value.to_string()])[..12].to_owned());
        }
        for resource in state["deployment"]["resources"].as_array().into_iter().flatten() {
            let urn = redactor.urn(resource["urn"].as_str().unwrap_or_default());
            let (kind, name) = kind_and_name(&urn);
            if kind == "pulumi:pulumi:StackReference" {
                let name = resource["id"].as_str().unwrap_or_default();
                let organisation = name.split_once('/').map_or(organisation, |(named, _)| named);
                outline.reads.extend(id.referenced(name).map(|read| Address::new(backend, organisation, read)));
            }
            let is_pulumis = kind.starts_with("pulumi:pulumi:") || kind.starts_with("pulumi:providers:");
            if !is_pulumis && resource["external"] != true {
                outline.resources.push(Resource {
                    kind: clip(kind, MAX_NAME),
                    name: one_line(&clip(name, MAX_NAME)),
                    id: public_id(resource, redactor),
                    changed: resource["modified"].as_str().and_then(Timestamp::parse),
                });
            }
        }
        outline
    }

    /// The names of those of the `earlier` outputs that have changed or gone.
    pub fn changed_outputs(&self, earlier: &BTreeMap<String, String>) -> BTreeSet<String> {
        let changed = earlier.iter().filter(|(name, mark)| self.outputs.get(*name) != Some(mark));
        changed.map(|(name, _)| name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_backend_is_the_same_however_it_is_reached() {
        let home = |backend| Address::new(backend, "organization", "net/dev".parse().unwrap()).home;
        assert_eq!(home("s3://state/prod/"), home("s3://state/prod?region=eu-west-1&awssdk=v2"));
        assert_eq!(home("postgres://a:one@db/state"), home("postgres://b:two@db/state"));
        assert_ne!(home("s3://state/prod"), home("s3://state/dev"));
        assert_ne!(home("azblob://state?storage_account=a"), home("azblob://state?storage_account=b"));
    }

    #[test]
    fn an_id_that_may_be_a_secret_is_left_out() {
        let secret =
            json!({"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "ciphertext": "v1"});
        let resource = |id, outputs| json!({"urn": "urn:pulumi:dev::app::a:b:C::one", "id": id, "outputs": outputs});
        let state = json!({"deployment": {"resources": [
            resource("bucket-1", json!({})),
            resource("db-1", json!({"password": secret, "arn": "arn:db-1"})),
            resource("hunter2", json!({"result": secret, "id": "hunter2"})),
            resource("user-the-token", json!({})),
            {"urn": "urn:pulumi:dev::app::pulumi:pulumi:StackReference::net", "id": "acme/net/dev", "external": true},
        ]}});
        let mut redactor = Redactor::default();
        redactor.add("the-token");
        let outline = Outline::of(&state, &"app/dev".parse().unwrap(), "s3://state", "other", &redactor);
        let ids: Vec<_> = outline.resources.iter().map(|resource| resource.id.as_deref()).collect();
        assert_eq!(ids, [Some("bucket-1"), Some("db-1"), None, None]);
        assert_eq!(outline.reads, [Address::new("s3://state", "Acme", "net/dev".parse().unwrap())].into());
    }
}
