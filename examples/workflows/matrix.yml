# Previews each affected stack in a job of its own, large Go builds on a large runner.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Matrix
on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review, edited]
permissions: {}
concurrency:
  # Of all edits, only a new base needs a preview. Any other must not cancel the one in progress.
  group: matrix-${{ (github.event.action != 'edited' || github.event.changes.base) && github.ref || github.run_id }}
  cancel-in-progress: true
jobs:
  plan:
    name: Stackturn plan
    if: github.event.action != 'edited' || github.event.changes.base
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
      statuses: write
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      count: ${{ steps.plan.outputs.count }}
    steps:
      - id: plan
        uses: OWNER/stackturn@v0.2.0
        with:
          command: plan
          runners: |
            standard: ubuntu-latest
            high-memory: linux-64gb
  preview:
    name: Stackturn preview ${{ matrix.stack }}
    needs: plan
    if: needs.plan.outputs.count != '0'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs-on }}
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
          stacks: ${{ matrix.stack }}
          cache: true
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
