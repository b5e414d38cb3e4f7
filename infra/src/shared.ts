/** What the server and the workers are both built on. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import type { Account } from "./policies";
import type { Settings } from "./settings";
import { createStorage, type Storage } from "./storage";

/** One value in Secrets Manager. A task names its version, so a new value restarts the tasks that use it. */
export interface StoredSecret {
  arn: pulumi.Output<string>;
  versionId: pulumi.Output<string>;
}

export interface Shared {
  settings: Settings;
  account: pulumi.Output<Account>;
  storage: Storage;
  cluster: aws.ecs.Cluster;
  secrets: Record<keyof Settings["secrets"], StoredSecret>;
  serverSecrets: Record<string, StoredSecret>;
  workerSecrets: Record<string, StoredSecret>;
}

export function createShared(settings: Settings): Shared {
  const storeValue = (name: string, secretString: pulumi.Output<string>): StoredSecret => {
    const secret = new aws.secretsmanager.Secret(name, { namePrefix: `${settings.prefix}-own/${name}-` });
    const version = new aws.secretsmanager.SecretVersion(name, { secretId: secret.arn, secretString });
    return { arn: secret.arn, versionId: version.versionId };
  };
  const store = (name: keyof Settings["secrets"]): StoredSecret => storeValue(name, settings.secrets[name]);
  const storeAll = (owner: string, values: Record<string, pulumi.Output<string>>): Record<string, StoredSecret> =>
    Object.fromEntries(Object.entries(values).map(([name, value]) => [name, storeValue(`${owner}-${name}`, value)]));
  return {
    settings,
    account: pulumi.output({
      partition: aws.getPartitionOutput().partition,
      region: aws.getRegionOutput().region,
      id: aws.getCallerIdentityOutput().accountId,
      prefix: settings.prefix,
    }),
    storage: createStorage(settings),
    cluster: new aws.ecs.Cluster(settings.prefix, { name: settings.prefix }),
    secrets: {
      githubAppKey: store("githubAppKey"),
      webhookSecret: store("webhookSecret"),
      token: store("token"),
      workerToken: store("workerToken"),
    },
    serverSecrets: storeAll("server", settings.serverSecrets),
    workerSecrets: storeAll("worker", settings.workerSecrets),
  };
}
