name: Stackturn
description: Previews Pulumi stacks in pull requests, and deploys one run at a time per stack.
branding:
  icon: layers
  color: purple

inputs:
  command:
    description: "`auto` does what the event calls for. `plan` outputs a matrix. `install` only installs Pulumi. `preview`, `up`, `update`, `refresh`, `destroy` and `output` run on `stack-name`."
    default: "auto"
  stacks:
    description: "For `auto` and `plan`: only stacks that match these globs, such as one job's `matrix.stack`."
  commands:
    description: "For `auto` and `plan`: the comment commands that this job takes, such as `preview, drift, status, help`. `review` stands alone, and makes this the job that deploys review stacks. Default: all but `review`."
  cache:
    description: "`true` keeps plugins, packages, Go's build cache and a binary built from source between jobs. Only the default branch saves them."
    default: "false"
  build:
    description: "`false` skips the install and the build."
    default: "true"
  aws-role:
    description: "The ARN of an AWS role to assume with the job's OIDC token, which takes `id-token: write`. Its credentials are renewed for as long as the step runs."
  aws-region:
    description: "The region for `aws-role`. Default: `AWS_REGION`."
  lock-table:
    description: "The DynamoDB table for projects that have no `lock:` block."
  record-key:
    description: "For the job that deploys: a secret of 32 characters or more, with which it seals its Deployments. Keep it in the job's environment. Stacks with `require` or `allow` need it, and so does `/pulumi approve`."
  records-sealed-since:
    description: "The time at which `record-key` was added, in UTC. Deployments from before it count without a seal."
  lock-timeout:
    description: "How long to wait for a stack's lock."
    default: "1h"
  runners:
    description: "For `plan`: a YAML map from each pool to its runner label or labels."
  pools:
    description: "For `plan`: the pools and their memory."
    default: "standard=7G,high-memory=48G"
  binary:
    description: "The path of a `stackturn` binary to use instead of a release."
  release-url:
    description: "The repository whose releases have the binary, as `https://HOST/OWNER/NAME`. Default: the Action's own."
  release-token:
    description: "A token that can read that repository, if it is private."
  github-token:
    description: "Reads the repository, and writes comments and the commit status. Programs never get it."
    default: "${{ github.token }}"
  pulumi-version:
    description: "A version, a range or `latest`. Default: the one on PATH, or else the newest 3.x."
  pulumi-version-file:
    description: "A file that holds the version."
  cloud-url:
    description: "The state backend."
  stack-name:
    description: "The stack for an explicit command. This input and those below apply only to explicit commands."
  work-dir:
    description: "The project's folder."
    default: "./"
  comment-on-pr:
    description: "Comment on the event's pull request."
    default: "false"
  comment-on-pr-number:
    description: "Comment on this pull request, whatever the event."
  comment-on-summary:
    description: "Write the step summary."
    default: "false"
  edit-pr-comment:
    description: "Edit the earlier comment instead of adding one."
    default: "true"
  always-include-summary:
    description: "Has no effect, because a cut never removes the totals."
    default: "false"
  upsert:
    description: "Create the stack if it is missing."
    default: "false"
  secrets-provider:
    description: "The secrets provider of a stack that `upsert` creates."
  remove:
    description: "Remove the stack after a successful `destroy`."
    default: "false"
  config-map:
    description: "A YAML map from config keys to `{value, secret}`."
  plan:
    description: "The file that `preview` saves its plan in, and that `up` follows."
  parallel:
    description: "How many resource operations run at once."
  message:
    description: "The message in the stack's history."
  expect-no-changes:
    description: "Fail if anything changes."
    default: "false"
  diff:
    description: "Log a detailed diff."
    default: "false"
  refresh:
    description: "Refresh as part of the operation."
    default: "false"
  replace:
    description: "URNs to replace."
  target:
    description: "URNs to limit the operation to."
  target-dependents:
    description: "Also what depends on the targets."
    default: "false"
  exclude:
    description: "URNs to leave out."
  exclude-dependents:
    description: "Also leave out what depends on those."
    default: "false"
  exclude-protected:
    description: "Let `destroy` leave protected resources."
    default: "false"
  policyPacks:
    description: "Policy packs to apply."
  policyPackConfigs:
    description: "Their configuration files."
  continue-on-error:
    description: "Carry on after a resource fails."
    default: "false"
  color:
    description: "`always`, `never`, `raw` or `auto`, for the log."
    default: "auto"
  suppress-outputs:
    description: "Keep output values out of the log and the comment."
    default: "false"
  suppress-progress:
    description: "Keep progress dots out of the log."
    default: "false"
  log-verbosity:
    description: "Pulumi's log level, from 1 to 11."
  log-flow:
    description: "Pass the log level on to plugins."
    default: "false"
  debug:
    description: "Log Pulumi's debug output, which can hold secrets."
    default: "false"

outputs:
  result:
    description: "`succeeded`, `failed`, `skipped`, `waiting` for a preview, or where a deploy stopped: `refused`, `changed`, `held`, `interrupted` or `unverified`."
    value: ${{ steps.run.outputs.result }}
  changes:
    description: "The counts by operation, as JSON."
    value: ${{ steps.run.outputs.changes }}
  has-changes:
    description: "`true` if any resource or output changes."
    value: ${{ steps.run.outputs.has-changes }}
  outputs:
    description: "The stack's outputs as JSON. With `auto`, an object of them by stack, without secrets."
    value: ${{ steps.run.outputs.outputs }}
  output:
    description: "The end of what Pulumi printed."
    value: ${{ steps.run.outputs.output }}
  skipped-command:
    description: "The comment's command, such as `up`, if `commands` leaves it to another job. It is `up` when a drift repair is due."
    value: ${{ steps.run.outputs.skipped-command }}
  matrix:
    description: "For `plan`: a job matrix with `stack`, `dir`, `pool` and `runs-on`. Stacks that deploy in order share one `stack`, with commas."
    value: ${{ steps.run.outputs.matrix }}
  count:
    description: "For `plan`: how many jobs the matrix has."
    value: ${{ steps.run.outputs.count }}

runs:
  using: composite
  steps:
    - id: cache
      if: inputs.cache == 'true'
      shell: bash
      env:
        ACTION_PATH: ${{ github.action_path }}
        BINARY: ${{ inputs.binary }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        SCOPE: ${{ inputs.stacks }} ${{ inputs.work-dir }}
      run: exec bash "$ACTION_PATH/scripts/action-cache"
    - if: steps.cache.outputs.binary-key != ''
      uses: actions/cache/restore@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
      with:
        path: ${{ steps.cache.outputs.binary-path }}
        key: ${{ steps.cache.outputs.binary-key }}
    - id: install
      shell: bash
      env:
        BINARY: ${{ inputs.binary }}
        RELEASE_URL: ${{ inputs.release-url }}
        RELEASE_TOKEN: ${{ inputs.release-token }}
        JOB_TOKEN: ${{ inputs.github-token }}
        ACTION_PATH: ${{ github.action_path }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: exec bash "$ACTION_PATH/scripts/action-install"
    # It is saved before any program has run.
    - if: steps.install.outputs.built == 'true' && steps.cache.outputs.may-save == 'true'
      uses: actions/cache/save@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
      with:
        path: ${{ steps.cache.outputs.binary-path }}
        key: ${{ steps.cache.outputs.binary-key }}
    - if: steps.cache.outputs.restore-keys != ''
      uses: actions/cache/restore@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
      with:
        path: ${{ steps.cache.outputs.paths }}
        key: ${{ steps.cache.outputs.key }}
        restore-keys: ${{ steps.cache.outputs.restore-keys }}
    # The runner signals only the step's own process, so the binary must replace the shell.
    - id: run
      shell: bash
      env:
        STACKTURN_BINARY: ${{ steps.install.outputs.binary }}
        STACKTURN_INPUTS: ${{ toJSON(inputs) }}
        STACKTURN_ACTION_CACHE: ${{ steps.cache.outputs.paths }}
        STACKTURN_ACTION_CACHE_MAY_SAVE: ${{ steps.cache.outputs.may-save }}
      run: exec "$STACKTURN_BINARY" action
    - if: ${{ !cancelled() && steps.run.outputs.save-cache == 'true' }}
      uses: actions/cache/save@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
      with:
        path: ${{ steps.cache.outputs.paths }}
        key: ${{ steps.cache.outputs.key }}
