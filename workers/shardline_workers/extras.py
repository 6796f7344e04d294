"""Imports the libraries of the optional extras, naming the one to install."""

import importlib
from functools import cache
from typing import Any

from shardline_loader.errors import Error


@cache
def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"this needs Shardline's '{extra}' extra ({error}). "
            f'In its source folder, run: pip install ".[{extra}]"'
        ) from None
