//! Resources that hold data. Deleting or replacing one needs `--confirm`.

use std::sync::LazyLock;

use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::changes::{Change, ChangeOp};

pub const DEFAULT_TYPES: &[&str] = &[
    "aws:rds/{instance:Instance,cluster:Cluster,globalCluster:GlobalCluster}",
    "aws:{docdb,neptune,redshift,elasticache,memorydb,msk}/cluster:Cluster",
    "aws:elasticache/replicationGroup:ReplicationGroup",
    "aws:{opensearch,elasticsearch}/domain:Domain",
    "aws:dynamodb/{table:Table,globalTable:GlobalTable}",
    "aws:s3/{bucket:Bucket,bucketV2:BucketV2}",
    "aws:ebs/volume:Volume",
    "aws:efs/fileSystem:FileSystem",
    "aws:kms/key:Key",
    "aws:cognito/userPool:UserPool",
    "aws:backup/vault:Vault",
    "aws-native:{rds:DbInstance,rds:DbCluster,dynamodb:Table,s3:Bucket,ec2:Volume,efs:FileSystem}",
    "gcp:sql/{databaseInstance:DatabaseInstance,database:Database}",
    "gcp:{storage/bucket:Bucket,compute/disk:Disk,bigquery/dataset:Dataset,bigquery/table:Table}",
    "gcp:{spanner,bigtable,filestore,redis}/instance:Instance",
    "gcp:{spanner,firestore}/database:Database",
    "azure-native:{storage*:StorageAccount,storage*:BlobContainer,compute*:Disk,documentdb*:DatabaseAccount}",
    "azure-native:{sql,dbforpostgresql,dbformysql}*:{Server,Database}",
    "azure:{storage/account:Account,compute/managedDisk:ManagedDisk,cosmosdb/account:Account,mssql/database:Database}",
    "azure:{postgresql,mysql}/flexibleServer:FlexibleServer",
    "digitalocean:index/{databaseCluster:DatabaseCluster,volume:Volume,spacesBucket:SpacesBucket}",
    "{postgresql,mysql}:index/database:Database",
    "kubernetes:core/v1:{Namespace,PersistentVolume,PersistentVolumeClaim}",
    "kubernetes:apiextensions.k8s.io/*:CustomResourceDefinition",
    "kubernetes:acid.zalan.do/*:postgresql",
    "kubernetes:postgresql.cnpg.io/*:Cluster",
    "kubernetes:postgres-operator.crunchydata.com/*:PostgresCluster",
];

pub struct Guard(GlobSet);

static BUILT_IN: LazyLock<GlobSet> = LazyLock::new(|| compile(DEFAULT_TYPES));

/// An entry that is no valid glob is taken literally.
fn compile(patterns: &[impl AsRef<str>]) -> GlobSet {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns.iter().map(AsRef::as_ref) {
        set.add(Glob::new(pattern).or_else(|_| Glob::new(&globset::escape(pattern))).expect("escaped text is a glob"));
    }
    set.build().expect("every glob was parsed")
}

impl Guard {
    /// The built-in list and `extra`.
    pub fn new(extra: &[String]) -> Self {
        Self(compile(extra))
    }

    pub fn mark(&self, changes: &mut [Change]) {
        for change in changes {
            let holds_data = BUILT_IN.is_match(change.kind()) || self.0.is_match(change.kind());
            // A replacement leaves the stack with an empty resource, even when the old one is kept.
            let is_kept = change.op == ChangeOp::Delete && change.retained;
            change.guarded = holds_data && change.op.is_destructive() && !is_kept;
        }
    }
}
