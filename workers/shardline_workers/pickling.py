"""Pickles users' functions, lambdas included, so that their tracebacks still show their source."""

import io
import linecache
import marshal
from types import CodeType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # cloudpickle would replace the name of the code's file with "<dynamic-code>".
        if isinstance(value, CodeType):
            return _code, (marshal.dumps(value), linecache.getlines(value.co_filename))
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _code(marshalled: bytes, lines: list[str]) -> CodeType:
    """The lines come along, as a worker has no notebook's cell, nor a remote trainer's script."""
    code: CodeType = marshal.loads(marshalled)
    # With no modification time, the entry is never checked against a file.
    linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code
