name: CI
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false
      - run: rustup default 1.95.0 && rustup component add clippy rustfmt
      - run: sudo apt-get update && sudo apt-get install -y faketime
      - run: sudo ln -sf "$(command -v google-chrome)" /usr/local/bin/chromium
      - run: scripts/test
      - name: The tests that need root
        run: sudo --preserve-env env "HOME=$HOME" "PATH=$PATH" scripts/test under_run_as as_root with_no_setting
