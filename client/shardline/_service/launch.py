"""`shardline broker` and `shardline worker` as child processes, which end when this one does."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from shardline_loader.errors import ServiceError
from shardline_loader.net import KEY_VARIABLE
from shardline_workers.supervisor import children

STOP_SECONDS = 30.0


class Launched:
    """`log` takes its standard error. Settings in this process's environment don't reach it."""

    def __init__(
        self,
        arguments: list[object],
        key: str,
        log: IO[Any] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        inherited = children.environment().items()
        own = {name: value for name, value in inherited if not name.startswith("SHARDLINE_")}
        self.process = subprocess.Popen(
            children.command("shardline", *arguments, "--parent", os.getpid()),
            env={**own, KEY_VARIABLE: key, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if arguments[0] == "broker" else log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for this process
        )

    def stop(self, drain: bool = False) -> None:
        """Without `drain`, workers leave their tasks unfinished."""
        for number in (signal.SIGCONT, signal.SIGTERM if drain else signal.SIGHUP):
            self.process.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self.process.kill()
        self.process.wait()


def start_broker(
    bind: str,
    key: str,
    *options: object,
    log: IO[Any] | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[Launched, str]:
    """Returns once it listens, with the address, which has the port that 0 came to."""
    broker = Launched(["broker", "--bind", bind, *options], key, log, environment)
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
) -> Launched:
    arguments = ["worker", "--broker", address, "--processes", processes, *options]
    return Launched(arguments, key, log, environment)
