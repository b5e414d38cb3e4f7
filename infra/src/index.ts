import type * as pulumi from "@pulumi/pulumi";
import { createServer } from "./server";
import { readSettings } from "./settings";
import { createShared } from "./shared";
import { createWorkers } from "./workers";

const settings = readSettings();
const shared = createShared(settings);
createServer(shared);

export const webhookUrl: string = `https://${settings.domain}/webhook`;
export const workerRoles: pulumi.Output<string>[] = settings.pools.map((pool) => createWorkers(shared, pool).arn);
