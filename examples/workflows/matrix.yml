# Previews each affected stack in a job of its own, large Go builds on a large runner.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Matrix
on:
  pull_request:
permissions: {}
concurrency:
  group: matrix-${{ github.ref }}
  cancel-in-progress: true
jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      count: ${{ steps.plan.outputs.count }}
    steps:
      - id: plan
        uses: OWNER/stackturn@v0.1.0
        with:
          command: plan
          runners: |
            standard: ubuntu-latest
            high-memory: linux-64gb
  preview:
    needs: plan
    if: needs.plan.outputs.count != '0'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ matrix.runs-on }}
    permissions:
      contents: read
      pull-requests: write
      id-token: write # for the AWS role
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.PREVIEW_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - uses: OWNER/stackturn@v0.1.0
        with:
          stacks: ${{ matrix.stack }}
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
