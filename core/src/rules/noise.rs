//! What a refresh reports, less what no one would call drift.

use std::collections::BTreeMap;

use crate::{
    changes::{Change, kind_and_name},
    pattern::ResourcePatterns,
    property_path::{is_etag, parts},
    report::{Report, Tracked},
};

/// Turns a refresh's report into one of drift. `resources` is by URN.
pub fn remove(report: &mut Report, resources: &BTreeMap<String, Tracked>, ignore: &[String]) {
    let ignored = ResourcePatterns::new(ignore);
    let unknown = Tracked::default();
    report.is_drift = true;
    report.applied = false;
    report.output_changes.clear();
    report.changes.retain_mut(|change| {
        let (kind, name) = kind_and_name(&change.urn);
        let tracked = resources.get(&change.urn).unwrap_or(&unknown);
        let is_ignored = ignored.is_match(kind) || ignored.is_match(&format!("{kind}::{name}"));
        !is_ignored && !tracked.is_external && keep_properties(change, tracked)
    });
}

/// False if all that differed was noise.
fn keep_properties(change: &mut Change, tracked: &Tracked) -> bool {
    if change.properties.is_empty() {
        return true;
    }
    let is_ignored = |path: &str| tracked.ignore_changes.iter().any(|pattern| covers(pattern, path));
    change.properties.retain(|property| !is_etag(&property.path) && !is_ignored(&property.path));
    !change.properties.is_empty()
}

/// Whether an entry of `ignoreChanges` names the path, or something above it.
fn covers(pattern: &str, path: &str) -> bool {
    let pattern = parts(pattern);
    let path = parts(path);
    pattern.len() <= path.len() && pattern.iter().zip(path).all(|(wanted, part)| *wanted == "*" || *wanted == part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        changes::{ChangeOp, PropertyChange},
        rules::examples::change,
    };

    /// The paths that remain, or `None` if the resource has not drifted.
    fn remaining(paths: &[&str], tracked: Tracked, ignore: &[&str]) -> Option<String> {
        let mut drifted = change("web", ChangeOp::Update, 1.into());
        drifted.properties =
            paths.iter().map(|path| PropertyChange { path: (*path).into(), old: None, new: None }).collect();
        let resources = BTreeMap::from([(drifted.urn.clone(), tracked)]);
        let mut report = Report { changes: vec![drifted], ..Report::default() };
        remove(&mut report, &resources, &ignore.iter().map(|glob| (*glob).to_owned()).collect::<Vec<_>>());
        let properties = &report.changes.first()?.properties;
        Some(properties.iter().map(|property| property.path.as_str()).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_property_is_noise_if_it_is_an_etag_or_under_ignore_changes() {
        let cases: [(&[&str], &[&str], Option<&str>); 7] = [
            (&["size"], &[], Some("size")),
            (&[], &[], Some("")),
            (&["etag", "rules[0].eTag"], &[], None),
            (&["etag", "size", "etagPolicy"], &[], Some("size etagPolicy")),
            (&["tags.owner", r#"tags["a b"]"#, "tagsAll.owner"], &["tags"], Some("tagsAll.owner")),
            (&["rules[1].port", "rules[1].host"], &["rules[*].port"], Some("rules[1].host")),
            (&["tags"], &["tags.owner"], Some("tags")),
        ];
        for (paths, ignore_changes, expected) in cases {
            let ignore_changes = ignore_changes.iter().map(|path| (*path).to_owned()).collect();
            let tracked = Tracked { ignore_changes, ..Tracked::default() };
            assert_eq!(remaining(paths, tracked, &[]).as_deref(), expected, "{paths:?}");
        }
    }

    #[test]
    fn a_resource_is_noise_if_it_is_only_read_or_is_ignored() {
        assert_eq!(remaining(&["size"], Tracked { is_external: true, ..Tracked::default() }, &[]), None);
        for (glob, is_drift) in [("test:*", false), ("*::web", false), ("test:Disk::db", true), ("aws:*", true)] {
            assert_eq!(remaining(&["size"], Tracked::default(), &[glob]).is_some(), is_drift, "{glob}");
        }
    }
}
