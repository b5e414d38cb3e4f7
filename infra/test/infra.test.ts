import assert from "node:assert/strict";
import { before, test } from "node:test";
import * as pulumi from "@pulumi/pulumi";
import { disconnect } from "@pulumi/pulumi/runtime/settings";

const made: pulumi.runtime.MockResourceArgs[] = [];
const all = (type: string) => made.filter((resource) => resource.type.endsWith(`:${type}`));
const one = (type: string, name: string) => all(type).find((resource) => resource.name === name)?.inputs;

before(async () => {
  const plain = ["image", "domain", "zoneId", "certificateArn", "vpcId", "repos", "githubAppId", "alarmTopicArn"];
  const secret = ["githubAppKey", "webhookSecret", "token", "workerToken"];
  const config = [
    ...plain.map((key) => [key, key]),
    ...secret.map((key) => [key, `hidden-${key}`]),
    ...Object.entries({ prefix: "acme", publicSubnets: '["a"]', privateSubnets: '["b"]' }),
  ];
  await pulumi.runtime.setMocks(
    {
      newResource(args) {
        made.push(args);
        return { id: args.name, state: { name: args.name, arn: `arn:${args.type}:${args.name}`, ...args.inputs } };
      },
      call: () => ({ partition: "aws", region: "eu-west-1", accountId: "123" }),
    },
    "stackturn",
  );
  pulumi.runtime.setAllConfig(Object.fromEntries(config.map(([key, value]) => [`stackturn:${key}`, value])));
  await import("../src/index.js");
  await disconnect();
});

test("storage has the names of `setup aws`, and is kept safe", () => {
  const names = (type: string) => all(type).map(({ inputs }) => inputs.name ?? inputs.bucket);
  assert.deepEqual([...names("Table"), ...names("Bucket"), ...names("Queue")].sort(), [
    "acme-data",
    "acme-high-memory",
    "acme-high-memory-dead",
    "acme-locks",
    "acme-records",
    "acme-standard",
    "acme-standard-dead",
  ]);
  assert.ok(all("Table").every(({ inputs }) => inputs.pointInTimeRecovery.enabled && inputs.ttl.enabled));
  assert.match(one("Queue", "acme-standard").redrivePolicy, /acme-standard-dead/);
  assert.equal(one("BucketPublicAccessBlock", "acme-data").restrictPublicBuckets, true);
});

test("two servers answer, over TLS only", () => {
  assert.equal(one("Service", "acme-server").desiredCount, 2);
  assert.deepEqual(
    all("Listener").map(({ inputs }) => inputs.protocol),
    ["HTTPS"],
  );
});

test("high-memory grows from zero on a waiting run, and every pool has its alarms", () => {
  assert.equal(one("Target", "acme-high-memory").minCapacity, 0);
  const { dimensions, threshold, alarmActions } = one("MetricAlarm", "acme-high-memory-grow");
  assert.deepEqual([dimensions.QueueName, threshold], ["acme-high-memory", 0]);
  assert.match(alarmActions[0], /Policy:acme-high-memory-grow/);
  assert.equal(all("MetricAlarm").filter(({ inputs }) => inputs.alarmActions[0] === "alarmTopicArn").length, 4);
});

test("only the server gets the App's secrets, and none is in a task's definition", () => {
  const reach = (name: string) =>
    one("TaskDefinition", name).containerDefinitions + one("RolePolicy", `${name}-start`).policy;
  assert.match(reach("acme-server"), /githubAppKey/);
  assert.doesNotMatch(reach("acme-standard"), /githubAppKey|webhookSecret|:token/);
  assert.doesNotMatch(JSON.stringify(all("TaskDefinition")), /hidden-/);
  assert.doesNotMatch(one("RolePolicy", "acme-standard").policy, /"\*"|SendMessage|high-memory/);
});
