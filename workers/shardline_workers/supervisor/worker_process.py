"""One worker process as its supervisor sees it: how it starts, where it is, and how it ended."""

import mmap
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from msgspec import msgpack

from shardline_loader import children
from shardline_loader.children import Child
from shardline_loader.forking import can_fork
from shardline_loader.native import _core
from shardline_loader.protocol import LongTask, WorkerExit

from .. import crash_marker
from .endpoints import Endpoints, LocalEndpoints, WorkerConfig

_LONG_SECONDS = 0.5
_STOP_SECONDS = 1.0


class WorkerProcess:
    """A worker in one of its host's slots, or a spare if `slot` is None."""

    def __init__(self, endpoints: Endpoints, host: str, name: str, slot: int | None) -> None:
        self.name, self.slot = name, slot
        self.reported = self.stopped = False
        with _memory_file(endpoints.folder) as file:
            os.write(file.fileno(), bytes(crash_marker.SIZE))  # if sparse, a full disk means SIGBUS
            self._marker = crash_marker.CrashMarker(mmap.mmap(file.fileno(), crash_marker.SIZE))
            self._marker.at_lease(-1)
            config = WorkerConfig(
                name=name,
                host=host,
                parent=os.getpid(),
                marker_fd=file.fileno(),
                memory_fd=endpoints.memory_fd,
                broker=endpoints.broker,
                key=endpoints.key,
                listen=endpoints.listen(slot, name),
                advertise=endpoints.advertise,
                has_data_root=endpoints.root is not None,
                spare=slot is None,
                data_cache=endpoints.data_cache,
            )
            command = children.command("shardline_workers.worker")
            files = [each for each in (config.marker_fd, config.memory_fd) if each is not None]
            self.child = start(command, endpoints, msgpack.encode(config), files)
        self._position = self._marker.position()
        self._lease_since = self._record_since = self.child.started_at

    def long_task(self) -> LongTask | None:
        """The task that it has been running since earlier calls. Time in a pause doesn't count."""
        now, before, running = time.monotonic(), self._position, self.child.running()
        self._position = lease, *_ = position = self._marker.position()
        if not running or lease != before[0]:
            self._lease_since = now
        if not running or position != before:
            self._record_since = now
        if lease < 0 or (seconds := now - self._lease_since) < _LONG_SECONDS:
            return None
        return LongTask(self.name.encode(), seconds, now - self._record_since, *position)

    def stop_at(self, lease: int) -> bool:
        """Kills the worker if it is still at this lease. Returns whether it did."""
        if self.stopped or self._marker.position()[0] != lease or not self.child.running():
            return False
        self.stopped = True
        self.child.send_signal(signal.SIGKILL)
        return True

    def worker_exit(self, code: int) -> WorkerExit:
        return WorkerExit(self.name.encode(), code, *self._marker.position(), self.stopped)


def start(
    command: list[str], endpoints: Endpoints, stdin: bytes = b"", pass_fds: Sequence[int] = ()
) -> Child:
    """Starts one of a supervisor's children.

    Only a local service's supervisor was itself started with the workers' environment, so only that
    can fork. Once it has a socket it has threads, so replacements and spares start afresh.
    """
    return Child(
        command,
        stop_seconds=_STOP_SECONDS,
        whole_group=True,  # so that processes started by a transform end with their worker
        stdin=stdin,
        env=children.environment(),
        cwd=endpoints.root,
        pass_fds=pass_fds,
        fork=isinstance(endpoints, LocalEndpoints) and can_fork(),
    )


def _memory_file(folder: str | None) -> IO[bytes]:
    """Opens an unnamed file, in memory where possible, so that a full disk stops no worker."""
    with suppress(OSError):
        return open(_core.memory_file("crash-marker"), "r+b")
    return tempfile.TemporaryFile(dir=folder)
