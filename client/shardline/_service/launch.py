"""Starts `shardline broker` and `shardline worker` as child processes that end with this one.

Used by the Ray service, the load test and the benchmarks. The children don't inherit this process's
SHARDLINE_* variables; `environment` adds variables, and `log` receives their log.
"""

import os
import signal
import subprocess
from collections.abc import Mapping
from typing import IO, Any

from shardline_loader import children
from shardline_loader.children import Child
from shardline_loader.errors import ServiceError
from shardline_loader.net import KEY_VARIABLE

STOP_SECONDS = 30.0
# SIGCONT wakes a paused command. SIGHUP then ends it at once, while SIGTERM first lets its workers
# finish their tasks.
_STOP_NOW, _DRAIN = (signal.SIGCONT, signal.SIGHUP), (signal.SIGCONT, signal.SIGTERM)


def start_broker(
    bind: str,
    key: str,
    *options: object,
    log: IO[Any] | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[Child, str]:
    """Starts a broker, and returns it with its address once it listens.

    If `bind` has port 0, the address has the port that the system chose.
    """
    broker = _start(["broker", "--bind", bind, *options], key, log, environment)
    assert broker.process.stdout is not None
    with broker.process.stdout as output:
        address = output.readline().decode().strip()
    if not address:
        raise ServiceError(
            f"the broker did not start (exit code {broker.process.wait()}). Its log says why."
        )
    return broker, address


def start_workers(
    address: str,
    key: str,
    processes: int,
    *options: object,
    log: IO[Any] | None = None,
    environment: Mapping[str, str] | None = None,
) -> Child:
    """Starts a supervisor with `processes` workers. Does not wait for them to connect."""
    arguments = ["worker", "--broker", address, "--processes", processes, *options]
    return _start(arguments, key, log, environment)


def drain(command: Child) -> None:
    """Like `command.stop()`, but lets the workers finish their tasks first."""
    command.stop_signals = _DRAIN
    command.stop()


def _start(
    arguments: list[object], key: str, log: IO[Any] | None, environment: Mapping[str, str] | None
) -> Child:
    inherited = children.environment().items()
    own = {name: value for name, value in inherited if not name.startswith("SHARDLINE_")}
    return Child(
        children.command("shardline", *arguments, "--parent", os.getpid()),
        stop_signals=_STOP_NOW,
        stop_seconds=STOP_SECONDS,
        env={**own, KEY_VARIABLE: key, **(environment or {})},
        stdout=subprocess.PIPE if arguments[0] == "broker" else log,
        stderr=log,
    )
