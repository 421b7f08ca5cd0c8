"""The checks of ``openenv validate``, which play any server through its socket."""
