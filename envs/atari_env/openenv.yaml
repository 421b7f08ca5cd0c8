spec_version: 1
name: atari_env
type: space
runtime: fastapi
app: server.app:app
port: 8000
