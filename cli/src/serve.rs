//! `stackturn serve`.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    Problem, Secret,
    config::{operator::OWN_SECRET, receiver::Receiver},
    notice::{Message, Undelivered},
    pattern::Pattern,
    run::Repo,
};
use stackturn_engine::{
    Sources,
    context::{
        Engine,
        host::Host,
        settings::{IssuerSettings, Settings},
        sources::Notifier,
    },
};
use stackturn_github::Forge;
use stackturn_pipeline::{notify, secrets::Secrets};
use stackturn_project::GitRepos;
use stackturn_server::{http, http::App, metrics::Metrics};
use stackturn_store::Sealer;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    args::{Serve, web_url},
    backend,
    backend::Backend,
    operator_rules::{self, RulesFile},
    terminal,
    worker::WorkerSlots,
};

struct HttpNotifier(Secrets);

impl HttpNotifier {
    async fn secret(&self, repo: &Repo, name: &str) -> Result<Secret, Undelivered> {
        // No GitHub account has such a name, so no repository can read these.
        let operators = Repo { url: format!("{OWN_SECRET}notify"), github: None };
        let (repo, name) = name.strip_prefix(OWN_SECRET).map_or((repo, name), |name| (&operators, name));
        self.0
            .get(repo, name)
            .await
            .map_err(|error| Undelivered::because(format!("{error:#}").replace("\nhint: ", ". ")))
    }
}

#[async_trait]
impl Notifier for HttpNotifier {
    async fn deliver(&self, repo: &Repo, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        let address = self.secret(repo, &receiver.to).await?;
        let mut key = None;
        if let Some(name) = &receiver.sign {
            key = Some(self.secret(repo, name).await?);
        }
        notify::post(&address, key.as_ref(), message, SystemTime::now().into()).await
    }
}

pub async fn run(arguments: Serve) -> Result<u8> {
    let service = &arguments.service;
    let github = &arguments.github;
    terminal::start_logging(service.log_json);
    let (draining, abort) = terminal::on_signals()?;
    let forge = github.connect()?.map(|client| Arc::new(client) as Arc<dyn Forge>);
    let dir = service.locking.data_dir.as_deref();
    let pools = &service.pools.pools;
    let token = backend::token(arguments.token.as_ref(), dir, "token")?;
    let worker_token = backend::token(service.worker_token.as_ref(), dir, "worker-token")?;
    if token == worker_token {
        return Err(Problem::usage(
            "`STACKTURN_TOKEN` and `STACKTURN_WORKER_TOKEN` are the same",
            "Make them differ, so that a worker cannot submit runs.",
        )
        .into());
    }
    let rules_file = RulesFile::named(arguments.organisation.rules.as_ref()).await?;
    let rules = operator_rules::read(rules_file.as_ref()).await?;
    let backend = Backend::open(&service.locking).await?;
    let pool_names: Vec<_> = pools.all().iter().map(|pool| pool.name.clone()).collect();
    backend.check(&pool_names).await?;
    let repos = github.repos.iter().map(|pattern| pattern.trim().to_lowercase()).filter(|pattern| !pattern.is_empty());
    let settings = Settings {
        url: service.url.clone(),
        repos: repos.map(|pattern| Pattern::path(&pattern)).collect::<Result<_, _>>()?,
        github_url: github
            .github_url
            .clone()
            .unwrap_or(web_url(&github.github_api_url))
            .trim_end_matches('/')
            .to_owned(),
        pools: pools.clone(),
        lease: service.locking.lease,
        job_link: None,
        queue_timeout: arguments.queue_timeout,
        retention: arguments.retention,
    };
    let webhook_secret = if forge.is_some() { github.webhook_secret.clone() } else { None };
    let notifier = Arc::new(HttpNotifier(backend.secrets(service)));
    let sources =
        Sources { forge, notifier, repos: Arc::new(GitRepos::Mirrors(backend::private_dir(dir)?.join("git"))) };
    let clock = Arc::new(SystemTime::now);
    let metrics = Arc::new(Metrics::default());
    let counted = metrics.clone();
    let host = Host::Server(Box::new(move |run| counted.ended(run)));
    let server = Arc::new(Engine::new(host, settings, backend.store.clone(), backend.queue.clone(), sources, clock));
    server.set_operator_rules(Ok(rules)).await?;
    let _watching = rules_file.map(|file| AbortOnDropHandle::new(tokio::spawn(file.watch(server.clone()))));
    if let Some(url) = arguments.organisation.issuer_url(service.url.as_ref()) {
        server.issuer.get_or_init(|| IssuerSettings { url, sealer: Sealer::new(&token) });
    }
    let embedded = backend.aws.is_none() && service.slots > 0;
    let link = server.clone();
    let key_file = github.github_app_key_file.as_ref();
    let worker_slots = embedded
        .then(|| WorkerSlots::new(service, key_file, Some(&worker_token), &backend, pool_names, link, &draining))
        .transpose()?;

    let taken = |error| {
        Problem::usage(
            format!("cannot listen on {}: {error}", arguments.listen),
            "Choose another address with `--listen`.",
        )
    };
    let listener = tokio::net::TcpListener::bind(arguments.listen).await.map_err(taken)?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let router = http::router(App {
        engine: server.clone(),
        metrics,
        readings: Arc::default(),
        tables: backend.tables.clone(),
        token,
        worker_token,
        laptop_token: arguments
            .laptop_token
            .clone()
            .map(|token| Secret::new(token.expose().trim()))
            .filter(|token| !token.expose().is_empty()),
        webhook_secret,
        oauth: github.oauth(),
    });
    // The routes and the coordinator outlive the worker, whose last runs still need them.
    let closing = CancellationToken::new();
    let routes = tokio::spawn(
        axum::serve(listener, router).with_graceful_shutdown(closing.clone().cancelled_owned()).into_future(),
    );
    let mut coordinator = tokio::spawn({
        let closing = closing.clone();
        async move { server.work(&closing).await }
    });
    let work = async {
        match worker_slots {
            Some(worker_slots) => worker_slots.work(false, &abort).await,
            None => draining.cancelled().await,
        }
    };
    tokio::select! {
        () = work => closing.cancel(),
        // It ends by itself only in a panic. Better to be restarted than to take webhooks that nobody reads.
        ended = &mut coordinator => return Err(ended.err().map_or(anyhow::anyhow!("the coordinator stopped"), Into::into)),
    }
    let _ = tokio::time::timeout(Duration::from_secs(10), async { tokio::join!(routes, coordinator) }).await;
    Ok(0)
}
