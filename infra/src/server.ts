/** Two replicas of `stackturn serve`, behind TLS. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { RULES_KEY, serverPolicy } from "./policies";
import type { Shared } from "./shared";
import { createTask, securityGroup } from "./task";

const PORT = 8484;

export function createServer({ settings, account, storage, cluster, secrets, serverSecrets }: Shared): void {
  const { prefix, vpcId } = settings;
  const pools = settings.pools.map((pool) => pool.name);
  const env: Record<string, string> = {
    STACKTURN_REPOS: settings.repos,
    STACKTURN_GITHUB_APP_ID: settings.githubAppId,
  };
  const needed = [...storage.all];
  if (settings.rulesFile) {
    const rules = { bucket: `${prefix}-data`, key: RULES_KEY, source: new pulumi.asset.FileAsset(settings.rulesFile) };
    needed.push(new aws.s3.BucketObjectv2(`${prefix}-rules`, rules, { dependsOn: storage.all }));
    env.STACKTURN_RULES = `s3://${rules.bucket}/${rules.key}`;
  }
  const task = createTask(settings, account, {
    name: "server",
    command: ["serve", "--listen", `0.0.0.0:${PORT}`],
    cpus: 0.5,
    gigabytes: 1,
    port: PORT,
    policy: account.apply((known) => serverPolicy(known, pools)),
    env,
    secrets: {
      ...serverSecrets,
      STACKTURN_GITHUB_APP_KEY: secrets.githubAppKey,
      STACKTURN_WEBHOOK_SECRET: secrets.webhookSecret,
      STACKTURN_TOKEN: secrets.token,
      STACKTURN_WORKER_TOKEN: secrets.workerToken,
    },
  });
  const port = (number: number) => ({ protocol: "tcp", fromPort: number, toPort: number });
  const outside = securityGroup(`${prefix}-balancer`, vpcId, [{ ...port(443), cidrBlocks: ["0.0.0.0/0"] }]);
  const inside = securityGroup(`${prefix}-server`, vpcId, [{ ...port(PORT), securityGroups: [outside.id] }]);
  const balancer = new aws.lb.LoadBalancer(prefix, {
    subnets: settings.publicSubnets,
    securityGroups: [outside.id],
    dropInvalidHeaderFields: true,
    // A submission waits for the first fetch of its repository.
    idleTimeout: 600,
  });
  const targets = new aws.lb.TargetGroup(prefix, {
    vpcId,
    port: PORT,
    protocol: "HTTP",
    targetType: "ip",
    deregistrationDelay: 15,
    // Not /readyz: replacing the servers would not mend the store.
    healthCheck: { path: "/healthz", interval: 10, healthyThreshold: 2 },
  });
  const listener = new aws.lb.Listener(prefix, {
    loadBalancerArn: balancer.arn,
    port: 443,
    protocol: "HTTPS",
    sslPolicy: "ELBSecurityPolicy-TLS13-1-2-2021-06",
    certificateArn: settings.certificateArn,
    defaultActions: [{ type: "forward", targetGroupArn: targets.arn }],
  });
  new aws.route53.Record(prefix, {
    zoneId: settings.zoneId,
    name: settings.domain,
    type: "A",
    aliases: [{ name: balancer.dnsName, zoneId: balancer.zoneId, evaluateTargetHealth: false }],
  });
  const service: aws.ecs.ServiceArgs = {
    cluster: cluster.arn,
    taskDefinition: task.definition.arn,
    launchType: "FARGATE",
    desiredCount: 2,
    deploymentCircuitBreaker: { enable: true, rollback: true },
    networkConfiguration: { subnets: settings.privateSubnets, securityGroups: [inside.id] },
    loadBalancers: [{ targetGroupArn: targets.arn, containerName: "stackturn", containerPort: PORT }],
  };
  new aws.ecs.Service(`${prefix}-server`, service, { dependsOn: [listener, ...task.policies, ...needed] });
}
