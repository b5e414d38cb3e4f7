config:
  site:title: Example
