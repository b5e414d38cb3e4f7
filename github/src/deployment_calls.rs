//! Reading and writing Deployments.

use anyhow::Result;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stackturn_core::RepoName;

use crate::{
    Deployment, DeploymentPayload, DeploymentState, GitHub,
    api::encode,
    replies::{Identified, ListedDeployment},
};

/// Lets a workflow that runs on `deployment` tell ours from those that ask it to deploy.
const TASK: &str = "deploy:stackturn";

impl ListedDeployment {
    pub(crate) fn payload(&self) -> DeploymentPayload {
        serde_json::from_value(self.payload.clone()).unwrap_or_default()
    }
}

impl GitHub {
    pub(crate) async fn latest_deployments(&self, repo: &RepoName, environment: &str) -> Result<Vec<ListedDeployment>> {
        self.get(repo, &format!("/deployments?environment={}&per_page=100", encode(environment))).await
    }

    pub(crate) async fn put_deployment(&self, repo: &RepoName, deployment: &Deployment, may_exist: bool) -> Result<()> {
        let Deployment { commit, environment, transient, .. } = deployment;
        let mut id = None;
        if may_exist {
            let path = format!("/deployments?sha={commit}&environment={}", encode(environment));
            let earlier: Vec<ListedDeployment> = self.list(repo, &path).await?;
            id = earlier.iter().find(|item| item.payload().run == deployment.payload.run).map(|item| item.id);
        }
        let id = match id {
            Some(id) => id,
            None => self.add_deployment(repo, deployment).await?,
        };
        let mut status = json!({"state": deployment.state, "log_url": deployment.link.as_deref().unwrap_or_default()});
        if let Some(address) = transient.as_ref().and_then(|transient| transient.address.as_ref()) {
            status["environment_url"] = json!(address);
        }
        self.add_deployment_status(repo, id, status).await?;
        // GitHub does this by itself only for environments that are not transient.
        if transient.as_ref().is_some_and(|transient| transient.is_newest)
            && let Some(earlier) = self.latest_deployments(repo, environment).await?.iter().find(|item| item.id < id)
        {
            self.add_deployment_status(repo, earlier.id, json!({"state": DeploymentState::Inactive})).await?;
        }
        Ok(())
    }

    async fn add_deployment(&self, repo: &RepoName, deployment: &Deployment) -> Result<u64> {
        let mut body = json!({
            "ref": deployment.commit,
            "environment": deployment.environment,
            "task": TASK,
            "payload": deployment.payload,
            // By default GitHub would merge the default branch into the ref, and wait for every status.
            "auto_merge": false,
            "required_contexts": [],
        });
        if deployment.transient.is_some() {
            body["transient_environment"] = json!(true);
        }
        Ok(self.post::<Identified>(repo, "/deployments", &body).await?.id)
    }

    async fn add_deployment_status(&self, repo: &RepoName, id: u64, status: Value) -> Result<()> {
        self.post::<IgnoredAny>(repo, &format!("/deployments/{id}/statuses"), &status).await.map(drop)
    }
}
