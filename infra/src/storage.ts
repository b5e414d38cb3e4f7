/** The tables, queues and bucket, under the names that `stackturn setup aws` gives them. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import type { Settings } from "./settings";

export interface PoolQueues {
  main: aws.sqs.Queue;
  dead: aws.sqs.Queue;
}

export interface Storage {
  queues: Record<string, PoolQueues>;
  all: pulumi.Resource[];
}

function table(name: string, hashKey: string, rangeKey?: string): aws.dynamodb.Table {
  const args: aws.dynamodb.TableArgs = {
    name,
    billingMode: "PAY_PER_REQUEST",
    hashKey,
    rangeKey,
    attributes: [hashKey, ...(rangeKey ? [rangeKey] : [])].map((key) => ({ name: key, type: "S" })),
    pointInTimeRecovery: { enabled: true },
    // Stackturn deletes what is old by itself, and never lets a lease depend on this. It is for operators' own items.
    ttl: { attributeName: "expires", enabled: true },
    deletionProtectionEnabled: true,
  };
  return new aws.dynamodb.Table(name, args);
}

function bucket(name: string): aws.s3.Bucket {
  const created = new aws.s3.Bucket(name, { bucket: name });
  new aws.s3.BucketPublicAccessBlock(name, {
    bucket: created.id,
    blockPublicAcls: true,
    blockPublicPolicy: true,
    ignorePublicAcls: true,
    restrictPublicBuckets: true,
  });
  new aws.s3.BucketServerSideEncryptionConfiguration(name, {
    bucket: created.id,
    rules: [{ applyServerSideEncryptionByDefault: { sseAlgorithm: "AES256" } }],
  });
  return created;
}

function queues(name: string): PoolQueues {
  const shared = { sqsManagedSseEnabled: true, messageRetentionSeconds: 14 * 24 * 3600 };
  const dead = new aws.sqs.Queue(`${name}-dead`, { name: `${name}-dead`, ...shared });
  const redrivePolicy = pulumi.jsonStringify({ deadLetterTargetArn: dead.arn, maxReceiveCount: 5 });
  return { main: new aws.sqs.Queue(name, { name, redrivePolicy, ...shared }), dead };
}

export function createStorage({ prefix, pools }: Settings): Storage {
  const byPool = Object.fromEntries(pools.map((pool) => [pool.name, queues(`${prefix}-${pool.name}`)]));
  const stores = [table(`${prefix}-records`, "pk", "sk"), table(`${prefix}-locks`, "id"), bucket(`${prefix}-data`)];
  return { queues: byPool, all: [...stores, ...Object.values(byPool).map((pair) => pair.main)] };
}
