//! The parent's side of a supervised child.

use std::{collections::HashSet, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use stackturn_core::Problem;
use stackturn_lock::{Permit, Term};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixListener,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, Command},
    sync::mpsc,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{ARGUMENT, Deadlines, Exit, Order, Spec, Update, processes, uptime};

pub struct Streams {
    pub stdin: Stdio,
    pub stdout: Stdio,
    pub stderr: Stdio,
}

/// Dropping it closes the socket, at which the supervisor stops the child.
pub struct Running {
    /// The supervisor, whose standard streams are the child's.
    pub process: Child,
    pub pid: u32,
    permit: Option<Permit>,
    updates: Lines<BufReader<OwnedReadHalf>>,
    orders: OwnedWriteHalf,
    interrupts: (Interrupter, mpsc::UnboundedReceiver<()>),
}

/// Each message sends the child one SIGINT.
pub type Interrupter = mpsc::UnboundedSender<()>;

fn deadlines(term: Term) -> Deadlines {
    // Read in this order, a freeze between the two clocks shortens the time granted.
    let shared = uptime();
    let own = Instant::now();
    Deadlines {
        stop_at: shared + term.stop_at.saturating_duration_since(own),
        kill_at: shared + term.kill_at.saturating_duration_since(own),
    }
}

async fn send(orders: &mut OwnedWriteHalf, order: &Order) {
    // If the supervisor is gone, reading from it says so.
    let _ = orders.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).await;
}

/// Starts `spec` under a supervisor. `binary` is Stackturn's own.
pub async fn start(binary: &Path, spec: Spec, streams: Streams, permit: Option<&Permit>) -> Result<Running> {
    let private = crate::runner::private_dir()?;
    let socket = private.path().join("s");
    let listener = UnixListener::bind(&socket).context("cannot make a socket in the temporary folder")?;
    let mut process = Command::new(binary)
        .arg(ARGUMENT)
        .arg(&socket)
        .env_clear()
        .stdin(streams.stdin)
        .stdout(streams.stdout)
        .stderr(streams.stderr)
        .spawn()
        .with_context(|| format!("cannot start {}", binary.display()))?;
    // `wait` would close the child's input.
    let stdin = process.stdin.take();
    let connection = tokio::select! {
        accepted = listener.accept() => accepted?.0,
        status = process.wait() => bail!("the supervisor ended at once ({})", status?),
    };
    // What we send holds the child's secrets, and a sandboxed program has our user.
    let peer = connection.peer_cred()?.pid().map(|pid| pid as u32);
    ensure!(peer.is_none() || peer == process.id(), "another process took the supervisor's place");
    let (updates, mut orders) = connection.into_split();
    process.stdin = stdin;
    let program = spec.command.first().cloned().unwrap_or_default();
    send(&mut orders, &Order::Start(Box::new(spec), permit.map(|permit| deadlines(*permit.term.borrow())))).await;
    let mut updates = BufReader::new(updates).lines();
    match updates.next_line().await?.map(|line| serde_json::from_str(&line)).transpose()? {
        Some(Update::Started(pid)) => Ok(Running {
            process,
            pid,
            permit: permit.cloned(),
            updates,
            orders,
            interrupts: mpsc::unbounded_channel(),
        }),
        Some(Update::CouldNotRun(why)) => Err(Problem::new(
            format!("cannot run `{program}`: {why}"),
            "Install it, and make sure that it is on `PATH`.",
        )
        .into()),
        Some(Update::CouldNotStart(why)) => bail!("did not run `{program}`: {why}"),
        _ => bail!("the supervisor ended before it ran `{program}`"),
    }
}

impl Running {
    pub fn interrupter(&self) -> Interrupter {
        self.interrupts.0.clone()
    }

    /// Passes on renewals and `stop` until the child and everything that it started are gone.
    pub async fn wait(mut self, stop: &CancellationToken) -> Result<Exit> {
        let supervisor = self.process.id();
        let mut term = self.permit.as_ref().map(|permit| permit.term.clone());
        if let Some(term) = &mut term {
            term.mark_changed();
        }
        let mut stopped = false;
        let last = loop {
            let renewed = async {
                let term = term.as_mut()?;
                term.changed().await.ok()?;
                Some(*term.borrow_and_update())
            };
            let order = tokio::select! {
                line = self.updates.next_line() => break line,
                Some(term) = renewed => Order::Renew(deadlines(term)),
                Some(()) = self.interrupts.1.recv() => Order::Interrupt,
                () = stop.cancelled(), if !stopped => {
                    stopped = true;
                    Order::Stop
                }
            };
            send(&mut self.orders, &order).await;
        };
        let exit = match last.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
            Some(Update::Ended(exit)) => exit,
            // Someone killed the supervisor, so its job falls to us.
            _ => {
                let child = HashSet::from([self.pid as i32]);
                while supervisor.is_some_and(|pid| !processes::kill_family(pid as i32, &child)) {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                Exit { code: 137, killed: true, ..Exit::default() }
            }
        };
        self.process.wait().await?;
        Ok(exit)
    }
}
