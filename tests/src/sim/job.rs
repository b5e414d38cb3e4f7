//! A workflow's job that runs the real Action on a simulated machine.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_action::{
    StepResult,
    auto::{self, Built, Context, Item, Machine, Trigger, Verbs, Work},
};
use stackturn_core::{
    guard::Guard,
    notice::{Message, Receiver, Undelivered},
    render::Comment,
    rules::select::Filter,
    run::Repo,
};
use stackturn_lock::Lock;
use stackturn_pipeline::deploy::{self, Conclusion, Observer};
use stackturn_project::git::Remote;
use tokio_util::sync::CancellationToken;

use super::{cluster::Cluster, pulumi::Program, world::Outside};

/// How one job is started.
#[derive(Clone, Default)]
pub struct Job {
    /// The Action's inputs of these names.
    pub stacks: &'static str,
    pub commands: &'static str,
    pub rerun_by: Option<&'static str>,
}

pub async fn run(outside: &Outside, job: &Job, trigger: &Trigger) -> StepResult {
    let patterns: Vec<_> = job.stacks.split_whitespace().map(str::to_owned).collect();
    let run = outside.state().id().to_string();
    let context = Context {
        forge: outside,
        repos: outside,
        machine: outside,
        clock: &*Cluster::new(outside).clock(),
        repo: "acme/infra".parse().unwrap(),
        remote: Remote { repo: Repo { url: "/simulated".into(), github: None }, token: None },
        filter: Filter::new(&patterns).unwrap(),
        filter_text: job.stacks.to_owned(),
        verbs: Verbs::new(&[job.commands.to_owned()]).unwrap(),
        rerun_by: job.rerun_by.map(str::to_owned),
        run,
        link: "https://github.test/run".into(),
        outbox: Default::default(),
    };
    auto::run(&context, trigger).await.map_or(StepResult::FAILED, |finish| finish.result)
}

impl Outside {
    fn program(&self, work: &Work, item: &Item) -> Program {
        Program::new(
            self,
            &item.stack.stack.id,
            &item.stack.settings,
            &work.code.as_ref().unwrap().commit,
            work.op(),
            &item.options,
        )
    }
}

#[async_trait]
impl Machine for Outside {
    async fn check_out(&self, _: &Work) -> Result<()> {
        self.call(|_| ()).await
    }

    async fn references(&self, work: &Work, item: &Item) -> Result<BTreeSet<String>> {
        // A stack's state has only the references of what was last deployed.
        let program = self.program(work, item);
        Ok(if self.state().references_are_new { BTreeSet::new() } else { program.references() })
    }

    async fn build(&self, work: &Work, item: &Item, _: &dyn Observer) -> Result<Built> {
        Ok(Built {
            pulumi: Box::new(self.program(work, item)),
            lock: Some((Outside::lock(self, item.stack.stack.id.as_str()), Duration::from_secs(3600))),
            cancel: CancellationToken::new(),
            keep: Box::new(()),
        })
    }

    async fn preview_aside(&self, work: &Work) -> Result<Vec<Conclusion>> {
        let mut conclusions = Vec::new();
        for item in &work.items {
            self.note(format!("the base's preview of {}", item.stack.stack.id));
            let program = self.program(work, item);
            if item.options.only_counts(work.op()) {
                conclusions.push(deploy::count_unmanaged(&program).await?);
            } else {
                conclusions.push(deploy::preview(&program, &Guard::new(&[])).await);
            }
        }
        Ok(conclusions)
    }

    async fn lock(&self, name: &str) -> Result<(Lock, Duration)> {
        Ok((Outside::lock(self, name), Duration::from_secs(3600)))
    }

    async fn deliver(&self, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        self.receive(receiver, message).await
    }

    fn cancel(&self) -> CancellationToken {
        CancellationToken::new()
    }

    fn save_state(&self, _: &Item, _: &[u8]) -> Result<String> {
        Ok("a file".into())
    }

    fn print(&self, line: &str) {
        self.note(line.to_owned());
    }

    fn notice(&self, text: &str) {
        self.print(text);
    }

    fn warn(&self, text: &str) {
        self.print(text);
    }

    fn show(&self, comment: &Comment) -> Result<()> {
        self.print(&comment.title());
        Ok(())
    }
}
