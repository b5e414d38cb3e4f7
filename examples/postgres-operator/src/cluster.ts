import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import type { PostgresOperator } from "./operator";
import { POD_SECRET, type S3Args, s3Settings } from "./s3";

export interface Clone {
  /** The name and `metadata.uid` of the other cluster's `postgresql` resource. */
  name: string;
  uid: string;
  /** RFC 3339, such as `2026-03-01T12:00:00Z`. */
  timestamp: string;
}

/** Each falls back to the stack config key of its name, and then to a default. */
export interface ClusterArgs {
  operator: PostgresOperator;
  team?: string;
  namespace?: string;
  instances?: number;
  version?: string;
  storageClass?: string;
  storageSize?: string;
  cpu?: string;
  memory?: string;
  sharedBuffers?: string;
  maxConnections?: number;
  logicalBackup?: boolean;
  logicalBackupSchedule?: string;
  /** Such as `2 weeks`. */
  logicalBackupRetention?: string;
  walBackup?: boolean;
  walBackupSchedule?: string;
  /** How many base backups to keep. */
  walBackupRetention?: number;
  s3?: S3Args;
  s3AccessKeyId?: pulumi.Input<string>;
  s3SecretAccessKey?: pulumi.Input<string>;
  clone?: Clone;
}

type Variables = Record<string, string | undefined>;

function walVariables(args: ClusterArgs, config: pulumi.Config, s3: S3Args, enabled: boolean): Variables {
  // Left unset, the operator's own bucket would apply. Only an empty one turns archiving off.
  if (!enabled) return { WAL_S3_BUCKET: "", USE_WALG_BACKUP: "false" };
  return {
    WAL_S3_BUCKET: s3.bucket,
    USE_WALG_BACKUP: "true",
    USE_WALG_RESTORE: "true",
    BACKUP_SCHEDULE: args.walBackupSchedule ?? config.get("walBackupSchedule") ?? "0 1 * * *",
    BACKUP_NUM_TO_RETAIN: String(args.walBackupRetention ?? config.getNumber("walBackupRetention") ?? 7),
    AWS_REGION: s3.region,
    AWS_ENDPOINT: s3.endpoint,
    AWS_S3_FORCE_PATH_STYLE: s3.endpoint && "true",
  };
}

function cloneSpec({ name, uid, timestamp }: Clone, s3: S3Args, version: string): object {
  if (!name || !uid || !/T.*(Z|[+-]\d\d:\d\d)$/.test(timestamp ?? "")) {
    throw new Error("`clone` needs a `name`, a `uid` and a `timestamp` with its zone, such as 2026-03-01T12:00:00Z.");
  }
  return {
    cluster: name,
    uid,
    // The CRD takes an offset but no `Z`.
    timestamp: timestamp.replace(/Z$/, "+00:00"),
    s3_wal_path: `s3://${s3.bucket}/spilo/${name}/${uid}/wal/${version}`,
    s3_endpoint: s3.endpoint,
    s3_force_path_style: s3.endpoint ? true : undefined,
  };
}

/** A namespace with one Postgres cluster, named `TEAM-CLUSTER`. */
export class PostgresCluster extends pulumi.ComponentResource {
  readonly postgresql: k8s.apiextensions.CustomResource;

  constructor(name: string, cluster: string, args: ClusterArgs, options?: pulumi.ComponentResourceOptions) {
    super("example:postgres:Cluster", name, {}, options);
    const config = new pulumi.Config();
    const s3 = s3Settings(args.s3, config);
    const team = args.team ?? config.require("team");
    const version = args.version ?? config.get("version") ?? "17";
    const clone = args.clone ?? config.getObject<Clone>("clone");
    // `??`, since `||` would turn `false` into the default.
    const wal = args.walBackup ?? config.getBoolean("walBackup") ?? true;
    const logical = args.logicalBackup ?? config.getBoolean("logicalBackup") ?? true;
    if ((wal || logical || clone) && !s3.bucket) {
      throw new Error("Backups and clones need `s3Bucket`. Set it, or set `walBackup` and `logicalBackup` to false.");
    }

    const namespaceName = args.namespace ?? config.get("namespace") ?? `${team}-${name}`;
    const namespace = new k8s.core.v1.Namespace(name, { metadata: { name: namespaceName } }, { parent: this });
    const keyId = pulumi.secret(args.s3AccessKeyId ?? config.getSecret("s3AccessKeyId"));
    const secretKey = pulumi.secret(args.s3SecretAccessKey ?? config.getSecret("s3SecretAccessKey"));
    const keys = { AWS_ACCESS_KEY_ID: keyId, AWS_SECRET_ACCESS_KEY: secretKey };
    const cloneKeys = clone ? { CLONE_AWS_ACCESS_KEY_ID: keyId, CLONE_AWS_SECRET_ACCESS_KEY: secretKey } : {};
    // The operator needs the Secret even when it is empty, as where pods have a role and no keys.
    const stringData = { ...keys, ...cloneKeys } as Record<string, pulumi.Output<string>>;
    const metadata = { name: POD_SECRET, namespace: namespace.metadata.name };
    const secret = new k8s.core.v1.Secret(name, { metadata, stringData }, { parent: this, deleteBeforeReplace: true });

    const size = { cpu: args.cpu ?? config.get("cpu") ?? "500m", memory: args.memory ?? config.get("memory") ?? "1Gi" };
    const cloning = clone ? { CLONE_USE_WALG_RESTORE: "true", CLONE_AWS_REGION: s3.region } : {};
    const variables = Object.entries({ ...walVariables(args, config, s3, wal), ...cloning });
    const logicalSpec = {
      logicalBackupSchedule: args.logicalBackupSchedule ?? config.get("logicalBackupSchedule") ?? "30 0 * * *",
      logicalBackupRetention: args.logicalBackupRetention ?? config.get("logicalBackupRetention") ?? "2 weeks",
    };
    const spec = {
      teamId: team,
      numberOfInstances: args.instances ?? config.getNumber("instances") ?? 2,
      postgresql: {
        version,
        parameters: {
          shared_buffers: args.sharedBuffers ?? config.get("sharedBuffers") ?? "256MB",
          max_connections: String(args.maxConnections ?? config.getNumber("maxConnections") ?? 100),
        },
      },
      volume: {
        size: args.storageSize ?? config.get("storageSize") ?? "10Gi",
        storageClass: args.storageClass ?? config.get("storageClass"),
      },
      resources: { requests: size, limits: size },
      enableLogicalBackup: logical,
      ...(logical ? logicalSpec : {}),
      env: variables.filter(([, value]) => value !== undefined).map(([variable, value]) => ({ name: variable, value })),
      clone: clone && cloneSpec(clone, s3, version),
    };
    const resource = {
      apiVersion: "acid.zalan.do/v1",
      kind: "postgresql",
      metadata: { name: `${team}-${cluster}`, namespace: namespace.metadata.name },
      spec,
    };
    const dependsOn = [args.operator.chart, secret];
    this.postgresql = new k8s.apiextensions.CustomResource(name, resource, { parent: this, dependsOn });
    this.registerOutputs({});
  }
}
