//! The order of a job's stacks, also towards those that other jobs deploy.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Problem,
    order::{self, Node, Order},
    rules::preview::Decision,
    run::Op,
};

use super::{Context, Item, Work, history::History, work::Audience};

/// A stack that the same event changes, and that the input `stacks` leaves to another job.
#[derive(Clone)]
pub(crate) struct Elsewhere {
    pub item: Item,
    /// A deploy that includes this commit has done that job.
    pub commit: CommitSha,
}

impl Elsewhere {
    /// Without Deployments to tell, the workflow is trusted to have put its jobs in order.
    pub async fn is_pending(&self, context: &Context<'_>, op: Op) -> Result<bool> {
        let stack = &self.item.stack;
        let Some(history) = History::read_if_kept(context, stack).await? else { return Ok(false) };
        let Some(last) = history.0.first() else { return Ok(true) };
        if op == Op::Destroy {
            return Ok(last.payload.succeeded);
        }
        // A forced push may have taken that commit away.
        let includes_it = context.repos.includes(&context.remote, &last.commit, &self.commit).await.unwrap_or(false);
        Ok(!(last.payload.succeeded && includes_it))
    }
}

impl Work {
    pub(crate) fn has_order(&self) -> bool {
        matches!(self.op(), Op::Up | Op::Destroy) && self.items.len() + self.elsewhere.len() > 1
    }

    /// Over the items and then the stacks elsewhere. `references` adds what each item's state says that it reads.
    pub(crate) fn order(&self, references: &[BTreeSet<String>]) -> Result<Order, Problem> {
        let all: Vec<&Item> = self.items.iter().chain(self.elsewhere.iter().map(|other| &other.item)).collect();
        let mut reads = vec![BTreeSet::new(); all.len()];
        let mut nodes = Vec::new();
        if self.has_order() {
            for (place, item) in all.iter().enumerate() {
                let names = references.get(place).into_iter().flatten().chain(&item.reads);
                reads[place] = names.filter_map(|name| item.stack.stack.id.referenced(name)).collect();
            }
        }
        for (item, reads) in all.iter().zip(&reads) {
            let after: &[String] = if self.has_order() { &item.stack.settings.after } else { &[] };
            nodes.push(Node { id: &item.stack.stack.id, after, reads });
        }
        order::arrange(&nodes, self.op() == Op::Destroy)
    }

    /// Takes out the stacks of each job, and leaves what the plan itself must report. A matrix's jobs run in any order,
    /// so stacks that need each other share one.
    pub(crate) fn hand_to_matrix(&mut self) -> Result<Vec<Vec<Item>>, Problem> {
        self.elsewhere.clear();
        let mut jobs = Vec::new();
        let mut groups = self.order(&[])?.groups();
        // Only the states have the order of a destroy, and a plan reads none.
        if self.op() == Op::Destroy && !groups.is_empty() {
            groups = vec![groups.concat()];
        }
        for group in groups {
            jobs.push(group.iter().map(|place| self.items[*place].clone()).collect());
        }
        self.items.clear();
        if let Audience::Comment { name, .. } = &mut self.audience {
            name.push_str(" plan");
        }
        if jobs.is_empty() {
            return Ok(jobs);
        }
        // A plan that fails stops the whole matrix, so a stack that waits gets a job whose check says so.
        for idle in self.idle.extract_if(.., |idle| matches!(idle.decision, Decision::Wait(_))) {
            jobs.push(vec![idle.item]);
        }
        if matches!(self.audience, Audience::Reply(_)) && self.notes.is_empty() {
            self.audience = Audience::Nobody;
        }
        Ok(jobs)
    }
}
