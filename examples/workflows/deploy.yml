# Deploys the stacks that have `deploy: merge`, and fills the cache for all other jobs.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Deploy
on:
  push:
    branches: [main]
permissions: {}
# No `concurrency`: it would cancel a waiting deploy. The stack's lock keeps the order.
jobs:
  deploy:
    name: Stackturn deploy
    # The deploy role must trust only `repo:ORG/REPO:environment:deploy`, and the environment only deploy branches.
    environment: deploy
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      deployments: write # remembers each stack's last deploy
      statuses: read # these three for `require: [checks]`
      checks: read
      actions: read
      id-token: write # for the AWS role
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.DEPLOY_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - uses: OWNER/stackturn@v0.2.0
        with:
          lock-table: ${{ vars.LOCK_TABLE }}
          record-key: ${{ secrets.STACKTURN_RECORD_KEY }} # a secret of the environment, never of the repository
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
