name: stackturn
description: Stackturn on AWS
runtime:
  name: nodejs
  options:
    typescript: false
