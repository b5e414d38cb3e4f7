# Previews run unreviewed code, so they and the deploys have a job and a role each.
name: Stackturn
on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review, edited, closed]
  merge_group:
  issue_comment:
    types: [created]
  push:
    branches: [BRANCH]
  schedule: # these two check the stacks that have `drift`
    - cron: "23 5 * * *"
  workflow_dispatch:
permissions: {}
jobs:
  preview:
    name: Stackturn preview
    if: >-
      contains(fromJSON('["merge_group", "schedule", "workflow_dispatch"]'), github.event_name)
      || github.event_name == 'pull_request' && (github.event.action != 'edited' || github.event.changes.base)
      && !github.event.pull_request.merged
      || (github.event.issue.pull_request || contains(github.event.issue.body, '<!-- stackturn drift'))
      && contains(github.event.comment.body, '/pulumi')
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      issues: write # for drift
      deployments: read # says which code was deployed
      statuses: write # the commit status `stackturn`
      checks: read # these two for `require: [checks]`
      actions: read
      id-token: write # for the AWS role
    outputs:
      skipped-command: ${{ steps.stackturn.outputs.skipped-command }}
    steps:
      # For another cloud, put its sign-in here and in the job below.
      - id: stackturn
        uses: ACTION
        with:
          aws-role: ${{ vars.PREVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          commands: preview, drift, status, help
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
  deploy:
    name: Stackturn deploy
    needs: preview
    if: ${{ !cancelled() && (github.event_name == 'push' || needs.preview.outputs.skipped-command != '') }}
    # The deploy role must trust only this environment, and the environment only deploy branches. The subject is
    # `repo:ORG@ORG_ID/REPO@REPO_ID:environment:deploy`, or in an older repository `repo:ORG/REPO:environment:deploy`.
    environment: deploy
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      issues: write # for drift
      deployments: write # remembers each stack's last deploy
      statuses: write # the commit status `stackturn`
      checks: read # these two for `require: [checks]`
      actions: read
      id-token: write # for the AWS role
    steps:
      - uses: ACTION
        with:
          aws-role: ${{ vars.DEPLOY_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          commands: up, refresh, destroy, recover, approve
          lock-table: ${{ vars.LOCK_TABLE }}
          record-key: ${{ secrets.STACKTURN_RECORD_KEY }} # a secret of the environment, never of the repository
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
