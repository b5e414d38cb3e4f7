//! Who may accept a policy finding, and whether a stack's findings let it deploy.

use super::review::list;
use crate::{
    Problem, StackId,
    changes::kind_and_name,
    command::Command,
    config::Settings,
    gates,
    gates::{Person, PullRequest},
    policy::{Accepted, Finding, FindingKey, Level, MAX_ACCEPTED},
    run::{Ending, Outcome},
    text::{plural, quoted},
};

/// One stack's mandatory findings, as a comment has them.
pub struct Shown {
    pub keys: Vec<FindingKey>,
    /// The comment had them before the command was written.
    pub in_time: bool,
}

pub fn approver_refusal(settings: &Settings, actor: &Person, pull: &PullRequest, command: &Command) -> Option<String> {
    if settings.policy.approvers.is_empty() {
        return Some("Its `policy` names no `approvers`, so its findings must be fixed.".into());
    }
    if !command.revoke && actor.login.eq_ignore_ascii_case(&pull.author) {
        return Some("A pull request's author cannot accept its findings.".into());
    }
    gates::unlisted(&settings.policy.approvers, "approvers", actor)
}

/// Accepts or revokes what `/pulumi approve` covers of `shown`, and returns that. The error says why it did nothing.
pub fn approve(accepted: &mut Accepted, shown: &Shown, command: &Command, by: &str) -> Result<Vec<FindingKey>, String> {
    let mut covered = shown.keys.clone();
    if !command.targets.is_empty() {
        covered.retain(|key| command.targets.iter().any(|urn| key.is_of(urn)));
    }
    if covered.is_empty() {
        return Err("It has no mandatory finding for that `--target`.".into());
    }
    if command.revoke {
        for key in &covered {
            accepted.0.remove(&key.finding);
        }
        return Ok(covered);
    }
    if !shown.in_time {
        return Err("Its findings appeared after your comment. Read them, then comment again.".into());
    }
    // No comment lists that many.
    if accepted.count_open(&shown.keys) > MAX_ACCEPTED
        || accepted.0.len() + accepted.count_open(&covered) > MAX_ACCEPTED
    {
        return Err(format!("It would have over {MAX_ACCEPTED} accepted findings. Make the rule advisory instead."));
    }
    for key in &covered {
        accepted.0.entry(key.finding.clone()).or_insert_with(|| by.to_owned());
    }
    Ok(covered)
}

/// One stack's line in the reply to `/pulumi approve`. `open` is how many of its findings are still not accepted.
pub fn reply(stack: &StackId, command: &Command, result: &Result<Vec<FindingKey>, String>, open: usize) -> String {
    let count = match result {
        Ok(covered) => plural(covered.len(), "finding"),
        Err(why) => return format!("🚫 `{stack}`: {why}"),
    };
    if command.revoke {
        format!("↩️ `{stack}`: {count} no longer accepted.")
    } else if open > 0 {
        format!("✅ `{stack}`: {count} accepted, and {open} still open.")
    } else {
        format!("✅ `{stack}`: {count} accepted.")
    }
}

pub fn nothing_to_approve() -> Problem {
    Problem::new("No mandatory policy finding is shown here", "Wait for the preview, or comment `/pulumi preview`.")
}

/// The next step for a stack that has open findings.
pub fn how_to_pass(settings: &Settings) -> String {
    let whose = if settings.enforced.has_policy { " The operator's rules set its packs and approvers." } else { "" };
    match &settings.policy.approvers[..] {
        [] => format!("It breaks a mandatory policy, which must be fixed.{whose}"),
        approvers => format!(
            "It breaks a mandatory policy. Fix that, or ask an approver ({}) to comment `/pulumi approve`.{whose}",
            quoted(approvers)
        ),
    }
}

fn named(findings: &[&Finding]) -> String {
    let name = |finding: &&Finding| format!("`{}` on `{}`", finding.rule, kind_and_name(&finding.urn).1);
    list(&findings.iter().map(name).collect::<Vec<_>>())
}

/// Under the lock, for the marked findings of the fresh preview. It returns the accepted ones, which Pulumi must be
/// told to let through.
///
/// `command` is the one that deploys the stack once they are accepted.
pub fn to_let_through(findings: &[Finding], command: &str) -> Result<Vec<Finding>, Ending> {
    let open: Vec<_> = findings.iter().filter(|finding| finding.is_open()).collect();
    if !open.is_empty() {
        let message = format!(
            "Nothing was changed, because it breaks a mandatory policy: {}. Fix that, or have it accepted with \
             `/pulumi approve` and comment `/pulumi {command}`.",
            named(&open)
        );
        return Err(Ending::new(Outcome::Held, message));
    }
    let accepted: Vec<_> = findings.iter().filter(|finding| finding.level == Level::Mandatory).cloned().collect();
    // An older Pulumi can only make the whole rule advisory. That remediates nothing, so the deploy would differ from its preview.
    if let Some(fix) =
        findings.iter().find(|finding| finding.level == Level::Remediated && has_rule(&accepted, finding))
    {
        let why = format!("`{}` also remediates resources, so its findings cannot be accepted. Fix them.", fix.rule);
        return Err(super::recheck::refused(&why));
    }
    Ok(accepted)
}

fn has_rule(findings: &[Finding], other: &Finding) -> bool {
    findings.iter().any(|finding| finding.rule == other.rule)
}

/// After the deploy: a sentence on the findings that only it could see, and that a relaxed rule has let through.
pub fn let_through(findings: &[Finding], accepted: &[Finding]) -> Option<String> {
    let is_excepted =
        |finding: &Finding| finding.level == Level::Excepted && accepted.iter().all(|ours| ours.urn != finding.urn);
    let is_new =
        |finding: &&Finding| finding.accepted_by.is_none() && has_rule(accepted, finding) && !is_excepted(finding);
    let new: Vec<_> = findings.iter().filter(is_new).collect();
    (!new.is_empty())
        .then(|| format!("The deploy broke a policy in a way that no preview could show: {}.", named(&new)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{pull, settings};

    fn finding(name: &str, level: Level, message: &str) -> Finding {
        let urn = format!("urn:pulumi:dev::app::test:Disk::{name}");
        Finding {
            urn,
            level,
            pack: "base".into(),
            rule: "private".into(),
            message: message.into(),
            accepted_by: None,
            exception: None,
        }
    }

    fn command(rest: &str) -> Command {
        Command::parse(&[format!("/pulumi approve {rest}")]).unwrap()
    }

    fn judge(accepted: &Accepted, findings: &[Finding]) -> Result<Vec<String>, Outcome> {
        let mut findings = findings.to_vec();
        accepted.mark(&mut findings);
        let through = to_let_through(&findings, "up").map_err(|ending| ending.outcome)?;
        Ok(through.into_iter().map(|finding| finding.rule).collect())
    }

    #[test]
    fn only_a_listed_approver_who_is_not_the_author_may_accept() {
        let cases = [
            ("[lead]", "lead", "", true),
            ("['@acme/security']", "lead", "", true),
            ("[lead]", "writer", "", false),
            ("[]", "lead", "", false),
            ("[author]", "Author", "", false),
            ("[author]", "author", "--revoke", true),
        ];
        for (approvers, login, rest, expected) in cases {
            let teams = if login == "lead" { vec!["acme/security".into()] } else { Vec::new() };
            let actor = Person { login: login.into(), can_write: true, teams, ..Person::default() };
            let settings = settings(&format!("policy: {{approvers: {approvers}}}"));
            let refusal = approver_refusal(&settings, &actor, &pull(), &command(rest));
            assert_eq!(refusal.is_none(), expected, "{approvers} {login} {rest}");
        }
    }

    #[test]
    fn an_approval_covers_one_finding_on_one_resource() {
        let one = finding("one", Level::Mandatory, "it is public");
        let two = finding("two", Level::Mandatory, "it is public");
        let mut shown = Shown { keys: vec![one.key(), two.key()], in_time: false };
        let mut accepted = Accepted::default();
        assert!(approve(&mut accepted, &shown, &command(""), "lead").is_err());
        shown.in_time = true;
        approve(&mut accepted, &shown, &command(&format!("--target {}", one.urn)), "lead").unwrap();

        assert_eq!(judge(&accepted, &[one.clone(), finding("two", Level::NotChecked, "")]), Ok(vec!["private".into()]));
        assert_eq!(judge(&accepted, &[one.clone(), two]), Err(Outcome::Held));
        assert_eq!(judge(&accepted, &[finding("one", Level::Mandatory, "it is more public")]), Err(Outcome::Held));
        assert_eq!(judge(&accepted, &[one.clone(), finding("two", Level::Remediated, "")]), Err(Outcome::Refused));
        assert_eq!(judge(&accepted, &[finding("two", Level::Advisory, "")]), Ok(Vec::new()));

        approve(&mut accepted, &shown, &command("--revoke"), "lead").unwrap();
        assert_eq!(judge(&accepted, &[one]), Err(Outcome::Held));
    }
}
