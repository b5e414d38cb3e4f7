//! What each cloud must be told in order to trust the tokens of a checkout's stacks.

use anyhow::Result;
use stackturn_core::{
    Problem, StackId,
    config::{
        Settings,
        identity::{Provider, Stage},
    },
    oidc,
    run::Repo,
};
use stackturn_github::Forge;

use super::{Checks, Finding};
use crate::{args::Doctor, local::name_on_host};

const UNKNOWN_ID: &str = "REPOSITORY_ID";
/// An identity on Azure takes no more federated credentials.
const MOST_ON_AZURE: usize = 20;

async fn repository_id(arguments: &Doctor, repo: Option<&Repo>) -> Result<Option<String>> {
    let Some(repo) = repo else { return Ok(None) };
    let Some(name) = name_on_host(&repo.url) else { return Ok(Some(oidc::id_of_url(&repo.key()))) };
    let Some(github) = arguments.github.connect()? else { return Ok(None) };
    Ok(Some(github.repository(&name).await?.id.to_string()))
}

/// One entry for each role or account, since it has one policy however many stacks use it.
fn subjects(stacks: &[(&StackId, &Settings)], repository_id: &str) -> Vec<(Provider, Vec<(Stage, String)>)> {
    let mut all: Vec<(Provider, Vec<_>)> = Vec::new();
    for (id, settings) in stacks {
        for stage in Stage::ALL.into_iter().filter(|stage| *stage != Stage::Review || settings.review.is_some()) {
            for provider in settings.identity.providers(stage) {
                let subject = (stage, oidc::subject(repository_id, id, stage));
                match all.iter_mut().find(|(known, _)| *known == provider) {
                    Some((_, subjects)) => subjects.push(subject),
                    None => all.push((provider, vec![subject])),
                }
            }
        }
    }
    all
}

pub(super) async fn check(
    arguments: &Doctor,
    repo: Option<&Repo>,
    stacks: &[(&StackId, &Settings)],
    checks: &mut Checks,
) -> Result<()> {
    if stacks.iter().all(|(_, settings)| settings.identity.is_empty()) {
        return Ok(());
    }
    let Some(issuer) = arguments.organisation.issuer_url(arguments.service.url.as_ref()) else {
        let hint = "For the server, set `STACKTURN_URL` or `STACKTURN_ISSUER`. In the Action, GitHub is the issuer.";
        return checks.tell("identity", Ok(Finding::Warning(Problem::new("the issuer is not known", hint))));
    };
    let id = match repository_id(arguments, repo).await {
        Ok(Some(id)) => id,
        Ok(None) => {
            let hint =
                format!("Replace {UNKNOWN_ID} below by what `gh api 'repos/{{owner}}/{{repo}}' --jq .id` prints.");
            checks.tell(
                "identity",
                Ok(Finding::Warning(Problem::new("GitHub could not be asked for the repository's id", hint))),
            )?;
            UNKNOWN_ID.into()
        }
        Err(error) => return checks.tell("identity", Err(error)),
    };
    for (provider, staged) in subjects(stacks, &id) {
        let subject = format!("identity.{}", provider.key());
        let has = |wanted: fn(&Stage) -> bool| staged.iter().any(|(stage, _)| wanted(stage));
        let mut warning = None;
        if has(|stage| *stage == Stage::Change)
            && has(|stage| *stage != Stage::Change)
            && !matches!(provider, Provider::Audience(_))
        {
            warning = Some(Problem::new(
                "unreviewed code gets the same rights as a deploy",
                "Give `preview` and `up` a value each.",
            ));
        } else if matches!(provider, Provider::Azure(_)) && staged.len() > MOST_ON_AZURE {
            warning = Some(Problem::new(
                format!("Azure takes only {MOST_ON_AZURE} subjects for one client"),
                "Spread the stacks over more clients.",
            ));
        }
        if let Some(warning) = warning {
            checks.tell(&subject, Ok(Finding::Warning(warning)))?;
        }
        let subjects: Vec<_> = staged.into_iter().map(|(_, subject)| subject).collect();
        checks.tell(&subject, Ok(Finding::Good(oidc::trust(&provider, &issuer, &subjects))))?;
    }
    Ok(())
}
