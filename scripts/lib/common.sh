# shellcheck shell=bash
# What every script needs.

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# need_command NAME HINT: for the toolchains that we do not install ourselves.
need_command() {
  command -v "$1" >/dev/null || die "$1 is not installed. $2"
}

sha256_of() {
  if command -v sha256sum >/dev/null; then sha256sum "$1"; else shasum -a 256 "$1"; fi | cut -d' ' -f1
}

# check_sum FILE SUMS: ends the script unless SUMS lists FILE with its hash.
check_sum() {
  local name
  name=$(basename "$1")
  [ "$(awk -v name="$name" '$2 == name { print $1 }' "$2")" = "$(sha256_of "$1")" ] ||
    die "$name does not match its published checksum. Nothing was installed; try again."
}

# This machine, as release archives name it.
platform() {
  local os arch=x64
  os=$(uname -s | tr '[:upper:]' '[:lower:]')
  case $os in linux | darwin) ;; *) die "Stackturn runs on Linux and macOS. On Windows, use WSL or a Linux runner." ;; esac
  case $(uname -m) in aarch64 | arm64) arch=arm64 ;; esac
  echo "$os-$arch"
}

# version_in ROOT: Stackturn's version in that checkout.
version_in() {
  sed -n 's/^version = "\(.*\)"$/\1/p' "$1/Cargo.toml"
}

# source_digest ROOT: a digest of what the binary is built from.
source_digest() {
  (
    cd "$1" &&
      find Cargo.toml Cargo.lock action cli core engine github lock pipeline project queue server store tasks worker workspace \
        -type f | LC_ALL=C sort | tr '\n' '\0' | xargs -0 cat | sha256_of -
  )
}

# action_folder ROOT: where the Action keeps its binary for the length of a job.
action_folder() {
  echo "${RUNNER_TEMP:-/tmp}/stackturn-$(source_digest "$1" | cut -c1-16)"
}
