//! The order among the stacks of one trigger.

use std::collections::BTreeSet;

use crate::{Problem, StackId, pattern::Pattern};

pub struct Node<'a> {
    pub id: &'a StackId,
    /// Globs from the `after` setting.
    pub after: &'a [String],
    /// Stacks that it reads through StackReferences.
    pub reads: &'a BTreeSet<StackId>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Order {
    /// For each node, the nodes that come first.
    pub after: Vec<Vec<usize>>,
    /// Every node, each after those that it needs.
    pub sequence: Vec<usize>,
}

impl Order {
    /// The nodes in groups that need nothing from each other. Each group is in order.
    pub fn groups(&self) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for node in &self.sequence {
            let is_needed = |group: &mut Vec<usize>| self.after[*node].iter().any(|first| group.contains(first));
            let mut group: Vec<usize> = groups.extract_if(.., is_needed).flatten().collect();
            group.push(*node);
            groups.push(group);
        }
        groups
    }
}

/// `reverse` turns every edge round, for `destroy`.
pub fn arrange(nodes: &[Node], reverse: bool) -> Result<Order, Problem> {
    let mut after = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        let globs = node.after.iter().map(|pattern| Pattern::stack(pattern)).collect::<Result<Vec<_>, _>>()?;
        for (other, Node { id, .. }) in nodes.iter().enumerate() {
            if node.id != *id && (node.reads.contains(id) || globs.iter().any(|glob| glob.is_match(id.as_str()))) {
                let (later, first) = if reverse { (other, index) } else { (index, other) };
                after[later].push(first);
            }
        }
    }
    let mut sequence = Vec::new();
    let mut placed = vec![false; nodes.len()];
    while sequence.len() < nodes.len() {
        let is_free = |index: &usize| !placed[*index] && after[*index].iter().all(|first| placed[*first]);
        let free: Vec<_> = (0..nodes.len()).filter(is_free).collect();
        if free.is_empty() {
            return Err(cycle(nodes, &after, &placed));
        }
        for index in &free {
            placed[*index] = true;
        }
        sequence.extend(free);
    }
    Ok(Order { after, sequence })
}

/// Why none of several stacks is destroyed.
pub fn not_known(stack: &StackId) -> String {
    format!(
        "Nothing was changed, because the state of `{stack}` could not be read, so it is not known which stacks it \
         needs. Destroy them one at a time, each before those that it reads."
    )
}

/// Every unplaced node waits for another, so following those waits must come round.
fn cycle(nodes: &[Node], after: &[Vec<usize>], placed: &[bool]) -> Problem {
    let mut path = Vec::new();
    let mut next = placed.iter().position(|placed| !placed);
    while let Some(index) = next.filter(|index| !path.contains(index)) {
        path.push(index);
        next = after[index].iter().copied().find(|first| !placed[*first]);
    }
    let ring = path.iter().copied().skip_while(|index| Some(*index) != next).chain(next);
    let names: Vec<_> = ring.map(|index| format!("`{}`", nodes[index].id)).collect();
    Problem::usage(
        format!("These stacks wait for each other: {}", names.join(" after ")),
        "Remove one `after` entry or StackReference, or deploy them one at a time.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_that_need_each_other_are_one_group() {
        let order = Order { after: vec![vec![], vec![], vec![], vec![0, 2], vec![3]], sequence: vec![0, 1, 2, 3, 4] };
        assert_eq!(order.groups(), [vec![1], vec![0, 2, 3, 4]]);
    }
}
