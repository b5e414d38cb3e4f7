//! ministack, on loopback, for one test.

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_dynamodb::{config::Credentials, types::AttributeValue};

use crate::{
    RUNTIME, free_port,
    process::{Process, Run},
    sandbox::Sandbox,
    until,
};

pub const REGION: &str = "ap-southeast-2";
pub const PREFIX: &str = "acme";
pub const SECRET_KEY: &str = "emulator-secret-access-key";

pub struct Aws {
    pub url: String,
    pub config: SdkConfig,
    _process: Process,
}

impl Aws {
    /// Starts the emulator and points the sandbox at it.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let port = free_port();
        let mut command = sandbox.command("ministack", &[]);
        command.envs([
            ("BIND_HOST", "127.0.0.1"),
            ("MINISTACK_HOST", "127.0.0.1"),
            ("IOT_MTLS_ENABLED", "0"),
            ("SFTP_ENABLED", "0"),
            ("LOG_LEVEL", "ERROR"),
        ]);
        command
            .env("GATEWAY_PORT", port.to_string())
            .env("MINISTACK_REGION", REGION)
            .env("DOCKER_HOST", format!("unix://{}", sandbox.path("no-docker").display()));
        let mut process = command.current_dir(sandbox.path("tmp")).start(sandbox.dir.path());
        until("ministack", || {
            assert!(process.is_running(), "ministack ended: {}", process.output());
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        let url = format!("http://127.0.0.1:{port}");
        sandbox
            .set("AWS_ENDPOINT_URL", &url)
            .set("AWS_REGION", REGION)
            .set("AWS_ACCESS_KEY_ID", "emulator-key-id")
            .set("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        let loader = aws_config::defaults(BehaviorVersion::latest()).endpoint_url(&url).region(Region::new(REGION));
        let config = RUNTIME.block_on(
            loader.credentials_provider(Credentials::new("emulator-key-id", SECRET_KEY, None, None, "tests")).load(),
        );
        Self { url, config, _process: process }
    }

    /// Also switches the sandbox to the AWS back end, and creates what that needs.
    pub fn with_tables(sandbox: &mut Sandbox) -> Self {
        let aws = Self::start(sandbox);
        sandbox.set("STACKTURN_AWS_PREFIX", PREFIX).stackturn(&["setup", "aws"]).ok();
        aws
    }

    pub fn dynamo(&self) -> aws_sdk_dynamodb::Client {
        aws_sdk_dynamodb::Client::new(&self.config)
    }

    pub fn sqs(&self) -> aws_sdk_sqs::Client {
        aws_sdk_sqs::Client::new(&self.config)
    }

    pub fn queue_url(&self, name: &str) -> String {
        RUNTIME.block_on(self.sqs().get_queue_url().queue_name(name).send()).unwrap().queue_url.unwrap()
    }

    /// A lock row as a script would write it.
    pub fn put_foreign_row(&self, table: &str, id: &str) {
        let row = self.dynamo().put_item().table_name(table).item("id", AttributeValue::S(id.into()));
        RUNTIME
            .block_on(
                row.item("owner", AttributeValue::S("a-script".into()))
                    .item("guid", AttributeValue::B(vec![7; 64].into()))
                    .send(),
            )
            .unwrap();
    }

    pub fn delete_row(&self, table: &str, id: &str) {
        RUNTIME
            .block_on(self.dynamo().delete_item().table_name(table).key("id", AttributeValue::S(id.into())).send())
            .unwrap();
    }

    pub fn items(&self, table: &str) -> Vec<std::collections::HashMap<String, AttributeValue>> {
        RUNTIME.block_on(self.dynamo().scan().table_name(table).into_paginator().items().send().try_collect()).unwrap()
    }

    pub fn row_ids(&self, table: &str) -> Vec<String> {
        self.items(table).iter().map(|item| item["id"].as_s().unwrap().clone()).collect()
    }
}
