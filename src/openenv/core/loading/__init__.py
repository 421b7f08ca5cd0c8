"""From a target to an app: manifests, folders and sources."""
