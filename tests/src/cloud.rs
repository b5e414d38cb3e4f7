//! A stand-in for Pulumi Cloud, with the routes that the CLI's own client calls.
//!
//! Like the service it lets previews run beside an update, refuses a second update, and never ends an update whose CLI
//! has died. Each stack has a key of its own. It has no optional capability, so the CLI sends whole checkpoints.

use base64::{Engine, prelude::BASE64_STANDARD};
use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::sandbox::Sandbox;

const TOKEN: &str = "pul-token-for-tests";
const LEASE: &str = "update-lease";
/// The token's user, who is also the default organisation.
pub const USER: &str = "robot";

#[derive(Default)]
pub struct Stack {
    pub deployment: Value,
    /// The update that has started and not ended.
    pub active: Option<usize>,
    pub previews: usize,
    version: usize,
    /// Newest first.
    history: Vec<Value>,
}

#[derive(Default)]
pub struct Service {
    /// By `org/project/stack`.
    pub stacks: BTreeMap<String, Stack>,
    /// For each update, whether it is only a preview.
    updates: Vec<bool>,
}

pub struct Cloud {
    service: Arc<Mutex<Service>>,
    _server: AbortOnDropHandle<()>,
}

type Reply = Result<Value, (StatusCode, &'static str)>;

const MISSING: (StatusCode, &str) = (StatusCode::NOT_FOUND, "Not Found");
const CONFLICT: (StatusCode, &str) = (StatusCode::CONFLICT, "Conflict: Another update is currently in progress.");

impl Cloud {
    /// Makes it the sandbox's backend.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let service = Arc::<Mutex<Service>>::default();
        let (url, server) = crate::serve(Router::new().fallback(answer).with_state(service.clone()));
        sandbox.set("PULUMI_BACKEND_URL", url).set("PULUMI_ACCESS_TOKEN", TOKEN);
        sandbox.env.remove("PULUMI_CONFIG_PASSPHRASE");
        Self { service, _server: server }
    }

    pub fn state(&self) -> MutexGuard<'_, Service> {
        self.service.lock().unwrap()
    }
}

async fn answer(
    State(service): State<Arc<Mutex<Service>>>,
    Query(query): Query<HashMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let mut text = body.to_vec();
    if headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        text.clear();
        flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut text).unwrap();
    }
    let body = serde_json::from_slice(&text).unwrap_or_default();
    let path: Vec<_> = uri.path().split('/').skip(2).collect();
    let known = [format!("token {TOKEN}"), format!("update-token {LEASE}")];
    let reply = if known.iter().any(|known| headers.get("authorization").is_some_and(|given| given == known)) {
        service.lock().unwrap().route(method.as_str(), &path, &query, &body)
    } else {
        Err((StatusCode::UNAUTHORIZED, "Unauthorized"))
    };
    match reply {
        Ok(reply) => (StatusCode::OK, Json(reply)),
        Err((status, message)) => (status, Json(json!({"code": status.as_u16(), "message": message}))),
    }
}

impl Service {
    fn route(&mut self, method: &str, path: &[&str], query: &HashMap<String, String>, body: &Value) -> Reply {
        match (method, path) {
            ("GET", ["user"]) => Ok(json!({"githubLogin": USER, "organizations": [{"githubLogin": "acme"}]})),
            ("GET", ["user", "stacks"]) => Ok(self.list(query)),
            ("POST", ["stacks", org, project]) => {
                let name = format!("{org}/{project}/{}", body["stackName"].as_str().unwrap());
                if self.stacks.contains_key(&name) {
                    return Err((StatusCode::CONFLICT, "Stack already exists"));
                }
                self.stacks.insert(name, Stack { deployment: body["state"]["deployment"].clone(), ..Stack::default() });
                Ok(json!({}))
            }
            ("DELETE", ["stacks", org, project, name]) => {
                self.stacks.remove(&format!("{org}/{project}/{name}")).map(|_| json!({})).ok_or(MISSING)
            }
            (_, ["stacks", org, project, name, rest @ ..]) => self.of_stack(method, [org, project, name], rest, body),
            _ => Err(MISSING),
        }
    }

    fn list(&self, query: &HashMap<String, String>) -> Value {
        let mut listed = Vec::new();
        for (name, stack) in &self.stacks {
            let [org, project, name] = name.split('/').collect::<Vec<_>>()[..] else { unreachable!() };
            let passes = |key: &str, value: &str| query.get(key).is_none_or(|wanted| wanted == value);
            if passes("organization", org) && passes("project", project) {
                // The time of an update in progress is zero.
                let last = if stack.active.is_some() { Some(0) } else { (stack.version > 0).then_some(1_700_000_000) };
                listed.push(json!({"orgName": org, "projectName": project, "stackName": name, "lastUpdate": last}));
            }
        }
        json!({"stacks": listed})
    }

    fn of_stack(&mut self, method: &str, [org, project, name]: [&str; 3], path: &[&str], body: &Value) -> Reply {
        let key = format!("{org}/{project}/{name}");
        let stack = self.stacks.get_mut(&key).ok_or(MISSING)?;
        match (method, path) {
            ("GET", []) => {
                let active = stack.active.map(|id| id.to_string()).unwrap_or_default();
                Ok(json!({"orgName": org, "projectName": project, "stackName": name, "activeUpdate": active}))
            }
            ("GET", ["export"]) => Ok(json!({"version": 3, "deployment": stack.deployment})),
            ("GET", ["updates"]) => Ok(json!({"updates": stack.history})),
            ("POST", ["encrypt"]) => {
                let sealed = format!("{key} {}", body["plaintext"].as_str().unwrap_or_default());
                Ok(json!({"ciphertext": BASE64_STANDARD.encode(sealed)}))
            }
            ("POST", ["decrypt"]) => Ok(json!({"plaintext": decrypt(&key, body["ciphertext"].as_str().unwrap())?})),
            ("POST", ["batch-decrypt"]) => {
                let mut plaintexts = BTreeMap::new();
                for text in body["ciphertexts"].as_array().unwrap().iter().filter_map(Value::as_str) {
                    plaintexts.insert(text, decrypt(&key, text)?);
                }
                Ok(json!({"plaintexts": plaintexts}))
            }
            ("POST", ["import"]) if stack.active.is_some() => Err(CONFLICT),
            ("POST", ["import"]) => {
                stack.deployment = body["deployment"].clone();
                Ok(json!({"updateId": "import"}))
            }
            ("POST", [kind @ ("preview" | "update" | "refresh" | "destroy")]) => {
                stack.previews += usize::from(*kind == "preview");
                let is_preview = *kind == "preview" || body["options"]["dryRun"] == true;
                if !is_preview {
                    let Value::Object(metadata) = &body["metadata"] else { return Err(MISSING) };
                    let entry =
                        json!({"kind": kind, "message": metadata["message"], "environment": metadata["environment"]});
                    stack.history.insert(0, entry);
                }
                self.updates.push(is_preview);
                Ok(json!({"updateID": (self.updates.len() - 1).to_string()}))
            }
            ("GET", [_, _]) => Ok(json!({"status": "succeeded", "events": []})),
            (_, [_, id, step @ ..]) => {
                let id: usize = id.parse().map_err(|_| MISSING)?;
                stack.step(id, self.updates[id], step, body)
            }
            _ => Err(MISSING),
        }
    }
}

fn decrypt(key: &str, ciphertext: &str) -> Result<String, (StatusCode, &'static str)> {
    let sealed = String::from_utf8(BASE64_STANDARD.decode(ciphertext).unwrap()).unwrap();
    let plaintext = sealed.strip_prefix(&format!("{key} ")).ok_or((StatusCode::BAD_REQUEST, "invalid ciphertext"))?;
    Ok(plaintext.to_owned())
}

impl Stack {
    fn step(&mut self, id: usize, is_preview: bool, step: &[&str], body: &Value) -> Reply {
        match step {
            [] | ["renew_lease"] if is_preview || self.active == Some(id) => {}
            [] if self.active.is_some() => return Err(CONFLICT),
            [] => {
                self.active = Some(id);
                self.version += 1;
            }
            ["events", ..] => {}
            ["complete"] if is_preview => {}
            _ if self.active != Some(id) => return Err((StatusCode::FORBIDDEN, "The update has ended")),
            ["checkpoint"] => self.deployment = body["deployment"].clone(),
            ["complete" | "cancel"] => self.active = None,
            _ => return Err(MISSING),
        }
        Ok(json!({"version": self.version, "token": LEASE, "tokenExpiration": 4_000_000_000_u64}))
    }
}
