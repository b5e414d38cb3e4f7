/** A service for one pool. It grows on waiting runs, and its workers protect themselves while they have one. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { workerPolicy } from "./policies";
import type { Pool } from "./settings";
import type { Shared } from "./shared";
import { createTask, securityGroup } from "./task";

const WAITING = "ApproximateNumberOfMessagesVisible";

interface Alarm {
  queue: aws.sqs.Queue;
  metric: string;
  above: boolean;
  threshold: number;
  minutes: number;
  actions: pulumi.Input<string>[];
}

function alarm(name: string, { queue, metric, above, threshold, minutes, actions }: Alarm): void {
  new aws.cloudwatch.MetricAlarm(name, {
    namespace: "AWS/SQS",
    metricName: metric,
    dimensions: { QueueName: queue.name },
    statistic: "Maximum",
    period: 60,
    evaluationPeriods: minutes,
    comparisonOperator: above ? "GreaterThanThreshold" : "LessThanOrEqualToThreshold",
    threshold,
    // A queue that no one has used for hours reports nothing.
    treatMissingData: above ? "notBreaching" : "breaching",
    alarmActions: actions,
  });
}

/** Returns the workers' role, which the deploy roles must trust. */
export function createWorkers({ settings, account, storage, cluster, secrets }: Shared, pool: Pool): aws.iam.Role {
  const name = `${settings.prefix}-${pool.name}`;
  const task = createTask(settings, account, {
    name: pool.name,
    command: ["worker", "--pool", pool.name, "--slots", String(pool.slots)],
    cpus: pool.cpus,
    gigabytes: pool.gigabytes,
    policy: account.apply((known) => workerPolicy(known, pool.name, settings.deployRoles)),
    env: { STACKTURN_CACHE_SIZE: "40G" },
    secrets: { STACKTURN_WORKER_TOKEN: secrets.workerToken },
  });
  const group = securityGroup(name, settings.vpcId, []);
  const args: aws.ecs.ServiceArgs = {
    cluster: cluster.arn,
    taskDefinition: task.definition.arn,
    launchType: "FARGATE",
    desiredCount: pool.min,
    networkConfiguration: { subnets: settings.privateSubnets, securityGroups: [group.id] },
    // A worker that deploys this very program is protected until the deploy ends, so that must not wait for it.
    waitForSteadyState: false,
  };
  const dependsOn = [...task.policies, ...storage.all];
  const service = new aws.ecs.Service(name, args, { dependsOn, ignoreChanges: ["desiredCount"] });
  const target = new aws.appautoscaling.Target(name, {
    serviceNamespace: "ecs",
    scalableDimension: "ecs:service:DesiredCount",
    resourceId: pulumi.interpolate`service/${cluster.name}/${service.name}`,
    minCapacity: pool.min,
    maxCapacity: pool.max,
  });
  const { main, dead } = storage.queues[pool.name];
  for (const [direction, grows, minutes] of [["grow", true, 1] as const, ["shrink", false, 15] as const]) {
    const step = grows
      ? { metricIntervalLowerBound: "0", scalingAdjustment: 1 }
      : { metricIntervalUpperBound: "0", scalingAdjustment: -1 };
    const policy = new aws.appautoscaling.Policy(`${name}-${direction}`, {
      policyType: "StepScaling",
      serviceNamespace: target.serviceNamespace,
      scalableDimension: target.scalableDimension,
      resourceId: target.resourceId,
      stepScalingPolicyConfiguration: { adjustmentType: "ChangeInCapacity", cooldown: 180, stepAdjustments: [step] },
    });
    const actions = [policy.arn];
    alarm(`${name}-${direction}`, { queue: main, metric: WAITING, above: grows, threshold: 0, minutes, actions });
  }
  const page = { above: true, minutes: 1, actions: settings.alarmTopicArn ? [settings.alarmTopicArn] : [] };
  alarm(`${name}-dead-letters`, { ...page, queue: dead, metric: WAITING, threshold: 0 });
  alarm(`${name}-queue-age`, { ...page, queue: main, metric: "ApproximateAgeOfOldestMessage", threshold: 900 });
  return task.role;
}
