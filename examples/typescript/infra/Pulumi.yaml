name: site
description: Writes a page to disk, so it needs no cloud account
runtime:
  name: nodejs
  options:
    typescript: false
