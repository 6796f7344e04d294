"""Starts a loader's private service on this machine: a supervisor, with a broker and workers."""

import fcntl
import glob
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from shardline_loader import children
from shardline_loader.children import Child
from shardline_loader.errors import ServiceError, printable
from shardline_loader.memory import Pool
from shardline_loader.net import Received
from shardline_workers.supervisor import LocalEndpoints

from .sockets import SocketChannel

_PREFIX = "shardline-sockets-"
_MAX_TEMP_BYTES = 48  # a Unix socket's whole path is limited to 103 bytes
_STOP_SECONDS = 5.0


class LocalChannel(SocketChannel):
    """A channel to a local service, which starts with this object and stops when it is closed.

    The Unix sockets are in a folder that only this user can enter, since anyone who can reach a
    worker can run code in it.
    """

    def __init__(self, workers: int) -> None:
        with ExitStack() as stack:
            folder = _new_folder()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.callback(os.close, _lock(folder))
            with suppress(OSError):  # without shared memory, results are sent as frames
                self.memory = Pool()
                stack.callback(self.memory.close)
            files = [self.memory.descriptor] if self.memory else []
            self._supervisor = Child(
                children.command(
                    "shardline_workers.supervisor", folder, workers, os.getpid(), *files
                ),
                pass_fds=files,
                env=children.environment(),
                stop_seconds=_STOP_SECONDS,
            )
            stack.callback(self._supervisor.stop)
            super().__init__(LocalEndpoints(folder).broker, None)
            stack.callback(super().close)
            self._cleanup = stack.pop_all()

    def receive(self, timeout: float) -> Iterator[Received]:
        if timeout and (code := self._supervisor.process.poll()) is not None:
            raise ServiceError(
                f"the workers' supervisor has ended (exit code {code}). Look for its error on "
                "standard error. The next loop over the loader starts another."
            )
        return super().receive(timeout)

    def close(self) -> None:
        self._cleanup.close()


def _new_folder() -> str:
    try:
        temp = tempfile.gettempdir()
        temp = temp if len(os.fsencode(temp)) <= _MAX_TEMP_BYTES and temp.isascii() else "/tmp"
        _sweep(temp)
        return tempfile.mkdtemp(prefix=_PREFIX, dir=temp)
    except OSError as error:
        raise ServiceError(
            f"no folder can be made for the workers' sockets: {printable(str(error))}. "
            "Make room, set TMPDIR to a folder that can be written, or use workers=0."
        ) from None


def _lock(folder: str) -> int:
    """Marks the folder as in use, until the returned descriptor is closed."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    with suppress(OSError):  # where there are no locks, _sweep gets none either
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def _sweep(temp: str) -> None:
    """Removes folders left behind when a trainer and its supervisor were killed together."""
    for folder in glob.glob(os.path.join(glob.escape(temp), _PREFIX + "*")):
        with suppress(OSError), ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            status = os.fstat(descriptor)
            # A new folder may be about to be locked.
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > 60:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
