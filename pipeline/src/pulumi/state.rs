//! What a run needs to know of the state that `pulumi stack export` prints.

use std::collections::BTreeMap;

use serde_json::Value;
use stackturn_core::{
    digest,
    events::values::{holds_secret, stack_outputs},
    redact::Redactor,
    report::{PendingOperation, Tracked},
};

use super::list;
use crate::deploy::StateSummary;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn texts(values: &Value) -> impl Iterator<Item = &str> {
    values.as_array().into_iter().flatten().map(text)
}

fn tracked(resource: &Value, redactor: &Redactor) -> Tracked {
    let urns = |values: &Value| texts(values).map(|urn| redactor.urn(urn)).collect();
    let mut property_sources = BTreeMap::new();
    for (property, sources) in resource["propertyDependencies"].as_object().into_iter().flatten() {
        property_sources.insert(property.clone(), urns(sources));
    }
    // The reference is the provider's URN and its id.
    if let Some((provider, _)) = text(&resource["provider"]).rsplit_once("::") {
        property_sources.insert("provider".into(), vec![redactor.urn(provider)]);
    }
    let is_provider = text(&resource["type"]).starts_with("pulumi:providers:");
    let mut inputs = resource["inputs"].as_object().into_iter().flatten();
    let has_config = inputs.any(|(name, _)| !matches!(name.as_str(), "version" | "pluginDownloadURL" | "__internal"));
    Tracked {
        is_external: resource["external"] == true,
        is_abstract: resource["custom"] != true || is_provider,
        is_protected: resource["protect"] == true,
        is_retained: resource["retainOnDelete"] == true,
        is_imported: resource.get("importID").is_some(),
        ignore_changes: texts(&resource["ignoreChanges"]).map(str::to_owned).collect(),
        is_configured_provider: is_provider && has_config,
        has_hooks: resource.get("resourceHooks").is_some(),
        deleted_with: resource["deletedWith"].as_str().map(|urn| redactor.urn(urn)),
        replaced_with: urns(&resource["replaceWith"]),
        property_sources,
    }
}

pub(super) fn summary(state: &Value, redactor: &Redactor) -> StateSummary {
    let mut summary = StateSummary::default();
    for resource in list(state, "resources") {
        summary.resources.insert(redactor.urn(text(&resource["urn"])), tracked(resource, redactor));
        if resource["type"] == "pulumi:pulumi:StackReference" {
            summary.references.insert(text(&resource["id"]).to_owned());
        }
    }
    for operation in list(state, "pending_operations") {
        let urn = redactor.urn(text(&operation["resource"]["urn"]));
        summary.pending.push(PendingOperation { action: text(&operation["type"]).to_owned(), urn });
    }
    summary.has_secret_outputs = holds_secret(&stack_outputs(state));
    let parts = ["resources", "pending_operations"].map(|name| state["deployment"][name].to_string());
    summary.digest = Some(digest(parts)[..20].to_owned());
    summary
}
