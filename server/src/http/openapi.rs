//! The OpenAPI document, made from the types that the routes take and give.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};
use stackturn_core::{Timestamp, audit::Entry, report::Report, stack_record::Snapshot, tokens::Token};
use stackturn_engine::db::{
    audit::search::{AuditFilter, AuditPage},
    resources::search::ResourceFilter,
    run_lists::Filter,
};

use super::{
    ErrorBody,
    api::{Cursor, LogPage, RunPage, RunView},
    credentials::Rotation,
};
use crate::{
    Submission,
    delivery::{Acceptance, Answer, DeliveryRequest},
    freezes::{FreezeView, NewFreeze, Unfreeze},
    history::{HistoryFilter, StackHistory},
    laptops::{LocalChange, LocalStack, LocalUnlock, Objections},
    overview::{PoolView, StackPage},
    receivers::ReceiverView,
    release::Release,
    resources::ResourcePage,
    review_stacks::ReviewStackView,
    state::{NewEdit, NewRehearsal, NewSecret, OneStack},
    tokens::{IssuedToken, NewToken},
};

struct Builder(SchemaGenerator);

impl Builder {
    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.0.subschema_for::<T>()}})
    }

    fn query<T: JsonSchema>(&mut self) -> Vec<Value> {
        let schema = T::json_schema(&mut self.0).to_value();
        let is_required =
            |name: &str| schema["required"].as_array().is_some_and(|names| names.iter().any(|known| known == name));
        schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, schema)| json!({"name": name, "in": "query", "required": is_required(name), "schema": schema}))
            .collect()
    }

    fn operation<T: JsonSchema>(&mut self, summary: &str, status: &str, parameters: Vec<Value>) -> Value {
        let failure = json!({"description": "What went wrong, and what to do", "content": self.content::<ErrorBody>()});
        json!({"summary": summary, "parameters": parameters, "responses": {status: {"description": summary, "content": self.content::<T>()}, "default": failure}})
    }
}

pub fn document() -> Value {
    let mut api = Builder(
        SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .into_generator(),
    );
    let id = vec![json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}})];
    let filter = api.query::<Filter>();
    let cursor = api.query::<Cursor>();
    let mut submit = api.operation::<RunView>("Ask for a run", "202", Vec::new());
    submit["requestBody"] = json!({"required": true, "content": api.content::<Submission>()});
    let mut release = api.operation::<RunView>("Let a held merge deploy go ahead, as a new run", "202", id.clone());
    release["requestBody"] = json!({"content": api.content::<Release>()});
    let mut freeze = api.operation::<Vec<FreezeView>>("Freeze stacks", "200", Vec::new());
    freeze["requestBody"] = json!({"required": true, "content": api.content::<NewFreeze>()});
    let mut unfreeze = api.operation::<Vec<FreezeView>>("Lift freezes", "200", Vec::new());
    unfreeze["requestBody"] = json!({"required": true, "content": api.content::<Unfreeze>()});
    let mut local_change = api.operation::<RunView>("Record a change that a laptop has made", "200", Vec::new());
    local_change["requestBody"] = json!({"required": true, "content": api.content::<LocalChange>()});
    let mut local_unlock = api.operation::<Entry>("Record that a laptop has released a lock", "200", Vec::new());
    local_unlock["requestBody"] = json!({"required": true, "content": api.content::<LocalUnlock>()});
    let mut delivery = |summary: &str| {
        let mut operation = api.operation::<Vec<Answer>>(summary, "200", Vec::new());
        operation["requestBody"] = json!({"required": true, "content": api.content::<DeliveryRequest>()});
        json!({"post": operation})
    };
    let promotions = delivery("Preview the promotion of stacks");
    let rollbacks = delivery("Preview the rollback of stacks");
    let resumes = delivery("Preview what the end of their pause would deploy, or end it if that is nothing");
    let verifications = delivery("Run the `verify` hook of stacks again");
    let redeploys = delivery("Preview the deployed commit of stacks again");
    let mut rehearse = api.operation::<Vec<RunView>>("Rehearse an edit of the state", "200", Vec::new());
    rehearse["requestBody"] = json!({"required": true, "content": api.content::<NewRehearsal>()});
    let mut edit = api.operation::<RunView>("Make the edit that was rehearsed", "200", Vec::new());
    edit["requestBody"] = json!({"required": true, "content": api.content::<NewEdit>()});
    let mut encrypt = api.operation::<RunView>("Encrypt a value. The run's report has the result", "200", Vec::new());
    encrypt["requestBody"] = json!({"required": true, "content": api.content::<NewSecret>()});
    let one_stack = api.query::<OneStack>();
    let snapshot = api.operation::<Value>("A snapshot", "200", [id.clone(), one_stack.clone()].concat());
    let mut accept = api.operation::<Vec<RunView>>("Deploy what those previews have shown", "200", Vec::new());
    accept["requestBody"] = json!({"required": true, "content": api.content::<Acceptance>()});
    let mut new_token = api.operation::<IssuedToken>("Make a named token", "200", Vec::new());
    new_token["requestBody"] = json!({"required": true, "content": api.content::<NewToken>()});
    let revoke = api.operation::<Token>("Revoke a token", "200", id.clone());
    let mut rotate =
        api.operation::<Timestamp>("Make a new signing key, and say when it takes over", "200", Vec::new());
    rotate["requestBody"] = json!({"required": true, "content": api.content::<Rotation>()});
    let history_filter = api.query::<HistoryFilter>();
    let audit_filter = api.query::<AuditFilter>();
    let resource_filter = api.query::<ResourceFilter>();
    let local_stack = api.query::<LocalStack>();
    let paths = json!({
        "/runs": {"get": api.operation::<RunPage>("Runs, newest first", "200", filter), "post": submit},
        "/runs/{id}": {"get": api.operation::<RunView>("One run", "200", id.clone())},
        "/runs/{id}/report": {"get": api.operation::<Option<Report>>("A run's changes and errors, once it has ended", "200", id.clone())},
        "/runs/{id}/log": {"get": api.operation::<LogPage>("A page of a run's log", "200", [id.clone(), cursor.clone()].concat())},
        "/runs/{id}/cancel": {"post": api.operation::<RunView>("Stop a run", "200", id)},
        "/runs/{id}/release": {"post": release},
        "/stacks": {"get": api.operation::<StackPage>("Stacks that have had a run", "200", cursor)},
                        "/state/rehearsals": {"post": rehearse},
        "/state/edits": {"post": edit},
        "/state/snapshots": {"get": api.operation::<Vec<Snapshot>>("A stack's snapshots, newest first", "200", one_stack)},
        "/state/snapshots/{id}": {"get": snapshot},
        "/secrets": {"post": encrypt},
        "/redeploys": redeploys,
        "/promotions": promotions,
        "/rollbacks": rollbacks,
        "/resumes": resumes,
        "/verifications": verifications,
        "/acceptances": {"post": accept},
        "/history": {"get": api.operation::<Vec<StackHistory>>("Stacks side by side, with their deploys", "200", history_filter)},
        "/review-stacks": {"get": api.operation::<Vec<ReviewStackView>>("Review stacks, and what teardowns have left", "200", Vec::new())},
        "/audit": {"get": api.operation::<AuditPage>("The audit trail, newest first", "200", audit_filter)},
                "/resources": {"get": api.operation::<ResourcePage>("Resources, by stack, type and name", "200", resource_filter)},
        "/freezes": {"get": api.operation::<Vec<FreezeView>>("The server's freezes", "200", Vec::new()), "post": freeze},
        "/freezes/lift": {"post": unfreeze},
                "/tokens": {"get": api.operation::<Vec<Token>>("Tokens, without their secrets", "200", Vec::new()), "post": new_token},
        "/tokens/{id}/revoke": {"post": revoke},
        "/issuer/rotations": {"post": rotate},
        "/receivers": {"get": api.operation::<Vec<ReceiverView>>("How notifications are getting through", "200", Vec::new())},
        "/laptop/objections": {"get": api.operation::<Objections>("A stack's claim and freeze", "200", local_stack)},
        "/laptop/changes": {"post": local_change},
        "/laptop/unlocks": {"post": local_unlock},
        "/pools": {"get": api.operation::<Vec<PoolView>>("Pools and their live workers", "200", Vec::new())},
    });
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Stackturn", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": "/api/v1"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": api.0.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
