//! The tokens that the server issues to runs, and what a cloud must be told in order to trust them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    CommitSha, RunId, StackId,
    config::identity::{Provider, Stage},
    digest,
    run::{Ending, Run},
};

/// GCP takes no longer one.
const MAX_SUBJECT: usize = 127;

#[derive(Debug, Serialize)]
pub struct Claims {
    pub iss: String,
    pub sub: String,
    pub aud: String,
    pub iat: u64,
    pub nbf: u64,
    pub exp: u64,
    pub jti: String,
    pub repository: String,
    pub repository_id: String,
    pub stack: StackId,
    pub dir: String,
    pub stage: Stage,
    pub operation: String,
    pub commit: CommitSha,
    /// Empty for a run with no pull request.
    pub pull_request: String,
    pub actor: String,
    pub run: RunId,
}

/// The answer to an attempt that asks for its tokens.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// One for each of the run's providers, in their order.
    Tokens {
        tokens: Vec<String>,
        life: Duration,
    },
    Refused(Ending),
}

/// A failure's hook follows a run that may never have passed its gates, so it counts as a preview.
pub fn stage(kind: &crate::run::RunKind) -> Stage {
    if kind.review().is_some() {
        Stage::Review
    } else if kind.op().changes_state() {
        Stage::Change
    } else {
        Stage::Preview
    }
}

/// For a repository that is not on GitHub, and so has no id.
pub fn id_of_url(key: &str) -> String {
    format!("url-{}", &digest([key])[..16])
}

/// A stack has three at most, however many review stacks it has. A name that is too long ends in `~` and a digest.
pub fn subject(repository_id: &str, stack: &StackId, stage: Stage) -> String {
    let with = |name: &str, stage: Stage| format!("repo:{repository_id}:stack:{name}:run:{}", stage.name());
    let room = MAX_SUBJECT - with("", Stage::Preview).len();
    let name = stack.as_str();
    if name.len() <= room {
        return with(name, stage);
    }
    with(&format!("{}~{}", &name[..room - 17], &digest([name])[..16]), stage)
}

pub fn subject_of(repository_id: &str, run: &Run) -> String {
    let template =
        run.cause.pull().filter(|_| run.kind.review().is_some()).and_then(|number| run.stack.id.template_for(number));
    subject(repository_id, template.as_ref().unwrap_or(&run.stack.id), stage(&run.kind))
}

/// What to set up at `provider`, so that it takes the tokens with these subjects and no others.
pub fn trust(provider: &Provider, issuer: &str, subjects: &[String]) -> String {
    let audience = provider.audience();
    let (heading, settings) = match provider {
        Provider::Aws(aws) => {
            let host = issuer.split_once("://").map_or(issuer, |(_, host)| host);
            let account = aws.role.split(":role/").next().unwrap_or_default();
            let statement = json!({
                "Effect": "Allow",
                "Principal": {"Federated": format!("{account}:oidc-provider/{host}")},
                "Action": "sts:AssumeRoleWithWebIdentity",
                "Condition": {"StringEquals": {format!("{host}:aud"): audience, format!("{host}:sub"): subjects}},
            });
            let heading =
                format!("Add {issuer} as an OpenID Connect provider in IAM, and give {} this trust policy:", aws.role);
            (heading, json!({"Version": "2012-10-17", "Statement": [statement]}))
        }
        Provider::Gcp(gcp) => {
            let pool = audience.split("/providers/").next().unwrap_or_default();
            let members: Vec<_> =
                subjects.iter().map(|subject| format!("principal:{pool}/subject/{subject}")).collect();
            let mut heading = format!(
                "Create {} with the issuer {issuer} and the mapping google.subject=assertion.sub.",
                gcp.provider
            );
            let Some(account) = &gcp.service_account else {
                return format!("{heading} Then grant roles to:\n{}", members.join("\n"));
            };
            heading += &format!(" Then give {account} this IAM policy:");
            (heading, json!({"bindings": [{"role": "roles/iam.workloadIdentityUser", "members": members}]}))
        }
        Provider::Azure(azure) => {
            let credential = |subject: &String| json!({"name": format!("stackturn-{}", &digest([subject])[..12]), "issuer": issuer, "subject": subject, "audiences": [audience]});
            (
                format!("Give the client {} each of these federated credentials:", azure.client_id),
                subjects.iter().map(credential).collect(),
            )
        }
        Provider::Vault(vault) => {
            let mount = vault.mount.as_deref().unwrap_or("jwt");
            let heading = format!(
                "Set oidc_discovery_url={issuer} in auth/{mount}/config, and write this with your policies to auth/{mount}/role/{}:",
                vault.role
            );
            let role = json!({"role_type": "jwt", "user_claim": "sub", "bound_audiences": [audience], "bound_claims": {"sub": subjects}, "token_policies": []});
            (heading, role)
        }
        Provider::Pulumi(cloud) => {
            let heading = format!(
                "Register {issuer} as an OIDC issuer of {}, with a policy that allows each of these:",
                cloud.org
            );
            (heading, subjects.iter().map(|subject| json!({"aud": audience, "sub": subject})).collect())
        }
        Provider::Audience(_) => {
            ("Have your service check these claims:".into(), json!({"iss": issuer, "aud": audience, "sub": subjects}))
        }
    };
    format!("{heading}\n{settings:#}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_fits_gcp_and_tells_long_names_apart() {
        let of = |stack: &str| subject("123456789012", &stack.parse().unwrap(), Stage::Preview);
        assert_eq!(of("app/prod"), "repo:123456789012:stack:app/prod:run:preview");
        let long = format!("{}/{}", "p".repeat(100), "s".repeat(99));
        assert_eq!(of(&format!("{long}a")).len(), MAX_SUBJECT);
        assert_ne!(of(&format!("{long}a")), of(&format!("{long}b")));
    }
}
