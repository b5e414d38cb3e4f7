//! A provider plugin, as Pulumi would download it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Plugin {
    pub name: String,
    pub version: String,
    /// `None` is Pulumi's own.
    pub server: Option<String>,
}

impl Plugin {
    /// `None` unless the name and version are plain enough to name a folder.
    pub fn new(name: &str, version: &str, server: Option<&str>) -> Option<Self> {
        let version = version.trim_start_matches('v');
        let is_plain = |text: &str| {
            text.len() <= 100
                && text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
        };
        if !is_plain(name) || !is_plain(version) {
            return None;
        }
        let server = server.filter(|server| !server.is_empty()).map(str::to_owned);
        Some(Self { name: name.to_owned(), version: version.to_owned(), server })
    }

    /// The plugin behind a provider, from that resource in a stack's state or in an event.
    pub fn of_provider(resource: &Value) -> Option<Self> {
        let name = resource["type"].as_str()?.strip_prefix("pulumi:providers:")?;
        let inputs = &resource["inputs"];
        // Newer versions keep these apart. For a parameterized provider they name the plugin that runs it.
        let field = |key: &str| inputs["__internal"][key].as_str().or(inputs[key].as_str());
        let name = inputs["__internal"]["name"].as_str().unwrap_or(name);
        Self::new(name, field("version")?, field("pluginDownloadURL"))
    }

    /// Its name among Pulumi's installed plugins.
    pub fn folder(&self) -> String {
        format!("resource-{}-v{}", self.name, self.version)
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_provider_names_its_plugin() {
        let url = "https://example.com/plugins";
        let cases = [
            ("aws", json!({"version": "7.48.0"}), Plugin::new("aws", "7.48.0", None)),
            ("x", json!({"version": "1.0.0", "pluginDownloadURL": url}), Plugin::new("x", "1.0.0", Some(url))),
            (
                "x",
                json!({"version": "1.0.0", "__internal": {"pluginDownloadURL": url}}),
                Plugin::new("x", "1.0.0", Some(url)),
            ),
            (
                "x",
                json!({"version": "6.0.0", "__internal": {"name": "terraform-provider", "version": "1.1.0"}}),
                Plugin::new("terraform-provider", "1.1.0", None),
            ),
            ("pulumi-nodejs", json!({}), None),
            ("x", json!({"version": "../../etc"}), None),
            ("--file=x", json!({"version": "1.0.0"}), None),
        ];
        for (name, inputs, expected) in cases {
            let resource = json!({"type": format!("pulumi:providers:{name}"), "inputs": inputs});
            assert_eq!(Plugin::of_provider(&resource), expected, "{resource}");
        }
    }
}
