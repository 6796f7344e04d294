"""Checks how the loaded core was built."""

from pathlib import Path


def require_instrumented(*symbols):
    from shardline_loader.native import _core

    code = Path(_core.__file__).read_bytes()
    for symbol in symbols:
        assert symbol in code, f"{_core.__file__} was built without {symbol.decode()}"
