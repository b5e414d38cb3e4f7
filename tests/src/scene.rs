//! A repository on the stand-in GitHub, with Stackturn serving it. A test reads as what people do there.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

use crate::{
    RUNTIME,
    aws::Aws,
    eventually, free_port,
    github::{APP_ID, BOT, KEYS, Pull, REPO, StandIn, WEBHOOK_SECRET, client, user},
    process::{Process, Run},
    sandbox::{Files, Sandbox, files},
};

pub const TOKEN: &str = "the-api-token-for-tests";
pub const WORKER_TOKEN: &str = "the-worker-token-for-tests";

/// Fields drop in order, so processes end before their folder goes.
pub struct Scene {
    pub servers: Vec<Process>,
    pub workers: Vec<Process>,
    pub aws: Option<Aws>,
    pub github: StandIn,
    pub url: String,
    /// While false, changes happen on GitHub and no webhook tells of them.
    pub webhooks: bool,
    pub sandbox: Sandbox,
}

impl Deref for Scene {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

/// A `stackturn.yaml` that creates every stack, and then has `rules`. It turns previews of the base off, since those
/// would run beside whatever a test counts.
pub fn rules(rules: &str) -> Files {
    files([("stackturn.yaml", &format!("stacks:\n  - {{match: '*/*', create: true, preview_base: false}}\n{rules}"))])
}

impl Scene {
    /// Nothing is running yet.
    pub fn new(mut sandbox: Sandbox) -> Self {
        let origin = sandbox.path(&format!("github/{REPO}.git"));
        let url = format!("http://127.0.0.1:{}", free_port());
        sandbox.git(&["init", "--quiet", "--bare", "--initial-branch=main", origin.to_str().unwrap()]);
        sandbox.git(&["remote", "add", "origin", origin.to_str().unwrap()]);
        let github = StandIn::start(&sandbox.path("github"));
        github.state().hook_urls.push(format!("{url}/webhook"));
        sandbox
            .set("STACKTURN_URL", &url)
            .set("STACKTURN_TOKEN", TOKEN)
            .set("STACKTURN_WORKER_TOKEN", WORKER_TOKEN)
            .set("STACKTURN_LEASE", "10s");
        Self { servers: Vec::new(), workers: Vec::new(), aws: None, github, url, webhooks: true, sandbox }
    }

    /// The embedded server, on the quick program as `app/dev` with no resources.
    pub fn quick(more_rules: &str) -> Self {
        let mut scene = Self::new(Sandbox::with_packages());
        scene.begin(&[scene.project("app", &["dev"], json!({})), rules(more_rules)].concat());
        scene.serve();
        scene
    }

    /// Commits to the default branch, with no webhook.
    pub fn begin(&self, files: &Files) {
        self.commit(files);
        self.git(&["push", "--quiet", "origin", "main"]);
    }

    pub fn use_aws(&mut self) {
        self.aws = Some(Aws::with_tables(&mut self.sandbox));
    }

    pub fn aws(&self) -> &Aws {
        self.aws.as_ref().unwrap()
    }

    /// Only the server is given the App's credentials.
    pub fn serve_command(&self, url: &str) -> std::process::Command {
        let mut command = self.stackturn(&["serve", "--listen", url.trim_start_matches("http://")]);
        command.envs([
            ("STACKTURN_WEBHOOK_SECRET", WEBHOOK_SECRET),
            ("STACKTURN_GITHUB_APP_KEY", &KEYS.0),
            ("STACKTURN_REPOS", &format!("acme/*,{}", self.repo().display())),
        ]);
        command
            .env("STACKTURN_GITHUB_APP_ID", APP_ID.to_string())
            .env("STACKTURN_GITHUB_API_URL", format!("{}/api/v3", self.github.url));
        command
    }

    pub fn serve(&mut self) {
        self.serve_with(self.serve_command(&self.url));
    }

    pub fn serve_with(&mut self, mut command: std::process::Command) {
        let embedded = !self.env.contains_key("STACKTURN_AWS_PREFIX")
            && self.env.get("STACKTURN_SLOTS").is_none_or(|slots| slots != "0");
        let mut server = command.start(self.dir.path());
        server.wait_for(if embedded { "taking runs" } else { "listening on" });
        self.servers.push(server);
    }

    /// A worker with a data folder of its own, as on another machine.
    pub fn worker_command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.stackturn(&[&["worker"], arguments].concat());
        command.env("STACKTURN_DATA_DIR", self.path(&format!("worker-{}", &stackturn_lock::random_id()[..6])));
        command
    }

    pub fn add_worker(&mut self, arguments: &[&str]) {
        self.add_worker_with(self.worker_command(arguments));
    }

    pub fn add_worker_with(&mut self, mut command: std::process::Command) {
        let mut worker = command.start(self.dir.path());
        worker.wait_for("taking runs");
        self.workers.push(worker);
    }

    pub fn notify(&self, event: &str, payload: Value) {
        if self.webhooks {
            self.github.send(event, payload);
        }
    }

    pub fn notify_pull(&self, number: u64, action: &str) {
        self.notify("pull_request", json!({"action": action, "pull_request": {"number": number}}));
    }

    fn commit_to_pull(&self, number: u64, from: &str, files: &Files) -> String {
        self.git(&["checkout", "--quiet", "-B", &format!("pull-{number}"), from]);
        let head = self.commit(files);
        self.git(&["push", "--quiet", "--force", "origin", &format!("HEAD:refs/pull/{number}/head")]);
        self.git(&["checkout", "--quiet", "main"]);
        head
    }

    pub fn open(&self, files: &Files) -> u64 {
        self.open_as(Pull::default(), files)
    }

    pub fn open_as(&self, pull: Pull, files: &Files) -> u64 {
        let number = self.github.state().pulls.len() as u64 + 1;
        let head = self.commit_to_pull(number, "main", files);
        self.github.state().pulls.insert(number, Pull { head, base: "main".into(), author: "writer".into(), ..pull });
        self.notify_pull(number, "opened");
        number
    }

    pub fn push(&self, number: u64, files: &Files) -> String {
        let head = self.commit_to_pull(number, &format!("pull-{number}"), files);
        self.edit_pull(number, |pull| pull.head.clone_from(&head));
        self.notify_pull(number, "synchronize");
        head
    }

    pub fn edit_pull(&self, number: u64, change: impl FnOnce(&mut Pull)) {
        change(self.github.state().pulls.get_mut(&number).unwrap());
    }

    pub fn head(&self, number: u64) -> String {
        self.github.state().pulls[&number].head.clone()
    }

    /// Pushes the default branch as it stands here, and returns the webhook's payload.
    pub fn push_main(&self) -> Value {
        let before = self.git(&["rev-parse", "origin/main"]);
        self.git(&["push", "--quiet", "origin", "main"]);
        let payload = json!({"ref": "refs/heads/main", "before": before, "after": self.git(&["rev-parse", "main"]), "sender": user("writer")});
        self.notify("push", payload.clone());
        payload
    }

    pub fn merge(&self, number: u64) -> Value {
        self.merge_together(&[number])
    }

    /// In one push, as a merge queue does.
    pub fn merge_together(&self, numbers: &[u64]) -> Value {
        for number in numbers {
            self.git(&["merge", "--quiet", "--no-ff", "--no-edit", "-X", "theirs", &format!("pull-{number}")]);
            let commit = self.git(&["rev-parse", "main"]);
            self.edit_pull(*number, |pull| {
                pull.closed = true;
                pull.merge_commit = Some(commit);
                pull.merged = Some(std::time::Instant::now());
            });
        }
        let push = self.push_main();
        for number in numbers {
            self.notify_pull(*number, "closed");
        }
        push
    }

    pub fn comment_payload(&self, number: u64, author: &str, body: &str) -> Value {
        let comment = self.github.state().add_comment(number, author, body);
        json!({"action": "created", "issue": {"number": number, "pull_request": {}}, "comment": comment.json(), "sender": user(author)})
    }

    pub fn issue_comment_payload(&self, author: &str, body: &str) -> Value {
        let issue = self.github.state().issues[0].clone();
        let mut payload = self.comment_payload(issue["number"].as_u64().unwrap(), author, body);
        payload["issue"] = issue;
        payload
    }

    /// Waits until the one issue has this state and holds `text`, and returns its body.
    #[track_caller]
    pub fn issue(&self, state: &str, text: &str) -> String {
        eventually(&format!("an issue that is {state} and has {text:?}"), || match &self.github.state().issues[..] {
            [issue] if issue["state"] == state && issue["body"].as_str().unwrap().contains(text) => {
                Ok(issue["body"].as_str().unwrap().to_owned())
            }
            issues => Err(format!("{issues:#?}")),
        })
    }

    /// Comments without waiting for the reply. Returns the comment's id.
    pub fn tell(&self, number: u64, author: &str, body: &str) -> u64 {
        let payload = self.comment_payload(number, author, body);
        self.notify("issue_comment", payload.clone());
        payload["comment"]["id"].as_u64().unwrap()
    }

    /// Comments, and returns the reply.
    #[track_caller]
    pub fn say(&self, number: u64, author: &str, body: &str) -> String {
        self.reply_to(number, self.tell(number, author, body))
    }

    #[track_caller]
    pub fn reply_to(&self, number: u64, comment: u64) -> String {
        self.bot_comment(number, &format!("<!-- stackturn reply comment-{comment} -->"), "")
    }

    /// Waits until a reply that no comment asked for holds `text`.
    #[track_caller]
    pub fn announcement(&self, number: u64, text: &str) -> String {
        self.bot_comment(number, "<!-- stackturn reply ", text)
    }

    /// Waits until the one comment holds `text`.
    #[track_caller]
    pub fn main_comment(&self, number: u64, text: &str) -> String {
        self.bot_comment(number, "<!-- stackturn -->", text)
    }

    pub fn bot_comments(&self, number: u64) -> Vec<String> {
        self.github
            .state()
            .comments
            .iter()
            .filter(|comment| comment.pull == number && comment.author == BOT)
            .map(|comment| comment.body.clone())
            .collect()
    }

    #[track_caller]
    fn bot_comment(&self, number: u64, marker: &str, text: &str) -> String {
        eventually(&format!("a comment with {marker} and {text:?}"), || {
            assert_eq!(self.github.state().violations, Vec::<String>::new());
            let all = self.bot_comments(number);
            let found = all.iter().find(|body| body.starts_with(marker) && body.contains(text));
            found.map(|body| body.split_once('\n').unwrap().1.to_owned()).ok_or_else(|| all.join("\n\n=====\n\n"))
        })
    }

    /// Waits until the commit's latest check is complete.
    #[track_caller]
    pub fn check(&self, commit: &str) -> Value {
        eventually("the check", || {
            let latest = self
                .github
                .state()
                .checks
                .iter()
                .rfind(|check| check["head_sha"] == commit && check["name"] == "stackturn")
                .cloned();
            latest.clone().filter(|check| check["status"] == "completed").ok_or(format!("{latest:#?}"))
        })
    }

    /// Waits for the previews of the pull request's head, and returns the comment.
    #[track_caller]
    pub fn previewed(&self, number: u64) -> String {
        self.check(&self.head(number));
        self.main_comment(number, &self.head(number))
    }

    /// Waits until a worker has built the default branch's tip of `project`, for later runs to start from.
    #[track_caller]
    pub fn seeded(&self, project: &str) {
        let line = format!("prepared the cache for `{project}` from {}", &self.git(&["rev-parse", "main"])[..7]);
        eventually(&line, || {
            let output: String = self.servers.iter().chain(&self.workers).map(Process::output).collect();
            if output.contains(&line) { Ok(()) } else { Err(output) }
        });
    }

    pub fn http(&self, request: impl FnOnce(reqwest::Client) -> reqwest::RequestBuilder) -> (u16, String) {
        RUNTIME.block_on(async {
            let Ok(reply) = request(client()).send().await else { return (0, String::new()) };
            (reply.status().as_u16(), reply.text().await.unwrap_or_default())
        })
    }

    pub fn api(&self, path: &str) -> Value {
        serde_json::from_str(&self.http(|client| client.get(format!("{}/api/v1{path}", self.url)).bearer_auth(TOKEN)).1)
            .unwrap_or_default()
    }

    /// Submits a run on the working copy's `main`, and returns its id.
    #[track_caller]
    pub fn submit(&self, op: &str, stack: &str, more: &[&str]) -> String {
        self.stackturn(&[&["submit", op, "--repo", ".", "--ref", "main", "--stack", stack], more].concat())
            .ok()
            .stdout
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn submit_from(&self, url: &str, op: &str, stack: &str) -> String {
        self.stackturn(&["submit", op, "--repo", url, "--ref", "main", "--stack", stack]).ok().stdout.trim().to_owned()
    }

    /// Waits until the run's JSON holds `text`.
    #[track_caller]
    pub fn run_shows(&self, id: &str, text: &str) -> Value {
        eventually(&format!("run {id} to show {text}"), || {
            let run = self.api(&format!("/runs/{id}"));
            assert!(
                run["outcome"].is_null() || run.to_string().contains(text),
                "it ended without {text}: {run:#}\n{}",
                self.log(id)
            );
            if run.to_string().contains(text) { Ok(run) } else { Err(run.to_string()) }
        })
    }

    #[track_caller]
    pub fn ends(&self, id: &str, outcome: &str) -> Value {
        self.run_shows(id, &format!("\"outcome\":\"{outcome}\""))
    }

    pub fn log(&self, id: &str) -> String {
        self.api(&format!("/runs/{id}/log"))["text"].as_str().unwrap_or_default().to_owned()
    }

    /// Oldest first.
    pub fn runs(&self, query: &str) -> Vec<Value> {
        self.api(&format!("/runs?limit=100&{query}"))["runs"].as_array().into_iter().flatten().rev().cloned().collect()
    }
}
