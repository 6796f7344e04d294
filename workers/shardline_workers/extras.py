"""Imports optional dependencies, with an error that says which extra to install."""

import importlib
from functools import cache
from typing import Any

from shardline_loader.errors import Error


class MissingExtra(Error):
    """An optional dependency is not installed on this machine."""

    def __init__(self, message: str, extra: str = "") -> None:
        super().__init__(message)
        self.extra = extra


@cache
def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an Error that tells the user to install `extra`."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # the latter if its shared library is missing
        raise MissingExtra(
            f"this needs Shardline's '{extra}' extra ({error}). "
            f'In its source folder, run: pip install ".[{extra}]"',
            extra,
        ) from None
