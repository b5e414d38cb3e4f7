import assert from "node:assert/strict";
import { before, test } from "node:test";
import * as pulumi from "@pulumi/pulumi";
import { type ClusterArgs, PostgresCluster } from "../src/cluster";
import { PostgresOperator } from "../src/operator";

const made = new Map<string, pulumi.runtime.MockResourceArgs["inputs"]>();
let operator: PostgresOperator;

before(async () => {
  await pulumi.runtime.setMocks(
    {
      newResource({ type, name, inputs }) {
        made.set(`${type.split(":").pop()} ${name}`, inputs);
        return { id: name, state: inputs };
      },
      call: () => ({}),
    },
    "postgres",
  );
  const config = { team: "shop", s3Bucket: "backups", instances: "3", s3SecretAccessKey: "the-key" };
  pulumi.runtime.setAllConfig(
    Object.fromEntries(Object.entries(config).map(([key, value]) => [`postgres:${key}`, value])),
  );
  operator = new PostgresOperator("operator", { chart: "./chart", namespace: "operators" });
});

async function spec(name: string, args: Partial<ClusterArgs>) {
  const { postgresql } = new PostgresCluster(name, "orders", { operator, ...args });
  await new Promise((done) => postgresql.urn.apply(done));
  const found = made.get(`postgresql ${name}`).spec;
  return { ...found, env: Object.fromEntries(found.env.map(Object.values)) };
}

test("arguments win over config, and config over defaults", async () => {
  assert.equal((await spec("config", {})).numberOfInstances, 3);
  const given = await spec("given", { instances: 1, maxConnections: 50, walBackupRetention: 3 });
  assert.deepEqual([given.numberOfInstances, given.postgresql.parameters.max_connections], [1, "50"]);
  assert.deepEqual(
    [given.env.WAL_S3_BUCKET, given.env.BACKUP_NUM_TO_RETAIN, given.enableLogicalBackup],
    ["backups", "3", true],
  );
});

test("false turns a backup off", async () => {
  const off = await spec("off", { walBackup: false, logicalBackup: false });
  assert.deepEqual([off.enableLogicalBackup, off.logicalBackupSchedule], [false, undefined]);
  assert.deepEqual(off.env, { WAL_S3_BUCKET: "", USE_WALG_BACKUP: "false" });
});

test("keys go only into the Secret that the operator passes on, as secrets", async () => {
  const clone = { name: "shop-old", uid: "1234", timestamp: "2026-03-01T12:00:00Z" };
  const restored = await spec("clone", { clone });
  assert.doesNotMatch(JSON.stringify(restored), /the-key/);
  const { metadata, stringData } = made.get("Secret clone");
  assert.ok(pulumi.runtime.isRpcSecret(stringData));
  assert.equal(stringData.value.CLONE_AWS_SECRET_ACCESS_KEY, "the-key");
  assert.equal(made.get("Chart operator").values.configKubernetes.pod_environment_secret, metadata.name);
  assert.deepEqual(
    [restored.clone.timestamp, restored.clone.s3_wal_path],
    ["2026-03-01T12:00:00+00:00", "s3://backups/spilo/shop-old/1234/wal/17"],
  );
  await assert.rejects(spec("vague", { clone: { ...clone, timestamp: "yesterday" } }), /with its zone/);
});
