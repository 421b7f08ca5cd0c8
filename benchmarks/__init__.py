"""What `make bench` runs. docs/reference/performance.md has the method and the figures."""
