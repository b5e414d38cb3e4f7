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
    # The deploy role must trust only this environment, and the environment only deploy branches. The subject is
    # `repo:ORG@ORG_ID/REPO@REPO_ID:environment:deploy`, or in an older repository `repo:ORG/REPO:environment:deploy`.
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
      - uses: OWNER/stackturn@v0.2.0
        with:
          aws-role: ${{ vars.DEPLOY_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          lock-table: ${{ vars.LOCK_TABLE }}
          record-key: ${{ secrets.STACKTURN_RECORD_KEY }} # a secret of the environment, never of the repository
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
