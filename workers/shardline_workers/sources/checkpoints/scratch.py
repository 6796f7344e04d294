"""Holds the checkpoints that a process has built and the index cache did not take.

They share one temporary file without a name, so any number take one descriptor, and a killed
process leaves nothing behind.
"""

import atexit
import os
import shutil
import tempfile
import threading
from contextlib import nullcontext
from typing import IO

from shardline_loader.shards import Shard

from ..stored import Absent
from .pages import LocalPages


class _Scratch:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self.clear()

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._parts: dict[Shard, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def add(self, shard: Shard, source: IO[bytes]) -> None:
        """Copy the rest of `source`. Raises OSError."""
        with self._lock:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            start = self._file.tell()
            shutil.copyfileobj(source, self._file)
            self._file.flush()
            self._parts[shard] = start, self._file.tell() - start

    def pages(self, shard: Shard) -> LocalPages:
        if (file := self._file) is None or shard not in self._parts:
            raise Absent
        return LocalPages(lambda: nullcontext(file), self._parts[shard])


SCRATCH = _Scratch()
atexit.register(SCRATCH.clear)
os.register_at_fork(after_in_child=SCRATCH.clear)  # the two would share the file's position
