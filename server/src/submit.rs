//! Runs that are asked for through the API, for any git URL.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, Problem, RepoName, StackId,
    audit::{Action, Entry},
    config::DeployMode,
    redact::MIN_LENGTH,
    rules::{freeze, recheck},
    run::{Actor, Cause, Consent, Flags, Op, Options, Repo, Run, RunKind},
    text::quoted,
};
use stackturn_engine::{
    context::{Engine, sources::Access},
    services::{drift_checks, drift_checks::Occasion, names, runs, runs::draft::Trigger, stack_index, stacks},
};
use stackturn_project::{
    git::check_url,
    survey::{Stack, Survey},
};
use stackturn_store::Sealer;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub op: Op,
    /// A git URL, or a path on the server and its workers.
    pub repo: String,
    /// A branch, a tag or a commit id.
    #[serde(rename = "ref")]
    pub reference: String,
    pub stack: StackId,
    /// The project's folder, where two projects have one name.
    pub dir: Option<String>,
    /// Config values for this run only. They are stored in the clear until it ends.
    #[serde(default)]
    pub config: BTreeMap<String, String>,
    /// The same, as Pulumi secrets. They are stored encrypted until it ends, and masked in its output.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_config: BTreeMap<String, String>,
    #[serde(default)]
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Flags::is_empty")]
    pub options: Flags,
    /// Allows the guarded changes at which the stack's last run was held. For `recover`, forgets pending creates.
    #[serde(default)]
    pub confirm: bool,
    /// For `recover`: pairs of URN and id.
    #[serde(default)]
    pub adopt: Vec<(String, String)>,
    /// Submitting the same key again gives the same run.
    pub key: Option<String>,
}

impl Submission {
    fn options(&self, sealer: &Sealer) -> Result<Options> {
        let mut secret_config = BTreeMap::new();
        for (key, value) in &self.secret_config {
            if value.trim().len() < MIN_LENGTH {
                let cause =
                    format!("the secret value of `{key}` has under {MIN_LENGTH} characters, so it cannot be masked");
                bail!(Problem::usage(cause, "Make it longer, or use `--config` if it is no secret."));
            }
            secret_config.insert(key.clone(), sealer.seal(key, value)?);
        }
        self.options.check(self.op.name(), Some(self.op))?;
        Ok(Options {
            flags: self.options.clone(),
            targets: self.targets.clone(),
            config: self.config.clone(),
            secret_config,
            ..Options::default()
        })
    }
    fn find<'a>(&self, survey: &'a Survey) -> Result<&'a Stack, Problem> {
        let is_wanted =
            |dir: &str| self.dir.as_ref().is_none_or(|wanted| wanted.trim_matches(['.', '/']) == dir.trim_matches('.'));
        let mut found: Vec<_> = survey.stacks.iter().filter(|stack| stack.stack.id == self.stack).collect();
        if found.iter().any(|stack| is_wanted(&stack.stack.dir)) {
            found.retain(|stack| is_wanted(&stack.stack.dir));
        } else {
            found.retain(|stack| is_wanted(&stack.home));
        }
        match &found[..] {
            [stack] => Ok(stack),
            [] => {
                let known: Vec<_> = survey.stacks.iter().map(|stack| &stack.stack.id).collect();
                let has = if known.is_empty() { "It has none.".into() } else { format!("It has {}.", quoted(&known)) };
                let hint = [vec![has], survey.errors.clone(), survey.notes.clone()].concat().join(" ");
                Err(Problem::usage(format!("there is no stack `{}` at `{}`", self.stack, self.reference), hint))
            }
            several => {
                let dirs: Vec<_> = several.iter().map(|stack| &stack.stack.dir).collect();
                Err(Problem::usage(
                    format!("`{}` is in several folders: {}", self.stack, quoted(&dirs)),
                    "Choose one with `--dir`.",
                ))
            }
        }
    }
}

/// One of the App's repositories, however its URL is spelt, so that its claims and records apply.
pub(crate) fn github_name(engine: &Engine, url: &str) -> Option<RepoName> {
    engine.sources.forge.as_ref()?;
    let web = url::Url::parse(&engine.settings.github_url).ok()?;
    let as_url = if url.contains("://") { url.to_owned() } else { format!("ssh://{}", url.replacen(':', "/", 1)) };
    let url = url::Url::parse(&as_url).ok().filter(|url| url.host() == web.host())?;
    url.path().trim_matches('/').trim_end_matches(".git").to_lowercase().parse().ok()
}

pub(crate) async fn repo_at(engine: &Engine, url: &str) -> Result<Repo> {
    check_url(url)?;
    let mut repo = Repo { url: url.to_owned(), github: github_name(engine, url) };
    engine.settings.check_listed(&repo.key())?;
    if let Some(name) = &repo.github {
        let found = engine.sources.forge()?.repository(name).await?;
        engine.settings.check_listed(found.full_name.as_str())?;
        repo.github = Some(names::key_of(engine, found.id, &found.full_name).await?);
    }
    Ok(repo)
}

async fn access_to(engine: &Engine, url: &str) -> Result<Access> {
    let repo = repo_at(engine, url).await?;
    match engine.access_to(&repo).await {
        Err(error) if repo.github.is_none() => {
            bail!(Problem::usage(
                format!("cannot read `{url}`: {error}"),
                "Check the URL, and that the server may read it."
            ))
        }
        access => access,
    }
}

async fn resolve(engine: &Engine, access: &Access, reference: &str) -> Result<CommitSha> {
    let repos = &engine.sources.repos;
    let found = match reference.parse::<CommitSha>() {
        Ok(commit) => repos.includes(&access.remote, &commit, &commit).await.is_ok().then_some(commit),
        Err(_) => repos.resolve(&access.remote, reference).await?,
    };
    let hint = "Give a branch, a tag or a commit id that has been pushed.";
    Ok(found.ok_or_else(|| Problem::usage(format!("the repository has no `{reference}`"), hint))?)
}

pub async fn submit(engine: &Engine, wanted: &Submission, by: Actor, sealer: &Sealer) -> Result<Run> {
    let access = access_to(engine, &wanted.repo).await?;
    stack_index::keep_current(engine, &access).await?;
    let head = resolve(engine, &access, &wanted.reference).await?;
    let source = stacks::source_at(&access, &head);
    let survey = stacks::survey_for(engine, &access, &source, &wanted.stack).await?;
    let stack = wanted.find(&survey)?;
    let key = format!("submit {}", wanted.key.clone().unwrap_or_else(stackturn_lock::random_id));
    let options = wanted.options(sealer)?;
    // Any other check says too little of the stack to be recorded.
    if wanted.op == Op::Drift && wanted.reference == "HEAD" && wanted.targets.is_empty() && !options.has_config() {
        let check = drift_checks::draft(engine, &access, &stack.identity(), &key, Occasion::AskedBy(by)).await?;
        return runs::launch(engine, check).await;
    }

    let mut consent = Consent { has_confirm_flag: wanted.confirm, ..Consent::default() };
    if wanted.op.changes_state() {
        let refusal = Entry {
            repo: Some(source.repo.key()),
            stack: Some(wanted.stack.to_string()),
            op: Some(wanted.op),
            commit: Some(head.clone()),
            ..engine.entry_by(Action::Refusal, &by)
        };
        engine.audit_refusal(check(engine, wanted, &access, stack, &head).await, refusal).await?;
        let stack_record = engine.records.stack_record(&source.repo, &stack.identity()).await?;
        if let Some(held) = engine.records.run_if_any(stack_record.held.as_ref()).await?
            && wanted.confirm
            && held.op() == wanted.op
            && held.source.head == head
        {
            consent.confirmed = Some(held.id);
        }
    }
    let Some(kind) = RunKind::asked_as(wanted.op, consent, wanted.adopt.clone()) else {
        bail!(Problem::usage(
            format!("`{}` cannot be submitted", wanted.op),
            "Use preview, up, refresh, destroy, recover or drift."
        ));
    };
    let cause = Cause::Submit { reference: wanted.reference.clone() };
    let trigger = Trigger { options, ..Trigger::new(key, kind, source, cause, by) };
    runs::launch(engine, runs::draft(engine, &trigger, stack, "it was submitted").await?.run).await
}

async fn check(engine: &Engine, wanted: &Submission, access: &Access, stack: &Stack, head: &CommitSha) -> Result<()> {
    let name = &stack.stack.id;
    let is_recover = wanted.op == Op::Recover;
    if stack.settings.deploy == DeployMode::Never {
        let hint = "Change that in `stackturn.yaml` on the default branch.";
        bail!(Problem::usage(format!("`{name}` has `deploy: never`"), hint));
    }
    let pause = engine.records.stack_record(&access.remote.repo, &stack.identity()).await?.pause;
    let paused = pause
        .filter(|_| wanted.op == Op::Up)
        .map(|pause| format!("{} `stackturn resume {name}` ends that.", pause.sentence()));
    if let Some(why) = recheck::submitted_up_refusal(wanted.op, &stack.settings).or(paused) {
        bail!(Problem::new(format!("`{name}` was not deployed"), why));
    }
    let freezes = engine.records.freezes().await?.of(&access.remote.repo, name, &stack.settings);
    if let Some(freeze) = freeze::binding(&freezes, engine.clock.now(), None)
        && !is_recover
    {
        bail!(Problem::new(format!("`{name}` is frozen {}", freeze.term()), "Wait for its end, or lift it."));
    }
    if let Some(branch) = &stack.settings.branch
        && !(is_recover && wanted.reference == "HEAD")
        && engine.sources.branch_tip(access, branch).await? != *head
    {
        bail!(Problem::usage(
            format!("`{name}` deploys only from the tip of `{branch}`"),
            format!("Use `--ref {branch}`.")
        ));
    }
    if let Some(repo) = &access.remote.repo.github
        && !is_recover
        && let Some(number) = engine.records.claims(repo).await?.holder(&stack.identity())
    {
        let hint = "Wait until it merges or closes, or comment `/pulumi unlock` on it.";
        bail!(Problem::new(format!("pull request #{number} has claimed `{name}`"), hint));
    }
    Ok(())
}
