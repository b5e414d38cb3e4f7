/** A Fargate task with two roles of its own: one for its process, and one that hands it its secrets. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { type Account, allow, type Statement } from "./policies";
import type { Settings } from "./settings";
import type { StoredSecret } from "./shared";

export interface TaskArgs {
  name: string;
  command: string[];
  cpus: number;
  gigabytes: number;
  policy: pulumi.Input<Statement[]>;
  env: Record<string, string>;
  /** Variables, and the secrets that fill them. */
  secrets: Record<string, StoredSecret>;
  port?: number;
}

export interface Task {
  definition: aws.ecs.TaskDefinition;
  logs: aws.cloudwatch.LogGroup;
  role: aws.iam.Role;
  policies: aws.iam.RolePolicy[];
}

function role(name: string, statements: pulumi.Input<Statement[]>): [aws.iam.Role, aws.iam.RolePolicy] {
  const trust = { Effect: "Allow", Action: "sts:AssumeRole", Principal: { Service: "ecs-tasks.amazonaws.com" } };
  const assumeRolePolicy = JSON.stringify({ Version: "2012-10-17", Statement: [trust] });
  const created = new aws.iam.Role(name, { name, assumeRolePolicy });
  const policy = pulumi.jsonStringify({ Version: "2012-10-17", Statement: statements });
  return [created, new aws.iam.RolePolicy(name, { role: created.id, policy })];
}

export function createTask(settings: Settings, account: pulumi.Output<Account>, args: TaskArgs): Task {
  const name = `${settings.prefix}-${args.name}`;
  const logs = new aws.cloudwatch.LogGroup(name, { name: `/stackturn/${name}`, retentionInDays: 30 });
  const starting = pulumi
    .all([logs.arn, pulumi.all(Object.values(args.secrets).map((secret) => secret.arn))])
    .apply(([logsArn, secrets]) => [
      allow(["logs:CreateLogStream", "logs:PutLogEvents"], `${logsArn}:*`),
      allow(["secretsmanager:GetSecretValue"], ...secrets),
      allow(["ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"], "*"),
    ]);
  const [taskRole, taskPolicy] = role(name, args.policy);
  const [startRole, startPolicy] = role(`${name}-start`, starting);
  const env = {
    STACKTURN_AWS_PREFIX: settings.prefix,
    STACKTURN_URL: `https://${settings.domain}`,
    // A gigabyte is left for the worker itself and for the kernel.
    STACKTURN_POOLS: settings.pools.map((pool) => `${pool.name}=${pool.gigabytes - 1}G`).join(","),
    STACKTURN_LOG_JSON: "true",
    ...settings.env,
    ...args.env,
  };
  const container = {
    name: "stackturn",
    image: settings.image,
    command: args.command,
    environment: Object.entries(env).map(([variable, value]) => ({ name: variable, value })),
    secrets: Object.entries(args.secrets).map(([variable, { arn, versionId }]) => ({
      name: variable,
      // The fields between are a JSON key and a stage.
      valueFrom: pulumi.interpolate`${arn}:::${versionId}`,
    })),
    portMappings: args.port ? [{ containerPort: args.port }] : [],
    linuxParameters: { initProcessEnabled: true },
    // Fargate's most. Longer runs rely on the scale-in protection that workers ask for.
    stopTimeout: 120,
    logConfiguration: {
      logDriver: "awslogs",
      options: { "awslogs-group": logs.name, "awslogs-region": account.region, "awslogs-stream-prefix": args.name },
    },
  };
  const definition = new aws.ecs.TaskDefinition(name, {
    family: name,
    requiresCompatibilities: ["FARGATE"],
    networkMode: "awsvpc",
    runtimePlatform: { operatingSystemFamily: "LINUX", cpuArchitecture: settings.architecture },
    cpu: String(args.cpus * 1024),
    memory: String(args.gigabytes * 1024),
    ephemeralStorage: args.port ? undefined : { sizeInGib: 60 },
    taskRoleArn: taskRole.arn,
    executionRoleArn: startRole.arn,
    containerDefinitions: pulumi.jsonStringify([container]),
  });
  return { definition, logs, role: taskRole, policies: [taskPolicy, startPolicy] };
}

export function securityGroup(
  name: string,
  vpcId: string,
  ingress: aws.types.input.ec2.SecurityGroupIngress[],
): aws.ec2.SecurityGroup {
  const egress = [{ protocol: "-1", fromPort: 0, toPort: 0, cidrBlocks: ["0.0.0.0/0"] }];
  return new aws.ec2.SecurityGroup(name, { vpcId, ingress, egress });
}
