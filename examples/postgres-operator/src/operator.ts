import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import { POD_SECRET, type S3Args, s3Settings } from "./s3";

const REPOSITORY = "https://opensource.zalando.com/postgres-operator/charts/postgres-operator";

/** Each falls back to stack config: `chart`, `chartVersion`, `operatorNamespace` and the `s3…` keys. */
export interface OperatorArgs {
  /** A Helm repository's URL, an `oci://` reference or a folder. */
  chart?: string;
  version?: string;
  namespace?: string;
  s3?: S3Args;
}

/** Zalando's postgres-operator. A cluster that depends on `chart` finds the CRDs in place. */
export class PostgresOperator extends pulumi.ComponentResource {
  readonly chart: k8s.helm.v4.Chart;

  constructor(name: string, args: OperatorArgs = {}, options?: pulumi.ComponentResourceOptions) {
    super("example:postgres:Operator", name, {}, options);
    const config = new pulumi.Config();
    const s3 = s3Settings(args.s3, config);
    const location = args.chart ?? config.get("chart") ?? REPOSITORY;
    const metadata = { name: args.namespace ?? config.get("operatorNamespace") ?? "postgres-operator" };
    const namespace = new k8s.core.v1.Namespace(name, { metadata }, { parent: this });
    const values = {
      // The chart brings the CRDs, so they are Pulumi's to order and to guard.
      configGeneral: { enable_crd_registration: false },
      configKubernetes: { pod_environment_secret: POD_SECRET },
      configAwsOrGcp: { aws_region: s3.region, wal_s3_bucket: s3.bucket },
      configLogicalBackup: {
        logical_backup_s3_bucket: s3.bucket,
        logical_backup_s3_region: s3.region,
        logical_backup_s3_endpoint: s3.endpoint,
        logical_backup_cronjob_environment_secret: POD_SECRET,
      },
    };
    const chart: k8s.helm.v4.ChartArgs = {
      ...(/^https?:/.test(location)
        ? { chart: "postgres-operator", repositoryOpts: { repo: location } }
        : { chart: location }),
      version: args.version ?? config.get("chartVersion") ?? "1.15.1",
      namespace: namespace.metadata.name,
      skipCrds: false,
      skipAwait: config.getBoolean("skipAwait"),
      values,
    };
    this.chart = new k8s.helm.v4.Chart(name, chart, { parent: this });
    this.registerOutputs({});
  }
}
