"""A regular package, so that no dependency's stray `tests` folder is imported in its place."""
