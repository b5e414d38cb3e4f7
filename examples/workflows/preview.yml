# Previews the stacks that a pull request affects, in one comment.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Preview
on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review, edited]
  merge_group:
permissions: {}
jobs:
  preview:
    name: Stackturn preview
    # Of all edits, only a new base needs a preview.
    if: github.event.action != 'edited' || github.event.changes.base
    concurrency:
      group: preview-${{ github.ref }}
      cancel-in-progress: true
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      deployments: read # accepted policy findings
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
          aws-role: ${{ vars.PREVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
