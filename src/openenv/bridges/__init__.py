"""Other libraries' environments, behind our server."""
