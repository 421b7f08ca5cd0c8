"""Builds images and starts servers: in a process, in a container or on a cluster."""
