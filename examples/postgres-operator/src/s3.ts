import type * as pulumi from "@pulumi/pulumi";

/** The Secret that the operator passes to each cluster's pods and backup jobs, from the cluster's own namespace. */
export const POD_SECRET = "postgres-pod-secrets";

export interface S3Args {
  bucket?: string;
  region?: string;
  /** For a store other than AWS's. */
  endpoint?: string;
}

export function s3Settings(args: S3Args | undefined, config: pulumi.Config): S3Args {
  return {
    bucket: args?.bucket ?? config.get("s3Bucket"),
    region: args?.region ?? config.get("s3Region"),
    endpoint: args?.endpoint ?? config.get("s3Endpoint"),
  };
}
