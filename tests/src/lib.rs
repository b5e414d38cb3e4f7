//! The test harness: real processes in a sandbox, an AWS emulator, and stand-ins for GitHub and Pulumi Cloud.
//!
//! `scripts/test` installs the tools. A missing one fails the tests that need it.

pub mod aws;
pub mod cloud;
pub mod github;
pub mod host;
pub mod oidc;
pub mod plugins;
pub mod process;
pub mod proxy;
pub mod pty;
pub mod receiver;
pub mod sandbox;
pub mod scene;
pub mod sim;
pub mod visitor;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Only so that a broken test ends. Nothing is asserted about speed.
pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("TEST_PATIENCE").map_or(240, |seconds| seconds.parse().unwrap()))
}

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The binary of the same profile as the running test or benchmark.
pub fn binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|dir| dir.join("stackturn")).find(|path| path.is_file());
    found.expect("the binary is not built; run scripts/test")
}

/// Below the ports that the kernel hands out, so that nothing takes it before its server has started.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..25_000)));
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if std::net::TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Serves `router` on loopback until the handle is dropped.
pub fn serve(router: axum::Router) -> (String, tokio_util::task::AbortOnDropHandle<()>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (
        url,
        tokio_util::task::AbortOnDropHandle::new(RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() })),
    )
}

/// Serves the files in `folder`, and notes each path that is asked for.
pub fn serve_folder(folder: PathBuf) -> (String, Arc<Mutex<Vec<String>>>, tokio_util::task::AbortOnDropHandle<()>) {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let noted = asked.clone();
    let (url, server) = serve(axum::Router::new().fallback(move |uri: axum::http::Uri| {
        noted.lock().unwrap().push(uri.path().to_owned());
        std::future::ready(std::fs::read(folder.join(&uri.path()[1..])).map_err(|_| axum::http::StatusCode::NOT_FOUND))
    }));
    (url, asked, server)
}

/// Polls until `probe` gives `Ok`. Its last `Err` says what was there instead.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match probe() {
            Ok(found) => return found,
            Err(instead) => assert!(started.elapsed() < patience(), "waited in vain for {what}; there is:\n{instead}"),
        }
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()).ok_or_else(String::new));
}

/// Asserts that a text holds each of the pieces.
#[macro_export]
macro_rules! has {
    ($text:expr, $($piece:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$piece.to_string()), "expected {:?} in:\n{text}", $piece);)+
    }};
}

/// Asserts that a text holds none of the pieces.
#[macro_export]
macro_rules! lacks {
    ($text:expr, $($piece:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(!text.contains(&$piece.to_string()), "did not expect {:?} in:\n{text}", $piece);)+
    }};
}
