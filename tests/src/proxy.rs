//! A loopback proxy in front of the emulator. It notes every call, and does to each what the test says.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Pass,
    Delay(Duration),
    Hang,
    Throttle,
    /// The call is carried out, and the connection then breaks.
    LoseReply,
    /// The connection breaks first.
    Drop,
    /// The caller hears of success, and nothing was done.
    Swallow,
}

#[derive(Debug, Clone)]
pub struct Call {
    /// As IAM names it, such as `dynamodb:PutItem`.
    pub action: String,
    pub path: String,
    pub body: String,
}

type Rule = Box<dyn FnMut(&Call) -> Fate + Send>;

struct Inner {
    target: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
    calls: Mutex<Vec<Call>>,
}

pub struct Proxy {
    pub url: String,
    inner: Arc<Inner>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn start(target: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let inner = Arc::new(Inner {
            target: target.to_owned(),
            client,
            rule: Mutex::new(Box::new(|_| Fate::Pass)),
            calls: Mutex::default(),
        });
        let (url, server) = crate::serve(
            axum::Router::new().fallback(forward).layer(DefaultBodyLimit::disable()).with_state(inner.clone()),
        );
        Self { url, inner, _server: server }
    }

    pub fn set(&self, rule: impl FnMut(&Call) -> Fate + Send + 'static) {
        *self.inner.rule.lock().unwrap() = Box::new(rule);
    }

    /// The calls since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.inner.calls.lock().unwrap())
    }
}

fn action(method: &Method, uri: &Uri, headers: &HeaderMap, body: &str) -> String {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let service = header("authorization").split('/').nth(3).unwrap_or("unsigned");
    let name = match (service, method.as_str()) {
        ("s3", "GET") if uri.query().is_some_and(|query| query.contains("list-type")) => "ListBucket",
        ("s3", "GET" | "HEAD") => "GetObject",
        ("s3", "PUT") => "PutObject",
        ("s3", "DELETE") => "DeleteObject",
        ("sts", _) => body.split('&').find_map(|pair| pair.strip_prefix("Action=")).unwrap_or_default(),
        _ => header("x-amz-target").rsplit('.').next().unwrap_or_default(),
    };
    format!("{service}:{name}")
}

fn broken() -> Response {
    Body::from_stream(futures::stream::once(async { Err::<Bytes, _>(std::io::Error::other("cut")) })).into_response()
}

async fn forward(
    State(inner): State<Arc<Inner>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let text = String::from_utf8_lossy(&body[..body.len().min(1 << 16)]).into_owned();
    let call = Call { action: action(&method, &uri, &headers, &text), path: uri.path().to_owned(), body: text };
    let fate = inner.rule.lock().unwrap()(&call);
    inner.calls.lock().unwrap().push(call);
    match fate {
        Fate::Delay(pause) => tokio::time::sleep(pause).await,
        Fate::Hang => std::future::pending().await,
        Fate::Throttle => {
            return (StatusCode::SERVICE_UNAVAILABLE, r#"{"__type":"ThrottlingException","message":"slow down"}"#)
                .into_response();
        }
        Fate::Drop => return broken(),
        Fate::Swallow => return "{}".into_response(),
        Fate::Pass | Fate::LoseReply => {}
    }
    let Ok(reply) =
        inner.client.request(method, format!("{}{uri}", inner.target)).headers(headers).body(body).send().await
    else {
        return broken();
    };
    let status = reply.status();
    let mut headers = reply.headers().clone();
    headers.remove("transfer-encoding");
    match reply.bytes().await {
        Ok(bytes) if fate != Fate::LoseReply => (status, headers, bytes).into_response(),
        _ => broken(),
    }
}
