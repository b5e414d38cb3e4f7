# GitHub's own label, which the pinned actionlint does not know yet.
self-hosted-runner:
  labels: [macos-15-intel]
