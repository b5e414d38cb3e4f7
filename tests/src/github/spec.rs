//! GitHub's OpenAPI description. The stand-in may serve only routes, and send only fields, that are in it.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use serde_json::{Map, Value, json};

static SPEC: LazyLock<Value> = LazyLock::new(|| {
    let path =
        std::env::var("STACKTURN_GITHUB_OPENAPI").expect("GitHub's OpenAPI description is missing; run scripts/test");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
});

pub struct Schema {
    json: Value,
    validator: jsonschema::Validator,
}

/// Reads it now, so that no request has to wait for that.
pub fn load() {
    LazyLock::force(&SPEC);
}

/// With references put in place, and OpenAPI's `nullable` in JSON Schema's terms.
fn inline(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            if let Some(Value::String(reference)) = map.get("$ref") {
                return inline(SPEC.pointer(&reference[1..]).unwrap());
            }
            let is_annotation = |key: &str, value: &Value| {
                matches!(key, "example" | "examples" | "discriminator") || (key == "format" && value.is_string())
            };
            let kept = map.iter().filter(|(key, value)| !is_annotation(key, value));
            let mut inlined = Value::Object(kept.map(|(key, value)| (key.clone(), inline(value))).collect());
            // Under this name it guides `fill`, and the validator leaves it alone.
            if let Some(format @ Value::String(_)) = map.get("format") {
                inlined["x-format"] = format.clone();
            }
            if map.get("nullable") == Some(&true.into()) {
                json!({"anyOf": [{"type": "null"}, inlined]})
            } else {
                inlined
            }
        }
        Value::Array(items) => items.iter().map(inline).collect(),
        other => other.clone(),
    }
}

fn operation(route: &str) -> &'static Value {
    let (method, path) = route.split_once(' ').unwrap();
    let operation = &SPEC["paths"][path][method.to_lowercase()];
    assert!(operation.is_object(), "GitHub has no route {route}");
    operation
}

fn schema(route: &str, status: Option<u16>) -> Option<Arc<Schema>> {
    type Known = HashMap<(String, Option<u16>), Option<Arc<Schema>>>;
    static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
    let compile = || {
        let part = status
            .map_or(&operation(route)["requestBody"], |status| &operation(route)["responses"][status.to_string()]);
        assert!(status.is_none() || part.is_object(), "GitHub never answers {status:?} to {route}");
        let json = inline(part).pointer("/content/application~1json/schema")?.clone();
        Some(Arc::new(Schema { validator: jsonschema::draft4::new(&json).unwrap(), json }))
    };
    KNOWN
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
        .entry((route.to_owned(), status))
        .or_insert_with(compile)
        .clone()
}

fn has_field(schema: &Value, name: &str) -> bool {
    let mut choices = schema["oneOf"].as_array().into_iter().flatten();
    schema["properties"][name].is_object() || choices.any(|choice| has_field(choice, name))
}

/// What is wrong with a request, as GitHub's description has it.
pub fn check_request(route: &str, query: &HashMap<String, String>, body: &Value) -> Vec<String> {
    let parameters = inline(&operation(route)["parameters"]);
    let is_known =
        |name: &&String| parameters.as_array().into_iter().flatten().any(|parameter| parameter["name"] == **name);
    let mut problems: Vec<_> =
        query.keys().filter(|name| !is_known(name)).map(|name| format!("{route} takes no parameter {name}")).collect();
    if let Some(schema) = schema(route, None) {
        problems.extend(schema.validator.iter_errors(body).map(|error| format!("{route}: {error}")));
        let unknown = body.as_object().into_iter().flatten().filter(|(name, _)| !has_field(&schema.json, name));
        problems.extend(unknown.map(|(name, _)| format!("{route} takes no field {name}")));
    }
    problems
}

/// Adds the required fields that the stand-in has no view on, and checks the result.
pub fn complete_reply(route: &str, status: u16, body: Value) -> Result<Value, String> {
    let Some(schema) = schema(route, Some(status)) else { return Ok(body) };
    let full =
        fill(&schema.json, Some(body)).map_err(|field| format!("GitHub's reply to {route} has no field {field}"))?;
    schema.validator.validate(&full).map_err(|error| format!("the reply to {route} is not as GitHub's: {error}"))?;
    Ok(full)
}

fn fill(schema: &Value, given: Option<Value>) -> Result<Value, String> {
    if let Some(parts) = schema["allOf"].as_array() {
        let parts: Vec<_> = parts.iter().map(|part| part.pointer("/anyOf/1").unwrap_or(part)).collect();
        let properties: Map<_, _> =
            parts.iter().flat_map(|part| part["properties"].as_object().cloned().unwrap_or_default()).collect();
        let required: Vec<_> =
            parts.iter().flat_map(|part| part["required"].as_array().cloned().unwrap_or_default()).collect();
        return fill(&json!({"type": "object", "properties": properties, "required": required}), given);
    }
    if let Some(choices) = ["anyOf", "oneOf"].iter().find_map(|key| schema[key].as_array()) {
        let absent = given.as_ref().is_none_or(Value::is_null);
        let mut tries = choices
            .iter()
            .filter(|choice| absent || choice["type"] != "null")
            .map(|choice| fill(choice, given.clone()));
        return tries.clone().find(Result::is_ok).or(tries.next()).unwrap();
    }
    Ok(match (given, schema["type"].as_str()) {
        (Some(Value::Array(items)), _) => {
            items.into_iter().map(|item| fill(&schema["items"], Some(item))).collect::<Result<_, _>>()?
        }
        (given @ (None | Some(Value::Object(_))), Some("object")) if schema["properties"].is_object() => {
            let mut fields = Map::new();
            for (name, value) in given.iter().flat_map(|given| given.as_object().unwrap().clone()) {
                let field = schema["properties"]
                    .get(&name)
                    .or(schema.get("additionalProperties").filter(|extra| **extra != false))
                    .ok_or(&name)?;
                fields.insert(name, fill(field, Some(value))?);
            }
            for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                if !fields.contains_key(name) {
                    fields.insert(name.into(), fill(&schema["properties"][name], None)?);
                }
            }
            fields.into()
        }
        (Some(given), _) => given,
        (None, _) if schema["enum"].is_array() => schema["enum"][0].clone(),
        (None, Some("null")) => Value::Null,
        (None, Some("string")) if schema["x-format"] == "date-time" => "2020-01-01T00:00:00Z".into(),
        (None, Some("string")) if schema["x-format"] == "uri" => "https://example.com/".into(),
        (None, Some("string")) => "x".into(),
        (None, Some("integer" | "number")) => 1.into(),
        (None, Some("boolean")) => false.into(),
        (None, Some("array")) => json!([]),
        (None, _) => json!({}),
    })
}
