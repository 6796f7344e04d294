"""A real broker and workers on loopback TCP."""

import secrets
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

import shardline as sl
from shardline._service import launch
from shardline_loader.net import probe
from shardline_loader.net.addresses import Address
from shardline_loader.net.auth import Key
from support.processes import wait_until

# A busy test machine may take longer to start a process than users are kept waiting.
PATIENT = {"connect_timeout": 60}


class Cluster(ExitStack):
    """Workers read relative paths from `root`. Everything ends with the `with` block."""

    def __init__(self, root, logs, *broker_options):
        super().__init__()
        self.root, self.key = Path(root), secrets.token_hex()
        self._log_path = Path(logs) / f"service-{secrets.token_hex(4)}.log"
        self._log = self.enter_context(open(self._log_path, "ab"))  # noqa: SIM115
        self._broker_options, self.address = broker_options, "tcp://127.0.0.1:0"
        self.hosts = []
        self.start_broker()

    @property
    def log(self):
        return self._log_path.read_text()

    def start_broker(self):
        """After the first time, on the same port."""
        self.broker, self.address = launch.start_broker(
            self.address, self.key, *self._broker_options, log=self._log
        )
        self.callback(self.broker.stop)

    def start_host(self, processes=1, *options, environment=None):
        """A `shardline worker`. It is not waited for."""
        options = ("--data-root", self.root, "--connect-timeout", 60, *options)
        host = launch.start_workers(
            self.address, self.key, processes, *options, log=self._log, environment=environment
        )
        self.callback(host.stop)
        self.hosts.append(host)
        return host

    def report(self):
        return probe.fetch_report(Address.parse(self.address), Key.of(self.key, "a test"), 60)

    def wait_for_workers(self, count):
        wait_until(lambda: sum(host.workers for host in self.report().hosts) == count)

    def worker_processes(self):
        found = []
        for host in self.hosts:
            if host.process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    found += psutil.Process(host.process.pid).children()
        return found

    def loader(self, dataset, batch_size, options=None, **arguments):
        """`options` is a dict."""
        options = sl.Options(**PATIENT | (options or {}))
        return sl.Loader(
            dataset,
            batch_size,
            address=self.address,
            auth_key=self.key,
            options=options,
            **arguments,
        )
