"""The workloads in Shardline, from `shardline broker` and `shardline worker` over encrypted TCP.

The service is started through those commands, so this module runs on any release.
"""

import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import shardline as sl
from benchmarks.pipelines import with_shardline
from benchmarks.workloads import WORKERS, Workload

VERSION = with_shardline.VERSION
_STOP_SECONDS = 30


@contextmanager
def open_batches(
    workload: Workload, paths: list[str], *, workers: int = WORKERS
) -> Iterator[sl.Loader]:
    with (
        running_service(workers) as (address, key),
        with_shardline.open_batches(
            workload, paths, workers=workers, address=address, auth_key=key
        ) as loader,
    ):
        yield loader


@contextmanager
def running_service(workers: int) -> Iterator[tuple[str, str]]:
    """Runs a broker and workers on loopback, and gives their address and key."""
    key = secrets.token_hex()
    with ExitStack() as stack:
        broker = stack.enter_context(_running(key, "broker", "--bind", "127.0.0.1:0"))
        assert broker.stdout is not None
        if not (address := broker.stdout.readline().strip()):
            raise RuntimeError(f"The broker did not start (exit code {broker.wait()}).")
        stack.enter_context(_running(key, "worker", "--broker", address, "--processes", workers))
        yield address, key


@contextmanager
def _running(key: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    """Runs a `shardline` command. With --parent, it also ends if this process is killed."""
    words = map(str, (*arguments, "--parent", os.getpid()))
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("SHARDLINE_")
    }
    with subprocess.Popen(
        [sys.executable, "-m", "shardline", *words],
        env=inherited | {"SHARDLINE_AUTH_KEY": key},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if arguments[0] == "broker" else None,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            # SIGTERM would first let the workers finish their tasks.
            process.send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()
