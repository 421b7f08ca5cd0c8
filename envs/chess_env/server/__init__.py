"""The chess server. Only this package imports python-chess, which is under the GPL."""

try:
    import chess  # noqa: F401
    import moonfish  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"The chess server needs the 'chess' extra of openenv-runtime ({error.name} is missing): "
        "run pip install '.[chess]' in its checkout.",
        name=error.name,
    ) from None
