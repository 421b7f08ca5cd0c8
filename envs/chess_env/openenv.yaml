spec_version: 1
name: chess_env
type: space
runtime: fastapi
app: server.app:app
port: 8000
