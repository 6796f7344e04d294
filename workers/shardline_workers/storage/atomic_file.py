"""Atomic writes: a file appears under its name only once it is complete."""

import os
import secrets
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import BinaryIO


class Pending(ABC):
    """A file being written. Write to `file`, then call `publish()` or `discard()`."""

    file: BinaryIO

    @abstractmethod
    def publish(self) -> None:
        """Close the file and give it its name, replacing any file there."""

    @abstractmethod
    def discard(self) -> None:
        """Close and delete the file. Does nothing after `publish()`."""


class PendingFile(Pending):
    """A local file being written.

    On Linux the file has no name until it is published (O_TMPFILE), so even SIGKILL leaves nothing
    behind. Elsewhere it has a hidden temporary name.
    """

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        folder = os.path.dirname(self.path)
        os.makedirs(folder, exist_ok=True)
        self._hidden = os.path.join(folder, f".shardline-{secrets.token_hex(8)}")
        descriptor = None
        if sys.platform == "linux":
            with suppress(AttributeError, OSError):  # not every Python or file system has it
                descriptor = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
        if descriptor is None:
            descriptor = os.open(self._hidden, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666)
        self.file = open(descriptor, "wb")  # noqa: SIM115 - closed by publish() or discard()

    def publish(self) -> None:
        self.file.flush()
        if not os.path.exists(self._hidden):
            # os.link follows the link in /proc only when it is given `src_dir_fd`.
            descriptor = self.file.fileno()
            os.link(f"/proc/self/fd/{descriptor}", self._hidden, src_dir_fd=descriptor)
        self.file.close()
        os.replace(self._hidden, self.path)

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
        with suppress(FileNotFoundError):
            os.unlink(self._hidden)
