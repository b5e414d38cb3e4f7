//! The values that a preview showed, against those of a fresh one. Both come from reports, which hold no secret, so
//! a secret's value is never compared.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    changes::UNKNOWN,
    changes::{Change, kind_and_name, mark},
    text::clip,
};

/// By a mark of the resource and the path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Values(BTreeMap<String, Value>);

impl Values {
    pub fn of(changes: &[Change]) -> Self {
        let mut values = BTreeMap::new();
        for change in changes {
            for property in &change.properties {
                values.insert(mark(&[&change.urn, &property.path]), property.new.clone().unwrap_or_default());
            }
        }
        Self(values)
    }

    /// A phrase for each value in `fresh` that is not the one that was shown.
    pub fn differences(&self, fresh: &[Change]) -> Vec<String> {
        let mut differences = Vec::new();
        for change in fresh {
            for property in &change.properties {
                let Some(shown) = self.0.get(&mark(&[&change.urn, &property.path])) else { continue };
                let now = property.new.as_ref().unwrap_or(&Value::Null);
                if !agrees(shown, now) {
                    let name = kind_and_name(&change.urn).1;
                    differences.push(format!(
                        "`{}` of `{name}` was {} and is now {}",
                        property.path,
                        brief(shown),
                        brief(now)
                    ));
                }
            }
        }
        differences
    }
}

/// What was unknown when it was shown may have become anything.
fn agrees(shown: &Value, now: &Value) -> bool {
    match (shown, now) {
        (Value::Object(shown), Value::Object(now)) => {
            shown.len() == now.len()
                && shown.iter().all(|(key, value)| now.get(key).is_some_and(|now| agrees(value, now)))
        }
        (Value::Array(shown), Value::Array(now)) => {
            shown.len() == now.len() && shown.iter().zip(now).all(|(shown, now)| agrees(shown, now))
        }
        _ => shown == UNKNOWN || shown == now,
    }
}

pub(super) fn brief(value: &Value) -> String {
    format!("`{}`", clip(&value.to_string(), 100).replace('`', "'"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{changes::ChangeOp, rules::examples::change};

    #[test]
    fn known_values_must_match() {
        let cases = [
            (json!(1), json!(1), true),
            (json!(1), json!(2), false),
            (json!(UNKNOWN), json!({"a": 1}), true),
            (json!(1), json!(UNKNOWN), false),
            (json!({"a": [UNKNOWN, 1]}), json!({"a": [5, 1]}), true),
            (json!({"a": [UNKNOWN, 1]}), json!({"a": [5, 2]}), false),
            (json!({"a": 1}), json!({"a": 1, "b": 2}), false),
            (json!([1]), json!([1, 2]), false),
        ];
        for (shown, now, expected) in cases {
            let values = Values::of(&[change("a", ChangeOp::Update, shown.clone())]);
            let differences = values.differences(&[change("a", ChangeOp::Update, now.clone())]);
            assert_eq!(differences.is_empty(), expected, "{shown} and {now}");
        }
    }
}
