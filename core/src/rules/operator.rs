//! Who may do what in the dashboard. Each is judged as its comment command is, and the token's holder as the API is.

use crate::{
    config::{DeployMode, Settings},
    freeze::Freeze,
    gates,
    gates::{Facts, Intent, Person, PullRequest},
};

/// What an action asks of a person.
#[derive(Debug, Clone, Copy)]
pub enum Need<'a> {
    /// As for a drift check, a review stack, or cancelling a preview.
    WriteAccess,
    /// As for cancelling a state change.
    Allow,
    /// As for a release or a repair.
    Change,
    /// As for `unlock` and `recover` on this pull request.
    Maintain(Option<(&'a PullRequest, &'a Facts)>),
    /// Lifting a freeze that the person named has set.
    Lift(&'a Freeze, &'a str),
}

pub fn refusal(need: Need, settings: &Settings, actor: &Person) -> Option<String> {
    let never = || (settings.deploy == DeployMode::Never).then(|| gates::DEPLOY_NEVER.to_owned());
    match need {
        Need::WriteAccess => gates::actor_refusal(&Settings::default(), actor),
        Need::Allow => gates::actor_refusal(settings, actor),
        Need::Change => gates::actor_refusal(settings, actor).or_else(never),
        Need::Maintain(Some((pull, facts))) => gates::refusal(settings, Intent::Maintain, pull, actor, facts),
        Need::Maintain(None) if settings.require.is_empty() => refusal(Need::Change, settings, actor),
        Need::Maintain(None) => refusal(Need::Change, settings, actor).or(Some(
            "The stack's `require` needs a pull request, and none is involved here. Comment the command on one that \
             meets it, or ask the operator."
                .into(),
        )),
        Need::Lift(freeze, by) => {
            let is_theirs =
                by.eq_ignore_ascii_case(&actor.login) || gates::unlisted(&freeze.except, "", actor).is_none();
            let why =
                format!("`{by}` set this freeze. Only they, the people in its `except` and the operator can lift it.");
            gates::actor_refusal(settings, actor).or((!is_theirs).then_some(why))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{pull, settings};

    #[test]
    fn each_action_obeys_the_gates_of_its_comment() {
        let pull = pull();
        let unapproved = Facts::default();
        let approved = Facts { approvals: vec![crate::rules::examples::approval("lead")], ..Facts::default() };
        let freeze = Freeze::new(None, None, "incident", Vec::new()).unwrap();
        let excepting = Freeze { except: vec!["writer".into()], ..freeze.clone() };
        let cases = [
            ("allow: [lead]", Need::WriteAccess, ""),
            ("allow: [lead]", Need::Allow, "is not in its `allow` list"),
            ("deploy: never", Need::Allow, ""),
            ("deploy: never", Need::Change, "`deploy: never`"),
            ("require: [approved]", Need::Change, ""),
            ("require: [approved]", Need::Maintain(Some((&pull, &unapproved))), "needs an approval"),
            ("require: [approved], deploy: merge", Need::Maintain(Some((&pull, &approved))), ""),
            ("require: [checks]", Need::Maintain(None), "none is involved here"),
            ("deploy: merge", Need::Maintain(None), ""),
            ("deploy: merge", Need::Lift(&freeze, "lead"), "`lead` set this freeze"),
            ("deploy: merge", Need::Lift(&freeze, "Writer"), ""),
            ("deploy: merge", Need::Lift(&excepting, "lead"), ""),
        ];
        let writer = Person { login: "writer".into(), can_write: true, ..Person::default() };
        let reader = Person { can_write: false, ..writer.clone() };
        for (rule, need, expected) in cases {
            let why = refusal(need, &settings(rule), &writer).unwrap_or_default();
            assert!(why.contains(expected) && why.is_empty() == expected.is_empty(), "{rule}, {need:?}: {why}");
            assert!(refusal(need, &settings(rule), &reader).unwrap().contains("no write access"));
        }
    }
}
