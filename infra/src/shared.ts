/** What the server and the workers are both built on. */
import * as aws from "@pulumi/aws";
import * as pulumi from "@pulumi/pulumi";
import type { Account } from "./policies";
import type { Settings } from "./settings";
import { createStorage, type Storage } from "./storage";

export interface Shared {
  settings: Settings;
  account: pulumi.Output<Account>;
  storage: Storage;
  cluster: aws.ecs.Cluster;
  /** ARNs in Secrets Manager. */
  secrets: Settings["secrets"];
}

export function createShared(settings: Settings): Shared {
  const store = (name: keyof Settings["secrets"]): pulumi.Output<string> => {
    const secret = new aws.secretsmanager.Secret(name, { namePrefix: `${settings.prefix}-own/${name}-` });
    const args = { secretId: secret.arn, secretString: settings.secrets[name] };
    // Taken from the version, so that no task starts before there is a value.
    return new aws.secretsmanager.SecretVersion(name, args).secretId;
  };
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
  };
}
