spec_version: 1
name: probe_env
app: server.app:app
port: 8000
