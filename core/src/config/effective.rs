//! A stack's settings as people are shown them.

use serde_json::{Value, json};

use super::{Settings, StepSetting};
use crate::redact::{MASK, credentials_in};

/// Under the keys of `stackturn.yaml`, with the defaults filled in.
pub fn effective(settings: &Settings, project_backend: Option<&String>) -> Value {
    let step = |step: &StepSetting| match step {
        StepSetting::Detect => json!(true),
        StepSetting::Skip => json!(false),
        StepSetting::Shell(script) => json!(script),
    };
    let backend = settings.backend.as_ref().or(project_backend);
    let mut shown = json!(settings);
    if let Some(keys) = shown.as_object_mut() {
        keys.remove("no_deployments");
        keys.remove("no_base_preview");
        keys.remove("no_reader_previews");
        keys.remove("enforced");
    }
    shown["backend"] = json!(
        backend.map(|url| credentials_in(url).iter().fold(url.clone(), |url, password| url.replace(password, MASK)))
    );
    shown["deployments"] = json!(!settings.no_deployments);
    shown["preview_base"] = json!(!settings.no_base_preview);
    shown["preview_readers"] = json!(!settings.no_reader_previews);
    shown["follow"] = json!(settings.follow);
    // A person must be in each list.
    let lists = settings.allow_lists();
    if lists.len() > 1 {
        shown["allow"] = json!({"each_of": lists});
    }
    shown["drift"] = json!(settings.drift);
    if let Some(drift) = &settings.drift {
        shown["drift"]["every"] =
            json!(drift.every.map_or("never".into(), |every| humantime::format_duration(every).to_string()));
    }
    shown["secrets_provider"] = json!(settings.secrets_provider);
    shown["run_program"] = json!(settings.run_program);
    shown["rollback"] = json!(settings.rollback);
    if !settings.promote.is_unset() {
        shown["promote"]["soak"] = json!(humantime::format_duration(settings.promote.soak).to_string());
    }
    shown["tools"] = json!(settings.tools);
    shown["pool"] = json!(settings.pool.as_deref().unwrap_or("auto"));
    shown["install"] = step(&settings.install);
    shown["build"] = step(&settings.build);
    shown["timeout"] = json!(humantime::format_duration(settings.timeout()).to_string());
    shown
}
