//! Runs the commands of one attempt: supervised, in a set environment, with their output redacted line by line.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::{File, OpenOptions, Permissions},
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use stackturn_core::{
    redact::{MASK, Redactor},
    text::clip,
};
use stackturn_lock::Permit;
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

use crate::{
    supervisor,
    supervisor::{Confinement, Exit, Spec, Streams},
};

/// Takes each line of output, already redacted.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

const KEPT_LINES: usize = 60;

pub fn private_dir() -> Result<TempDir> {
    let made = tempfile::Builder::new().prefix("stackturn-").permissions(Permissions::from_mode(0o700)).tempdir();
    made.context("cannot make a temporary folder")
}

#[derive(Clone)]
pub struct Runner {
    pub binary: PathBuf,
    /// The checkout.
    pub root: PathBuf,
    pub env: BTreeMap<String, String>,
    pub confinement: Confinement,
    pub log: Log,
    pub cancel: CancellationToken,
    pub grace: Duration,
    /// Log the escape sequences of lines that hold no secret.
    pub colours: bool,
    pub redactor: watch::Sender<Redactor>,
    /// Our own, for the report of whatever runs next.
    pub warnings: Vec<String>,
    /// Where a built Go program goes, if it can be kept for the commit's other runs.
    pub kept_program: Option<PathBuf>,
    /// Children can enter it, but as another user they cannot list or change it.
    scratch: PathBuf,
    /// Set if the scratch folder is ours, and so goes with the last clone.
    temporary: Option<Arc<TempDir>>,
}

#[derive(Default)]
pub struct Call<'a> {
    pub command: Vec<String>,
    /// From the checkout's root.
    pub dir: &'a str,
    pub env: Vec<(&'a str, String)>,
    pub permit: Option<&'a Permit>,
    pub stdin: Option<&'a str>,
    /// Return stdout as it is, and log nothing.
    pub capture: bool,
    pub memory_limit: Option<u64>,
    /// A named pipe that the child writes to, and the caller reads.
    pub pipe: Option<PathBuf>,
    /// Told the child's process id.
    pub started: Option<&'a (dyn Fn(u32) + Sync)>,
}

#[derive(Default)]
pub struct Finished {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    /// Both streams, and stderr alone.
    pub output: Excerpt,
    pub stderr: Excerpt,
}

/// The first and last lines of a stream. Compilers put the cause first, and most other tools last.
#[derive(Default)]
pub struct Excerpt {
    head: Vec<String>,
    tail: VecDeque<String>,
    dropped: usize,
}

impl Excerpt {
    fn push(&mut self, line: &str) {
        if self.head.len() < KEPT_LINES {
            return self.head.push(clip(line, 2000));
        }
        if self.tail.len() == KEPT_LINES {
            self.tail.pop_front();
            self.dropped += 1;
        }
        self.tail.push_back(clip(line, 2000));
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.head.iter().chain(&self.tail).map(String::as_str)
    }

    pub fn text(&self) -> String {
        let gap = (self.dropped > 0).then(|| format!("… {} lines …", self.dropped));
        self.head
            .iter()
            .chain(&gap)
            .chain(&self.tail)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("\n")
            .trim()
            .to_owned()
    }
}

pub fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

impl Runner {
    pub fn new(
        binary: PathBuf,
        root: PathBuf,
        env: BTreeMap<String, String>,
        log: Log,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let temporary = private_dir()?;
        Ok(Self {
            binary,
            root,
            env,
            confinement: Confinement::default(),
            log,
            cancel,
            grace: Duration::from_secs(120),
            colours: false,
            redactor: watch::Sender::default(),
            warnings: Vec::new(),
            kept_program: None,
            scratch: temporary.path().to_owned(),
            temporary: Some(Arc::new(temporary)),
        })
    }

    /// Makes a workspace the scratch folder, in which nothing may be yet. Its path is the same each time, which matters
    /// because programs store the paths of secret files.
    pub fn use_workspace(&mut self, folder: PathBuf) {
        self.scratch = folder;
        self.temporary = None;
    }

    pub fn mask(&self, secret: &str) {
        self.redactor.send_modify(|redactor| redactor.add(secret));
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.borrow().text(text)
    }

    /// For a pipeline's own step, whose variables come before those of `stackturn.yaml`.
    pub fn add_missing_variables(&mut self, variables: &BTreeMap<String, String>) {
        for (name, value) in variables {
            self.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    pub fn say(&self, message: &str) {
        for line in self.redact(message).lines() {
            (self.log)(line);
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.say(&format!("warning: {warning}"));
        self.warnings.push(self.redact(&warning));
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    /// Gives `path` to the user that children run as.
    pub fn hand_over(&self, path: &Path) -> Result<()> {
        let changed = self
            .confinement
            .user
            .map_or(Ok(()), |user| std::os::unix::fs::lchown(path, Some(user.uid), Some(user.gid)));
        changed.context("cannot give a file to the user of `STACKTURN_RUN_AS`, which takes root")
    }

    /// Puts a file that only children can read into the scratch folder, whole, in place of any earlier one.
    pub fn scratch_file(&self, name: &str, content: &[u8]) -> Result<(String, File)> {
        let draft = self.scratch(&format!("{name}.part"));
        let path = self.scratch(name);
        let mut file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        self.hand_over(&draft)?;
        std::fs::rename(draft, &path)?;
        Ok((path.display().to_string(), file))
    }

    pub fn scratch_dir(&self, name: &str) -> Result<PathBuf> {
        let path = self.scratch(name);
        if !path.exists() {
            std::fs::create_dir(&path)?;
            std::fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            self.hand_over(&path)?;
        }
        Ok(path)
    }

    pub async fn run(&self, call: Call<'_>) -> Result<Finished> {
        ensure!(!self.cancel.is_cancelled(), "it was stopped");
        let mut env = self.env.clone();
        env.extend(call.env.into_iter().map(|(name, value)| (name.to_owned(), value)));
        let spec = Spec {
            command: call.command,
            dir: self.root.join(call.dir),
            env,
            confinement: self.confinement.clone(),
            group: None,
            // Only what runs under the lock has anything to finish.
            grace: if call.permit.is_some() { self.grace } else { self.grace.min(Duration::from_secs(3)) },
            memory_limit: call.memory_limit,
            // The supervisor's own streams are the child's. Only Linux can open them from the other end.
            pipes: ["/proc/self/fd/1".into(), "/proc/self/fd/2".into()].into_iter().chain(call.pipe).collect(),
        };
        let stdin = if call.stdin.is_some() { Stdio::piped() } else { Stdio::null() };
        let streams = Streams { stdin, stdout: Stdio::piped(), stderr: Stdio::piped() };
        let mut running = supervisor::start(&self.binary, spec, streams, call.permit).await?;
        if let Some(started) = call.started {
            started(running.pid);
        }
        let stdin = running.process.stdin.take();
        let stdout = running.process.stdout.take();
        let stderr = running.process.stderr.take();
        let (mut stdout, stderr) = stdout.zip(stderr).context("the child has no output")?;
        let finished = Mutex::new(Finished::default());
        let emit = |line: &str, raw: &[u8], is_stderr: bool| {
            let mut finished = finished.lock().unwrap_or_else(PoisonError::into_inner);
            finished.output.push(line);
            if is_stderr {
                finished.stderr.push(line);
            }
            match std::str::from_utf8(raw) {
                _ if call.capture => {}
                Ok(raw)
                    if self.colours
                        && !line.contains(MASK)
                        && !line.ends_with("properties changed")
                        && raw.len() < 4096 =>
                {
                    (self.log)(raw.trim_end())
                }
                _ => (self.log)(line),
            }
        };
        let mut captured = Vec::new();
        let read_stdout = async {
            if call.capture {
                drop(stdout.read_to_end(&mut captured).await)
            } else {
                self.read_lines(stdout, |line, raw| emit(line, raw, false)).await
            }
        };
        let feed = async {
            if let Some((mut pipe, text)) = stdin.zip(call.stdin) {
                let _ = pipe.write_all(text.as_bytes()).await;
            }
        };
        let (exit, ..) = tokio::join!(
            running.wait(&self.cancel),
            read_stdout,
            self.read_lines(stderr, |line, raw| emit(line, raw, true)),
            feed
        );
        Ok(Finished { exit: exit?, stdout: captured, ..finished.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }

    async fn read_lines(&self, mut stream: impl AsyncRead + Unpin, mut emit: impl FnMut(&str, &[u8])) {
        let mut lines = self.redactor.borrow().splitter();
        let mut buffer = vec![0; 32 * 1024];
        let mut redacted = |raw: &[u8]| {
            let line = self.redactor.borrow().line(raw);
            emit(&line, raw);
        };
        while let Ok(length @ 1..) = stream.read(&mut buffer).await {
            lines.push(&buffer[..length], &mut redacted);
            // A program that floods its output must not starve the heartbeat beside us.
            tokio::task::yield_now().await;
        }
        lines.finish(redacted);
    }
}
