"""A file that gets its name only once it is complete."""

import os
import secrets
import sys
from contextlib import suppress


class PendingFile:
    """Where the system allows, it has no name at all until then, so not even SIGKILL leaves it."""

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
            # Only with a directory's descriptor does os.link follow the link in /proc.
            descriptor = self.file.fileno()
            os.link(f"/proc/self/fd/{descriptor}", self._hidden, src_dir_fd=descriptor)
        self.file.close()
        os.replace(self._hidden, self.path)

    def discard(self) -> None:
        """Does nothing after publish()."""
        with suppress(OSError):
            self.file.close()
        with suppress(FileNotFoundError):
            os.unlink(self._hidden)
