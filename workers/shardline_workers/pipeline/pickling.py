"""Pickles a dataset for the workers, with the source lines of users' functions for tracebacks."""

import io
import linecache
import marshal
import os
import pickle
import pkgutil
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from ..functions import globals_by_name

_PIECE_BYTES = 4 * 2**20

_definitions: dict[int, str] = {}  # "module:name" of each public class or function, by its id


def publish(module: str) -> None:
    """Make the names in a module's `__all__` appear under that module in help() and tracebacks.

    Pickles still refer to the defining module, so that a worker need not import the client.
    """
    found = sys.modules[module]
    for value in (getattr(found, name) for name in found.__all__):
        if isinstance(value, type | FunctionType) and id(value) not in _definitions:
            _definitions[id(value)] = f"{value.__module__}:{value.__qualname__}"
            value.__module__ = module


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: "io.BytesIO | _PieceWriter") -> None:
        super().__init__(file)
        # Pickle the global generators by name. Otherwise a function that uses
        # `from random import randint` would get a copy of one, which is never seeded.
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
    """Pickle with cloudpickle, keeping the file names and source lines of functions."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def dump_pieces(value: object) -> list[memoryview]:
    """Like `dumps`, in pieces. A large table in `value` is copied once, and never joined again."""
    _Pickler(file := _PieceWriter()).dump(value)
    return file.pieces


def load_pieces(pieces: list[memoryview]) -> Any:
    return pickle.load(io.BufferedReader(_PieceReader(pieces)))


class _PieceWriter:
    def __init__(self) -> None:
        self.pieces: list[memoryview] = []

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        flat = pickle.PickleBuffer(data).raw()
        starts = range(0, len(flat), _PIECE_BYTES)
        self.pieces += (memoryview(bytes(flat[at : at + _PIECE_BYTES])) for at in starts)


class _PieceReader(io.RawIOBase):
    def __init__(self, pieces: list[memoryview]) -> None:
        self._pieces, self._piece = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._piece or next(self._pieces, self._piece)
        count = min(len(buffer), len(piece))
        buffer[:count], self._piece = piece[:count], piece[count:]
        return count


def _lines_of(code: CodeType) -> dict[int, str]:
    """The source lines by number, since a worker can't read a notebook cell or a remote script."""
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    numbers = range(code.co_firstlineno, last + 1)
    return {number: linecache.getline(code.co_filename, number) for number in numbers}


def _code(marshalled: bytes, own_lines: dict[int, str]) -> CodeType:
    """Unpickle a code object, and put its source lines in `linecache` if the file is missing."""
    code: CodeType = marshal.loads(marshalled)
    if own_lines and not os.path.exists(name := code.co_filename):
        lines = dict(enumerate(linecache.getlines(name), 1)) | own_lines
        listed = [lines.get(number) or "\n" for number in range(1, max(lines) + 1)]
        linecache.cache[name] = (0, None, listed, name)  # without an mtime, it is never evicted
    return code
