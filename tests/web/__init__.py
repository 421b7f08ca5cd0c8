"""A package, so that the browser is shared by these tests and stopped after the last."""
