//! The private repository: `git http-backend` serves it only to a known token.

use super::{Handle, refusal};

use axum::{
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use std::{
    io::Write,
    process::{Command, Stdio},
};

pub fn serve(state: &Handle, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let basic = String::from_utf8(
        BASE64_STANDARD.decode(header("authorization").trim_start_matches("Basic ")).unwrap_or_default(),
    )
    .unwrap();
    let root = {
        let mut state = state.lock().unwrap();
        let Some(grant) = state.tokens.get(basic.trim_start_matches("x-access-token:")).cloned() else {
            return refusal(401, "Bad credentials");
        };
        state.fetches.push(grant);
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
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]);
    let content_type =
        head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap_or("text/plain").to_owned();
    ([("content-type", content_type)], output[end + 4..].to_vec()).into_response()
}
