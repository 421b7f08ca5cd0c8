"""The machinery under ``EnvClient``, written once for blocking and async callers."""
