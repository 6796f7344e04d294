"""A broker and hosts of workers on loopback TCP, for the benchmarks that make them fail."""

import signal
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from shardline._service import launch
from shardline_loader.children import Child
from shardline_loader.net import Address, auth, probe

HOSTS, PROCESSES = 2, 2
_PATIENCE_S = 60


class TcpService(ExitStack):
    """Workers read relative paths from `root`. Every process ends with the `with` block.

    With a `log`, the commands write all that they do there. Otherwise they print only warnings.
    """

    def __init__(self, root: Path, log: IO[str] | None = None) -> None:
        super().__init__()
        self._root, self.key, self.address = root, auth.new_key_text(), "tcp://127.0.0.1:0"
        self._log, self._level = log, ("--log-level", "info" if log else "warning")
        self.hosts: list[Child] = []

    def start(self) -> None:
        self._start_broker()
        for _ in range(HOSTS):
            self.start_host()

    def start_host(self) -> None:
        options = ("--data-root", self._root, "--connect-timeout", _PATIENCE_S, *self._level)
        host = launch.start_workers(self.address, self.key, PROCESSES, *options, log=self._log)
        self.callback(host.stop)
        self.hosts.append(host)

    def restart_broker(self) -> None:
        """Kills the broker, and returns when another listens at its address."""
        self.broker.process.send_signal(signal.SIGKILL)
        self.broker.process.wait()
        self._start_broker()

    def healthy(self) -> bool:
        key = auth.Key.of(self.key, "the benchmark")
        report = probe.fetch_report(Address.parse(self.address), key, _PATIENCE_S)
        return [host.workers for host in report.hosts] == [PROCESSES] * HOSTS

    def _start_broker(self) -> None:
        self.broker, self.address = launch.start_broker(
            self.address, self.key, *self._level, log=self._log
        )
        self.callback(self.broker.stop)
