//! What a pull request is told of a teardown that has left something behind.

use crate::{
    changes::kind_and_name,
    report::LeftBecause,
    review_stacks::{Listed, ReviewStack},
};

pub fn retained(stack: &ReviewStack, pull: u64) -> Option<String> {
    if stack.retained.is_empty() {
        return None;
    }
    Some(format!(
        "`{}` leaves resources behind that have `retainOnDelete`: {}. Delete them by hand, then comment \
         `/pulumi review forget`.",
        stack.name(pull),
        names(&stack.retained)
    ))
}

pub fn failed_teardown(stack: &ReviewStack, pull: u64) -> Option<String> {
    let failure = stack.failure.as_ref()?;
    let mut text = format!("The review stack `{}` could not be torn down, and may still cost money.", stack.name(pull));
    if !failure.left.is_empty() {
        text += &format!(" It still has {}.", names(&failure.left));
    }
    if failure.left.first.iter().any(|left| left.why == LeftBecause::Imported) {
        text += " A teardown deletes nothing that was imported. `/pulumi review down --confirm` leaves that as it is, and deletes the rest.";
        return Some(text);
    }
    text += if failure.is_given_up {
        " Stackturn has stopped trying. `/pulumi review down` tries again."
    } else {
        " Stackturn keeps trying for four days, and `/pulumi review down` tries at once."
    };
    if failure.left.first.iter().any(|left| matches!(left.why, LeftBecause::Protected | LeftBecause::Pending)) {
        text += " With `--confirm` it also deletes what is protected, and forgets what was perhaps created.";
    }
    text += " If you will delete the rest yourself, comment `/pulumi review forget --confirm`.";
    Some(text)
}

fn names(listed: &Listed) -> String {
    let mut names = Vec::new();
    for left in &listed.first {
        let (kind, name) = kind_and_name(&left.urn);
        names.push(format!("`{name}` (`{kind}`{})", left.why.suffix()));
    }
    names.join(", ") + if listed.has_more { " and more, which the log lists" } else { "" }
}
