rules:
  unpinned-uses:
    config:
      # Workflows name tags. In your own copy, pin them to commits and let Dependabot move them.
      policies:
        "*": ref-pin
