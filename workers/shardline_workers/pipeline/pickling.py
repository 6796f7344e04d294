"""Pickles a dataset for the workers, with the source lines of users' functions for tracebacks."""

import io
import linecache
import marshal
import os
import pkgutil
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from ..functions import globals_by_name

_definitions: dict[int, str] = {}  # by a public class's or function's id: "module:name"


def publish(module: str) -> None:
    """Make the names in this module's `__all__` show as its own in help() and tracebacks.

    Pickles still name the module that defines each, so that a worker need not import the client.
    """
    found = sys.modules[module]
    for value in (getattr(found, name) for name in found.__all__):
        if isinstance(value, type | FunctionType) and id(value) not in _definitions:
            _definitions[id(value)] = f"{value.__module__}:{value.__qualname__}"
            value.__module__ = module


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # After `from random import randint`, a function would else get a copy that is not seeded.
        generators = {id(generator): name for name, generator in globals_by_name().items()}
        self._by_name = _definitions | generators

    def reducer_override(self, value: object) -> Any:
        if name := self._by_name.get(id(value)):
            return pkgutil.resolve_name, (name,)
        # cloudpickle would replace the name of the code's file with "<dynamic-code>".
        if isinstance(value, CodeType):
            return _code, (marshal.dumps(value), _lines_of(value))
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _lines_of(code: CodeType) -> dict[int, str]:
    """By number. They come along, as a worker has no notebook's cell, nor a remote script."""
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    numbers = range(code.co_firstlineno, last + 1)
    return {number: linecache.getline(code.co_filename, number) for number in numbers}


def _code(marshalled: bytes, own_lines: dict[int, str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if own_lines and not os.path.exists(name := code.co_filename):
        lines = dict(enumerate(linecache.getlines(name), 1)) | own_lines
        listed = [lines.get(number) or "\n" for number in range(1, max(lines) + 1)]
        linecache.cache[name] = (0, None, listed, name)  # with no time, it never counts as stale
    return code
