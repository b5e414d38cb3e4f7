import * as pulumi from "@pulumi/pulumi";

export interface Pool {
  name: string;
  /** Fargate accepts only certain pairs of these two. */
  cpus: number;
  gigabytes: number;
  slots: number;
  /** With 0, the pool starts a worker only when a run waits. */
  min: number;
  max: number;
}

export interface Settings {
  prefix: string;
  /** The image built from `infra/Dockerfile`. */
  image: string;
  /** What that image was built for. An Apple laptop builds for ARM64 unless it is told otherwise. */
  architecture: "X86_64" | "ARM64";
  /** The server's DNS name, its Route 53 zone and an ACM certificate for it. */
  domain: string;
  zoneId: string;
  certificateArn: string;
  vpcId: string;
  /** For the load balancer, and for the tasks. The latter need a way out, such as a NAT gateway. */
  publicSubnets: string[];
  privateSubnets: string[];
  repos: string;
  githubAppId: string;
  pools: Pool[];
  /** The roles that `role` in `stackturn.yaml` may name. */
  deployRoles: string[];
  /** A file with the operator's rules. The servers read its copy in the bucket, and need no restart for a change. */
  rulesFile: string | undefined;
  /** An SNS topic that alarms go to. */
  alarmTopicArn: string | undefined;
  /** More variables for the server and the workers. Anyone who can read a task definition sees these. */
  env: Record<string, string>;
  /** Variables that are kept in Secrets Manager, such as `STACKTURN_GITHUB_CLIENT_SECRET` and `PULUMI_ACCESS_TOKEN`. */
  serverSecrets: Record<string, pulumi.Output<string>>;
  workerSecrets: Record<string, pulumi.Output<string>>;
  /** The account's Fargate quota, in vCPUs. With it, pools that cannot start are refused. */
  vcpuQuota: number | undefined;
  secrets: Record<"githubAppKey" | "webhookSecret" | "token" | "workerToken", pulumi.Output<string>>;
}

const DEFAULT_POOLS: Pool[] = [
  { name: "standard", cpus: 2, gigabytes: 8, slots: 2, min: 1, max: 4 },
  { name: "high-memory", cpus: 8, gigabytes: 48, slots: 1, min: 0, max: 2 },
];

/** The names are needed now, to declare a resource for each. The values stay secret. */
function readSecretMap(config: pulumi.Config, key: string): Record<string, pulumi.Output<string>> {
  const values = JSON.parse(pulumi.runtime.getConfig(`${config.name}:${key}`) ?? "{}") as Record<string, unknown>;
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [name, pulumi.secret(String(value))]));
}

export function readSettings(config = new pulumi.Config()): Settings {
  return {
    prefix: config.require("prefix", { pattern: /^[a-z0-9][a-z0-9-]{0,23}$/ }),
    image: config.require("image"),
    architecture: config.get("architecture", { allowedValues: ["X86_64", "ARM64"] }) ?? "X86_64",
    domain: config.require("domain"),
    zoneId: config.require("zoneId"),
    certificateArn: config.require("certificateArn"),
    vpcId: config.require("vpcId"),
    publicSubnets: config.requireObject("publicSubnets"),
    privateSubnets: config.requireObject("privateSubnets"),
    repos: config.require("repos"),
    githubAppId: config.require("githubAppId"),
    pools: config.getObject("pools") ?? DEFAULT_POOLS,
    deployRoles: config.getObject("deployRoles") ?? [],
    rulesFile: config.get("rulesFile"),
    alarmTopicArn: config.get("alarmTopicArn"),
    env: config.getObject("env") ?? {},
    serverSecrets: readSecretMap(config, "serverSecrets"),
    workerSecrets: readSecretMap(config, "workerSecrets"),
    vcpuQuota: config.getNumber("vcpuQuota"),
    secrets: {
      githubAppKey: config.requireSecret("githubAppKey"),
      webhookSecret: config.requireSecret("webhookSecret"),
      token: config.requireSecret("token"),
      workerToken: config.requireSecret("workerToken"),
    },
  };
}
