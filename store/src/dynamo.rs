//! The table on DynamoDB: hash key `pk`, range key `sk`, and no secondary index, since those lag behind writes.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use aws_sdk_dynamodb::{
    Client,
    client::Waiters,
    types::{AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType},
};

use crate::{Item, Range, Table};

pub struct DynamoTable {
    client: Client,
    name: String,
}

fn text(value: &str) -> AttributeValue {
    AttributeValue::S(value.to_owned())
}

fn item(mut attributes: HashMap<String, AttributeValue>) -> Result<Item> {
    let mut take = |name: &str| match attributes.remove(name) {
        Some(AttributeValue::S(value)) => Ok(value),
        _ => Err(anyhow!("a stored item has no `{name}`")),
    };
    Ok(Item { key: take("sk")?, body: take("body")?, stamp: take("stamp")? })
}

impl DynamoTable {
    pub fn new(config: &aws_config::SdkConfig, name: &str) -> Self {
        Self { client: Client::new(config), name: name.to_owned() }
    }

    /// True if the table is new.
    pub async fn create(&self) -> Result<bool> {
        let mut request = self.client.create_table().table_name(&self.name).billing_mode(BillingMode::PayPerRequest);
        for (name, role) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
            let attribute = AttributeDefinition::builder().attribute_name(name).attribute_type(ScalarAttributeType::S);
            let key = KeySchemaElement::builder().attribute_name(name).key_type(role);
            request = request.attribute_definitions(attribute.build()?).key_schema(key.build()?);
        }
        let created = match request.send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_resource_in_use_exception()) => false,
            other => other.map(|_| true).with_context(|| self.failed("create"))?,
        };
        self.client.wait_until_table_exists().table_name(&self.name).wait(Duration::from_secs(120)).await?;
        Ok(created)
    }

    fn failed(&self, action: &str) -> String {
        format!("cannot {action} the DynamoDB table `{}`", self.name)
    }
}

#[async_trait]
impl Table for DynamoTable {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Item>> {
        let request = self.client.get_item().table_name(&self.name).key("pk", text(partition)).key("sk", text(key));
        request.consistent_read(true).send().await.with_context(|| self.failed("read"))?.item.map(item).transpose()
    }

    async fn swap(&self, partition: &str, key: &str, expected: Option<&str>, body: Option<&str>) -> Result<bool> {
        let Some(body) = body else {
            let Some(expected) = expected else { return Ok(self.get(partition, key).await?.is_none()) };
            let request =
                self.client.delete_item().table_name(&self.name).key("pk", text(partition)).key("sk", text(key));
            let request =
                request.condition_expression("stamp = :old").expression_attribute_values(":old", text(expected));
            return match request.send().await {
                Err(error) if error.as_service_error().is_some_and(|e| e.is_conditional_check_failed_exception()) => {
                    Ok(false)
                }
                other => other.map(|_| true).with_context(|| self.failed("write to")),
            };
        };
        let stamp = text(&format!("{:016x}", getrandom::u64().map_err(|error| anyhow!(error.to_string()))?));
        let request = self.client.put_item().table_name(&self.name).item("pk", text(partition)).item("sk", text(key));
        let request =
            request.item("body", text(body)).item("stamp", stamp.clone()).expression_attribute_values(":new", stamp);
        // The SDK repeats a request whose reply was lost. `stamp = :new` lets it recognise its own first try.
        let request = match expected {
            None => request.condition_expression("attribute_not_exists(pk) OR stamp = :new"),
            Some(old) => request
                .condition_expression("stamp = :old OR stamp = :new")
                .expression_attribute_values(":old", text(old)),
        };
        match request.send().await {
            Err(error) if error.as_service_error().is_some_and(|e| e.is_conditional_check_failed_exception()) => {
                Ok(false)
            }
            other => other.map(|_| true).with_context(|| self.failed("write to")),
        }
    }

    async fn list(&self, partition: &str, range: Range<'_>) -> Result<Vec<Item>> {
        let mut request = self.client.query().table_name(&self.name).consistent_read(true);
        request = request.expression_attribute_values(":pk", text(partition)).scan_index_forward(!range.descending);
        request = match range.after {
            None => request.key_condition_expression("pk = :pk"),
            Some(after) => request
                .key_condition_expression(if range.descending {
                    "pk = :pk AND sk < :after"
                } else {
                    "pk = :pk AND sk > :after"
                })
                .expression_attribute_values(":after", text(after)),
        };
        // A page ends at 1 MB, wherever the limit is.
        let mut items = Vec::new();
        let mut start = None;
        loop {
            let page = request.clone().limit((range.limit - items.len()) as i32).set_exclusive_start_key(start);
            let page = page.send().await.with_context(|| self.failed("read"))?;
            for attributes in page.items.unwrap_or_default() {
                items.push(item(attributes)?);
            }
            start = page.last_evaluated_key;
            if start.is_none() || items.len() >= range.limit {
                return Ok(items);
            }
        }
    }
}
