//! The repositories, and their LFS objects. A private one is served only to a token that may read it.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use axum::{
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Grant, Handle, REPO, State, refusal};

fn may_read(state: &State, grant: &Grant, repo: &str) -> bool {
    match grant {
        Grant::Installation | Grant::OtherApp | Grant::User(_) => true,
        Grant::ReadCode | Grant::Workflow { .. } => repo == state.name || (repo == REPO && !state.old_name_is_taken),
        Grant::ReadOther(name) => repo == name,
    }
}

/// The refusal, if there is one.
fn check(state: &mut State, repo: &str, authorization: &str) -> Option<Response> {
    if state.git_outages > 0 {
        state.git_outages -= 1;
        return Some(refusal(502, "Bad Gateway"));
    }
    let basic = BASE64_STANDARD.decode(authorization.trim_start_matches("Basic ")).unwrap_or_default();
    let token = String::from_utf8(basic).unwrap();
    match state.tokens.get(token.trim_start_matches("x-access-token:")).cloned() {
        Some(grant) if may_read(state, &grant, repo) || state.public.contains(repo) => {
            state.fetches.push(grant);
            None
        }
        Some(_) => Some(refusal(404, "Repository not found")),
        None if token.is_empty() && state.public.contains(repo) => None,
        None => Some(refusal(401, "Bad credentials")),
    }
}

/// Like GitHub's, its download links need no token.
fn lfs_batch(state: &State, body: &[u8]) -> Response {
    let mut request: Value = serde_json::from_slice(body).unwrap();
    for object in request["objects"].as_array_mut().unwrap() {
        let oid = object["oid"].as_str().unwrap().to_owned();
        if state.lfs.contains_key(&oid) {
            object["authenticated"] = true.into();
            object["actions"] = json!({"download": {"href": format!("{}/lfs-storage/{oid}", state.url)}});
        } else {
            object["error"] = json!({"code": 404, "message": "Object does not exist on the server"});
        }
    }
    ([("content-type", "application/vnd.git-lfs+json")], json!({"objects": request["objects"]}).to_string())
        .into_response()
}

pub fn serve(state: &Handle, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let root = {
        let mut state = state.lock().unwrap();
        if let Some(oid) = uri.path().strip_prefix("/lfs-storage/") {
            state.lfs_downloads += 1;
            return state.lfs[oid].clone().into_response();
        }
        let repo = uri.path().trim_start_matches('/').split(".git").next().unwrap();
        if let Some(refused) = check(&mut state, repo, header("authorization")) {
            return refused;
        }
        if uri.path().ends_with("/info/lfs/objects/batch") {
            return lfs_batch(&state, body);
        }
        state.git_root.clone()
    };
    let mut backend = Command::new("git");
    backend
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    backend.envs([
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
    ]);
    backend.envs([
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut child = backend.spawn().unwrap();
    child.stdin.take().unwrap().write_all(body).unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    state.lock().unwrap().git_bytes += output.len();
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]);
    let content_type =
        head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap_or("text/plain").to_owned();
    ([("content-type", content_type)], output[end + 4..].to_vec()).into_response()
}
