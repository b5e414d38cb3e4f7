# shellcheck shell=bash
# Installs pinned tools into a per-user cache that every clone shares.
# Source this file, then call the need_* functions. Each is a no-op once its tool is there.

# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

PULUMI_VERSION=3.277.0
MISE_VERSION=2026.9.15
TOOLS="${STACKTURN_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/stackturn/tools}"
PULUMI_DIR="$TOOLS/pulumi-$PULUMI_VERSION"
export STACKTURN_TOOLS="$TOOLS"
export PATH="$PULUMI_DIR:$TOOLS/bin:$PATH"
mkdir -p "$TOOLS/bin"

# go_build OUTPUT PACKAGE VERSION [LDFLAGS [REPLACEMENT]]
# `go install` refuses modules with replace directives, so each tool gets a module of its own.
go_build() {
  local output=$1 package=$2 version=$3 ldflags=${4:-} replacement=${5:-} module
  need_command go "Install Go 1.26 or later."
  say "building $(basename "$output") $version from its Go module"
  module=$(mktemp -d)
  (
    cd "$module" &&
      go mod init tool 2>/dev/null &&
      { [ -z "$replacement" ] || go mod edit -replace "$replacement"; } &&
      go get -tool "$package@$version" 2>"$module/get.log" &&
      go build -trimpath -ldflags "-s -w $ldflags" -o "$output.part" "$package" &&
      mv "$output.part" "$output"
  ) || die "could not build $package: $(tail -n 5 "$module/get.log")"
  rm -rf "$module"
}

# Fails when the release cannot be reached. A wrong checksum ends the script.
pulumi_from_release() {
  local base="${STACKTURN_PULUMI_REPOSITORY:-https://github.com/pulumi/pulumi}/releases/download/v$PULUMI_VERSION"
  local archive work
  archive="pulumi-v$PULUMI_VERSION-$(platform).tar.gz"
  work=$(mktemp -d)
  say "downloading Pulumi $PULUMI_VERSION"
  curl -fsSL --connect-timeout 5 -o "$work/sums" "$base/pulumi-$PULUMI_VERSION-checksums.txt" || return 1
  curl -fL --progress-bar --connect-timeout 5 -o "$work/$archive" "$base/$archive" || return 1
  check_sum "$work/$archive" "$work/sums"
  tar -xzf "$work/$archive" -C "$1" --strip-components 1 || die "could not unpack $archive"
  rm -rf "$work"
}

# The newest language hosts are not published as Go modules, so this pairs the CLI with older ones.
pulumi_from_go() {
  local root=github.com/pulumi/pulumi
  say "Pulumi is built from source here, once. That takes about five minutes."
  go_build "$1/pulumi" "$root/pkg/v3/cmd/pulumi" "v$PULUMI_VERSION" \
    "-X $root/sdk/v3/go/common/version.Version=v$PULUMI_VERSION"
  go_build "$1/pulumi-language-nodejs" "$root/sdk/v3/nodejs/cmd/pulumi-language-nodejs" v3.68.0
  go_build "$1/pulumi-language-go" "$root/sdk/v3/go/pulumi-language-go" v3.62.0
  cat >"$1/pulumi-resource-pulumi-nodejs" <<'SCRIPT'
#!/bin/sh
exec node -e 'process.argv.splice(1, 0, "provider");
require(require.resolve("@pulumi/pulumi/cmd/dynamic-provider", { paths: [process.cwd()] }))' -- "$@"
SCRIPT
  chmod +x "$1/pulumi-resource-pulumi-nodejs"
}

# STACKTURN_PULUMI_SOURCE=go skips the release, for machines that reach only package registries.
need_pulumi() {
  [ -x "$PULUMI_DIR/pulumi" ] && return
  local stage="$PULUMI_DIR.part"
  mkdir -p "$stage"
  if [ "${STACKTURN_PULUMI_SOURCE:-release}" = go ] || ! pulumi_from_release "$stage"; then
    pulumi_from_go "$stage"
  fi
  mv "$stage" "$PULUMI_DIR"
}

# A release has these hosts. Where Pulumi was built from Go modules, they are added.
need_python_host() {
  local root=github.com/pulumi/pulumi/sdk/v3 version=v3.68.0
  [ -x "$PULUMI_DIR/pulumi-language-python-exec" ] && return
  go_build "$PULUMI_DIR/pulumi-language-python" "$root/python/cmd/pulumi-language-python" "$version"
  install "$(go env GOMODCACHE)/$root@$version/python/cmd/pulumi-language-python-exec" "$PULUMI_DIR"
}

need_yaml_host() {
  local host="$PULUMI_DIR/pulumi-language-yaml"
  [ -x "$host" ] || go_build "$host" github.com/pulumi/pulumi-yaml/cmd/pulumi-language-yaml v1.25.0
}

# mise, from its makers' npm package. It is not put on PATH, since only some tests are to find it.
need_mise() {
  local dir="$TOOLS/mise-$MISE_VERSION" work
  [ -x "$dir/bin/mise" ] && return
  say "fetching mise $MISE_VERSION"
  work=$(mktemp -d "$TOOLS/mise.XXXXXX")
  (cd "$work" && npm pack --silent "@jdxcode/mise-$(platform)@$MISE_VERSION" >/dev/null && tar -xzf ./*.tgz)
  mv "$work/package" "$dir"
  rm -rf "$work"
}

# need_go_tool NAME PACKAGE VERSION
need_go_tool() {
  local built="$TOOLS/$1-$3"
  [ -x "$built" ] || go_build "$built" "$2" "$3"
  ln -sf "$built" "$TOOLS/bin/$1"
}

# need_python_tool NAME VERSION: a PyPI package whose command has the same name.
need_python_tool() {
  local venv="$TOOLS/$1-$2"
  if [ ! -e "$venv/.complete" ]; then
    need_command python3 "Install Python 3.11 or later."
    say "installing $1 $2"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$1==$2"
    touch "$venv/.complete"
  fi
  ln -sf "$venv/bin/$1" "$TOOLS/bin/$1"
}

# mypy needs Pulumi's SDK beside it, for its types.
need_python_checks() {
  PYTHON_CHECKS="$TOOLS/python-checks-1"
  [ -e "$PYTHON_CHECKS/.complete" ] && return
  say "installing ruff and mypy"
  python3 -m venv "$PYTHON_CHECKS"
  "$PYTHON_CHECKS/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0 pulumi==3.272.0
  touch "$PYTHON_CHECKS/.complete"
}

# need_system_tool COMMAND DEBIAN_PACKAGE
need_system_tool() {
  command -v "$1" >/dev/null && return
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    die "$1 is not installed. Install it with your package manager (Debian: apt-get install $2)."
  fi
  say "installing $2"
  apt-get update -qq && apt-get install -y -qq --no-install-recommends "$2" >/dev/null
}

# need_node_modules DIR: `npm ci`, again only when the lock file has changed.
need_node_modules() {
  local stamp="$1/node_modules/.installed" sum
  sum=$(sha256_of "$1/package-lock.json")
  [ "$(cat "$stamp" 2>/dev/null)" = "$sum" ] && return
  need_command npm "Install Node.js 20 or later."
  say "installing the packages of $1"
  (cd "$1" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error >&2)
  echo "$sum" >"$stamp"
}

# GitHub's REST description, which the stand-in is checked against. The rest of its package is 400 MB.
need_github_openapi() {
  local version=24.0.0 work
  export STACKTURN_GITHUB_OPENAPI="$TOOLS/github-openapi-$version.json"
  [ -s "$STACKTURN_GITHUB_OPENAPI" ] && return
  say "fetching GitHub's OpenAPI description $version"
  work=$(mktemp -d)
  (cd "$work" && npm pack --silent "@octokit/openapi@$version" >/dev/null && tar -xzf ./*.tgz package/generated/api.github.com.json)
  mv "$work/package/generated/api.github.com.json" "$STACKTURN_GITHUB_OPENAPI"
  rm -rf "$work"
}

# need_conda NAME PACKAGE...: for programs that only conda-forge has. They land in $TOOLS/NAME/bin.
need_conda() {
  local prefix="$TOOLS/$1"
  shift
  [ -e "$prefix/.complete" ] && return
  need_command micromamba "The full test run needs it for: $*."
  say "installing $*"
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2
  touch "$prefix/.complete"
}

# The Kubernetes provider's own `main` needs generated files that its Go module lacks, so this one stands in for it.
need_kubernetes_provider() {
  local dir="$TOOLS/kubernetes-provider-4.24.1" package=github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider
  [ -x "$dir/pulumi-resource-kubernetes" ] && return
  say "building Pulumi's Kubernetes provider, once. That takes about ten minutes."
  mkdir -p "$dir"
  printf 'package main\nimport "%s"\nfunc main() { provider.Serve("kubernetes", "4.24.1", []byte("{}"), []byte("{}")) }\n' "$package" >"$dir/main.go"
  (
    cd "$dir" && rm -f go.mod && go mod init provider &&
      go get "$package@v4.0.0-20260115033456-f47bc2d6f199" &&
      go build -mod=mod -trimpath -ldflags "-s -w" -o pulumi-resource-kubernetes .
  ) >"$dir/build.log" 2>&1 || die "could not build the provider: $(tail -n 5 "$dir/build.log")"
}

# Terraform's AWS provider, and the bridge through which Pulumi runs it.
need_aws_provider() {
  local bridge="$TOOLS/terraform-bridge-v3.120.0" sdk=terraform-plugin-sdk/v2
  need_conda terraform-aws terraform-provider-aws=6.46.0
  [ -x "$bridge" ] || go_build "$bridge" github.com/pulumi/pulumi-terraform-bridge/v3/dynamic v3.120.0 "" \
    "github.com/hashicorp/$sdk=github.com/pulumi/$sdk@v2.0.0-20250923233607-7f1981c8674a"
}
