//! A server that Pulumi really downloads provider plugins from.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{extract, http::StatusCode, routing::get};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    process::Run,
    sandbox::{Sandbox, files, node_modules, write_all},
};

pub struct PluginServer {
    pub url: String,
    downloads: Arc<Mutex<usize>>,
    _server: AbortOnDropHandle<()>,
}

impl PluginServer {
    /// Serves the plugin `name`, which is the Node program `script` with `more` files beside it. It also turns
    /// downloads on, so every plugin of the test must name such a server.
    pub fn start(sandbox: &mut Sandbox, name: &str, script: &str, more: &[(&str, &Path)]) -> Self {
        sandbox.env.remove("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION");
        let folder = sandbox.path(&format!("plugin-{}", stackturn_lock::random_id()));
        let program = format!("pulumi-resource-{name}");
        // A test may have staged the packages where another user can read them.
        let packages = sandbox.path("node_modules").canonicalize().unwrap_or_else(|_| node_modules());
        let launcher =
            format!("#!/bin/sh\nNODE_PATH={} exec node \"${{0%/*}}/plugin.js\" \"$@\"\n", packages.display());
        write_all(&folder, &files([(&program, &launcher), ("plugin.js", script)]));
        for (name, target) in more {
            std::os::unix::fs::symlink(target, folder.join(name)).unwrap();
        }
        let pack = format!("chmod +x {program}; tar -chf - * | gzip -1 > \"$0\"");
        let archive = folder.with_extension("tar.gz");
        sandbox.command("sh", &["-ec", &pack, archive.to_str().unwrap()]).current_dir(&folder).ok();

        let downloads = Arc::<Mutex<usize>>::default();
        let count = downloads.clone();
        let send = move |extract::Path(file): extract::Path<String>| {
            let is_ours = file.starts_with(&format!("{program}-v"));
            *count.lock().unwrap() += usize::from(is_ours);
            std::future::ready(if is_ours { Ok(std::fs::read(&archive).unwrap()) } else { Err(StatusCode::NOT_FOUND) })
        };
        let (url, server) = crate::serve(axum::Router::new().route("/{file}", get(send)));
        Self { url, downloads, _server: server }
    }

    pub fn downloads(&self) -> usize {
        *self.downloads.lock().unwrap()
    }
}
