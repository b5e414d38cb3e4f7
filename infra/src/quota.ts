/** A new account may run 6 Fargate vCPUs. A task above that never starts, and `pulumi up` succeeds all the same. */
import type { Pool } from "./settings";

const NEW_ACCOUNT = 6;
/** Two servers of half a vCPU. */
const SERVERS = 1;

export interface QuotaFinding {
  isFatal: boolean;
  message: string;
}

export function checkQuota(pools: Pool[], quota: number | undefined): QuotaFinding | undefined {
  const sum = (workers: (pool: Pool) => number): number =>
    pools.reduce((total, pool) => total + pool.cpus * workers(pool), SERVERS);
  const available = quota ?? NEW_ACCOUNT;
  const peak = sum((pool) => pool.max);
  if (peak <= available) return undefined;
  const idle = sum((pool) => pool.min);
  const stuck = pools.find((pool) => pool.max > 0 && idle + (pool.min > 0 ? 0 : pool.cpus) > available);
  const limit = quota === undefined ? `a new account's quota is ${NEW_ACCOUNT}` : `\`vcpuQuota\` is ${quota}`;
  const effect = stuck ? `The pool \`${stuck.name}\` could not start.` : "The pools could not grow to their `max`.";
  return {
    isFatal: stuck !== undefined && quota !== undefined,
    message: `This can need ${peak} Fargate vCPUs, and ${limit}. ${effect} Raise the quota L-3032A538 and set \`vcpuQuota\`, or make \`pools\` smaller.`,
  };
}
