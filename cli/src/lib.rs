//! The binary: arguments, wiring and terminal output. Data goes to stdout, and progress to stderr.

pub mod args;
mod audit;
mod backend;
mod client;
mod concourse;
mod credentials;
mod delivery;
mod drift;
mod freezes;
mod github_app;
mod history;
mod isolation;
mod laptop;
mod local;
mod locks;
mod operator_rules;
mod recover;
mod render;
mod resources;
mod runs;
mod secret;
mod serve;
mod setup;
mod spreadsheet;
mod stacks;
mod state;
mod terminal;
mod watch;
mod worker;
mod wrapper;

use std::process::ExitCode;

use anyhow::Result;
use args::{Cli, Command, Setup};
use clap::{CommandFactory, Parser};
use stackturn_core::{Problem, ProblemKind};
use stackturn_pipeline::supervisor;

/// A debug build's futures need more than the usual 2 MB. Only what is used takes memory.
const STACK_SIZE: usize = 8 << 20;
/// `EX_TEMPFAIL`: trying again later may work.
const LOCK_TIMEOUT: u8 = 75;

pub fn main() -> ExitCode {
    let arguments: Vec<String> = match std::env::args_os().map(|argument| argument.into_string()).collect() {
        Ok(arguments) => arguments,
        Err(odd) => return fail(&Problem::usage(format!("the argument {odd:?} is not UTF-8"), "Rename it.").into()),
    };
    let result = match &arguments[..] {
        [_, first, socket] if first == supervisor::ARGUMENT => supervisor::main(socket.as_ref()).map(|()| 0),
        _ => {
            let cli = Cli::parse_from(wrapper::separate(by_own_name(arguments)));
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.enable_all().thread_stack_size(STACK_SIZE).build().map_err(Into::into).and_then(|runtime| {
                let result = runtime.block_on(run(cli.command));
                // A blocked read of stdin, or a fetch that was cancelled, must not hold up the exit.
                runtime.shutdown_background();
                result
            })
        }
    };
    result.map_or_else(|error| fail(&error), ExitCode::from)
}

/// Concourse calls `/opt/resource/check`, `in` and `out`, which are links to this binary.
fn by_own_name(mut arguments: Vec<String>) -> Vec<String> {
    let name = arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default().to_owned();
    if ["check", "in", "out"].contains(&name.as_str()) {
        arguments.splice(..1, ["stackturn".into(), "concourse".into(), name]);
    }
    arguments
}

fn fail(error: &anyhow::Error) -> ExitCode {
    // Whoever was reading our output, such as `head`, has had enough.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    terminal::note(format_args!("error: {error:#}"));
    ExitCode::from(match Problem::kind_of(error) {
        ProblemKind::Usage | ProblemKind::Missing => 2,
        ProblemKind::LockTimeout => LOCK_TIMEOUT,
        ProblemKind::Other => 1,
    })
}

async fn run(command: Command) -> Result<u8> {
    match command {
        Command::Up(wrapped) => wrapper::run(Some("up"), wrapped).await,
        Command::Preview(wrapped) => wrapper::run(Some("preview"), wrapped).await,
        Command::Refresh(wrapped) => wrapper::run(Some("refresh"), wrapped).await,
        Command::Destroy(wrapped) => wrapper::run(Some("destroy"), wrapped).await,
        Command::Drift(arguments) => drift::run(arguments).await,
        Command::Pulumi(wrapped) => wrapper::run(None, wrapped).await,
        Command::Watch(arguments) => watch::run(arguments).await,
        Command::Concourse(arguments) => concourse::run(arguments).await,
        Command::Recover(arguments) => recover::run(arguments).await,
        Command::Locks(arguments) => locks::run(arguments).await,
        Command::Stacks(arguments) => stacks::run(&arguments).await,
        Command::Render(arguments) => render::run(&arguments),
        Command::Serve(arguments) => serve::run(*arguments).await,
        Command::Worker(arguments) => worker::run(*arguments).await,
        Command::Submit(arguments) => runs::submit(arguments).await,
        Command::Runs(arguments) => runs::run(arguments).await,
        Command::Promote(arguments) => delivery::promote(arguments).await,
        Command::Rollback(arguments) => delivery::roll_back(arguments).await,
        Command::Resume(arguments) => delivery::resume(arguments).await,
        Command::Redeploy(arguments) => delivery::redeploy(arguments).await,
        Command::State(action) => state::run(action).await,
        Command::Secret(action) => secret::run(action).await,
        Command::Verify(arguments) => delivery::verify(arguments).await,
        Command::History(arguments) => history::run(arguments).await,
        Command::Freeze(arguments) => freezes::freeze(arguments).await,
        Command::Unfreeze(arguments) => freezes::unfreeze(arguments).await,
        Command::Resources(arguments) => resources::run(arguments).await,
        Command::Tokens(arguments) => credentials::tokens(arguments).await,
        Command::Issuer(arguments) => credentials::issuer(arguments).await,
        Command::Audit(arguments) => audit::run(arguments).await,
        Command::Setup(Setup::Aws(arguments)) => setup::aws::run(arguments).await,
        Command::Setup(Setup::Github(arguments)) => setup::github::run(arguments).await,
        Command::Init(arguments) => setup::init::run(&arguments),
        Command::Doctor(arguments) => setup::doctor::run(*arguments).await,
        Command::Action(settings) => {
            let private_dir = backend::private_dir(settings.data_dir.as_deref())?;
            let (cancel, _) = terminal::on_signals()?;
            stackturn_action::run(stackturn_action::Host {
                lock_table: settings.table(),
                lease: settings.lease,
                private_dir,
                cancel,
            })
            .await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stackturn", &mut script);
            terminal::print(String::from_utf8_lossy(&script).trim_end()).map(|()| 0)
        }
    }
}
