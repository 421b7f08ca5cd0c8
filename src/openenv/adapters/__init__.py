"""Our client, behind a trainer's interface."""
