//! The lock table on DynamoDB. It needs only the string hash key `id`, and uses no transactions, which could make
//! another client's plain write fail.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_dynamodb::{
    Client,
    client::Waiters,
    error::{ProvideErrorMetadata, SdkError},
    types::{AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType},
};
use stackturn_core::Problem;

use crate::{LockTable, Row};

pub struct DynamoLocks {
    client: Client,
    name: String,
}

fn row(item: &HashMap<String, AttributeValue>) -> Row {
    let text = |name: &str| item.get(name).and_then(|value| value.as_s().ok()).cloned();
    Row {
        owner: text("owner").unwrap_or("an unknown owner".into()),
        guid: item
            .get("guid")
            .and_then(|value| value.as_b().ok())
            .map(|guid| guid.as_ref().to_vec())
            .unwrap_or_default(),
        body: text("stackturn"),
        fail_open: item.contains_key("fencingToken"),
    }
}

fn binary(bytes: &[u8]) -> AttributeValue {
    AttributeValue::B(bytes.to_vec().into())
}

impl DynamoLocks {
    pub fn new(config: &SdkConfig, name: &str) -> Self {
        Self { client: Client::new(config), name: name.to_owned() }
    }

    /// True if the table is new.
    pub async fn create(&self) -> Result<bool> {
        let id = AttributeDefinition::builder().attribute_name("id").attribute_type(ScalarAttributeType::S).build()?;
        let key = KeySchemaElement::builder().attribute_name("id").key_type(KeyType::Hash).build()?;
        let request = self.client.create_table().table_name(&self.name).billing_mode(BillingMode::PayPerRequest);
        let created = match request.attribute_definitions(id).key_schema(key).send().await {
            Err(error) if error.code() == Some("ResourceInUseException") => false,
            other => other.map(|_| true).map_err(|error| self.explain(error))?,
        };
        self.client.wait_until_table_exists().table_name(&self.name).wait(Duration::from_secs(120)).await?;
        Ok(created)
    }

    /// Errors that waiting will not cure become a [`Problem`].
    fn explain<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static>(
        &self,
        error: SdkError<E>,
    ) -> anyhow::Error {
        let name = &self.name;
        let region = self.client.config().region().map_or("", AsRef::as_ref);
        let hint = match error.code() {
            Some("ResourceNotFoundException") => {
                let hint =
                    format!("Create it: `AWS_REGION={region} stackturn setup aws --lock-only --lock-table {name}`.");
                return Problem::usage(format!("the lock table `{name}` does not exist in {region}"), hint).into();
            }
            Some("ValidationException") => "Its only key must be the string `id`.",
            Some("AccessDeniedException") => "Allow dynamodb:GetItem, PutItem, DeleteItem and Scan on it.",
            Some("UnrecognizedClientException" | "ExpiredTokenException") => "Renew your AWS credentials.",
            _ => return anyhow::Error::new(error).context(format!("cannot reach the lock table `{name}` in {region}")),
        };
        Problem::usage(format!("cannot use the lock table `{name}`: {}", error.message().unwrap_or("refused")), hint)
            .into()
    }

    fn swapped<T, E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static>(
        &self,
        reply: Result<T, SdkError<E>>,
    ) -> Result<bool> {
        match reply {
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
            other => other.map(|_| true).map_err(|error| self.explain(error)),
        }
    }
}

#[async_trait]
impl LockTable for DynamoLocks {
    async fn get(&self, id: &str) -> Result<Option<Row>> {
        let request = self.client.get_item().table_name(&self.name).key("id", AttributeValue::S(id.into()));
        Ok(request.consistent_read(true).send().await.map_err(|error| self.explain(error))?.item().map(row))
    }

    async fn swap(&self, id: &str, expected: Option<&[u8]>, row: Option<&Row>) -> Result<bool> {
        let id = AttributeValue::S(id.into());
        let (condition, values) = match expected {
            None => ("attribute_not_exists(id)", None),
            // A row that someone wrote by hand.
            Some([]) => ("attribute_exists(id) AND attribute_not_exists(stackturn)", None),
            Some(guid) => ("guid = :old", Some(HashMap::from([(":old".to_owned(), binary(guid))]))),
        };
        let Some(row) = row else {
            let request =
                self.client.delete_item().table_name(&self.name).key("id", id).condition_expression(condition);
            return self.swapped(request.set_expression_attribute_values(values).send().await);
        };
        let mut request = self.client.put_item().table_name(&self.name).item("id", id);
        request = request.item("owner", AttributeValue::S(row.owner.clone())).item("guid", binary(&row.guid));
        if let Some(body) = &row.body {
            request = request.item("stackturn", AttributeValue::S(body.clone()));
        }
        // The SDK repeats a request whose reply was lost. `guid = :new` lets it recognise its own first try.
        request =
            request.condition_expression(format!("{condition} OR guid = :new")).set_expression_attribute_values(values);
        self.swapped(request.expression_attribute_values(":new", binary(&row.guid)).send().await)
    }

    async fn scan(&self) -> Result<Vec<(String, Row)>> {
        let pages = self.client.scan().table_name(&self.name).consistent_read(true).into_paginator().items();
        let items = pages.send().try_collect().await.map_err(|error| self.explain(error))?;
        Ok(items.iter().filter_map(|item| Some((item.get("id")?.as_s().ok()?.clone(), row(item)))).collect())
    }
}
