//! Stacks that a change gives another name. Pulumi takes such a stack for a new one, and leaves the old one's resources.

use anyhow::Result;
use similar::TextDiff;
use stackturn_core::{CommitSha, StackId, StackRef, config::Config};

use crate::{
    Tree,
    discover::{Project, read_config},
    git::Git,
    paths,
    survey::{Stack, survey},
};

/// How far back the commit that brought a stack is looked for, among those that changed a file of Pulumi's.
const MOST_COMMITS: &str = "--max-count=30";

/// One commit's stacks.
pub(crate) struct Side<'a> {
    pub tree: &'a Tree,
    pub stacks: &'a [Stack],
}

impl Side<'_> {
    fn only_here(&self, other: &Side) -> Vec<&StackRef> {
        let all = self.stacks.iter().map(|stack| &stack.stack);
        all.filter(|own| other.stacks.iter().all(|stack| stack.stack.id != own.id)).collect()
    }

    fn stack_file(&self, stack: &StackRef) -> Option<String> {
        let project = Project::at(self.tree, &stack.dir).ok()??;
        self.tree.read(&project.stack_file(stack.id.stack())).ok()
    }
}

fn is_renamed(before: &Side, old: &StackRef, after: &Side, new: &StackRef) -> bool {
    let has_same_name = old.id.stack() == new.id.stack();
    if has_same_name && old.dir == new.dir {
        return true;
    }
    if !has_same_name && old.id.project() != new.id.project() {
        return false;
    }
    let Some((old_file, new_file)) = before.stack_file(old).zip(after.stack_file(new)) else { return false };
    if !has_same_name {
        return TextDiff::from_lines(&old_file, &new_file).ratio() >= 0.5;
    }
    // The project has another name and another folder, so only its code can tell.
    let mut files = 0;
    let mut kept = 0;
    for path in before.tree.under(&old.dir).filter(|path| !paths::file_name(path).starts_with("Pulumi.")) {
        let moved = paths::join(&new.dir, paths::within(&old.dir, path).unwrap_or_default());
        files += 1;
        kept += usize::from(before.tree.blob(path) == after.tree.blob(&moved));
    }
    kept * 2 > files
}

/// Each old name with its new one. Where several would fit, none is guessed.
pub(crate) fn find(before: &Side, after: &Side) -> Vec<(StackId, StackId)> {
    let added = after.only_here(before);
    let mut fitting = Vec::new();
    for old in before.only_here(after) {
        for new in added.iter().filter(|new| is_renamed(before, old, after, new)) {
            fitting.push((old.id.clone(), new.id.clone()));
        }
    }
    let rivals =
        |(old, new): &(StackId, StackId)| fitting.iter().filter(|pair| pair.0 == *old || pair.1 == *new).count();
    fitting.iter().filter(|pair| rivals(pair) == 1).cloned().collect()
}

/// The name that the stack had before the commit which brought its present one.
pub fn former_name(git: &Git, commit: &CommitSha, stack: &StackRef) -> Result<Option<StackId>> {
    let Some(project) = Project::at(&Tree::commit(git, commit.as_str())?, &stack.dir)? else { return Ok(None) };
    let files = [&project.file, &project.stack_file(stack.id.stack())].map(|path| format!(":(literal){path}"));
    let log = ["log", "--first-parent", "--format=%H %P", MOST_COMMITS, commit.as_str(), "--", &files[0], &files[1]];
    for line in git.run(log)?.lines() {
        let [own, parent, ..] = line.split(' ').collect::<Vec<_>>()[..] else { break };
        let read = |commit| -> Result<_> {
            let tree = Tree::commit(git, commit)?;
            let stacks = survey(&tree, &read_config(&tree).unwrap_or_else(|_| Config::default()), &[])?.stacks;
            Ok((tree, stacks))
        };
        if parent.is_empty() {
            break;
        }
        let (old_tree, old_stacks) = read(parent)?;
        if old_stacks.iter().any(|old| old.stack.id == stack.id) {
            continue;
        }
        let (tree, stacks) = read(own)?;
        let renames = find(&Side { tree: &old_tree, stacks: &old_stacks }, &Side { tree: &tree, stacks: &stacks });
        return Ok(renames.into_iter().find(|(_, new)| *new == stack.id).map(|(old, _)| old));
    }
    Ok(None)
}
