config:
  postgres:name: orders
  postgres:team: shop
  postgres:s3Bucket: shop-postgres-backups
  postgres:s3Region: eu-west-1
