/** What each process may do. Plain data, so that the scenarios can check their real calls against it. */

export interface Statement {
  Effect: "Allow";
  Action: string[];
  Resource: string[];
  Condition?: Record<string, Record<string, string[]>>;
}

export interface Account {
  partition: string;
  region: string;
  id: string;
  prefix: string;
}

/** The operator's rules in the bucket. No worker may write there. */
export const RULES_KEY = "rules.yaml";

const ITEM_CALLS = ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:DeleteItem"];
const OBJECT_CALLS = ["s3:GetObject", "s3:PutObject"];
const QUEUE_READS = ["sqs:GetQueueUrl", "sqs:GetQueueAttributes"];

export const allow = (Action: string[], ...Resource: string[]): Statement => ({ Effect: "Allow", Action, Resource });

const arn = ({ partition, region, id }: Account, service: string, name: string): string =>
  `arn:${partition}:${service}:${region}:${id}:${name}`;
const table = (account: Account, name: string): string => arn(account, "dynamodb", `table/${account.prefix}-${name}`);
const queue = (account: Account, name: string): string => arn(account, "sqs", `${account.prefix}-${name}`);
const bucket = ({ partition, prefix }: Account, path = ""): string => `arn:${partition}:s3:::${prefix}-data${path}`;

export function serverPolicy(account: Account, pools: string[]): Statement[] {
  return [
    allow([...ITEM_CALLS, "dynamodb:Query"], table(account, "records")),
    // The dashboard shows who holds a lock, and can revoke it.
    allow(ITEM_CALLS, table(account, "locks")),
    allow(["sqs:SendMessage"], ...pools.map((pool) => queue(account, pool))),
    allow(QUEUE_READS, ...pools.flatMap((pool) => [queue(account, pool), queue(account, `${pool}-dead`)])),
    allow(["s3:GetObject", "s3:DeleteObject"], bucket(account, "/runs/*")),
    allow(["s3:GetObject"], bucket(account, `/${RULES_KEY}`)),
    // For the addresses and keys of `notify`.
    allow(["secretsmanager:GetSecretValue"], arn(account, "secretsmanager", `secret:${account.prefix}/*`)),
    allow(["s3:ListBucket"], bucket(account)),
  ];
}

export function workerPolicy(account: Account, pool: string, deployRoles: string[]): Statement[] {
  const ownRecords = { "ForAllValues:StringLike": { "dynamodb:LeadingKeys": ["run#*", "worker"] } };
  return [
    { ...allow(ITEM_CALLS, table(account, "records")), Condition: ownRecords },
    allow(ITEM_CALLS, table(account, "locks")),
    allow(["sqs:ReceiveMessage", "sqs:DeleteMessage"], queue(account, pool)),
    allow(QUEUE_READS, queue(account, pool), queue(account, `${pool}-dead`)),
    allow(OBJECT_CALLS, bucket(account, "/runs/*")),
    allow([...OBJECT_CALLS, "s3:DeleteObject"], bucket(account, "/go-cache/*")),
    allow(["s3:ListBucket"], bucket(account)),
    // The App's own secrets are under `PREFIX-own/`, which this does not match.
    allow(["secretsmanager:GetSecretValue"], arn(account, "secretsmanager", `secret:${account.prefix}/*`)),
    allow(["ecs:UpdateTaskProtection"], arn(account, "ecs", `task/${account.prefix}/*`)),
    ...(deployRoles.length > 0 ? [allow(["sts:AssumeRole"], ...deployRoles)] : []),
  ];
}
