"""Programs written to OpenEnv's interface. Each runs unchanged on OpenEnv 0.10.0 and on ours."""
