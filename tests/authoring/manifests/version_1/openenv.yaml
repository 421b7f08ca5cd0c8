# Every later release must read this file as it is.
spec_version: 1
name: maze_env
version: 0.3.0
type: space
runtime: fastapi
app: server.main:application
port: 8123
variables:
  name: not this one
validation:
  reward:
    range: [-1.0, 1.0]
  types:
    tags: [grid]
