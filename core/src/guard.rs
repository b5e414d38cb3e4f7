//! Resources that hold data. Deleting, replacing or re-creating one needs `--confirm`.

use crate::precedents::Precedents;
use crate::run::Run;
use std::sync::LazyLock;

use crate::{
    changes::{Change, ChangeOp},
    pattern::ResourcePatterns,
};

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
    "aws:fsx/*FileSystem",
    "aws:{elasticache/serverlessCache:ServerlessCache,opensearch/serverlessCollection:ServerlessCollection}",
    "aws:{redshiftserverless/namespace:Namespace,dsql/cluster:Cluster,kinesis/stream:Stream}",
    "aws:{s3/directoryBucket:DirectoryBucket,s3tables/table:Table,s3tables/tableBucket:TableBucket}",
    "aws:{ecr/repository:Repository,secretsmanager/secret:Secret}",
    "aws-native:{rds:DbInstance,rds:DbCluster,dynamodb:Table,s3:Bucket,ec2:Volume,efs:FileSystem}",
    "aws-native:{kms:Key,cognito:UserPool,backup:BackupVault,dynamodb:GlobalTable,elasticache:ReplicationGroup}",
    "aws-native:{memorydb:Cluster,msk:Cluster,redshift:Cluster,neptune:DbCluster,opensearchservice:Domain}",
    "gcp:sql/{databaseInstance:DatabaseInstance,database:Database}",
    "gcp:{storage/bucket:Bucket,compute/disk:Disk,bigquery/dataset:Dataset,bigquery/table:Table}",
    "gcp:{spanner,bigtable,filestore,redis}/instance:Instance",
    "gcp:{spanner,firestore}/database:Database",
    "gcp:{alloydb,redis}/cluster:Cluster",
    "gcp:{kms/cryptoKey:CryptoKey,bigtable/table:Table,compute/regionDisk:RegionDisk,organizations/project:Project}",
    "azure-native:{resources*:ResourceGroup,keyvault*:Vault,sql*:ManagedInstance,storage*:FileShare}",
    "azure-native:{cosmosdb,documentdb}*:{DatabaseAccount,SqlResourceSqlDatabase,SqlResourceSqlContainer}",
    "azure-native:{storage*:StorageAccount,storage*:BlobContainer,compute*:Disk}",
    "azure-native:{sql,dbforpostgresql,dbformysql}*:{Server,Database}",
    "azure:{storage/account:Account,compute/managedDisk:ManagedDisk,cosmosdb/account:Account,mssql/database:Database}",
    "azure:{postgresql,mysql}/flexibleServer:FlexibleServer",
    "azure:{core/resourceGroup:ResourceGroup,keyvault/keyVault:KeyVault,storage/container:Container,storage/share:Share}",
    "azure:{mssql/server:Server,mssql/managedInstance:ManagedInstance,postgresql/flexibleServerDatabase:FlexibleServerDatabase}",
    "azure:cosmosdb/{sqlDatabase:SqlDatabase,sqlContainer:SqlContainer}",
    "digitalocean:index/{databaseCluster:DatabaseCluster,volume:Volume,spacesBucket:SpacesBucket}",
    "{postgresql,mysql}:index/database:Database",
    "kubernetes:core/v1:{Namespace,PersistentVolume,PersistentVolumeClaim}",
    // It hides the volumes and the definitions inside it.
    "kubernetes:helm.sh/v3:Release",
    "kubernetes:apiextensions.k8s.io/*:CustomResourceDefinition",
    "kubernetes:acid.zalan.do/*:postgresql",
    "kubernetes:postgresql.cnpg.io/*:Cluster",
    "kubernetes:postgres-operator.crunchydata.com/*:PostgresCluster",
];

pub struct Guard {
    extra: ResourcePatterns,
    precedents: Option<Precedents>,
}

static BUILT_IN: LazyLock<ResourcePatterns> = LazyLock::new(|| ResourcePatterns::new(DEFAULT_TYPES));

impl Guard {
    /// The built-in list and `extra`.
    pub fn new(extra: &[String]) -> Self {
        Self { extra: ResourcePatterns::new(extra), precedents: None }
    }

    pub fn of(run: &Run) -> Self {
        Self { precedents: run.precedents.clone(), ..Self::new(&run.settings.guard) }
    }

    pub fn holds_data(&self, change: &Change) -> bool {
        BUILT_IN.is_match(change.kind()) || self.extra.is_match(change.kind())
    }

    pub fn mark(&self, changes: &mut [Change]) {
        for change in changes {
            change.doubt = change.doubt.or(self.precedents.as_ref().and_then(|known| known.doubt(change)));
            // A replacement leaves the stack with an empty resource, even when the old one is kept.
            let is_kept = change.op == ChangeOp::Delete && change.retained;
            let loses_data = self.holds_data(change) && (change.is_destructive() || change.recreated) && !is_kept;
            change.guarded = loses_data || change.doubt.is_some();
        }
    }
}
