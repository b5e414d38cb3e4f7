import assert from "node:assert/strict";
import { before, test } from "node:test";
import * as pulumi from "@pulumi/pulumi";
import { disconnect } from "@pulumi/pulumi/runtime/settings";
import { checkQuota } from "../src/quota.js";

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
    ["architecture", "ARM64"],
    ["rulesFile", "Pulumi.yaml"],
    ["serverSecrets", '{"STACKTURN_GITHUB_CLIENT_SECRET": "hidden-oauth"}'],
    ["workerSecrets", '{"PULUMI_ACCESS_TOKEN": "hidden-cloud"}'],
  ];
  await pulumi.runtime.setMocks(
    {
      newResource(args) {
        made.push(args);
        const given = { name: args.name, arn: `arn:${args.type}:${args.name}`, versionId: `version-of-${args.name}` };
        return { id: args.name, state: { ...given, ...args.inputs } };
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

test("the servers read the operator's rules from the bucket", () => {
  const { bucket, key } = one("BucketObjectv2", "acme-rules");
  assert.ok(JSON.stringify(one("TaskDefinition", "acme-server")).includes(`s3://${bucket}/${key}`));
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

const secretsOf = (name: string): { name: string; valueFrom: string }[] =>
  JSON.parse(one("TaskDefinition", name).containerDefinitions)[0].secrets;

test("each side gets its own further secrets", () => {
  const names = (task: string) => secretsOf(task).map(({ name }) => name);
  assert.deepEqual(names("acme-standard").sort(), ["PULUMI_ACCESS_TOKEN", "STACKTURN_WORKER_TOKEN"]);
  assert.ok(names("acme-server").includes("STACKTURN_GITHUB_CLIENT_SECRET"));
  assert.ok(!names("acme-server").includes("PULUMI_ACCESS_TOKEN"));
  assert.match(one("RolePolicy", "acme-standard-start").policy, /Secret:worker-PULUMI_ACCESS_TOKEN"/);
});

test("a task names the version of each secret, so a new value restarts it", () => {
  for (const task of ["acme-server", "acme-standard"]) {
    const token = secretsOf(task).find(({ name }) => name === "STACKTURN_WORKER_TOKEN");
    assert.match(token?.valueFrom ?? "", /Secret:workerToken:::version-of-workerToken$/);
  }
});

test("every task runs on the image's architecture", () => {
  const architectures = all("TaskDefinition").map(({ inputs }) => inputs.runtimePlatform.cpuArchitecture);
  assert.deepEqual(architectures, ["ARM64", "ARM64", "ARM64"]);
});

test("a pool shrinks only while one of its workers is idle", () => {
  const { metricTransformation } = one("LogMetricFilter", "acme-standard");
  const { metricQueries, threshold } = one("MetricAlarm", "acme-standard-shrink");
  const [, busy, needed] = metricQueries;
  assert.deepEqual([busy.metric.metricName, busy.metric.stat], [metricTransformation.name, "Minimum"]);
  assert.deepEqual([needed.expression, threshold], ["FILL(waiting, 0) + FILL(busy, REPEAT)", 0]);
});

test("pools that the account's quota cannot start are pointed out", () => {
  const standard = { name: "standard", cpus: 2, gigabytes: 8, slots: 2, min: 1, max: 4 };
  const large = { name: "large", cpus: 8, gigabytes: 48, slots: 1, min: 0, max: 2 };
  const verdict = (quota?: number) => {
    const finding = checkQuota([standard, large], quota);
    return finding && `${finding.isFatal ? "error" : "warning"}: ${finding.message.split(". ")[1]}`;
  };
  assert.equal(verdict(), "warning: The pool `large` could not start");
  assert.equal(verdict(10), "error: The pool `large` could not start");
  assert.equal(verdict(11), "warning: The pools could not grow to their `max`");
  assert.equal(verdict(25), undefined);
});
