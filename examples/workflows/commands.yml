# Takes `/pulumi` comments: previews with a read-only role, and state changes in a second job with the deploy role.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Commands
on:
  # Stackturn checks the commenter's access, and pins the previewed commit, before it runs any code.
  issue_comment: # zizmor: ignore[dangerous-triggers]
    types: [created]
permissions: {}
# No `concurrency`: it would cancel a waiting command. The stack's lock keeps the order.
jobs:
  preview:
    name: Stackturn preview
    if: github.event.issue.pull_request && contains(github.event.comment.body, '/pulumi')
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      deployments: read # accepted policy findings
      statuses: write # the commit status `stackturn`
      checks: read # these two for `require: [checks]`
      actions: read
      id-token: write # for the AWS role
    outputs:
      skipped-command: ${{ steps.stackturn.outputs.skipped-command }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: stackturn
        uses: OWNER/stackturn@v0.2.0
        with:
          aws-role: ${{ vars.PREVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          commands: preview, drift, status, help
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
  deploy:
    name: Stackturn deploy
    needs: preview
    if: needs.preview.outputs.skipped-command != ''
    # The deploy role must trust only this environment, and the environment only deploy branches. The subject is
    # `repo:ORG@ORG_ID/REPO@REPO_ID:environment:deploy`, or in an older repository `repo:ORG/REPO:environment:deploy`.
    environment: deploy
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      deployments: write # remembers each stack's last deploy
      statuses: write # the commit status `stackturn`
      checks: read # these two for `require: [checks]`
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
          commands: up, refresh, destroy, recover, approve
          lock-table: ${{ vars.LOCK_TABLE }}
          record-key: ${{ secrets.STACKTURN_RECORD_KEY }} # a secret of the environment, never of the repository
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
