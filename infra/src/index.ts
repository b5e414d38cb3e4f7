import * as pulumi from "@pulumi/pulumi";
import { checkQuota } from "./quota";
import { createServer } from "./server";
import { readSettings } from "./settings";
import { createShared } from "./shared";
import { createWorkers } from "./workers";

const settings = readSettings();
const quota = checkQuota(settings.pools, settings.vcpuQuota);
if (quota?.isFatal) throw new pulumi.RunError(quota.message);
if (quota) pulumi.log.warn(quota.message);

const shared = createShared(settings);
createServer(shared);

export const webhookUrl: string = `https://${settings.domain}/webhook`;
export const workerRoles: pulumi.Output<string>[] = settings.pools.map((pool) => createWorkers(shared, pool).arn);
