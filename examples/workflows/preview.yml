# Previews the stacks that a pull request affects, in one comment.
# Replace OWNER with the owner of the Stackturn repository that you use.
name: Preview
on:
  pull_request:
  merge_group:
permissions: {}
concurrency:
  group: preview-${{ github.ref }}
  cancel-in-progress: true
jobs:
  preview:
    runs-on: ubuntu-latest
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
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
