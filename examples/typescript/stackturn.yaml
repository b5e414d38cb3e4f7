stacks:
  - stack: site/dev
    create: true # the backend is empty at first
    deploy: both # on `/pulumi up`, and on merge
