/** A service for one pool. It grows on waiting runs and shrinks on idle workers. A worker with a run protects itself. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import { workerPolicy } from "./policies";
import type { Pool } from "./settings";
import type { Shared } from "./shared";
import { createTask, securityGroup } from "./task";

const WAITING = "ApproximateNumberOfMessagesVisible";

type Step = aws.types.input.appautoscaling.PolicyStepScalingPolicyConfigurationStepAdjustment;

interface Alarm {
  queue: aws.sqs.Queue;
  metric: string;
  threshold: number;
  actions: pulumi.Input<string>[];
}

function alarm(name: string, { queue, metric, threshold, actions }: Alarm): void {
  new aws.cloudwatch.MetricAlarm(name, {
    namespace: "AWS/SQS",
    metricName: metric,
    dimensions: { QueueName: queue.name },
    statistic: "Maximum",
    period: 60,
    evaluationPeriods: 1,
    comparisonOperator: "GreaterThanThreshold",
    threshold,
    // A queue that no one has used for hours reports nothing.
    treatMissingData: "notBreaching",
    alarmActions: actions,
  });
}

/**
 * Fires when, for 15 minutes, no run has waited and some worker has been idle. Lowering the count under busy workers
 * would make ECS refuse them protection.
 */
function idleAlarm(
  name: string,
  queue: aws.sqs.Queue,
  logs: aws.cloudwatch.LogGroup,
  action: pulumi.Input<string>,
): void {
  const busy = { namespace: "Stackturn", metricName: `${name}-busy` };
  new aws.cloudwatch.LogMetricFilter(name, {
    logGroupName: logs.name,
    // Each worker logs this once a lease, with 1 while it has a run and 0 otherwise.
    pattern: '{ $.message = "load" }',
    metricTransformation: { namespace: busy.namespace, name: busy.metricName, value: "$.busy" },
  });
  const waiting = { namespace: "AWS/SQS", metricName: WAITING, dimensions: { QueueName: queue.name } };
  new aws.cloudwatch.MetricAlarm(`${name}-shrink`, {
    metricQueries: [
      { id: "waiting", metric: { ...waiting, period: 60, stat: "Maximum" } },
      { id: "busy", metric: { ...busy, period: 60, stat: "Minimum" } },
      // Logs arrive late, so the last report stands until the next.
      { id: "needed", expression: "FILL(waiting, 0) + FILL(busy, REPEAT)", returnData: true },
    ],
    evaluationPeriods: 15,
    comparisonOperator: "LessThanOrEqualToThreshold",
    threshold: 0,
    treatMissingData: "notBreaching",
    alarmActions: [action],
  });
}

/** Returns the workers' role, which the deploy roles must trust. */
export function createWorkers(shared: Shared, pool: Pool): aws.iam.Role {
  const { settings, account, storage, cluster, secrets, workerSecrets } = shared;
  const name = `${settings.prefix}-${pool.name}`;
  const task = createTask(settings, account, {
    name: pool.name,
    command: ["worker", "--pool", pool.name, "--slots", String(pool.slots)],
    cpus: pool.cpus,
    gigabytes: pool.gigabytes,
    policy: account.apply((known) => workerPolicy(known, pool.name, settings.deployRoles)),
    env: { STACKTURN_CACHE_SIZE: "40G" },
    secrets: { ...workerSecrets, STACKTURN_WORKER_TOKEN: secrets.workerToken },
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
  const scale = (direction: string, step: Step): aws.appautoscaling.Policy =>
    new aws.appautoscaling.Policy(`${name}-${direction}`, {
      policyType: "StepScaling",
      serviceNamespace: target.serviceNamespace,
      scalableDimension: target.scalableDimension,
      resourceId: target.resourceId,
      stepScalingPolicyConfiguration: { adjustmentType: "ChangeInCapacity", cooldown: 180, stepAdjustments: [step] },
    });
  const grow = scale("grow", { metricIntervalLowerBound: "0", scalingAdjustment: 1 });
  const shrink = scale("shrink", { metricIntervalUpperBound: "0", scalingAdjustment: -1 });
  alarm(`${name}-grow`, { queue: main, metric: WAITING, threshold: 0, actions: [grow.arn] });
  idleAlarm(name, main, task.logs, shrink.arn);
  const page = { actions: settings.alarmTopicArn ? [settings.alarmTopicArn] : [] };
  alarm(`${name}-dead-letters`, { ...page, queue: dead, metric: WAITING, threshold: 0 });
  alarm(`${name}-queue-age`, { ...page, queue: main, metric: "ApproximateAgeOfOldestMessage", threshold: 900 });
  return task.role;
}
