# Deploys and tears down review stacks. It runs unreviewed code, so its role must reach nothing but those stacks.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Review stacks
on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review, labeled, unlabeled, closed]
  # Stackturn checks the commenter's access before it runs any code.
  issue_comment: # zizmor: ignore[dangerous-triggers]
    types: [created]
  # A push to the default branch may remove a template.
  push:
    branches: [main]
  # The sweep: it ends the `ttl`, repeats failed teardowns, and finds closes that no job has seen.
  schedule:
    - cron: "*/5 * * * *"
  workflow_dispatch:
permissions: {}
# No `concurrency`: it would cancel a waiting teardown. A lock for each pull request keeps the order.
jobs:
  review:
    name: Stackturn review
    # A fork's run gets no OIDC token.
    if: >-
      github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' || github.event_name == 'push'
      || github.event.pull_request.head.repo.full_name == github.repository
      || github.event.issue.pull_request && contains(github.event.comment.body, '/pulumi review')
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      issues: write # the label `stackturn-review`
      deployments: write
      statuses: write # the commit status `stackturn`
      id-token: write # for the AWS role
    steps:
      - uses: OWNER/stackturn@v0.2.0
        with:
          aws-role: ${{ vars.REVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          commands: review
          lock-table: ${{ vars.LOCK_TABLE }}
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
