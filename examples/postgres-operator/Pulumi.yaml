name: postgres
description: Zalando's postgres-operator and one cluster with backups
runtime:
  name: nodejs
  options:
    typescript: false
